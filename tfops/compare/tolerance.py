"""How far a value may be off: not at all if it was only copied, else by rounding at the scale of its own channel."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tfops.base.arrays import Array, widened

# A value may be off by this many times the most that it moved while the noise was measured.
NOISE_MARGIN = 1.5
# A slice along the last axis, or along axis 1, needs this many values to have a scale of its own.
SHORTEST_CHANNEL = 8
# A median of this many values is as good as that of a million.
_SAMPLE = 256
# Magnitudes from here on may be a mask's fill, which must not loosen the check of the other values.
MASK_FILL = 9e3


class Usual(NamedTuple):
    rtol: float
    """What passes without a measurement of noise, relative to the value or its channel."""
    fixed: tuple[float, float]
    """The relative and the absolute tolerance, of which one is used when the user gives only the other."""


USUAL = {
    "float64": Usual(1e-9, (1e-9, 1e-10)),
    "float32": Usual(1e-5, (1e-4, 1e-5)),
    "float16": Usual(1e-2, (1e-2, 2e-3)),
    "bfloat16": Usual(4e-2, (4e-2, 2e-2)),
}
"""The one table of tolerances, by the dtype in which a value was rounded."""


@dataclass(frozen=True)
class Tolerance:
    """With no arguments, values must be equal bit for bit."""

    rtol: float = 0.0
    atol: float = 0.0
    atol_scales: bool = False
    """Whether `atol` is multiplied by the median magnitude of the expected values, where that is above 1."""
    follows_graph: bool = False
    """Whether `rtol` applies at the scale of each channel, and the graph's measured noise is allowed too."""
    may_be_text: bool = False
    """Whether the expected values may have been written with a fixed number of decimals."""
    at_least: "Tolerance | None" = None
    """Another tolerance, within which a value passes too."""

    @property
    def is_exact(self) -> bool:
        return self.rtol == self.atol == 0

    def allowed(self, expected: Array, noise: Array | None = None) -> Array:
        """The error allowed for each value. `noise` is how far each was seen to move when roundings were changed."""
        if self.is_exact:
            if noise is None:
                return np.broadcast_to(0.0, expected.shape)
            # Only a value that was seen to flip may differ. A tie among many may fall in a way that was not seen.
            return np.where(noise > 0, 2.0 * noise.max(), 0.0)
        magnitudes = magnitudes_of(expected)
        if not self.follows_graph:
            scale = max(1.0, median_magnitude(expected)) if self.atol_scales else 1.0
            return np.asarray(self.atol * scale + self.rtol * magnitudes.astype(np.float64))
        counts = (magnitudes > 0) & (magnitudes < MASK_FILL)  # Zeros, as after a `relu`, say nothing of the scale.
        allowed = self.rtol * np.maximum(magnitudes, _channel_medians(magnitudes, counts))
        if noise is not None:
            # The values that kept still count too, or one that jumped would pass for the noise of all.
            allowed = np.maximum(allowed, NOISE_MARGIN * np.maximum(noise, _channel_medians(noise, counts)))
        if self.may_be_text:
            allowed = np.maximum(allowed, _last_decimal(magnitudes))
        if self.at_least:
            allowed = np.maximum(allowed, self.at_least.allowed(expected))
        return np.asarray(allowed + _underflow(expected.dtype))


def after_arithmetic(array: Array) -> Tolerance:
    """For a value that was computed in its own dtype. One that is no float may differ only where noise flips it."""
    usual = USUAL.get(array.real.dtype.name)
    return Tolerance(usual.rtol if usual else 0.0, follows_graph=True)


def for_wider_inputs(usual: Tolerance, default: Tolerance, width: float, first: Array | None) -> Tolerance:
    """The tolerance on inputs that tfops made `width` times as large. `first` is the output for the usual inputs."""
    if usual.is_exact:
        return usual
    if not usual.follows_graph:  # The user chose it, for inputs near 1.
        also = replace(usual, rtol=usual.rtol + usual.atol if width > 1 else usual.rtol, atol=usual.atol * width)
    elif first is not None and first.dtype != object:
        # In the tail of a `tanh` the reference may be the less exact one, and its noise cannot be measured.
        also = Tolerance(atol=min(usual.rtol, 1e-5) * median_magnitude(first))
    else:
        return usual
    return also if default.is_exact else replace(default, at_least=also)


def magnitudes_of(array: Array) -> Array:
    """Absolute values, with 0 for NaN and the infinities."""
    magnitudes = np.abs(widened(array))
    return np.where(np.isfinite(magnitudes), magnitudes, 0)


def median_magnitude(array: Array) -> float:
    magnitudes = np.abs(widened(array))
    ordinary = magnitudes[magnitudes < MASK_FILL]
    return float(np.median(ordinary)) if ordinary.size else 0.0


def _underflow(dtype: np.dtype) -> float:
    """Some runtimes flush subnormal numbers to zero, and some keep them. Those of float16 are always kept."""
    if dtype == np.float16:
        return float(np.finfo(np.float16).smallest_subnormal)
    return 4 * float(np.finfo(np.float64 if dtype.name in ("float64", "complex128") else np.float32).tiny)


def _last_decimal(magnitudes: Array) -> float:
    """1e-8 if all values end at the eighth decimal, and so on. Values with few digits may simply be round: then 0."""

    def end_at(decimals: int, values: Array) -> bool:
        return np.array_equal(np.round(values.astype(np.float64), decimals).astype(values.dtype), values)

    sample = magnitudes.flat[sample_positions(magnitudes.size, _SAMPLE)]
    with np.errstate(all="ignore"):
        for decimals in range(4, 13):
            if end_at(decimals, sample) and end_at(decimals, magnitudes):
                return 10.0**-decimals if decimals > 4 and magnitudes.max() >= 10.0 ** (3 - decimals) else 0.0
    return 0.0


def _channel_medians(sizes: Array, counts: Array) -> Array:
    """For each value, the median of `sizes` over its channel, where `counts` is true.

    That is the scale at which it was rounded: a sum of large terms is no more exact for being near 0.
    """
    candidates = np.where(counts, sizes, np.nan)
    of_tensor = np.nan_to_num(_medians(candidates.reshape(1, -1, 1))[0])
    typical = None
    for axis in {1, sizes.ndim - 1} if sizes.ndim > 1 else ():
        channels = sizes.shape[axis]
        if channels and sizes.size >= SHORTEST_CHANNEL * channels:
            before = math.prod(sizes.shape[:axis])
            medians = _medians(candidates.reshape(before, channels, -1).transpose(1, 0, 2))
            medians = np.where(np.isnan(medians), of_tensor, medians).reshape(-1, *[1] * (sizes.ndim - 1 - axis))
            # Either axis may be the one that holds the channels, so the stricter one decides.
            typical = medians if typical is None else np.minimum(typical, medians)
    return np.asarray(of_tensor if typical is None else typical)


def _medians(groups: Array) -> Array:
    """The lower median of each `groups[n]`, leaving out NaN. Large groups are sampled."""
    count, rows, columns = groups.shape
    if not rows * columns:
        return np.full(count, np.nan, groups.dtype)
    if rows * columns > _SAMPLE:
        row, column = np.divmod(sample_positions(rows * columns, _SAMPLE), columns)
        groups = groups[:, row, column]
    ordered = np.sort(groups.reshape(count, -1))  # NaN goes last.
    middle = np.maximum(np.count_nonzero(ordered == ordered, axis=1) - 1, 0) // 2
    return ordered[np.arange(count), middle]


def sample_positions(size: int, count: int) -> Array:
    """Up to `count` positions below `size`. Steps of the golden ratio never align with the length of a row."""
    if size <= count:
        return np.arange(size)
    return (np.arange(count) * 0.6180339887498949 % 1 * size).astype(np.int64)
