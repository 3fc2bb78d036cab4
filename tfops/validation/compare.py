"""Compare two arrays, and describe how they differ."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfops.graph.state import Array
from tfops.validation.tolerance import Tolerance


@dataclass(frozen=True)
class Mismatch:
    """One way in which a runtime's result differs. Fields that do not apply to its kind are None."""

    path: str
    """Which value: `output[1]['logits']`, `gradient of x`."""
    message: str
    count: int | None = None
    """How many elements differ."""
    index: tuple[int, ...] | None = None
    """Where they differ most."""
    hint: str | None = None
    expected: Array | None = field(default=None, repr=False, compare=False)
    actual: Array | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


def compare(
    path: str, expected: Array, actual: Array, tolerance: Tolerance, others: Mapping[str, Array]
) -> Mismatch | None:
    """None if they agree. `others` are all the expected outputs by path, for a hint that two were swapped."""
    count = index = None
    if expected.dtype != actual.dtype:
        message = f"dtype is {actual.dtype}, expected {expected.dtype}"
    elif expected.shape != actual.shape:
        message = f"shape is {list(actual.shape)}, expected {list(expected.shape)}"
    elif (wrong := differing(expected, actual, tolerance)).any():
        count = int(wrong.sum())
        worst = np.flatnonzero(wrong)[np.argmax(distance(expected[wrong], actual[wrong]))]
        index = tuple(map(int, np.unravel_index(worst, wrong.shape)))
        message = (
            f"{count} of {wrong.size} values differ ({tolerance}); "
            f"worst at {list(index)}: expected {spell(expected[index])}, got {spell(actual[index])}"
        )
    else:
        return None
    return Mismatch(path, message, count, index, _hint(expected, actual, tolerance, others), expected, actual)


def are_equal(expected: Array, actual: Array, tolerance: Tolerance) -> bool:
    alike = (expected.dtype, expected.shape) == (actual.dtype, actual.shape)
    return alike and not differing(expected, actual, tolerance).any()


def spell(value: Any) -> str:
    """With as many digits as it takes to tell the value from its neighbours."""
    return f"{value!r:.80}" if isinstance(value, bytes) else str(value)


def is_inexact(array: Array) -> bool:
    return array.dtype.kind not in "biuO" and "int" not in array.dtype.name


def _widened(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def differing(expected: Array, actual: Array, tolerance: Tolerance) -> Array:
    """Where two arrays of one dtype and shape disagree. NaN equals NaN; when exact, -0.0 differs from 0.0."""
    if not is_inexact(expected):
        return np.asarray(expected != actual)
    with np.errstate(all="ignore"):
        if not tolerance.is_exact:
            expected, actual = _widened(expected), _widened(actual)
            return np.asarray(
                ~np.isclose(actual, expected, tolerance.rtol, tolerance.absolute(expected), equal_nan=True)
            )
        if expected.dtype.kind == "c":
            return np.asarray(
                differing(expected.real, actual.real, tolerance) | differing(expected.imag, actual.imag, tolerance)
            )
        bits = f"u{expected.dtype.itemsize}"
        return np.asarray((expected.view(bits) != actual.view(bits)) & ~(np.isnan(expected) & np.isnan(actual)))


def distance(expected: Array, actual: Array) -> Array:
    """How far apart the elements are. Integers never pass through floats, which would hide a difference above 2**53."""
    if expected.dtype.kind in "iu":
        return np.maximum(expected, actual).astype(np.uint64) - np.minimum(expected, actual).astype(np.uint64)
    if not is_inexact(expected):
        return np.asarray(expected != actual).astype(np.uint8)
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.abs(_widened(expected) - _widened(actual)), nan=math.inf, posinf=math.inf)


def _hint(expected: Array, actual: Array, tolerance: Tolerance, others: Mapping[str, Array]) -> str | None:
    if not actual.size:
        return None
    for path, other in others.items():
        if are_equal(other, actual, tolerance):
            return f"equal to the expected {path}"
    if expected.dtype == actual.dtype and np.array_equal(expected, actual):
        return "only the sign of zeros differs"
    if expected.shape == actual.shape and _is_narrowed(expected, actual):
        return "narrowed to 32 bits"
    for axes in itertools.islice(itertools.permutations(range(actual.ndim)), 1, 120):
        if are_equal(expected, actual.transpose(axes), tolerance):
            return f"equal after a transpose with axes {list(axes)}"
    if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
        return None
    if tolerance.is_exact and is_inexact(expected) and are_equal(expected, actual, Tolerance(1e-6, 1e-7)):
        return "only the last digits differ; if the expected values were rounded, set rtol and atol"
    if axes := _wrong_borders(differing(expected, actual, tolerance)):
        return f"wrong only on the border of {'axis' if len(axes) == 1 else 'axes'} {' and '.join(map(str, axes))}"
    return None


def _is_narrowed(expected: Array, actual: Array) -> bool:
    narrow = {"int64": np.int32, "uint64": np.uint32, "float64": np.float32, "complex128": np.complex64}.get(
        expected.dtype.name
    )
    if narrow is None or actual.dtype not in (narrow, expected.dtype):
        return False
    with np.errstate(all="ignore"):
        if is_inexact(expected):
            fits = [np.array_equal(array.astype(narrow), array, equal_nan=True) for array in (expected, actual)]
            return fits == [False, True] and np.allclose(actual, expected, rtol=1e-5, atol=1e-6, equal_nan=True)
        limits = np.iinfo(np.dtype(narrow).name)
        return any(
            np.array_equal(form, actual) for form in (expected.astype(narrow), expected.clip(limits.min, limits.max))
        )


def _wrong_borders(wrong: Array) -> tuple[int, ...]:
    """The axes whose ends are wrong, if a box in the middle is all right and most of what surrounds it is wrong."""
    if wrong.all():
        return ()
    axes = range(wrong.ndim)
    centre = []
    for axis in axes:
        right = (~wrong).sum(axis=tuple(other for other in axes if other != axis))
        centre.append(round(np.average(np.arange(len(right)), weights=right)))
    box = []
    for axis in axes:
        line = np.flatnonzero(wrong[(*centre[:axis], slice(None), *centre[axis + 1 :])])
        start, stop = (
            line[line <= centre[axis]].max(initial=-1) + 1,
            line[line >= centre[axis]].min(initial=wrong.shape[axis]),
        )
        box.append(slice(start, stop))
    inside = wrong[tuple(box)]
    if inside.size < 2 or inside.any() or wrong.sum() < 0.8 * (wrong.size - inside.size):
        return ()
    return tuple(axis for axis in axes if inside.shape[axis] < wrong.shape[axis])
