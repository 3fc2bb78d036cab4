"""The examples from which the quantiser learns. Some of them are held out, for the proof."""

import contextlib
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfops.base import structure
from tfops.base.arrays import Array, Arrays, to_numpy
from tfops.base.calls import Call, Calls
from tfops.base.structure import Nest
from tfops.compare.snr import FEWEST_INPUTS
from tfops.frontend import ConversionError
from tfops.graph import Graph
from tfops.graph.graph import layouts
from tfops.savedmodel.tracing import declared_inputs
from tfops.validation.inputs import binding
from tfops.validation.inputs.cases import Case, Examples
from tfops.validation.inputs.npz import read_arrays
from tfops.validation.quantized import fingerprint

Calibration: TypeAlias = Iterable[Nest] | Callable[[], Iterable[Nest]] | Mapping[str, Any] | str | os.PathLike[str]
Samples: TypeAlias = list[Nest] | dict[str, Array]
"""Calls; or arrays by name, whose first axis counts the samples."""

# So many examples are compared: the second number, unless their outputs hold too many values for that.
_FEWEST_COMPARED, _MOST_COMPARED, _MOST_VALUES = 25, 100, 2**23
_USUAL_SIZE = 32
_FEWEST_ROWS = 4


def read(calibration: Calibration | None) -> Samples:
    samples: Samples
    if calibration is None:
        return []
    if isinstance(calibration, str | os.PathLike):
        samples = read_arrays(Path(calibration))
    elif isinstance(calibration, Mapping):
        samples = {name: to_numpy(array) for name, array in calibration.items()}
    elif hasattr(calibration, "shape"):
        samples = {"": to_numpy(calibration)}
    else:
        calls = calibration() if callable(calibration) else calibration  # LiteRT's users have a generator function.
        samples = [structure.map_leaves(_as_array, example) for example in calls]
    if not samples:
        raise ValueError("calibration holds no examples")
    return samples


def _as_array(value: Any) -> Any:
    return to_numpy(value) if hasattr(value, "shape") else value


def _first_call(samples: Samples) -> Call:
    """For a subject that was given no example but these. Of arrays, a batch of one row is taken."""
    if isinstance(samples, dict):
        rows = {name: array[:1] for name, array in samples.items()}
        call = Call(tuple(rows.values())) if len(rows) == 1 else Call((), rows)
    else:
        call = Call().read_another(samples[0])
    return call.map_leaves(_as_float32)


def _as_float32(value: Any) -> Any:
    """NumPy makes float64 unasked, and only float32 is ever quantised."""
    return value.astype(np.float32) if getattr(value, "dtype", None) == np.float64 else value


@contextlib.contextmanager
def standing_in(calibration: Calibration | None, samples: Samples, subject: object, calls: Calls) -> Iterator[Calls]:
    """The calls, with the first sample if an example is needed. An error then says so, as the user may not know it."""
    if not samples or calls.first.arguments or not callable(subject) or declared_inputs(subject):
        yield calls
        return
    call = _first_call(samples)
    try:
        yield replace(calls, first=call)
    except (ConversionError, TypeError, ValueError) as error:
        source = os.fspath(calibration) if isinstance(calibration, str | os.PathLike) else "calibration"
        arrays = [x for x in structure.leaves(call.arguments).values() if isinstance(x, np.ndarray)]
        shapes = ", ".join(f"{x.dtype}{list(x.shape)}" for x in arrays)
        is_channels_last = any(x.ndim == 4 and x.shape[3] < min(x.shape[1:3]) for x in arrays)
        hint = ", which looks channels-last, while PyTorch takes channels first" if is_channels_last else ""
        error.args = (f"the first sample of {source} stands in for an example. It is {shapes}{hint}.\n{error}",)
        raise


def as_feeds(samples: Samples, graph: Graph) -> list[Arrays]:
    """Each example as an array for each of the graph's inputs."""
    if isinstance(samples, dict):
        calls = [Call((arrays,)) for arrays in _samples(samples, graph)]
    else:
        calls = list(map(Call.from_arguments(layouts(graph)[0]).read_another, samples))
    feeds = []
    for number, call in enumerate(calls):
        try:
            feeds.append(as_feed(call, graph))
            _require_finite(feeds[-1])
        except ValueError as error:
            hint = "; an example of another size in `dynamic` frees it" if "got shape" in str(error) else ""
            raise ValueError(f"{name_of(number)}: {error}{hint}") from None
    return feeds


def name_of(number: int) -> str:
    return f"calibration[{number}]"


def as_feed(call: Call, graph: Graph) -> Arrays:
    given = binding.by_key(graph, call)
    arrays = binding.checked(given | binding.rounded(given, graph.inputs), graph.inputs)
    for key in graph.inputs:
        if key not in arrays and key not in graph.frozen.optional_inputs:
            raise ValueError(f"it has no array for the input {key!r}")
    return arrays


def _require_finite(arrays: Arrays) -> None:
    for key, array in arrays.items():
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise ValueError(f"input {key!r} holds NaN or an infinity, from which no range can be learnt")


def _samples(arrays: Mapping[str, Array], graph: Graph) -> list[Arrays]:
    """A sample is a whole input if the array has one more axis than that. Otherwise it is a row of a batch."""
    specs = graph.inputs
    if len(arrays) == len(specs) == 1:  # Then the array's name does not matter.
        by_key = dict(zip(specs, arrays.values(), strict=True))
    else:
        by_key = binding.by_name(graph, arrays.items())
    counts = {key: len(array) if array.ndim else 0 for key, array in by_key.items()}
    if len(set(counts.values())) != 1 or 0 in counts.values():
        raise ValueError(f"the first axis of each calibration array must count the same samples, got {counts}")
    parts = {}
    for key, array in by_key.items():
        shape = specs[key].shape
        if shape.rank is not None and shape.rank != array.ndim:
            parts[key] = [np.asarray(sample) for sample in array]
        else:
            batch = shape[0] or 1
            # The last batch is filled from the start, so that no sample is left out.
            parts[key] = [array.take(range(at, at + batch), 0, mode="wrap") for at in range(0, len(array), batch)]
    return [dict(zip(parts, sample, strict=True)) for sample in zip(*parts.values(), strict=False)]


def filled(calls: Calls, feeds: Sequence[Arrays], graph: Graph) -> Calls:
    """The calls with the first example in the place of generated values, which say little of a calibrated file."""
    given = binding.by_key(graph, calls.first)
    if not feeds or not all(isinstance(value, tf.TensorSpec) for value in given.values()):
        return calls
    return replace(calls, first=Call((feeds[0],)))


def hold_out(examples: Examples, feeds: Sequence[Arrays], seed: int) -> tuple[dict[str, Arrays], Examples]:
    """Those of the feeds that are to calibrate, mostly three quarters; and the examples with feeds as extra calls."""
    numbers = {tuple((x.shape, fingerprint(x)) for x in feed.values()): n for n, feed in enumerate(feeds)}
    distinct = sorted(numbers.values())
    if len(distinct) == 1:
        return _hold_out_rows(examples, feeds[0])
    shapes = [spec.shape for spec in examples.graph.outputs.values() if spec.shape.rank is not None]
    size = sum(math.prod(size or (_USUAL_SIZE if axis else 1) for axis, size in enumerate(shape)) for shape in shapes)
    compared = min(max(_MOST_VALUES // max(size, 1), _FEWEST_COMPARED), _MOST_COMPARED)
    shuffled = np.random.default_rng([seed, 3]).permutation(distinct).tolist()
    held = set(shuffled[: min(max(len(distinct) // 4, min(len(distinct) // 2, FEWEST_INPUTS)), compared)])
    # Few inputs have most of the noise, so the proof takes some of the others too.
    cases = [
        Case(name_of(number), feeds[number], is_extra=True, is_for_calibration=True, is_held_out=number in held)
        for number in sorted(shuffled[:compared])
    ]
    used = {name_of(number): feeds[number] for number in distinct if number not in held}
    return used, replace(examples, cases=[*examples.cases, *cases])


def _hold_out_rows(examples: Examples, feed: Arrays) -> tuple[dict[str, Arrays], Examples]:
    """Of a single example. Both parts are repeated to its size, which the file may fix."""
    sizes = {len(array) if array.ndim else 0 for array in feed.values()}
    rows = sizes.pop() if len(sizes) == 1 else 0
    if rows < _FEWEST_ROWS or all((x == x[:1]).all() for x in feed.values()):
        case = Case(name_of(0), feed, is_extra=True, is_for_calibration=True)
        return {name_of(0): feed}, replace(examples, cases=[*examples.cases, case])
    is_held = np.arange(rows) >= rows - rows // 4
    used, held = ({key: np.resize(x[part], x.shape) for key, x in feed.items()} for part in (~is_held, is_held))
    case = Case(f"the last rows of {name_of(0)}", held, is_extra=True, is_for_calibration=True, is_held_out=True)
    return {name_of(0): used}, replace(examples, cases=[*examples.cases, case])
