"""What the calibration remembers of a tensor's values. It takes the same memory for any number of examples."""

import copy

import numpy as np

from tfops.base.arrays import Array

FILL = -1000.0
"""What lies below this before a softmax is a mask's fill, and no value to be resolved."""

# A bin holds the floats that share their first 14 bits, so it is 3% of its value wide at most.
_SHIFT = 18
_BINS = 2 ** (32 - _SHIFT)
_CENTRES = ((np.arange(_BINS, dtype=np.uint32) << _SHIFT) | 1 << (_SHIFT - 1)).view(np.float32)
_COUNTED_AT_ONCE = 2**16
_IN_THE_TAIL, _FEWEST_ROWS = 8, 8
_SHARES_OF_THE_RANGE = np.linspace(0.2, 1, 33)
# A few such values would have most of the noise, so that the examples would say little of the file's accuracy.
_WEIGHT_BEYOND = 2.5


class Histogram:
    def __init__(self, *, ignores_fills: bool = False) -> None:
        self._ignores_fills = ignores_fills
        self._counts = np.zeros(_BINS, np.float32)
        self._waiting: list[Array] = []
        self._waiting_size = 0
        self.low = self.high = 0.0
        self.has_fills = False

    def add(self, values: Array) -> None:
        self._waiting.append(values.ravel())
        self._waiting_size += values.size
        if self._waiting_size >= _COUNTED_AT_ONCE or len(self._waiting) >= 256:
            self.flush()

    def flush(self) -> None:
        if self._waiting_size:
            values = np.concatenate(self._waiting) if len(self._waiting) > 1 else self._waiting[0]
            if self._ignores_fills and (is_fill := values < FILL).any():
                values, self.has_fills = values[~is_fill], True
            # These keep a NaN.
            self.low, self.high = float(values.min(initial=self.low)), float(values.max(initial=self.high))
            self._counts += np.bincount(values.view(np.uint32) >> _SHIFT, minlength=_BINS)
        self._waiting, self._waiting_size = [], 0

    def within(self, least: float, most: float) -> "Histogram":
        """Of the values clipped to that range."""
        clipped = copy.copy(self)
        clipped.low, clipped.high = max(self.low, min(least, 0)), min(self.high, max(most, 0))
        return clipped

    def best_range(self, steps: int, *, may_clip: bool) -> tuple[float, float]:
        """The one with the least squared error on values like these, which may go further than these did."""
        used = np.flatnonzero(self._counts)
        values = np.clip(_CENTRES[used].astype(np.float64), self.low, self.high)
        counts = self._counts[used].astype(np.float64)
        lows, below = _ends_and_errors(-values, counts, -self.low, may_clip)
        highs, above = _ends_and_errors(values, counts, self.high, may_clip)
        rounded = counts[np.abs(values) > (self.high - self.low) / steps / 8].sum()  # A zero stays exact.
        of_rounding = rounded * np.square((lows[:, None] + highs) / steps) / 12
        errors = of_rounding + below[:, None] + above
        low, high = np.unravel_index(errors.argmin(), errors.shape)
        return -float(lows[low]), float(highs[high])


def _ends_and_errors(values: Array, counts: Array, largest: float, may_clip: bool) -> tuple[Array, Array]:
    """Upper ends to choose from, and the squared error of clipping at each."""
    order = np.argsort(-values)
    places = np.searchsorted(np.cumsum(counts[order]), np.arange(_IN_THE_TAIL) + 0.5)
    tail = np.maximum(values[order][np.minimum(places, len(values) - 1)], 0)
    # As many new values would have one beyond the largest, by as much as the tail's lie beyond its start.
    excess = float(np.mean(tail - tail[-1]))
    beyond = np.arange(1, 9) / 2
    values, counts = np.append(values, largest + excess * beyond), np.append(counts, np.exp(-beyond) * _WEIGHT_BEYOND)
    ends = np.append(largest * (_SHARES_OF_THE_RANGE if may_clip else 1), largest + excess * beyond)
    return ends, np.square(np.maximum(values - ends[:, None], 0)) @ counts


class Channels:
    """Of each place on the last axis."""

    def __init__(self, count: int) -> None:
        self.reaches = np.zeros((2, count))
        """The largest size in each of two halves of the rows."""
        self.nonzero = np.zeros(count)
        self.is_signed = False
        self._sum, self._sum_of_squares = np.zeros(count), np.zeros(count)
        self._rows = self._examples = 0

    def add(self, values: Array, *, only_mean: bool = False) -> None:
        rows = values.reshape(-1, len(self._sum))
        self._sum += rows.sum(0)
        self._rows += len(rows)
        if only_mean:
            return
        # The rows of one image are alike, so each half gets whole examples, or whole parts of a batch.
        for part in np.array_split(rows, 2 if values.ndim > 1 and len(values) > 1 else 1):
            low, half = part.min(0, initial=0), self.reaches[self._examples % 2]
            np.maximum(half, np.maximum(-low, part.max(0, initial=0)), out=half)
            self.is_signed |= bool(low.any())
            self._examples += 1
        self.nonzero += np.count_nonzero(rows, 0)
        self._sum_of_squares += np.einsum("ij,ij->j", rows, rows)

    @property
    def has_two_halves(self) -> bool:
        return self._examples > 1 and self._rows >= _FEWEST_ROWS

    @property
    def mean(self) -> Array:
        return self._sum / max(self._rows, 1)

    @property
    def variance(self) -> Array:
        return np.maximum(self._sum_of_squares / max(self._rows, 1) - np.square(self.mean), 0)
