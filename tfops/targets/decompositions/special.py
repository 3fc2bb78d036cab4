"""Special functions of float32. Each is a polynomial in a variable that makes it smooth, fitted when it is needed."""

import math
import statistics
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfops.graph.nodes import NodeDef
from tfops.targets.decompositions.bodies import Body
from tfops.targets.decompositions.rewriting import decomposes


def _fitted(function: Callable[[float], float], x: tf.Tensor, low: float, high: float, degree: int) -> tf.Tensor:
    """The polynomial that meets the function at the Chebyshev points between `low` and `high`."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    *lower, highest = np.polynomial.chebyshev.cheb2poly(series.coef).tolist()
    centred = x * (2 / (high - low)) - (high + low) / (high - low)
    result = highest
    for coefficient in reversed(lower):
        result = centred * result + coefficient
    return result


def is_in_gelu(body: Body, node: NodeDef) -> bool:
    """Whether it is that of `0.5 * x * (1 + erf(x / sqrt(2)))` or `0.5 * x * erfc(-x / sqrt(2))`, in this order."""

    def operand(step: NodeDef | None, ops: tuple[str, ...], number: float) -> str | None:
        """What the step multiplies by the number, or adds it to."""
        if step is None or step.op not in ops:
            return None
        first, second = body.inputs(step)
        number = 1 / number if step.op == "RealDiv" else number
        for tensor, other in [(first, second)] if step.op == "RealDiv" else [(first, second), (second, first)]:
            value = body.constant(other)
            if value is not None and value.size == 1 and math.isclose(value.item(), number, rel_tol=1e-6):
                return tensor
        return None

    def only_reader(step: NodeDef | None) -> NodeDef | None:
        return body.readers(step)[0] if step and len(body.readers(step)) == 1 else None

    x, gate = operand(body.producer(node.input[0]), ("Mul", "RealDiv"), math.sqrt(0.5)), node
    if node.op == "Erfc":
        negation = body.producer(x) if x else None
        x = negation.input[0] if negation and negation.op == "Neg" else None
    elif (total := only_reader(node)) and operand(total, ("Add", "AddV2"), 1):
        gate = total
    else:
        return False
    product = only_reader(gate)
    if not (x and product and product.op == "Mul"):
        return False
    return any(operand(body.producer(factor), ("Mul",), 0.5) == x for factor in body.inputs(product))


def _is_outside_gelu(body: Body, node: NodeDef) -> bool:
    return not is_in_gelu(body, node)


@decomposes("Erf", where=_is_outside_gelu)
def erf(x: tf.Tensor) -> tf.Tensor:
    """As `tanh(x * slope)`. Beyond 4 it is 1 in float32."""

    def slope(square: float) -> float:
        size = math.sqrt(square)
        return math.log(2 / math.erfc(size) - 1) / (2 * size)

    return tf.tanh(x * _fitted(slope, tf.minimum(x * x, 16), 0, 16, 12))


@decomposes("Erfc", where=_is_outside_gelu)
def erfc(x: tf.Tensor) -> tf.Tensor:
    """Its tail keeps its precision down to the smallest float32, near 10."""

    def scaled(ratio: float) -> float:
        size = 2 / ratio - 2
        return math.erfc(size) * math.exp(size * size) / ratio

    ratio = 2 / (2 + tf.abs(x))
    tail = tf.exp(-(x * x)) * ratio * _fitted(scaled, ratio, 0.15, 1, 9)
    return tf.where(x < 0, 2 - tail, tail)


@decomposes("Erfc", where=is_in_gelu)
def erfc_in_gelu(x: tf.Tensor) -> tf.Tensor:
    return 1 - tf.math.erf(x)


@decomposes("Erfinv")
def inverse_erf(x: tf.Tensor) -> tf.Tensor:
    return x * _inverse_erf_slope((1 - x) * (1 + x))


@decomposes("Ndtri")
def normal_quantile(p: tf.Tensor) -> tf.Tensor:
    inside = tf.minimum(tf.maximum(p, 0), 1)  # TensorFlow's is infinite outside too.
    return (2 * inside - 1) * math.sqrt(2) * _inverse_erf_slope(4 * inside * (1 - inside))


def _inverse_erf_slope(rest: tf.Tensor) -> tf.Tensor:
    """`erfinv(x) / x`, from `1 - x**2`. It grows like the root of that one's logarithm."""

    def scaled(ratio: float) -> float:
        rest = math.exp(4 - ratio**-2)
        x = math.sqrt(1 - rest)
        return -statistics.NormalDist().inv_cdf(rest / (1 + x) / 2) / math.sqrt(2) / x * ratio

    root = tf.sqrt(4 - tf.math.log(rest))
    return root * _fitted(scaled, 1 / root, 0.1, 0.5, 14)


# From here on, the first terms of Stirling's series give all of float32's digits.
_STIRLING = 8


@decomposes("Lgamma")
def log_gamma(x: tf.Tensor) -> tf.Tensor:
    def between_zeros(logarithm: float) -> float:
        x = math.exp(logarithm)
        return math.lgamma(x) / ((x - 1) * (x - 2))

    size = tf.abs(x)
    y = tf.where(size < 1, size + 1, size)
    logarithm = tf.math.log(y)
    small = (y - 1) * (y - 2) * _fitted(between_zeros, logarithm, 0, math.log(_STIRLING), 7)
    large = y * (logarithm - 1) - logarithm / 2 + math.log(2 * math.pi) / 2 + (1 / 12 - (1 / 360) / (y * y)) / y
    of_size = tf.where(y < _STIRLING, small, large) - tf.math.log(tf.minimum(size, 1))
    sine = tf.abs(tf.sin(math.pi * _from_nearest_whole(x)))
    reflected = math.log(math.pi) - tf.math.log(sine) - tf.math.log(size) - of_size
    return tf.where(size < math.inf, tf.where(x < 0, reflected, of_size), size)


@decomposes("Digamma")
def digamma(x: tf.Tensor) -> tf.Tensor:
    y = tf.where(x < 0, 1 - x, x)
    shifted = y + (_STIRLING - 3)
    inverse_square = 1 / (shifted * shifted)
    series = inverse_square * (1 / 12 - inverse_square * (1 / 120 - inverse_square / 252))
    of_y = tf.math.log(shifted) - 0.5 / shifted - series - tf.add_n([1 / (y + step) for step in range(_STIRLING - 3)])
    angle = math.pi * _from_nearest_whole(x)
    reflected = tf.where(tf.equal(angle, 0), math.nan, of_y - math.pi * tf.cos(angle) / tf.sin(angle))
    return tf.where(x < 0, reflected, of_y)


def _from_nearest_whole(x: tf.Tensor) -> tf.Tensor:
    """0 for an infinity, of which no runtime is asked for a sine."""
    return tf.where(tf.abs(x) < math.inf, x - tf.round(x), 0.0)


@decomposes("BesselI0e", "BesselI1e")
def scaled_bessel(x: tf.Tensor, *, op: str) -> tf.Tensor:
    """Both fall like the inverse root of `x`, and that of order 1 starts like `x`."""
    order = int(op == "BesselI1e")

    def scaled(ratio: float) -> float:
        size = 3 / ratio - 3
        angles = (np.arange(2048) + 0.5) * (math.pi / 2048)
        value = np.mean(np.exp(size * (np.cos(angles) - 1)) * np.cos(order * angles))
        return value / math.sqrt(ratio) / (1 - ratio) ** order

    size = tf.minimum(tf.abs(x), tf.float32.max)
    ratio = 3 / (3 + size)
    result = tf.sqrt(3 / (3 + tf.abs(x))) * _fitted(scaled, ratio, 0, 1, 16)
    return result * tf.sign(x) * (size / (3 + size)) if order else result


@decomposes("BesselI0", "BesselI1")
def bessel(x: tf.Tensor, *, op: str) -> tf.Tensor:
    return tf.exp(tf.abs(x)) * (tf.math.bessel_i0e(x) if op == "BesselI0" else tf.math.bessel_i1e(x))
