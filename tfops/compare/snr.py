"""Judge a quantised output by its signal-to-noise ratio, whole and for each channel. Nothing here knows of graphs."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from tfops.base.arrays import Array
from tfops.base.text import some
from tfops.compare.comparison import Mismatch, distance
from tfops.compare.tolerance import MASK_FILL, SHORTEST_CHANNEL

MIN_SNR = {**dict.fromkeys(("int4", "int8", "int16", "dynamic"), 6.0), "float16": 30.0}
"""In decibels, for an output. A channel needs half as many. It tells a broken file from a working one."""
MIN_SNR_OF_OWN_FILE = {kind: max(needed, 15.0) for kind, needed in MIN_SNR.items()}
"""For a file that tfops writes, and so can make better."""
FEWEST_INPUTS = 8
"""With fewer, it cannot be told what varies from one input to the next."""

# A class counts as a signal from this probability on.
_LIKELY = 0.1
# So many labels are taken to differ from the usual one at least, or a single near-tie would fail a rare class.
_FEWEST_RARE = 4
# A variation with this share of the power is rounding: the values are constant.
_CONSTANT = 1e-12
# Among more channels than this, they are features and not quantities of their own, and some of them hardly vary.
_FEW_CHANNELS = 32
# Of hundreds of features, some are always weaker. One that has this much less power than the average at most, and no
# more than this many times the average noise, fares as the whole output does, and is not held against it.
_SOMEWHAT_WEAKER = 100
_ORDINARY_NOISE = 4
# Training leaves some features at 1e-8 or 1e-32 of the others, and float16 makes those 0.
_DEAD = 1e-12
# An outlier has this many times the usual power, and no more than this share of the samples are outliers.
_OUTLYING, _SHARE_OF_OUTLIERS, _ENOUGH_VALUES = 25, 0.1, 10_000
_CHANNELS_SHOWN = 6
_LEAST_MARGIN, _OTHER_INPUTS = 0.5, 25

Kind: TypeAlias = Literal["magnitudes", "probabilities", "labels", "ranking"]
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
    """The ratio if only the mean of all values is subtracted from the signal, and not that of each position."""
    inputs: int = 0
    """Among how many different inputs the signal was measured."""
    equal_labels: float | None = None
    """For a classifier's scores or labels, the share of the inputs that get the same label."""


def decibels(signal: Array | float, noise: Array | float) -> Array:
    """From sums of squares. Without noise the ratio is infinite, even if there is no signal."""
    with np.errstate(all="ignore"):
        return np.where(np.equal(noise, 0), math.inf, 10 * np.log10(np.divide(signal, noise)))


class Pool:
    """The right values for one input each, at the output's rank. What varies among them is the signal."""

    def __init__(self, samples: Sequence[Array] = ()) -> None:
        self.count = len(samples)
        self.stacked = _stacked(samples) if len(samples) >= FEWEST_INPUTS else None

    @functools.cached_property
    def variation(self) -> Array | None:
        return None if self.stacked is None else _variation(self.stacked)

    @functools.cached_property
    def outliers(self) -> list[bool]:
        """For each sample, whether it is among the few that lie far further from the middle than most do."""
        if self.stacked is None or len(self.stacked) != self.count:
            return [False] * self.count
        values = np.nan_to_num(self.stacked.reshape(self.count, -1), posinf=0, neginf=0)
        values = values[:, :: values.shape[1] // _ENOUGH_VALUES + 1]
        powers = np.square(np.abs(values - np.median(values, 0)), dtype=np.float64).mean(1)
        return list(powers > max(_OUTLYING * np.median(powers), np.quantile(powers, 1 - _SHARE_OF_OUTLIERS)))


def measure(
    path: str, pairs: Sequence[Pair], needed: float, kind: Kind = "magnitudes", pool: Pool | None = None
) -> tuple[SignalToNoise, Mismatch | None]:
    """The ratio, and what is wrong if it is too low.

    If the pool's samples are too few or all the same, the signal is what varies among the values of `pairs`.
    """
    pool = pool or Pool()
    stacked = pool.stacked
    by_axis: dict[int, Array] = {}
    around_mean = None
    if kind in ("magnitudes", "probabilities"):
        signals = [_signal_and_error(*pair) for pair in pairs]
        variation = pool.variation
        is_probability = kind == "probabilities" or all(_sums_to_one(expected) for expected, _ in pairs)
        by_axis = dict(_channel_ratios(signals, variation, needed / 2, is_probability))
        values, errors = (np.concatenate([x.ravel() for x in side]) for side in zip(*signals, strict=True))
        power = _mean_square(values)
        if values.size >= SHORTEST_CHANNEL and np.ptp(values):
            power = float(values.var())
            around_mean = float(decibels(power, _mean_square(errors)))
        if variation is not None:
            power = _mean_square(variation)
        elif kind == "probabilities" and values.max(initial=0) < _LIKELY and not _sums_to_one(pairs[0][0]):
            power = _LIKELY**2  # A confident "no" rounds to 0 in a good file too.
    else:
        signals = [(wrong, wrong) for wrong in _wrong_labels(pairs, kind)]
        errors = np.concatenate([wrong.ravel() for wrong, _ in signals])
        power = _share_of_rare(np.concatenate([right.ravel() for right, _ in pairs]) if stacked is None else stacked)
    overall = float(decibels(power, _mean_square(errors)))
    judged = [float(np.nanmin(ratios)) for ratios in by_axis.values() if not np.isnan(ratios).all()]
    ratio = SignalToNoise(path, overall, needed, min(judged, default=None), around_mean, pool.count)
    if not overall >= needed:
        return ratio, _mismatch(path, f"signal-to-noise ratio {overall:.1f} dB, needed {needed:g}", pairs, signals)
    for axis, ratios in by_axis.items():
        if lost := np.flatnonzero(ratios < needed / 2).tolist():
            names = some(list(map(str, lost)), _CHANNELS_SHOWN)
            where = "axis 1" if axis == 1 else "the last axis"
            message = (
                f"{'channels' if len(lost) > 1 else 'channel'} {names} of {where}: "
                f"signal-to-noise ratio {np.nanmin(ratios):.1f} dB, needed {needed / 2:g} ({overall:.1f} dB overall)"
            )
            hint = "if this output joins values of very different sizes, return them as separate outputs"
            return ratio, _mismatch(path, message, pairs, signals, hint)
    return ratio, None


def noise_of_rows(pair: Pair) -> Array:
    """The mean square of the errors, for each input of a batch or for each of some parts of a large one."""
    error = np.atleast_1d(_signal_and_error(*pair)[1])
    return np.array([_mean_square(rows) for rows in np.array_split(error, min(len(error), _OTHER_INPUTS) or 1)])


def margin(noises: Array) -> float:
    """By how many decibels the ratio may well be lower on two dozen other inputs: three standard errors of noise."""
    if not (np.isfinite(noises).all() and noises.any()):
        return 0.0
    standard_error = noises.std() / noises.mean() / math.sqrt(min(len(noises), _OTHER_INPUTS))
    return max(10 * math.log10(1 + 3 * standard_error), _LEAST_MARGIN)


def share_of_equal_labels(pairs: Sequence[Pair], kind: Kind) -> float | None:
    """Scores have their classes along the last axis."""
    if kind != "labels":
        pairs = [(expected.argmax(-1), actual.argmax(-1)) for expected, actual in pairs if expected.size]
    count = sum(expected.size for expected, _ in pairs)
    return sum(int(np.count_nonzero(expected == actual)) for expected, actual in pairs) / count if count else None


def finds_infinity(path: str, pair: Pair) -> Mismatch | None:
    """NaN or an infinity in the place of a number is a fault at any precision."""
    if count := np.count_nonzero(np.isinf(_signal_and_error(*pair)[1]) & np.isfinite(pair[0])):
        return Mismatch(path, f"{count} of {pair[0].size} values are not finite", expected=pair[0], actual=pair[1])
    return None


def _mean_square(values: Array) -> float:
    return float(np.square(values, dtype=np.float64).mean()) if values.size else 0.0


def _stacked(samples: Sequence[Array]) -> Array | None:
    """Along a new first axis, each cut to the positions that all have."""
    samples = [sample for sample in samples if sample.size and sample.ndim == samples[0].ndim]
    if not samples:
        return None
    shared = tuple(slice(min(sizes)) for sizes in zip(*(sample.shape for sample in samples), strict=True))
    return np.stack([sample[shared] for sample in samples])


def _variation(stacked: Array) -> Array | None:
    """How far each value lies from the mean at its position, which is the best that a constant could do."""
    values = _signal_and_error(stacked, stacked)[0]
    variation = values - values.mean(0)
    if _mean_square(variation) <= _CONSTANT * _mean_square(values):
        return None
    return np.asarray(variation.reshape(-1, *variation.shape[2:]))


def _share_of_rare(labels: Array) -> float:
    """How many a constant would get wrong at best. The first axis counts the inputs."""
    codes = np.unique(labels, return_inverse=True)[1].reshape(len(labels), -1) if labels.size else np.zeros((1, 1), int)
    ordered = np.sort(codes, 0)
    starts = np.where(np.diff(ordered, axis=0, prepend=-1), np.arange(len(ordered))[:, None], 0)
    longest_runs = (np.arange(len(ordered))[:, None] - np.maximum.accumulate(starts, 0)).max(0) + 1
    return min(1.0, max(codes.size - int(longest_runs.sum()), _FEWEST_RARE) / codes.size)


def _wrong_labels(pairs: Sequence[Pair], kind: Kind) -> list[Array]:
    errors = [np.asarray(expected != actual) for expected, actual in pairs]
    if kind == "ranking":  # Two neighbours that are nearly tied may change places.
        for wrong, (expected, actual) in zip(errors, pairs, strict=True):
            if wrong.ndim:
                is_swapped = (expected[..., 1:] == actual[..., :-1]) & (expected[..., :-1] == actual[..., 1:])
                wrong[..., 1:] &= ~is_swapped
                wrong[..., :-1] &= ~is_swapped
    return [wrong.astype(np.float64) for wrong in errors]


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


def _channel_ratios(
    signals: Sequence[Pair], variation: Array | None, needed: float, is_probability: bool
) -> Iterator[tuple[int, Array]]:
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
        if not len(signal):
            continue
        power, noise = np.square(signal).mean(0), np.square(error).mean(0)
        with_offset = decibels(power, noise)
        is_steady = np.zeros(power.shape, bool)
        if variation is not None and variation.shape[axis] == len(power):
            varying = np.square(np.moveaxis(variation, axis, -1).reshape(-1, len(power))).mean(0)
            is_steady = (varying <= _CONSTANT * power) | (len(power) > _FEW_CHANNELS)
            power = varying
        ratios = decibels(power, noise)
        ratios = np.where(is_steady & (ratios < needed), with_offset, ratios)
        is_ordinary = (power * _SOMEWHAT_WEAKER >= power.mean()) & (noise <= _ORDINARY_NOISE * noise.mean())
        is_dead = np.maximum(power, noise) < _DEAD * power.mean()
        is_excused = (is_ordinary | is_dead) & (ratios < needed)
        yield axis, np.where((counts >= SHORTEST_CHANNEL) & ~is_excused, ratios, np.nan)


def _mismatch(
    path: str, message: str, pairs: Sequence[Pair], signals: Sequence[Pair], hint: str | None = None
) -> Mismatch:
    worst = int(np.argmax([np.square(error).sum() for _, error in signals]))
    return Mismatch(path, message, hint=hint, expected=pairs[worst][0], actual=pairs[worst][1])
