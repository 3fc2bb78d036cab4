"""Judge a quantised output by its signal-to-noise ratio, whole and for each channel. Nothing here knows of graphs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from tfops.graph.state import Array
from tfops.validation.compare import Mismatch, distance
from tfops.validation.tolerance import MASK_FILL, SHORTEST_CHANNEL

MIN_SNR = {"int8": 12.0, "dynamic": 12.0, "float16": 30.0}
"""In decibels, for an output. A channel needs half as many."""

# A class counts as a signal from this probability on.
_LIKELY = 0.1
# Each flag of the rarer value is worth this many right labels, and there are taken to be this many at least.
_PER_RARE_FLAG = 4
# Of hundreds of features, some are always weaker. One that has this much less power than the average at most, and no
# more than this many times the average noise, fares as the whole output does, and is not held against it.
_SOMEWHAT_WEAKER = 100
_ORDINARY_NOISE = 4
# Training leaves some features at 1e-8 or 1e-32 of the others, and float16 makes those 0.
_DEAD = 1e-12
_CHANNELS_SHOWN = 6

Kind: TypeAlias = Literal["magnitudes", "probabilities", "labels", "ranking", "flags"]
Pair: TypeAlias = tuple[Array, Array]
"""The expected and the actual values of one call."""


@dataclass(frozen=True)
class SignalToNoise:
    """The signal-to-noise ratio of one output, in decibels, over all inputs tried."""

    path: str
    decibels: float
    needed: float
    worst_channel: float | None = None
    """None if no channel had enough values to be judged."""
    around_mean: float | None = None
    """The ratio after the output's mean is subtracted from the signal."""


def decibels(signal: Array | float, noise: Array | float) -> Array:
    """From sums of squares. Without noise the ratio is infinite, even if there is no signal."""
    with np.errstate(all="ignore"):
        return np.where(np.equal(noise, 0), math.inf, 10 * np.log10(np.divide(signal, noise)))


def measure(
    path: str, pairs: Sequence[Pair], needed: float, kind: Kind = "magnitudes"
) -> tuple[SignalToNoise, Mismatch | None]:
    """The ratio, and what is wrong if it is too low."""
    is_number = kind in ("magnitudes", "probabilities")
    signals = [_signal_and_error(*pair) for pair in pairs] if is_number else _right_or_wrong(pairs, kind)
    power = sum(np.square(signal).sum() for signal, _ in signals)
    noise = sum(np.square(error).sum() for _, error in signals)
    overall = float(decibels(power, noise))
    is_probability = kind == "probabilities" or all(_sums_to_one(expected) for expected, _ in pairs)
    by_axis = dict(_channel_ratios(signals, needed / 2, is_probability)) if is_number else {}
    judged = [float(np.nanmin(ratios)) for ratios in by_axis.values() if not np.isnan(ratios).all()]
    around_mean = _around_mean(signals) if is_number else None
    ratio = SignalToNoise(path, overall, needed, min(judged, default=None), around_mean)
    if not overall >= needed:
        return ratio, _mismatch(path, f"signal-to-noise ratio {overall:.1f} dB, needed {needed:g}", pairs, signals)
    for axis, ratios in by_axis.items():
        if lost := np.flatnonzero(ratios < needed / 2).tolist():
            names = ", ".join(map(str, lost[:_CHANNELS_SHOWN]))
            more = f" and {len(lost) - _CHANNELS_SHOWN} more" if len(lost) > _CHANNELS_SHOWN else ""
            where = "axis 1" if axis == 1 else "the last axis"
            message = (
                f"{'channels' if len(lost) > 1 else 'channel'} {names}{more} of {where}: "
                f"signal-to-noise ratio {np.nanmin(ratios):.1f} dB, needed {needed / 2:g} ({overall:.1f} dB overall)"
            )
            hint = "if this output joins values of very different sizes, return them as separate outputs"
            return ratio, _mismatch(path, message, pairs, signals, hint)
    if around_mean is not None and around_mean < needed / 2:
        message = (
            f"signal-to-noise ratio {around_mean:.1f} dB around its mean, needed {needed / 2:g} "
            f"({overall:.1f} dB overall)"
        )
        return ratio, _mismatch(path, message, pairs, signals)
    return ratio, None


def _around_mean(signals: Sequence[Pair]) -> float | None:
    """Logits that all lie near -10 have 20 dB even against a constant, which has none by this measure."""
    signal = np.concatenate([signal.ravel() for signal, _ in signals])
    error = np.concatenate([error.ravel() for _, error in signals])
    if signal.size < SHORTEST_CHANNEL or not np.ptp(signal):
        return None
    return float(decibels(np.square(signal - signal.mean()).sum(), np.square(error).sum()))


def _right_or_wrong(pairs: Sequence[Pair], kind: Kind) -> list[Pair]:
    """Each wrong value is an error of 1, beside a signal of 1 for each value."""
    errors = [np.asarray(expected != actual) for expected, actual in pairs]
    if kind == "ranking":  # Two neighbours that are nearly tied may change places.
        for wrong, (expected, actual) in zip(errors, pairs, strict=True):
            if wrong.ndim:
                is_swapped = (expected[..., 1:] == actual[..., :-1]) & (expected[..., :-1] == actual[..., 1:])
                wrong[..., 1:] &= ~is_swapped
                wrong[..., :-1] &= ~is_swapped
    share = 1.0
    if kind == "flags":  # A flag that is seldom set must not pass for being never set.
        count = sum(expected.size for expected, _ in pairs)
        true = sum(int(expected.sum()) for expected, _ in pairs)
        rare = max(min(true, count - true), _PER_RARE_FLAG)
        share = min(1.0, _PER_RARE_FLAG * rare / max(count, 1))
    return [(np.full(wrong.shape, math.sqrt(share)), wrong.astype(np.float64)) for wrong in errors]


def _signal_and_error(expected: Array, actual: Array) -> Pair:
    """The signal and the absolute error of each value, in float64."""
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    expected, actual = expected.astype(wide), actual.astype(wide)
    signal = np.abs(expected) if wide is np.complex128 else expected
    error = distance(expected, actual)
    signal = np.where(np.isfinite(signal), signal, 0)
    # A mask's fill is no signal, or it would drown any error in the other values.
    least = expected.real.min(initial=0)
    is_fill = (expected == least) & (actual.real <= least / 2)
    if least <= -MASK_FILL and np.count_nonzero(is_fill) > 1:
        signal, error = np.where(is_fill, 0, signal), np.where(is_fill, 0, error)
    return signal, error


def _sums_to_one(array: Array) -> bool:
    if array.dtype.kind != "f" or array.ndim < 2 or np.any(array < 0):
        return False
    return any(array.shape[axis] > 1 and np.allclose(array.sum(axis), 1, atol=1e-3) for axis in (-1, 1))


def _channel_ratios(signals: Sequence[Pair], needed: float, is_probability: bool) -> Iterator[tuple[int, Array]]:
    """For the last axis and axis 1, the ratio of each channel, or NaN for one that is not judged."""
    rank = min(signal.ndim for signal, _ in signals)
    if rank < 2:
        return
    axes = [-1] if rank == 2 else [-1, 1]
    for axis in axes:
        sizes = {signal.shape[axis] for signal, _ in signals}
        if len(sizes) > 1 or sizes == {0}:
            continue  # It is a length, and holds no channels.
        signal, error = (
            np.concatenate([np.moveaxis(x, axis, -1).reshape(-1, *sizes) for x in side])
            for side in zip(*signals, strict=True)
        )
        # A class that is seldom likely rounds to 0 in any 8-bit file, and so does a feature that is seldom on.
        counts = np.count_nonzero(signal >= _LIKELY if is_probability else signal, axis=0)
        power, noise = np.square(signal).sum(0), np.square(error).sum(0)
        ratios = decibels(power, noise)
        is_ordinary = (power * _SOMEWHAT_WEAKER >= power.mean()) & (noise <= _ORDINARY_NOISE * noise.mean())
        is_dead = np.maximum(power, noise) < _DEAD * power.mean()
        is_excused = (is_ordinary | is_dead) & (ratios < needed)
        yield axis, np.where((counts >= SHORTEST_CHANNEL) & ~is_excused, ratios, np.nan)


def _mismatch(
    path: str, message: str, pairs: Sequence[Pair], signals: Sequence[Pair], hint: str | None = None
) -> Mismatch:
    worst = int(np.argmax([np.square(error).sum() for _, error in signals]))
    return Mismatch(path, message, hint=hint, expected=pairs[worst][0], actual=pairs[worst][1])
