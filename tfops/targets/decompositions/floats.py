"""Elementary functions of float32."""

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


@decomposes("Atan2")
def atan2(y: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """Converters start from the quotient, which two infinities do not have."""
    are_infinite = tf.equal(tf.abs(x), math.inf) & tf.equal(tf.abs(y), math.inf)
    return tf.atan2(tf.where(are_infinite, tf.sign(y), y), tf.where(are_infinite, tf.sign(x), x))
