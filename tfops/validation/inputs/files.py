"""Inputs for a converted file, which may fix sizes that its source leaves open, and clip values that it takes."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array, Arrays
from tfops.base.dtypes import cast_array
from tfops.compare.snr import MIN_SNR
from tfops.graph import Graph
from tfops.runtimes.protocol import Runtime
from tfops.targets.converted_file import ConvertedFile, PairedFile
from tfops.targets.converter import Converter
from tfops.targets.open_file import Quantization
from tfops.validation.inputs.cases import Case, Examples

# Given values may pass a calibrated range by this share of it before a note says so.
_MARGIN = 0.1
# Most of them may not pass it by more than one step of an 8-bit number.
_STEP = 1 / 255
# Enough for each channel to be judged, even if a call gives it only one value.
_CALLS = 16


def opened(graph: Graph, runtimes: Iterable[Runtime]) -> dict[str, PairedFile]:
    """The converted files among the runtimes that can be opened, by name."""
    files = {runtime.name: runtime.peek(graph) for runtime in runtimes if isinstance(runtime, ConvertedFile)}
    return {name: file for name, file in files.items() if file}


@dataclass(frozen=True)
class Approximation:
    """How a runtime falls short of float32, so that it is judged by its signal-to-noise ratio."""

    quantization: Quantization
    limits: Mapping[str, tuple[float, float]]
    """The range that each input was calibrated for, if it was."""
    computes_in_float16: bool
    min_snr: float
    """What it needs unless the user says otherwise."""


def approximations(graph: Graph, runtimes: Sequence[Runtime]) -> dict[str, Approximation]:
    files, found = opened(graph, runtimes), {}
    for runtime in runtimes:
        file = files.get(runtime.name)
        precision = runtime.file_type.precision if isinstance(runtime, ConvertedFile | Converter) else None
        if quantization := (file and file.quantization) or precision:
            limits = {key: port.limits for key, port in file.input_ports.items() if port.limits} if file else {}
            own = runtime.min_snr.get(graph.key) if isinstance(runtime, ConvertedFile) else None
            needed = MIN_SNR[quantization] if own is None else own
            found[runtime.name] = Approximation(quantization, limits, precision == "float16", needed)
    return found


def fits_int32(inputs: Arrays) -> bool:
    return all(cast_array(x, tf.int32) is not None for x in inputs.values() if x.dtype == np.int64)


def fixed_shapes(graph: Graph, runtimes: Iterable[Runtime]) -> dict[str, tf.TensorShape]:
    """What the files fix of each input's shape. If they disagree, the first one decides."""
    shapes = dict.fromkeys(graph.inputs, tf.TensorShape(None))
    for file in opened(graph, runtimes).values():
        for key, port in file.input_ports.items():
            if shapes[key].is_compatible_with(port.shape):
                shapes[key] = shapes[key].merge_with(port.shape)
    return shapes


def cases_for_quantized(
    examples: Examples, cases: Sequence[Case], runtimes: Sequence[Runtime], rng: np.random.Generator
) -> tuple[list[Case], list[str]]:
    """More calls, with generated floats that a quantised file can be expected to take; and notes on their ranges."""
    quantized = approximations(examples.graph, runtimes)
    limits = {key: span for one in quantized.values() for key, span in one.limits.items()}
    notes = list(_on_clipping(examples, quantized.values()))
    keys = [key for key, spec in examples.generated.items() if spec.dtype.is_floating]
    if not (quantized and keys):
        return [], notes
    found = []
    templates = itertools.cycle(case for case in cases if not (case.is_extreme or case.is_repeat))
    for number, template in zip(range(1, _CALLS + 1), templates, strict=False):
        # Shuffled values keep their signs, and so stay inside the graph's domain.
        arrays = {key: _scaled(_shuffled(template.inputs[key], rng), limits.get(key)) for key in keys}
        case = Case(
            f"scaled set {number}",
            {**template.inputs, **arrays},
            is_extra=True,
            is_scaled=True,
            checks_gradients=False,
            asks_reference=template.asks_reference,
        )
        found.append(case)
    notes.append(f"generated values were scaled to what {', '.join(quantized)} can take; real inputs say more")
    return found, notes


def _shuffled(array: Array, rng: np.random.Generator) -> Array:
    return rng.permutation(array.ravel()).reshape(array.shape)


def _scaled(array: Array, limits: tuple[float, float] | None) -> Array:
    """Values from -1 to 1, or in the middle half of a calibrated range: real data seldom comes near its ends."""
    values = array.astype(np.float64)
    values /= max(1.0, np.abs(values).max(initial=0))
    if limits:
        low, high = limits
        values = (low + high) / 2 + values * (high - low) / 4
    return np.asarray(values).astype(array.dtype)


def clipped_inputs(file: Approximation, inputs: Arrays) -> dict[str, tuple[float, float]]:
    """The calibrated range of each of these inputs that has values well outside it, or most of them outside."""
    found = {}
    for key, (low, high) in file.limits.items():
        if key in inputs:
            beyond = np.maximum(low - inputs[key], inputs[key] - high) / (high - low)
            if np.any(beyond > _MARGIN) or np.count_nonzero(beyond > _STEP) > beyond.size / 2:
                found[key] = low, high
    return found


def _on_clipping(examples: Examples, files: Iterable[Approximation]) -> Iterator[str]:
    clipped: dict[str, tuple[float, float]] = {}
    for file, case in itertools.product(files, examples.cases):
        clipped |= clipped_inputs(file, {key: x for key, x in case.inputs.items() if key not in examples.generated})
    for key, (low, high) in clipped.items():
        yield f"input {key!r} was calibrated from {low:.3g} to {high:.3g}, so the values beyond that are clipped"
