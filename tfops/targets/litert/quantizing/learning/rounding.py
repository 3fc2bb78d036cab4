"""Round a matrix of weights, which has a row for each output, to integers. Nothing here knows of LiteRT."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from tfops.base.arrays import Array

BLOCK = 32
"""So many 4-bit weights of a row share a scale."""
MOST_COLUMNS = 5000
"""For more, the inputs' covariance takes too much time and memory."""

_SMALLEST_SCALE, _SMALLEST_FLOAT16 = 1e-20, 2.0**-24
_STEPS_TO_THE_LARGEST = (7.0, 7.5, 8.0, 8.5, 9.0)
_COLUMNS_AT_ONCE = 64
_LEAST_DAMPING = 0.02
_ON_A_STEP = 0.01


@dataclass(frozen=True)
class Rounded:
    integers: Array
    scales: Array
    """A column of one for each row, or as many columns as a row has blocks."""

    @property
    def values(self) -> Array:
        return self.integers * _spread(self.scales, self.integers)


def to_8_bits(weights: Array, inputs: Array | None, least_scales: Array | float = 0.0) -> Rounded:
    """From -127 to 127, as LiteRT's kernels assume. `inputs` are rows that the weights get multiplied with."""
    scales = np.maximum(np.abs(weights).max(1) / 127, np.maximum(least_scales, _SMALLEST_SCALE))
    return _rounded(weights, scales.astype(np.float32)[:, None], -127, 127, inputs)


def to_4_bits(weights: Array, inputs: Array | None) -> Rounded:
    """Each block gets the best of a few scales, most of which clip its largest weight."""
    blocks = weights.reshape(len(weights), -1, BLOCK)
    largest = np.abs(blocks).max(2, keepdims=True)
    candidates, errors = [], []
    for steps in _STEPS_TO_THE_LARGEST:
        # The file stores the scales in float16, and XNNPACK keeps them in bfloat16.
        scales = np.clip(largest / steps, _SMALLEST_FLOAT16, 2.0**15).astype(ml_dtypes.bfloat16).astype(np.float16)
        candidates.append(scales.astype(np.float32))
        errors.append(np.square(np.clip(np.round(blocks / candidates[-1]), -8, 7) * candidates[-1] - blocks).sum(2))
    best = np.take_along_axis(np.concatenate(candidates, 2), np.argmin(errors, 0)[..., None], 2)
    return _rounded(weights, best[..., 0], -8, 7, inputs)


def as_trained(weights: Array) -> Rounded | None:
    """With the scales of weights that training has rounded to 8 bits or fewer. None if it has not."""
    largest = np.maximum(np.abs(weights).max(1, keepdims=True), _SMALLEST_SCALE)
    for ends in (np.full_like(largest, largest.max()), largest):  # One scale for all rows, or one for each.
        scales = np.zeros_like(largest)
        for steps in range(1, 129):
            rows = np.flatnonzero(scales == 0)
            levels = weights[rows] / ends[rows] * steps
            fits = np.abs(levels - np.round(levels)).max(1, initial=0) < _ON_A_STEP
            if ends is largest or fits.all():
                scales[rows[fits]] = ends[rows[fits]] / steps
        if scales.all():
            # PyTorch also uses -128, which may overflow in LiteRT's kernels.
            return _rounded(weights, scales, -127, 127, None)
    return None


def _spread(scales: Array, weights: Array) -> Array:
    return scales if scales.shape[1] == 1 else np.repeat(scales, weights.shape[1] // scales.shape[1], 1)


def _rounded(weights: Array, scales: Array, low: int, high: int, inputs: Array | None) -> Rounded:
    steps = np.broadcast_to(_spread(scales, weights), weights.shape)
    if inputs is None or len(inputs) < 2:
        return Rounded(np.clip(np.round(weights / steps), low, high).astype(np.int8), scales)
    return Rounded(_with_feedback(weights, steps, low, high, inputs), scales)


def _with_feedback(weights: Array, steps: Array, low: int, high: int, inputs: Array) -> Array:
    """Column by column, each making up for the errors so far as well as its input is like theirs.

    This is GPTQ (Frantar et al., 2022), in the form that needs a single factorisation (Chee et al., 2023).
    """
    covariance = _covariance(inputs)
    order = np.argsort(-np.diagonal(covariance), kind="stable")  # The last columns have nothing to make up for them.
    upper = np.linalg.cholesky(covariance[np.ix_(order[::-1], order[::-1])])[::-1, ::-1]
    feedback = np.ascontiguousarray((upper / np.diagonal(upper)).T, np.float32)
    columns, steps = np.ascontiguousarray(weights.T[order]), np.ascontiguousarray(steps.T[order])
    integers, errors = np.empty(columns.shape, np.int8), np.zeros_like(columns)
    for start in range(0, len(columns), _COLUMNS_AT_ONCE):
        end = min(start + _COLUMNS_AT_ONCE, len(columns))
        wanted = columns[start:end] + feedback[start:end, :start] @ errors[:start]
        for column in range(start, end):
            exact = wanted[column - start] + feedback[column, start:column] @ errors[start:column]
            integers[column] = np.clip(np.round(exact / steps[column]), low, high)
            errors[column] = columns[column] - integers[column] * steps[column]
    return np.ascontiguousarray(integers[np.argsort(order)].T)


def _covariance(inputs: Array) -> Array:
    """The fewer rows there are for their length, the less they are trusted. The bias makes up for the mean."""
    centred = inputs - inputs.mean(0)
    centred /= max(np.abs(centred).max(), _SMALLEST_SCALE)
    covariance = (centred.T @ centred).astype(np.float64)
    variances = np.diagonal(covariance).copy()
    damping = _LEAST_DAMPING + inputs.shape[1] / len(inputs) / 4
    typical = np.median(variances[variances > 0]) if variances.any() else 1.0
    np.fill_diagonal(covariance, variances + damping * (variances + typical) / 2)
    return covariance
