"""What PyTorch's fused observer computes: a moving range, and the scale and the zero point that cover it.

PyTorch takes two of these steps in float64, which LiteRT lacks. Here what float32 would lose is carried along.
"""

import math

import tensorflow as tf

from tfops.core.exact import divide, rounded_here

_SMALLEST_SCALE = 6.1e-5
_SCALE_OF_NO_RANGE = 0.1


def moving_range(
    x: tf.Tensor, axis: int | None, least: tf.Tensor, most: tf.Tensor, averaging: float
) -> list[tf.Tensor]:
    """The two limits, each moved towards that of `x` or of each slice along the axis. An infinite one is unset."""
    others = [other for other in range(x.shape.rank) if other != axis]
    pairs = (least, tf.reduce_min(x, others)), (most, tf.reduce_max(x, others))
    return [
        tf.where(tf.abs(old) < math.inf, old + rounded_here(averaging * rounded_here(seen - old)), seen)
        for old, seen in pairs
    ]


def scale_and_zero_point(
    least: tf.Tensor, most: tf.Tensor, low: int, high: int, is_symmetric: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """For the levels from `low` to `high`. A range is made symmetric only if it has both signs."""
    count, has_both_signs = high - low, (least < 0) & (most > 0)
    if is_symmetric:
        below, above = tf.constant(-(count // 2 + 1.0)), tf.constant(float(count // 2))
        step = tf.maximum(divide(least, below), divide(most, above))
        least, most = (tf.where(has_both_signs, step * end, old) for end, old in ((below, least), (above, most)))
    least, most = tf.minimum(least, 0), tf.maximum(most, 0)
    scale = _share_of_sum(tf.maximum(most, -least), tf.minimum(most, -least), tf.constant(float(count)))
    scale = tf.where(scale > 0, scale, _SCALE_OF_NO_RANGE)
    widening, scale = divide(tf.maximum(scale, _SMALLEST_SCALE), scale), tf.maximum(scale, _SMALLEST_SCALE)
    least, most = rounded_here(least * widening), rounded_here(most * widening)
    # The end that is nearer to zero decides.
    from_least = abs(low) - least / scale < abs(high) + most / scale
    level, end = tf.where(from_least, float(low), float(high)), tf.where(from_least, least, most)
    zero = tf.minimum(tf.maximum(tf.round(level - _coarse_quotient(end, scale)), low), high)
    return scale, tf.where(has_both_signs, float(round((low + high) / 2)), zero) if is_symmetric else zero


def _share_of_sum(larger: tf.Tensor, smaller: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """`(larger + smaller) / count`, rounded once."""
    total = rounded_here(larger + smaller)
    lost, rough = rounded_here(smaller - rounded_here(total - larger)), divide(total, count)
    return rounded_here(rough + divide(rounded_here(_left_over(total, rough, count) + lost), count))


def _coarse_quotient(dividend: tf.Tensor, divisor: tf.Tensor) -> tf.Tensor:
    """A number that rounds as the true quotient does, and that can be added to a level without rounding."""
    rough = divide(dividend, divisor)
    nudged = rough + tf.sign(_left_over(dividend, rough, divisor)) / 4
    return rounded_here(tf.where(tf.equal(tf.abs(rough - tf.round(rough)), 0.5), nudged, tf.round(rough)))


def _left_over(dividend: tf.Tensor, quotient: tf.Tensor, divisor: tf.Tensor) -> tf.Tensor:
    """`dividend - quotient * divisor` without rounding, since halves of 12 bits multiply exactly."""
    divisor_halves = _halves(divisor)
    for first in _halves(quotient):
        for second in divisor_halves:
            dividend = rounded_here(dividend - first * second)
    return dividend


def _halves(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    scaled = rounded_here(x * (2**12 + 1))
    upper = rounded_here(scaled - rounded_here(scaled - x))
    return upper, rounded_here(x - upper)
