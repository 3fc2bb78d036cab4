"""`tfops check`."""

import argparse
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array
from tfops.base.npz import read_arrays
from tfops.base.progress import showing
from tfops.graph import Graph
from tfops.graph.nodes import short_name
from tfops.validation import Report, validate
from tfops.validation.inputs.binding import by_name, convert, find_key


@dataclass(frozen=True)
class Request:
    """What the files that a command names hold."""

    subject: Graph | Path
    inputs: dict[str, Any]
    expected: dict[str, Array] | None = None
    notes: Sequence[str] = ()


def check(options: argparse.Namespace) -> Report:
    request = read_request(options)
    report = validate(
        request.subject, request.inputs, expected=request.expected, runtimes=options.runtime, **shared_options(options)
    )
    return replace(report, notes=[*report.notes, *request.notes])


def shared_options(options: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments that `validate` and `convert` both take."""
    names = ("extremes", "rtol", "atol", "min_snr", "seed", "timeout", "allow_unsafe")
    return {name: getattr(options, name) for name in names} | {"locate": not options.no_locate}


def read_request(options: argparse.Namespace) -> Request:
    arrays = read_arrays(options.inputs) if options.inputs else {}
    recorded = read_arrays(options.expected) if options.expected else None
    if recorded == {}:
        raise ValueError(f"{options.expected} holds no arrays")

    names = options.output or recorded
    with showing(f"reading {options.path}"):
        outputs = {name: name for name in names} if names else None
        graph = Graph.load(
            options.path,
            signature=options.signature,
            outputs=outputs,
            tags=options.tags,
            allow_unsafe=options.allow_unsafe,
        )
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
        if (array.dtype.kind == "f" and dtype.is_floating) or (array.dtype.kind in "fc" and dtype.is_complex):
            with np.errstate(all="ignore"):
                converted[name] = array.astype(dtype.as_numpy_dtype)
            if not np.array_equal(converted[name].astype(complex), array.astype(complex), equal_nan=True):
                rounded.setdefault(f"from {array.dtype} to {dtype.name}", []).append(name)
        else:
            exact = convert(array, dtype)
            converted[name] = array if exact is None else exact
    notes = [
        f"the expected values of {', '.join(map(repr, names))} were rounded {how}" for how, names in rounded.items()
    ]
    return converted, notes
