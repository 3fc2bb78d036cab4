"""`tfops check`."""

import argparse
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfops.base.arrays import Array
from tfops.base.dtypes import cast_array, round_array
from tfops.base.progress import showing
from tfops.graph import Graph
from tfops.graph.load.signatures import NoDefaultSignatureError
from tfops.graph.nodes import short_name
from tfops.validation import Report, validate
from tfops.validation.inputs.binding import by_name, find_key
from tfops.validation.inputs.npz import read_arrays
from tfops.validation.options import Options
from tfops.validation.signatures import ALL


@dataclass(frozen=True)
class Request:
    """What the files that a command names hold."""

    subject: Graph | Path
    inputs: dict[str, Any]
    expected: dict[str, Array] | None = None
    notes: Sequence[str] = ()


def check(options: argparse.Namespace) -> Report:
    request = read_request(options)
    inputs = [request.inputs] if isinstance(request.subject, Graph) else []
    report = validate(request.subject, *inputs, **shared_options(options, request))
    return replace(report, notes=[*report.notes, *request.notes])


def shared_options(options: argparse.Namespace, request: Request) -> dict[str, Any]:
    """The flags that are options of `validate`, by the same names. Reading a graph has used some."""
    used = {"tags": None, "signature": ALL if options.signature == ALL else None}
    return (
        Options.among(vars(options))
        | {"expected": request.expected}
        | (used if isinstance(request.subject, Graph) else {})
    )


def read_request(options: argparse.Namespace) -> Request:
    arrays = read_arrays(options.inputs) if options.inputs else {}
    recorded = read_arrays(options.expected) if options.expected else None
    if recorded == {}:
        raise ValueError(f"{options.expected} holds no arrays")

    names = options.output or recorded
    with showing(f"reading {options.path}"):
        outputs = {name: name for name in names} if names else None
        try:
            graph = Graph.load(
                options.path,
                signature=None if options.signature == ALL else options.signature,
                outputs=outputs,
                tags=options.tags,
                allow_unsafe=options.allow_unsafe,
            )
        except NoDefaultSignatureError:
            if arrays or options.shape:
                raise
            return Request(options.path, {})  # All its signatures are then taken.
    inputs = by_name(graph, [*arrays.items(), *(options.shape or [])])
    inputs |= {key: tf.TensorSpec(x, graph.inputs[key].dtype) for key, x in inputs.items() if isinstance(x, tuple)}
    given = _recorded(outputs, recorded, graph) if recorded and outputs else {}
    expected, notes = _in_output_dtypes(given, graph)
    return Request(graph, inputs, expected or None, notes)


def _recorded(names: Iterable[str], recorded: dict[str, Array], graph: Graph) -> dict[str, Array]:
    """The array for each output, which the file may hold under its key or its tensor's name."""
    arrays, specs = {short_name(key): array for key, array in recorded.items()}, graph.outputs
    found = {}
    for name in names:
        candidates = (short_name(name), short_name(specs[find_key(name, specs, "output")].name))
        if arrays.keys().isdisjoint(candidates):
            raise ValueError(f"--expected has no array for the output {name!r}; it has {list(recorded)}")
        found[name] = next(arrays[candidate] for candidate in candidates if candidate in arrays)
    return found


def _in_output_dtypes(arrays: dict[str, Array], graph: Graph) -> tuple[dict[str, Array], list[str]]:
    """Each array in its output's dtype, if that loses nothing or only rounds it, and notes on the rounding."""
    converted = {}
    rounded: dict[str, list[str]] = {}
    for name, array in arrays.items():
        dtype = graph.outputs[find_key(name, graph.outputs, "output")].dtype
        if (exact := cast_array(array, dtype)) is not None:
            converted[name] = exact
        elif (coarser := round_array(array, dtype)) is not None:
            converted[name] = coarser
            rounded.setdefault(f"from {array.dtype} to {dtype.name}", []).append(name)
        else:
            converted[name] = array
    notes = [
        f"the expected values of {', '.join(map(repr, names))} were rounded {how}" for how, names in rounded.items()
    ]
    return converted, notes
