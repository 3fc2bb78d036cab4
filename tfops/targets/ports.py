"""Pair a graph's inputs and outputs with the ports of a converted file, by name. Positions differ in every format."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfops.base import structure
from tfops.graph import Graph
from tfops.graph.graph import layouts
from tfops.targets.naming import name_of_output
from tfops.targets.open_file import Port

Naming: TypeAlias = Mapping[str, str]
"""The name that one kind of conversion gives to each key."""
FindKeys: TypeAlias = Callable[[Sequence[Port], Sequence[Port]], tuple[Mapping[str, int], Mapping[str, int]]]
"""From a model's inputs and outputs, to the position of each of the graph's keys among them."""


class Namings(NamedTuple):
    """Those that a file may have, the likeliest first."""

    inputs: Sequence[Naming]
    outputs: Sequence[Naming]


@dataclass(frozen=True)
class Pairing:
    positions: dict[str, int]
    """The position of each key's port. A key that the file lacks is left out."""
    notes: list[str] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)


def pair(
    what: str,
    specs: Mapping[str, tf.TensorSpec],
    ports: Sequence[Port],
    namings: Sequence[Naming],
    *,
    by_shape: bool,
) -> Pairing:
    """`what` is "input" or "output". With `by_shape`, a key whose name is not found takes the only port that fits.

    Only the first naming may cover some keys and not others. Otherwise `output_1` of a file that counts from 1 could
    be taken for `output_1` of a graph that counts from 0.
    """
    for naming in namings:
        if repaired := _with_openvinos_extra_names(naming, ports):
            return repaired
        if len(positions := _by_name(naming, ports)) == len(specs):
            return Pairing(positions)
    positions = _by_name(namings[0], ports)
    if not by_shape:
        return Pairing(positions)
    keys = [key for key in specs if key not in positions]
    free = [n for n in unpaired(ports, positions) if ports[n].is_used]
    fitting = {key: [n for n in free if fits(specs[key], ports[n])] for key in keys}
    wanted = [n for candidates in fitting.values() for n in candidates]
    if len(wanted) > len(set(wanted)) or any(len(candidates) > 1 for candidates in fitting.values()):
        raise ValueError(
            f"it is ambiguous which of its {what}s {[name_of(ports[n]) for n in sorted(set(wanted))]} are the "
            f"source's {[key for key in keys if fitting[key]]}: give them those names, or write it with tfops.convert"
        )
    found = {key: candidates[0] for key, candidates in fitting.items() if candidates}
    notes = [f"{what} {name_of(ports[n])!r} was taken for {key!r}, the only one that fits" for key, n in found.items()]
    return Pairing(positions | found, notes if len(specs) > 1 or len(ports) > 1 else [])


def unpaired(ports: Sequence[Port], positions: Mapping[str, int]) -> list[int]:
    taken = {ports[position].names for position in positions.values()} - {()}
    return [n for n, port in enumerate(ports) if n not in positions.values() and port.names not in taken]


def fits(spec: tf.TensorSpec, port: Port) -> bool:
    if holds_pairs(port, spec.dtype):
        spec = tf.TensorSpec(spec.shape.concatenate([2]), spec.dtype.real_dtype)
    return spec.shape.is_compatible_with(port.shape) and (
        port.dtype in (None, spec.dtype.as_numpy_dtype)
        or (spec.dtype.is_floating and stands_for_floats(port))
        or is_narrowed(port, spec.dtype)
    )


def holds_pairs(port: Port, dtype: tf.DType) -> bool:
    """Whether the port has complex numbers of this dtype as real and imaginary parts, along a last axis."""
    is_real = port.dtype is not None and port.dtype.kind == "f"
    return dtype.is_complex and is_real and (port.shape is None or port.shape[-1:] in ((2,), (None,)))


def is_narrowed(port: Port, dtype: tf.DType) -> bool:
    """Whether the port has int32 in the place of integers or truth values that its device lacks."""
    return port.is_on_device and port.dtype == np.int32 and dtype != tf.int32 and (dtype.is_integer or dtype.is_bool)


def stands_for_floats(port: Port) -> bool:
    return bool(port.scale) or port.dtype == np.float16


def name_of(port: Port) -> str:
    return port.names[0] if port.names else "unnamed"


def _by_name(naming: Naming, ports: Sequence[Port]) -> dict[str, int]:
    """The keys whose name belongs to exactly one port. Two may share a port only if no port is left over."""
    # In OpenVINO, two outputs that are one tensor are two ports with the same names. The first stands for both.
    distinct = {port.names: position for position, port in reversed(list(enumerate(ports)))}
    found: dict[str, int] = {}
    for simplify in (str, _simplified):
        owners: dict[str, set[int]] = {}
        for names, position in distinct.items():
            for name in names:
                owners.setdefault(simplify(name), set()).add(position)
        for key, name in naming.items():
            if len(candidates := owners.get(simplify(name), set())) == 1:
                found.setdefault(key, min(candidates))
    if len(set(found.values())) == len(distinct):
        return found
    positions = list(found.values())
    return {key: position for key, position in found.items() if positions.count(position) == 1}


def _simplified(name: str) -> str:
    """What is left of a name whichever converter has rewritten it."""
    name = re.sub(r"^serving_default_|:0$", "", name)
    return re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(r"\W", "_", name, flags=re.ASCII)).lower()


def _with_openvinos_extra_names(naming: Naming, ports: Sequence[Port]) -> Pairing | None:
    """From 11 unpadded outputs on, OpenVINO may also call the nth output by the name that sorts nth.

    Where a name is then taken already, it adds `_1`: to the right one as readily as to the wrong one.
    """
    in_order = [f"output_{n}" for n in range(len(naming))]
    if len(naming) <= 10 or set(naming.values()) != set(in_order):
        return None
    plain = [{re.sub(r"^(output_\d+)_1$", r"\1", name) for name in port.names} for port in ports]
    owners = {
        name: [position for position, names in enumerate(plain) if {name, extra} <= names]
        for name, extra in zip(in_order, sorted(in_order), strict=True)
    }
    if any(len(positions) != 1 for positions in owners.values()):
        return None
    order = ", ".join(sorted(in_order, key=owners.__getitem__))
    repair = f"outputs answer to each other's names, so fetch them by position, as tfops did: {order}"
    return Pairing({key: owners[name][0] for key, name in naming.items()}, repairs=[repair])


def own_keys(graph: Graph) -> Namings:
    """The proof finds the inputs and outputs of a file that tfops wrote by these names only, as the user will."""
    inputs, outputs = ({key: key for key in specs} for specs in (graph.inputs, graph.outputs))
    return Namings([inputs], [outputs, {key: name_of_output(key, inputs) for key in outputs}])


def usual_namings(graph: Graph, inputs: Sequence[Port], output_count: int) -> Namings:
    """What the stock converters may have made of the graph's keys."""
    return Namings(list(_input_namings(graph, inputs)), list(_output_namings(graph, output_count)))


def key_finder(graph: Graph, chosen: Namings | None) -> FindKeys:
    """It holds no graph, so that it can be sent to the worker."""
    namings = chosen or usual_namings(graph, (), len(graph.outputs))
    return functools.partial(_find_keys, graph.inputs, graph.outputs, namings, chosen is None)


def _find_keys(
    input_specs: Mapping[str, tf.TensorSpec],
    output_specs: Mapping[str, tf.TensorSpec],
    namings: Namings,
    by_shape: bool,
    inputs: Sequence[Port],
    outputs: Sequence[Port],
) -> tuple[Mapping[str, int], Mapping[str, int]]:
    return (
        pair("input", input_specs, inputs, namings.inputs, by_shape=by_shape).positions,
        pair("output", output_specs, outputs, namings.outputs, by_shape=by_shape).positions,
    )


def _input_namings(graph: Graph, ports: Sequence[Port]) -> Iterator[Naming]:
    yield {key: key for key in graph.inputs}
    yield {key: spec.name for key, spec in graph.inputs.items()}
    in_order = _in_tensorflows_order(layouts(graph)[0])
    if model := _functional_model(graph):
        layers = {id(layer.output): layer.name for layer in model.layers if isinstance(layer, keras.layers.InputLayer)}
        for names in ([x.name for x in model.inputs], [layers.get(id(x), "") for x in model.inputs]):
            yield dict(zip(in_order, names, strict=False))
    # TensorFlow numbers the arguments that have no names: args_0, args_0_1, args_1.
    unnamed = [name for name in map(name_of, ports) if re.fullmatch(r"args(_\d+)+", _simplified(name))]
    if len(unnamed) == len(in_order) and graph.traced:
        yield dict(zip(in_order, sorted(unnamed, key=_numbers_in), strict=True))


def _output_namings(graph: Graph, port_count: int) -> Iterator[Naming]:
    keys = list(graph.outputs)
    yield {key: key for key in keys}
    yield {key: name_of_output(key, graph.inputs) for key in keys}
    in_order = _in_tensorflows_order(layouts(graph)[1])
    if model := _functional_model(graph):
        for names in ([x.name for x in model.outputs], model.output_names if hasattr(model, "output_names") else []):
            yield dict(zip(in_order, names, strict=False))
    if not graph.traced:
        yield {key: spec.name for key, spec in graph.outputs.items()}
    is_order_known = graph.traced or (graph.origin and in_order == sorted(keys, key=_numbers_in))
    if is_order_known and len(keys) == port_count:
        yield {key: f"output_{n}" for n, key in enumerate(in_order)}
        yield {key: f"output_{n}" for n, key in enumerate(in_order, 1)}  # As Keras 2 counts.
        yield {key: f"Identity_{n}" if n else "Identity" for n, key in enumerate(in_order)}


def _numbers_in(name: str) -> list[str | int]:
    """A key for sorting, by which `output_2` comes before `output_10`."""
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(r"(\d+)", name))]


def _in_tensorflows_order(layout: structure.Nest) -> list[str]:
    """Unlike tfops, TensorFlow goes through a dict in the order of its keys."""
    if isinstance(layout, Mapping):
        layout = [layout[name] for name in sorted(layout, key=lambda name: (type(name).__name__, name))]
    if structure.is_branch(layout):
        return [key for child in layout for key in _in_tensorflows_order(child)]
    return [layout] if isinstance(layout, str) else []


def _functional_model(graph: Graph) -> keras.Model | None:
    model = graph.traced.subject if graph.traced else None
    is_functional = isinstance(model, keras.Model) and getattr(model, "inputs", None)
    return model if is_functional and len(model.outputs) == len(graph.outputs) else None  # type: ignore[union-attr]
