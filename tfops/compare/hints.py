"""Name the pattern in a mismatch. Each guess is tried on a few values first, so hints cost little."""

import functools
import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfops.base.arrays import Array, is_inexact
from tfops.compare.comparison import Comparison, Mismatch, distance
from tfops.compare.tolerance import magnitudes_of, sample_positions

_SAMPLE = 32
_MOST_TRANSPOSES = 120
# A hint is no verdict, so it need not know the graph's noise.
_LOOSELY = 1e-3
_NARROWER = {"int64": "int32", "uint64": "uint32", "float64": "float32", "complex128": "complex64"}


class Hints:
    """For the mismatches of one call, whose expected outputs are given by path."""

    def __init__(self, outputs: Mapping[str, Array]) -> None:
        self._outputs = outputs

    def add_to(self, comparison: Comparison) -> Mismatch:
        mismatch = comparison.mismatch
        assert mismatch
        if mismatch.expected is None or mismatch.actual is None or not mismatch.actual.size:
            return mismatch
        with np.errstate(all="ignore"):
            return replace(mismatch, hint=self._hint(mismatch.expected, mismatch.actual, comparison))

    def _hint(self, expected: Array, actual: Array, comparison: Comparison) -> str | None:
        if expected.dtype != actual.dtype:
            return "narrowed to 32 bits" if _is_narrowed(expected, actual) else None
        if comparison.wrong is None:  # The shapes differ.
            return self._swap(expected, actual) or _transpose(expected, actual)
        assert comparison.deviation
        if comparison.deviation.error == 0:
            return "only the sign of zeros differs"
        if _is_narrowed(expected, actual):
            return "narrowed to 32 bits"
        if comparison.deviation.allowed == 0 and is_inexact(expected) and _are_close(expected, actual, 1e-6, 1e-7):
            return "only the last digits differ; if the expected values were rounded, set rtol and atol"
        # Values that are nearly right also resemble whatever the right ones resemble.
        if not _are_alike(expected, actual) and (hint := self._swap(expected, actual) or _transpose(expected, actual)):
            return hint
        return _border(comparison.wrong)

    @functools.cached_property
    def _samples(self) -> dict[tuple[np.dtype, tuple[int, ...]], tuple[list[str], Array]]:
        """For each dtype and shape, the paths of such outputs and a row of values from each."""
        groups: dict[tuple[np.dtype, tuple[int, ...]], list[str]] = {}
        for path, array in self._outputs.items():
            groups.setdefault((array.dtype, array.shape), []).append(path)
        return {
            kind: (paths, np.stack([_sample(self._outputs[path]) for path in paths])) for kind, paths in groups.items()
        }

    def _swap(self, expected: Array, actual: Array) -> str | None:
        if (actual.dtype, actual.shape) not in self._samples:
            return None
        paths, samples = self._samples[actual.dtype, actual.shape]
        sample = _sample(actual)
        rows = np.flatnonzero(_nearness(sample[:2], samples[:, :2], sample).all(axis=1))
        rows = rows[_nearness(sample, samples[rows], sample).all(axis=1)]
        others = (paths[row] for row in rows if self._outputs[paths[row]] is not expected)
        for path in itertools.islice(others, 2):
            if _are_alike(self._outputs[path], actual):
                return f"equal to the expected {path}"
        return None


def _sample(array: Array) -> Array:
    return np.asarray(array.flat[sample_positions(array.size, _SAMPLE)])


def _nearness(first: Array, second: Array, sample: Array) -> Array:
    """Where two arrays are about equal, at the scale of the values in `sample`."""
    if not is_inexact(first):
        return np.asarray(first == second)
    share = _LOOSELY if first.dtype.itemsize >= 4 else 30 * _LOOSELY
    typical = np.sort(magnitudes_of(sample))[sample.size // 2]
    return np.asarray(distance(first, second) <= share * np.maximum(magnitudes_of(first), typical))


def _are_alike(first: Array, second: Array) -> bool:
    sample = _sample(first)
    return bool(_nearness(sample, _sample(second), sample).all() and _nearness(first, second, sample).all())


def _are_close(expected: Array, actual: Array, rtol: float, atol: float) -> bool:
    def check(right: Array, found: Array) -> bool:
        return bool(np.all(distance(right, found) <= atol + rtol * magnitudes_of(right)))

    return check(_sample(expected), _sample(actual)) and check(expected, actual)


def _transpose(expected: Array, actual: Array) -> str | None:
    if expected.size != actual.size:
        return None
    orders = itertools.islice(itertools.permutations(range(actual.ndim)), 1, _MOST_TRANSPOSES)
    fitting = [axes for axes in orders if tuple(actual.shape[axis] for axis in axes) == expected.shape]
    if not fitting:
        return None
    sample = _sample(expected)
    samples = np.stack([_sample(actual.transpose(axes)) for axes in fitting])
    rows = np.flatnonzero(_nearness(sample, samples, sample).all(axis=1))
    if rows.size and _are_alike(expected, actual.transpose(fitting[rows[0]])):
        return f"equal after a transpose with axes {list(fitting[rows[0]])}"
    return None


def _is_narrowed(expected: Array, actual: Array) -> bool:
    narrow = _NARROWER.get(expected.dtype.name)
    if narrow is None or actual.dtype not in (narrow, expected.dtype) or expected.shape != actual.shape:
        return False
    if not is_inexact(expected):
        limits = np.iinfo(narrow)
        forms = (expected.astype(narrow), expected.clip(limits.min, limits.max))
        return any(np.array_equal(form, actual) for form in forms)

    def fits(array: Array) -> bool:
        return np.array_equal(array.astype(narrow), array, equal_nan=True)

    return fits(actual) and not fits(expected) and _are_close(expected, actual.astype(expected.dtype), 1e-5, 1e-6)


def _border(wrong: Array) -> str | None:
    """Says so if a box in the middle is all right, and most of what surrounds it is wrong."""
    count = np.count_nonzero(wrong)
    if count == wrong.size:
        return None
    # A right value near the middle, and the run of right values through it along each axis.
    sample = sample_positions(wrong.size, 1024)
    right = sample[~wrong.flat[sample]]
    if not right.size:
        return None
    centre = [int(np.median(positions)) for positions in np.unravel_index(right, wrong.shape)]
    box = []
    for axis, middle in enumerate(centre):
        through: tuple[Any, ...] = (*centre[:axis], slice(None), *centre[axis + 1 :])
        line = np.flatnonzero(wrong[through])
        box.append(slice(line[line <= middle].max(initial=-1) + 1, line[line >= middle].min(initial=wrong.shape[axis])))
    inside = wrong[tuple(box)]
    if inside.size == wrong.size or inside.any() or count < 0.8 * (wrong.size - inside.size):
        return None
    axes = [axis for axis in range(wrong.ndim) if inside.shape[axis] < wrong.shape[axis]]
    if any(inside.shape[axis] < max(2, wrong.shape[axis] / 3) for axis in axes):
        return None  # So much is wrong that it is no border.
    return f"wrong only on the border of {'axis' if len(axes) == 1 else 'axes'} {' and '.join(map(str, axes))}"
