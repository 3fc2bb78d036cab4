"""Step three: compare arrays with the right ones. Nothing here knows of graphs or runtimes, or changes anything."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfops.base.arrays import Array, is_inexact, widened
from tfops.compare.tolerance import NOISE_MARGIN, Tolerance, magnitudes_of, median_magnitude

# Rounding seldom comes near what is allowed. If most of this many values use more than this share of it, they are off
# for another reason, and are held to that share.
_MANY_VALUES = 32
_USUAL_SHARE = 0.25
# A longer measurement of noise does not raise what is allowed by more than this, unless it sees a value jump.
_WITHIN_REACH = 4
_CLOSE = 1e-3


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


@dataclass(frozen=True)
class Deviation:
    """The largest error in a tensor, beside what was allowed for that value."""

    path: str
    error: float
    allowed: float


def largest(deviations: Iterable[Deviation | None]) -> Deviation | None:
    """The one that comes nearest to what it was allowed, or furthest past it."""

    def severity(deviation: Deviation) -> tuple[float, float]:
        if not deviation.allowed:
            return math.inf if deviation.error else 0.0, 0.0
        return deviation.error / deviation.allowed, deviation.allowed

    return max(filter(None, deviations), key=severity, default=None)


@dataclass(frozen=True)
class Comparison:
    """How one array compares with the right one."""

    mismatch: Mismatch | None = None
    deviation: Deviation | None = None
    flips: int = 0
    """How many values that should be exact differ, but only as rounding can flip them."""
    is_loose: bool = False
    """Whether the noise is so large that zeros would have passed for most values."""
    is_all_noise: bool = False
    """Whether it is wrong only in that its errors are as large as its noise, which is as large as its values."""
    excess: float = 0.0
    """The largest ratio of an error to what was allowed."""
    wrong: Array | None = None
    allowed: Array | None = None


@dataclass(frozen=True)
class Noise:
    """How far each value moved when the graph's roundings were changed, by key."""

    spreads: Mapping[str, Array]
    can_jump: bool = False
    """Whether the graph has steps, such as `round` or `argmax`, so that a longer measurement may see far more."""
    is_preliminary: bool = False
    """Whether it rests on so few runs that it is enough to pass a value but not to fail one."""


def compare_all(
    expected: Mapping[str, Array],
    actual: Mapping[str, Array],
    tolerances: Mapping[str, Tolerance],
    paths: Mapping[str, str] | None = None,
    noises: Iterable[Noise] = (),
) -> dict[str, Comparison]:
    """Compare the arrays under each key of `expected`. `paths` are their names for a message.

    `noises` are ever longer measurements. The next is taken only if it could make an array pass, so it may be lazy.
    """
    paths = paths or {key: key for key in expected}
    found = {key: compare(paths[key], expected[key], actual[key], tolerances[key]) for key in expected}
    in_doubt = [key for key in found if found[key].wrong is not None and tolerances[key].follows_graph]
    remaining = iter(noises)
    while in_doubt and (noise := next(remaining, None)):
        for key in in_doubt:
            found[key] = compare(paths[key], expected[key], actual[key], tolerances[key], noise.spreads.get(key))
        in_doubt = [key for key in in_doubt if found[key].mismatch and _may_yet_pass(found[key], noise)]
    return found


def _may_yet_pass(comparison: Comparison, noise: Noise) -> bool:
    return noise.is_preliminary or noise.can_jump or comparison.excess < _WITHIN_REACH


def compare(path: str, expected: Array, actual: Array, tolerance: Tolerance, noise: Array | None = None) -> Comparison:
    """NaN equals NaN. Where the tolerance is exact, -0.0 differs from 0.0."""
    if problem := type_difference(expected, actual):
        return Comparison(Mismatch(path, problem, expected=expected, actual=actual))
    if not expected.size:
        return Comparison()
    if noise is not None and noise.shape != expected.shape:
        noise = None
    errors, allowed = distance(expected, actual), tolerance.allowed(expected, noise)
    is_all_noise = noise is not None and is_inexact(expected) and _is_loose(expected, allowed)
    # Each of the two may lie a whole noise from the run that the noise was measured from, on opposite sides.
    is_all_noise = is_all_noise and bool(np.all(errors <= allowed * (2 / NOISE_MARGIN)))
    if tolerance.is_exact:
        differs = _differs_in_bits(expected, actual)
        wrong = differs & ((errors > allowed) | (allowed == 0))
        flips, is_loose = int(np.count_nonzero(differs & ~wrong)), False
    else:
        if tolerance.follows_graph and _is_off_everywhere(expected, errors, allowed):
            allowed = allowed * _USUAL_SHARE
        wrong = np.asarray(errors > allowed)
        flips, is_loose = 0, noise is not None and _is_loose(expected, allowed)

    count = int(np.count_nonzero(wrong))
    worst = np.flatnonzero(wrong)[np.argmax(errors[wrong])] if count else np.argmax(errors)
    index = tuple(map(int, np.unravel_index(worst, expected.shape)))
    deviation = Deviation(path, float(errors[index]), float(allowed[index]))
    if not count:
        return Comparison(None, deviation, flips, is_loose)
    message = (
        f"{count} of {expected.size} values differ ({_format_tolerance(tolerance, deviation)}); "
        f"worst at {list(index)}: expected {format_value(expected[index])}, got {format_value(actual[index])}"
    )
    with np.errstate(all="ignore"):
        excess = float(np.max(errors[wrong] / allowed[wrong]))
    mismatch = Mismatch(path, message, count, index, expected=expected, actual=actual)
    return Comparison(mismatch, deviation, is_all_noise=is_all_noise, excess=excess, wrong=wrong, allowed=allowed)


def type_difference(expected: Array, actual: Array, *, any_shape: bool = False) -> str | None:
    if expected.dtype != actual.dtype:
        return f"dtype is {actual.dtype}, expected {expected.dtype}"
    if expected.shape != actual.shape and not any_shape:
        return f"shape is {list(actual.shape)}, expected {list(expected.shape)}"
    return None


def are_identical(first: Array, second: Array) -> bool:
    return not type_difference(first, second) and not _differs_in_bits(first, second).any()


def is_close(expected: Array, actual: Array) -> bool:
    """Whether no error is more than a thousandth of a typical value, or of its own. Only floats may differ at all."""
    if type_difference(expected, actual) or not is_inexact(expected):
        return are_identical(expected, actual)
    magnitudes = magnitudes_of(expected)
    typical = median_magnitude(magnitudes[magnitudes > 0])
    return bool(np.all(distance(expected, actual) <= _CLOSE * np.maximum(magnitudes, typical)))


def distance(expected: Array, actual: Array) -> Array:
    """How far apart the elements are. Integers never pass through floats, which would hide a difference above 2**53."""
    if expected.dtype.kind in "iu":
        high, low = np.maximum(expected, actual), np.minimum(expected, actual)
        return np.asarray(np.subtract(high.astype(np.uint64), low.astype(np.uint64)))
    if not is_inexact(expected):
        return np.asarray(expected != actual).astype(np.uint8)
    expected, actual = widened(expected), widened(actual)
    with np.errstate(all="ignore"):
        apart = np.asarray(np.abs(expected - actual))
    if (is_odd := np.isnan(apart)).any():
        are_same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
        apart[is_odd] = np.where(are_same, 0, math.inf)[is_odd]
    return apart


def format_value(value: Any) -> str:
    """With as many digits as it takes to tell the value from its neighbours."""
    return f"{value!r:.80}" if isinstance(value, bytes) else str(value)


def _differs_in_bits(expected: Array, actual: Array) -> Array:
    if not is_inexact(expected):
        return np.asarray(expected != actual)
    if expected.dtype.kind == "c":
        return np.asarray(_differs_in_bits(expected.real, actual.real) | _differs_in_bits(expected.imag, actual.imag))
    bits = f"u{expected.dtype.itemsize}"
    with np.errstate(all="ignore"):
        return np.asarray((expected.view(bits) != actual.view(bits)) & ~(np.isnan(expected) & np.isnan(actual)))


def _is_off_everywhere(expected: Array, errors: Array, allowed: Array) -> bool:
    unusual = np.count_nonzero(errors > allowed * _USUAL_SHARE)
    return bool(unusual >= _MANY_VALUES and unusual > np.count_nonzero(expected) / 2)


def _is_loose(expected: Array, allowed: Array) -> bool:
    return bool(np.count_nonzero(np.abs(widened(expected)) > allowed) < np.count_nonzero(expected) / 2)


def _format_tolerance(tolerance: Tolerance, deviation: Deviation) -> str:
    if tolerance.is_exact:
        return "exact"
    if tolerance.follows_graph:
        return f"error {deviation.error:.2g}, allowed {deviation.allowed:.2g}"
    return f"rtol {tolerance.rtol:g}, atol {tolerance.atol:g}"
