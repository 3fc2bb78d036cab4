"""Elementary functions of complex numbers, by real ones."""

import numpy as np
import tensorflow as tf

from tfops.targets.complex_numbers.pairs import Pair, nonzero


def squared_modulus(z: Pair) -> tf.Tensor:
    return z.real * z.real + z.imag * z.imag


def modulus(z: Pair) -> tf.Tensor:
    """Parts whose squares would overflow or vanish are first scaled by a power of two, which rounds nothing."""
    exponents = np.finfo(z.dtype.as_numpy_dtype).maxexp
    limit, factor = 2.0 ** (exponents * 3 // 8), 2.0 ** (exponents * 5 // 8)
    down, one, up = (tf.constant(scale, z.dtype) for scale in (1 / factor, 1, factor))
    size = tf.abs(z.real) + tf.abs(z.imag)
    scale = tf.where(size > limit, down, tf.where(size < 1 / limit, up, one))
    return tf.sqrt(squared_modulus(z.map(lambda part: part * scale))) / scale


def angle(z: Pair) -> tf.Tensor:
    return tf.atan2(z.imag, z.real)


def sign(z: Pair) -> Pair:
    divisor = nonzero(modulus(z))
    return z.map(lambda part: part / divisor)


def reciprocal(z: Pair) -> Pair:
    return Pair.constant(1, z.dtype) / z


def exp(z: Pair) -> Pair:
    radius = tf.exp(z.real)
    # An infinite radius leaves a real number real.
    return Pair(radius * tf.cos(z.imag), tf.where(tf.equal(z.imag, 0), z.imag, radius * tf.sin(z.imag)))


def log(z: Pair) -> Pair:
    return Pair(tf.math.log(modulus(z)), angle(z))


def sqrt(z: Pair) -> Pair:
    """The larger part comes from a sum, in which nothing cancels, and the other from that one."""
    larger = tf.sqrt(modulus(z) * 0.5 + tf.abs(z.real) * 0.5)
    smaller = z.imag * 0.5 / nonzero(larger)
    is_left, is_below = z.real < 0, (z.imag < 0) | (1 / z.imag < 0)  # So is -0.0.
    upright = tf.where(is_below, -larger, larger)
    return Pair(tf.where(is_left, tf.abs(smaller), larger), tf.where(is_left, upright, smaller))


def power(base: Pair, exponent: Pair) -> Pair:
    is_zero = tf.equal(base.real, 0) & tf.equal(base.imag, 0)
    is_empty_product = tf.equal(exponent.real, 0) & tf.equal(exponent.imag, 0)
    # With the logarithm of 1 in the place of that of 0, a zeroth power is 1.
    finite = Pair(tf.where(is_zero & is_empty_product, tf.ones([], base.dtype), base.real), base.imag)
    vanishes = is_zero & (exponent.real > 0)
    return exp(exponent * log(finite)).map(lambda part: tf.where(vanishes, tf.zeros([], part.dtype), part))


def sin(z: Pair) -> Pair:
    return sinh(z.swapped()).swapped()


def cos(z: Pair) -> Pair:
    return cosh(z.swapped()).conjugate()


def tan(z: Pair) -> Pair:
    return tanh(z.swapped()).swapped()


def sinh(z: Pair) -> Pair:
    return Pair(tf.sinh(z.real) * tf.cos(z.imag), tf.cosh(z.real) * tf.sin(z.imag))


def cosh(z: Pair) -> Pair:
    return Pair(tf.cosh(z.real) * tf.cos(z.imag), tf.sinh(z.real) * tf.sin(z.imag))


def tanh(z: Pair) -> Pair:
    slope, cosine, sine = tf.tanh(z.real), tf.cos(z.imag), tf.sin(z.imag)
    return Pair(slope * cosine, sine) / Pair(cosine, slope * sine)
