"""Integer ops, from the few that every runtime has. All results wrap around as TensorFlow's do."""

import numpy as np
import tensorflow as tf

from tfops.core.ranks import broadcast_sizes
from tfops.core.sizes import size_of, sizes_of
from tfops.targets.decompositions.loops import repeat
from tfops.targets.decompositions.rewriting import decomposes, ranked

_LONG = (tf.int32, tf.int64)


def floor_divide_by_estimates(dividend: tf.Tensor, divisor: tf.Tensor) -> tf.Tensor:
    """For int64, two estimates in float32 leave a rest whose quotient a third gets exactly."""
    if dividend.dtype != tf.int64:
        return dividend // divisor
    quotient, rest, float_divisor = 0, dividend, tf.cast(divisor, tf.float32)
    for _ in range(2):
        estimate = tf.cast(tf.cast(rest, tf.float32) / float_divisor, tf.int64)
        quotient, rest = estimate + quotient, rest - estimate * divisor
    return quotient + tf.cast(tf.round(tf.cast(rest - rest % divisor, tf.float32) / float_divisor), tf.int64)


floor_divide = decomposes("FloorDiv", dtypes=[tf.int64])(floor_divide_by_estimates)


@decomposes("TruncateDiv", "Div", dtypes=_LONG)
def truncate_divide(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return x // y + tf.cast(_floors_below_zero(x, y), x.dtype)


@decomposes("TruncateMod", "Mod", dtypes=_LONG)
def truncate_remainder(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return x % y - y * tf.cast(_floors_below_zero(x, y), x.dtype)


def _floors_below_zero(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    remainder = x % y
    return ((x < 0) & (remainder > 0)) | ((x > 0) & (remainder < 0))


@decomposes("Sign", dtypes=_LONG)
def sign(x: tf.Tensor) -> tf.Tensor:
    return tf.cast(x > 0, x.dtype) - tf.cast(x < 0, x.dtype)


@decomposes("Abs", dtypes=[tf.int64])
def absolute(x: tf.Tensor) -> tf.Tensor:
    return tf.maximum(x, -x)


@decomposes("Relu", "Relu6", dtypes=_LONG)
def relu(x: tf.Tensor, *, op: str) -> tf.Tensor:
    return tf.minimum(tf.maximum(x, 0), 6) if op == "Relu6" else tf.maximum(x, 0)


@decomposes("Square", dtypes=_LONG)
def square(x: tf.Tensor) -> tf.Tensor:
    return x * x


@decomposes("Pow", dtypes=_LONG)
def power(base: tf.Tensor, exponent: tf.Tensor) -> tf.Tensor:
    """By squaring, for each bit of the exponent. A square that no later bit needs is left out, as it might overflow."""
    constant = tf.get_static_value(exponent)
    bits = 8 * base.dtype.size - 1 if constant is None else int(np.max(constant, initial=1)).bit_length()
    one = tf.ones([], base.dtype)

    def step(result: tf.Tensor, base: tf.Tensor, exponent: tf.Tensor) -> tuple[tf.Tensor, ...]:
        needed = tf.where(exponent > 1, base, one)
        return result * tf.where(exponent % 2 > 0, base, one), needed * needed, exponent // 2

    zeros = base * 0 + exponent * 0
    return repeat(bits, step, (zeros + 1, zeros + base, zeros + exponent))[0]


@decomposes("MatMul", dtypes=_LONG)
def matrix_product(x: tf.Tensor, y: tf.Tensor, *, transpose_a: bool, transpose_b: bool) -> tf.Tensor:
    return batched_product.function(x, y, adj_x=transpose_a, adj_y=transpose_b)


@decomposes("BatchMatMulV2", dtypes=_LONG)
def batched_product(x: tf.Tensor, y: tf.Tensor, *, adj_x: bool, adj_y: bool) -> tf.Tensor:
    """One term of each sum at a time, so that nothing is larger than the result."""
    x = tf.linalg.matrix_transpose(ranked(x)) if adj_x else ranked(x)
    y = tf.linalg.matrix_transpose(ranked(y)) if adj_y else ranked(y)
    *_, rows, terms = sizes_of(x)
    sizes = [*broadcast_sizes([sizes_of(x)[:-2], sizes_of(y)[:-2]]), rows, size_of(y, -1)]

    def add_term(total: tf.Tensor, at: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return total + tf.gather(x, at, axis=x.shape.rank - 1) * tf.gather(y, at, axis=y.shape.rank - 2), at + 1

    return repeat(terms, add_term, (tf.zeros(sizes, x.dtype), tf.constant([0])))[0]


@decomposes("Invert", dtypes=_LONG)
def invert(x: tf.Tensor) -> tf.Tensor:
    return -1 - x


@decomposes("BitwiseXor", dtypes=[tf.int64])
def exclusive_or(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    upper, lower = (tf.bitwise.bitwise_xor(*pair) for pair in zip(_halves(x), _halves(y), strict=True))
    return tf.cast(upper, tf.int64) * 2**32 + tf.cast(lower, tf.int64) % 2**32


def _halves(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return tf.cast(x // 2**32, tf.int32), tf.cast(x, tf.int32)


@decomposes("BitwiseAnd", dtypes=_LONG)
def both(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """A sum less the exclusive or is twice the carries. So the operands are halved, and their last bits put back."""
    half_x, half_y = x // 2, y // 2
    return half_x + half_y - tf.bitwise.bitwise_xor(half_x, half_y) + (x % 2) * (y % 2)


@decomposes("BitwiseOr", dtypes=_LONG)
def either(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return x + y - tf.bitwise.bitwise_and(x, y)


@decomposes("LeftShift", dtypes=_LONG)
def shift_left(x: tf.Tensor, bits: tf.Tensor) -> tf.Tensor:
    first, second = _two_factors(bits)
    return x * first * second


@decomposes("RightShift", dtypes=_LONG)
def shift_right(x: tf.Tensor, bits: tf.Tensor) -> tf.Tensor:
    first, second = _two_factors(bits)
    return x // first // second


def _two_factors(bits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Of `2**bits`, which itself may not fit. TensorFlow clamps a shift to the width of the dtype."""
    most = 8 * bits.dtype.size - 1
    counts, position = np.arange(most + 1), tf.cast(tf.minimum(tf.maximum(bits, 0), most), tf.int32)
    first, second = (tf.constant(2**half, bits.dtype) for half in (counts // 2, counts - counts // 2))
    return tf.gather(first, position), tf.gather(second, position)


@decomposes("ArgMax", "ArgMin", dtypes=[tf.int64])
def position(x: tf.Tensor, axis: tf.Tensor, *, op: str, output_type: tf.DType) -> tf.Tensor:
    best = (tf.reduce_max if op == "ArgMax" else tf.reduce_min)(x, axis, keepdims=True)
    return tf.argmax(tf.cast(tf.equal(x, best), tf.int32), axis, output_type)
