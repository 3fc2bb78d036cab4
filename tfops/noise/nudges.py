"""Perturb a float by a few units in the last place (ULPs), as another runtime's rounding might.

These functions are traced into the graph. The perturbation, or *nudge*, is a hash of the value's last bits and a seed.
So equal values stay equal, and a value whose last bits are all zero is unchanged: 2.0, 0.5 or a pixel's 117.0 was not
rounded, and may be an exponent, a size or a true tie.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

SEED_VARIABLE = "tfops_noise_seed"

# The bits that are hashed, counted in a float32 for the half-precision types.
_LAST_BITS = {tf.float64: 2**28 - 1, tf.float32: 2**12 - 1, tf.float16: (2**7 - 1) << 13, tf.bfloat16: (2**5 - 1) << 16}
_EPSILON = {tf.float64: 2.0**-52, tf.float32: 2.0**-23, tf.float16: 2.0**-10, tf.bfloat16: 2.0**-7}
# Far more than one rounding, so that a few runs see the worst that rounding does. Half precision needs less: its
# functions and sums are worked out in float32, so runtimes differ only in where they round.
_UNITS = {tf.float64: 16.0, tf.float32: 16.0, tf.float16: 2.0, tf.bfloat16: 2.0}
# The error of a sum that is taken in order grows with the root of its length, and counts from about here.
_SHORT_SUM = 1000.0
# A factor that gives a round value last bits to hash.
_UNEVEN = 0.7390851332151607


def can_nudge(dtype: tf.DType) -> bool:
    return dtype.real_dtype in _EPSILON


def nudge(x: tf.Tensor) -> tf.Tensor:
    return _nudged(x, [x])


def nudge_even_if_round(y: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """For `y = f(x)` that is often rounded to a round value, as a `tanh` is, and anything in half precision."""
    return _nudged(y, [y, x])


def nudge_beside_one(y: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """For `y = f(x)` that runtimes may get by adding 1 and taking it away again, so that a tiny `y` is not exact."""
    return _nudged(y, [x], floor=1.0)


def nudge_sum(x: tf.Tensor, length: tf.Tensor) -> tf.Tensor:
    """For the terms or the result of a sum of `length` terms."""
    return _nudged(x, [x], gain=tf.sqrt(length / _SHORT_SUM))


def nudge_mixed(y: tf.Tensor) -> tf.Tensor:
    """For a result that mixes a whole row, such as a spectrum: its small values are rounded like its large ones."""
    largest = tf.reduce_max(tf.abs(y), tf.range(tf.rank(y))[-1:], keepdims=True)
    uneven = tf.constant(_UNEVEN * (1 + 1j) if y.dtype.is_complex else _UNEVEN, y.dtype)
    return _nudged(y, [y + tf.cast(largest, y.dtype) * uneven], floor=largest)


def nudge_cast(y: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """For a cast to a coarser type, which rounds just those values that it changes, whole numbers too."""
    return _nudged(y, [tf.where(tf.cast(y, x.dtype) == x, tf.zeros_like(x), x * _UNEVEN)])


def reduced_length(x: tf.Tensor, axes: tf.Tensor) -> tf.Tensor:
    axes = tf.reshape(tf.cast(axes, tf.int32), [-1]) % tf.maximum(tf.rank(x), 1)
    x = tf.reshape(x, tf.concat([tf.shape(x), [1]], 0))  # A scalar has no axis.
    return _with_equal_terms(tf.reduce_prod(tf.gather(_sizes(x), axes)), x, axes)


@functools.cache
def pooled_length(window: tuple[int, ...]) -> Callable[[tf.Tensor], tf.Tensor]:
    def length_of_window(x: tf.Tensor) -> tf.Tensor:
        axes = tf.constant([axis for axis, size in enumerate(window) if size > 1], tf.int32)
        return _with_equal_terms(tf.constant(math.prod(window), tf.float32), x, axes)

    return length_of_window


def _with_equal_terms(length: tf.Tensor, x: tf.Tensor, axes: tf.Tensor) -> tf.Tensor:
    """Equal terms are all rounded the same way, so their error grows with the length itself and not with its root."""
    far_terms = tf.roll(x, tf.gather(tf.shape(x), axes) // 2, axes)
    real = tf.math.real(x)
    repeats = tf.equal(x, far_terms) & tf.not_equal(real, tf.round(real))
    share = tf.math.divide_no_nan(tf.reduce_sum(tf.cast(repeats, tf.float32)), tf.reduce_prod(_sizes(x)))
    return length * (1 + length * share)


def last_length(x: tf.Tensor) -> tf.Tensor:
    return _sizes(x)[-1]


def second_last_length(x: tf.Tensor) -> tf.Tensor:
    return _sizes(x)[-2]


def longest_length(x: tf.Tensor) -> tf.Tensor:
    return tf.maximum(tf.reduce_max(_sizes(x)), 1.0)


def channel_length(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_prod(_sizes(x)[:-1])


def sampling_length(image: tf.Tensor) -> tf.Tensor:
    """The length of a sum that is as inexact as resampling, where a coordinate near 1,000 has lost ten bits."""
    return _SHORT_SUM * (longest_length(image[0, :, :, 0]) / 8) ** 2


def _sizes(x: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.shape(x, tf.int64), tf.float32)


def _last_bits(x: tf.Tensor) -> tf.Tensor:
    wide, integer = (tf.float64, tf.int64) if x.dtype == tf.float64 else (tf.float32, tf.int32)
    return tf.cast(tf.bitwise.bitwise_and(tf.bitcast(tf.cast(x, wide), integer), _LAST_BITS[x.dtype]), tf.int32)


def _nudged(y: tf.Tensor, hashed: list[tf.Tensor], gain: tf.Tensor | None = None, floor: Any = None) -> tf.Tensor:
    dtype = y.dtype
    if dtype.is_complex:
        parts = [_nudged(part(y), list(map(part, hashed)), gain, floor) for part in (tf.math.real, tf.math.imag)]
        return tf.complex(*parts)
    wide = tf.float64 if dtype == tf.float64 else tf.float32
    handle = tf.raw_ops.VarHandleOp(dtype=tf.int32, shape=[], shared_name=SEED_VARIABLE)
    seed = tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.int32)
    bits = functools.reduce(tf.add, map(_last_bits, hashed))
    draw = tf.cast(bits * seed, wide)  # The product wraps around, to within 2**31 of zero.

    wide_step = _UNITS[wide] * _EPSILON[wide] / 2**31
    step = tf.constant(_UNITS[dtype] * _EPSILON[dtype] / 2**31, wide)
    if gain is not None:
        step = tf.maximum(step, wide_step * tf.cast(gain, wide))
        draw *= tf.sign(tf.cast(y, wide))  # Opposite terms would else cancel, and hide how much each is rounded.
    nudged = tf.cast(y, wide) * (1 + draw * step)
    if floor is not None:
        nudged += draw * (tf.cast(floor, wide) * (wide_step / 4))
    nudged = tf.cast(nudged, dtype)
    # A mask's fill is often the lowest finite number. As -inf it would turn a row to NaN, which measures nothing.
    return tf.where(tf.math.is_inf(nudged), y, nudged)
