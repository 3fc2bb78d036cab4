"""Inputs for a converted file, which may fix sizes that its source leaves open, and clip values that it takes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tfops.graph import Graph
from tfops.graph.state import Array
from tfops.runtimes.converted_file import ConvertedFile, PairedFile
from tfops.runtimes.protocol import Runtime
from tfops.validation.cases import Case, Given

# Given values may pass a calibrated range by this share of it before a note says so.
_MARGIN = 0.1


def opened(graph: Graph, runtimes: Iterable[Runtime]) -> dict[str, PairedFile]:
    """The converted files among the runtimes that can be opened, by name."""
    files = {runtime.name: runtime.peek(graph) for runtime in runtimes if isinstance(runtime, ConvertedFile)}
    return {name: file for name, file in files.items() if file}


def fixed_shapes(graph: Graph, runtimes: Iterable[Runtime]) -> dict[str, tf.TensorShape]:
    """What the files fix of each input's shape. If they disagree, the first has its way."""
    shapes = dict.fromkeys(graph.inputs, tf.TensorShape(None))
    for file in opened(graph, runtimes).values():
        for key, port in file.input_ports.items():
            if shapes[key].is_compatible_with(port.shape):
                shapes[key] = shapes[key].merge_with(port.shape)
    return shapes


def within_limits(
    given: Given, cases: list[Case], runtimes: Iterable[Runtime], *, is_recorded: bool
) -> tuple[list[Case], list[str]]:
    """The cases with generated floats that a quantised file can be expected to take, and notes on their ranges."""
    quantized = {name: file for name, file in opened(given.graph, runtimes).items() if file.quantization}
    if not quantized:
        return cases, []
    limits = {key: port.limits for file in quantized.values() for key, port in file.input_ports.items() if port.limits}
    keys = [key for key, spec in given.generated.items() if spec.dtype.is_floating]

    def scaled(case: Case) -> Case:
        if case.is_extreme or (is_recorded and not case.is_further):
            return case
        return replace(
            case, inputs={**case.inputs, **{key: _scaled(case.inputs[key], limits.get(key)) for key in keys}}
        )

    notes = list(_on_clipping(given, limits))
    if keys:
        notes.append(f"generated values were kept to what {', '.join(quantized)} can take; real inputs say more")
    return list(map(scaled, cases)), notes


def _scaled(array: Array, limits: tuple[float, float] | None) -> Array:
    """Values from -1 to 1, or in the middle half of a calibrated range: real data seldom comes near its ends."""
    values = array.astype(np.float64)
    values /= max(1.0, np.abs(values).max(initial=0))
    if limits:
        low, high = limits
        values = (low + high) / 2 + values * (high - low) / 4
    return np.asarray(values).astype(array.dtype)


def _on_clipping(given: Given, limits: dict[str, tuple[float, float]]) -> Iterator[str]:
    for key, (low, high) in limits.items():
        arrays = [case.inputs[key] for case in given.cases if key not in given.generated and case.inputs[key].size]
        margin = _MARGIN * (high - low)
        if any(array.min() < low - margin or array.max() > high + margin for array in arrays):
            yield f"input {key!r} was calibrated from {low:.3g} to {high:.3g}, so the values beyond that are clipped"
