"""Weighted sums of neighbouring slices, and the filters that give their weights.

A product with a dense matrix would do the same. It needs memory for input times output, and spreads one NaN everywhere.
"""

import functools
from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from tfops.core.primitives import reshape, rows_of_slices, slices_at
from tfops.core.sizes import replaced, size_of, sizes_of
from tfops.core.spatial.borders import pad_with_value
from tfops.core.spatial.images import along

_MOST_TERMS = 16
"""Up to here a sum is written out term by term, which XLA fuses into one pass."""


def weighted_sum(x: tf.Tensor, axis: int, positions: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """For each row of `positions` and `weights`, the weighted sum of those slices along the axis."""
    length = positions.shape[1]
    if length is not None and length <= _MOST_TERMS:
        columns = zip(tf.unstack(positions, length, 1), tf.unstack(weights, length, 1), strict=True)
        terms = (slices_at(x, axis, position) * along(weight, axis, x.shape.rank) for position, weight in columns)
        return functools.reduce(tf.add, terms)
    sums = tf.reduce_sum(rows_of_slices(x, axis, positions) * tf.expand_dims(weights, 2), 2)
    return reshape(sums, replaced(sizes_of(x), axis, size_of(positions, 0)))


def weighted_mean(
    x: tf.Tensor, axis: int, positions: tf.Tensor, used: tf.Tensor, weights: tf.Tensor | float
) -> tf.Tensor:
    """As `weighted_sum`, over only the positions that are `used`, with each row's weights scaled to add up to 1."""
    weights = weights * tf.cast(used, x.dtype)
    # A weight of 0 alone would still let a NaN through, and make one of an infinity.
    positions = tf.where(used, positions, size_of(x, axis))
    return weighted_sum(with_zero_slice(x, [axis]), axis, positions, weights / tf.reduce_sum(weights, 1, keepdims=True))


def with_zero_slice(x: tf.Tensor, axes: Iterable[int]) -> tf.Tensor:
    """With zeros one past the end of each of these axes, for positions that must read nothing."""
    return pad_with_value(x, dict.fromkeys(axes, (0, 1)))


# Each filter takes distances that are not negative.


def triangle(distance: tf.Tensor) -> tf.Tensor:
    return tf.maximum(1 - distance, 0)


def cubic(distance: tf.Tensor, slope: float = -0.75) -> tf.Tensor:
    """Keys's cubic, which has this slope at a distance of 1."""
    beyond_one = tf.where(distance < 2, cubic_far(distance, slope), tf.zeros([], distance.dtype))
    return tf.where(distance < 1, cubic_near(distance, slope), beyond_one)


def cubic_near(distance: tf.Tensor, slope: float = -0.75) -> tf.Tensor:
    return ((slope + 2) * distance - (slope + 3)) * distance * distance + 1


def cubic_far(distance: tf.Tensor, slope: float = -0.75) -> tf.Tensor:
    return slope * (distance - 1) * (distance - 2) * (distance - 2)


def lanczos(distance: tf.Tensor) -> tf.Tensor:
    """With three lobes."""
    angle = tf.maximum(distance * np.pi, 1e-9)
    return tf.where(distance < 3, tf.sin(angle) * tf.sin(angle / 3) * 3 / (angle * angle), tf.zeros([], distance.dtype))
