"""Sizes times fractions, to the last bit, with no more than the int32 and float32 that every runtime has."""

from fractions import Fraction

import numpy as np
import tensorflow as tf

from tfops.core.sizes import Size, known
from tfops.core.target import replaceable

_LARGEST_DENOMINATOR = 2**20
_POWERS_OF_TWO = 2.0 ** np.arange(-1, 31, dtype=np.float32)


def multiply_divide(values: tf.Tensor, numerator: Size, denominator: Size) -> tuple[tf.Tensor, tf.Tensor]:
    """`divmod(values * numerator, denominator)` for non-negative operands, though their product may overflow."""
    # An estimate that is never too large leaves a small rest, which comes out right even if its terms wrap around.
    slope = quotient(numerator, denominator, tf.float32) * (1 - 2.0**-20)
    estimate = tf.cast(tf.cast(values, tf.float32) * slope, tf.int32)
    rest = values * numerator - estimate * denominator
    more = rest // denominator
    return estimate + more, rest - more * denominator


def scaled_size(size: Size, factor: float) -> Size:
    """`int(size * factor)`, rounded as Python's float64 rounds it: 10 * 0.3 gives 3, and 100 * 0.29 gives 28."""
    if known(size):
        return int(size * factor)
    if factor.is_integer():
        return size * int(factor)
    fraction = Fraction(factor).limit_denominator(min(_LARGEST_DENOMINATOR, int(2**30 / max(factor, 1))))
    whole, rest = multiply_divide(size, fraction.numerator, fraction.denominator)
    error = float(Fraction(factor) - fraction)
    if error == 0:
        return whole

    # A product that falls short of a whole number by less than half a unit in the last place is rounded up to it.
    beyond_whole = tf.cast(rest, tf.float32) / fraction.denominator + tf.cast(size, tf.float32) * error
    return tf.where(beyond_whole >= power_of_two_below(tf.cast(whole, tf.float32)) * -(2.0**-53), whole, whole - 1)


def quotient(a: Size, b: Size, dtype: tf.DType) -> tf.Tensor:
    """`a / b`, rounded once in every runtime but OpenVINO."""
    if known(a, b):
        return tf.constant(dtype.as_numpy_dtype(a) / dtype.as_numpy_dtype(b), dtype)
    # Cast as one vector, neither stays a constant. Optimisers multiply by a constant's reciprocal, which rounds twice.
    dividend, divisor = tf.unstack(tf.cast(tf.stack([a, b]), dtype))
    return dividend / divisor


@replaceable
def exact_quotient(a: Size, b: Size, dtype: tf.DType) -> tf.Tensor:
    """`quotient` for positive sizes, where its last bit counts."""
    return quotient(a, b, dtype)


def product_less_half(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """`a * b - 0.5` as PyTorch's kernels compute it, in one fused instruction that does not round the product.

    `b` is a multiple of 0.5. The last bit decides which pixel is taken where a position falls between two.
    """
    # With `a` in two halves, each product is exact as long as the whole one is small.
    half_the_bits = 2.0 ** (np.finfo(a.dtype.as_numpy_dtype).nmant // 2)
    high = tf.floor(a * half_the_bits) / half_the_bits
    return tf.where(tf.abs(a * b) < 2 * half_the_bits, (high * b - 0.5) + (a - high) * b, a * b - 0.5)


def power_of_two_below(number: tf.Tensor) -> tf.Tensor:
    return tf.reduce_max(tf.where(number > _POWERS_OF_TWO, _POWERS_OF_TWO, 0.0))
