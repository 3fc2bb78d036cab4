"""Elementary functions of float32."""

import functools
import math

import tensorflow as tf

from tfops.targets.decompositions.rewriting import decomposes


@decomposes("Log1p")
def log1p(x: tf.Tensor) -> tf.Tensor:
    """Converters add the 1, which loses a small `x`. So that gets the series of `2 * atanh(x / (2 + x))`."""
    ratio = x / (2 + x)
    square = ratio * ratio
    return tf.where(tf.abs(x) < 0.125, ratio * (2 + square * (2 / 3 + square * 0.4)), tf.math.log(1 + x))


@decomposes("Expm1")
def expm1(x: tf.Tensor) -> tf.Tensor:
    """Converters take away the 1, which loses a small `x`."""
    return tf.tanh(x / 2) * (tf.exp(x) + 1)


@decomposes("Softplus")
def softplus(x: tf.Tensor) -> tf.Tensor:
    """LiteRT's overflows above 88, and OpenVINO's can be negative."""
    return tf.nn.relu(x) + tf.math.log1p(tf.exp(-tf.abs(x)))


@decomposes("FloorDiv")
def floor_divide(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """LiteRT divides in float64, and OpenVINO multiplies by the reciprocal of a divisor that it sees is constant."""
    return tf.floor(x / tf.where(tf.equal(x, x), y, x))


@decomposes("Tan")
def tan(x: tf.Tensor) -> tf.Tensor:
    """A runtime's cosine is too rough where it is small, so the nearest multiple of a right angle goes first."""
    turns = tf.where(tf.abs(x) < 2**13, tf.round(x * (2 / math.pi)), 0.0)
    # In three parts, of which the first two are so short that their multiples are exact.
    high = math.floor(math.pi / 2 * 2**10) / 2**10
    middle = math.floor((math.pi / 2 - high) * 2**21) / 2**21
    rest = x - turns * high - turns * middle - turns * (math.pi / 2 - high - middle)
    sine, cosine = tf.sin(rest), tf.cos(rest)
    return tf.where(turns % 2 > 0, -cosine / sine, sine / cosine)


@decomposes("Atan2")
def atan2(y: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """Converters start from the quotient, which two infinities do not have."""
    are_infinite = tf.equal(tf.abs(x), math.inf) & tf.equal(tf.abs(y), math.inf)
    return tf.atan2(tf.where(are_infinite, tf.sign(y), y), tf.where(are_infinite, tf.sign(x), x))


@decomposes("Atan")
def atan(x: tf.Tensor) -> tf.Tensor:
    return tf.atan2(x, tf.ones_like(x))


@decomposes("Asin")
def asin(x: tf.Tensor) -> tf.Tensor:
    return tf.atan2(x, tf.sqrt((1 - x) * (1 + x)))


@decomposes("Acos")
def acos(x: tf.Tensor) -> tf.Tensor:
    return tf.atan2(tf.sqrt((1 - x) * (1 + x)), x)


@decomposes("Sinh")
def sinh(x: tf.Tensor) -> tf.Tensor:
    return tf.tanh(x) * tf.cosh(x)


@decomposes("Cosh")
def cosh(x: tf.Tensor) -> tf.Tensor:
    """It is still finite a little beyond where `exp(x)` overflows."""
    root = tf.exp(tf.abs(x) / 2)
    return (root / 2) * root + 0.5 / (root * root)


# From here on a square may overflow, and the inverse hyperbolic functions are `log(2 * x)` to the last bit.
_LARGE = 1e4


@decomposes("Asinh")
def asinh(x: tf.Tensor) -> tf.Tensor:
    size = tf.abs(x)
    moderate = tf.math.log1p(size + size * size / (1 + tf.sqrt(size * size + 1)))
    return tf.sign(x) * tf.where(size < _LARGE, moderate, tf.math.log(size) + math.log(2))


@decomposes("Acosh")
def acosh(x: tf.Tensor) -> tf.Tensor:
    moderate = tf.math.log1p((x - 1) + tf.sqrt(x - 1) * tf.sqrt(x + 1))
    return tf.where(x < _LARGE, moderate, tf.math.log(x) + math.log(2))


@decomposes("Atanh")
def atanh(x: tf.Tensor) -> tf.Tensor:
    return (tf.math.log1p(x) - tf.math.log1p(-x)) / 2


@decomposes("Xlogy", "Xlog1py", "Xdivy")
def unless_first_is_zero(x: tf.Tensor, y: tf.Tensor, *, op: str) -> tf.Tensor:
    result = x / y if op == "Xdivy" else x * (tf.math.log(y) if op == "Xlogy" else tf.math.log1p(y))
    return tf.where(tf.equal(x, 0), 0.0, result)


@decomposes("MulNoNan")
def multiply_unless_by_zero(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.equal(y, 0), 0.0, x * y)


@decomposes("AddN")
def add_all(*terms: tf.Tensor) -> tf.Tensor:
    """LiteRT's turns an infinity into the largest finite number."""
    return functools.reduce(tf.add, terms)
