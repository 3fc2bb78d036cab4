"""Arithmetic, element by element."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfops.core import exact, ranges
from tfops.core.checks import MAX_SIZE
from tfops.core.target import current_target, replaceable
from tfops.frontend.execute.axis_order import elementwise
from tfops.frontend.execute.promotion import Compared, Operand, Stored
from tfops.frontend.execute.registry import Need, lowering

Unary = Callable[[tf.Tensor], tf.Tensor]


def register_unary(name: str, function: Unary, *, needs: Need = Need.NOTHING, exactly: Unary | None = None) -> None:
    """`exactly` takes the place of `function` where the last bit of a real result counts."""

    @lowering(name, order=elementwise, needs=needs, asks=["needed"])
    def unary(x: Operand, *, needed: Need) -> tf.Tensor:
        return exactly(x) if exactly and Need.LAST_BIT in needed else function(x)


def _reciprocal(x: tf.Tensor) -> tf.Tensor:
    return exact.divide(tf.ones([], x.dtype), x)


def _power_of_two(x: tf.Tensor) -> tf.Tensor:
    return tf.pow(tf.constant(2, x.dtype), x)


def _is_whole(x: tf.Tensor) -> tf.Tensor:
    return tf.equal(x, tf.floor(x))


def _rounding(function: Unary) -> Unary:
    return lambda x: function(x) if x.dtype.is_floating else x


def except_at_zero(function: Unary, x: tf.Tensor, value: float) -> tf.Tensor:
    """The function, but this value at zero. There its gradient is 0, as in PyTorch."""
    is_zero = tf.equal(x, 0)
    result = function(tf.where(is_zero, tf.ones([], x.dtype), x))
    return tf.where(is_zero, tf.constant(value, result.dtype), result)


def root(function: Unary, x: tf.Tensor) -> tf.Tensor:
    """For a root of `x`, which is right at zero but for its gradient."""
    return except_at_zero(function, x, 0) if current_target().needs_gradients else function(x)


def truncated(x: tf.Tensor) -> tf.Tensor:
    return tf.where(x < 0, tf.math.ceil(x), tf.floor(x))


for _name, _function in {
    "aten.neg.default": tf.negative,
    "aten.exp.default": tf.exp,
    "aten.expm1.default": tf.math.expm1,
    "aten.log1p.default": tf.math.log1p,
    "aten.asin.default": tf.asin,
    "aten.acos.default": tf.acos,
    "aten.atan.default": tf.atan,
    "aten.sinc.default": lambda x: except_at_zero(lambda y: tf.sin(math.pi * y) / (math.pi * y), x, 1),
    "aten.sinh.default": tf.sinh,
    "aten.cosh.default": tf.cosh,
    "aten.tanh.default": tf.tanh,
    "aten.asinh.default": tf.asinh,
    "aten.acosh.default": tf.acosh,
    "aten.atanh.default": tf.atanh,
}.items():
    register_unary(_name, _function)

for _name, _function, _exactly in [
    ("aten.reciprocal.default", tf.math.reciprocal, _reciprocal),
    ("aten.sqrt.default", tf.sqrt, exact.square_root),
    ("aten.rsqrt.default", tf.math.rsqrt, lambda x: _reciprocal(exact.square_root(x))),
    ("aten.exp2.default", _power_of_two, lambda x: exact.whole_if_near(_power_of_two(x), _is_whole(x))),
    ("aten.log.default", tf.math.log, lambda x: exact.logarithm(x, math.e)),
    ("aten.log2.default", lambda x: tf.math.log(x) / math.log(2), lambda x: exact.logarithm(x, 2)),
    ("aten.log10.default", lambda x: tf.math.log(x) / math.log(10), lambda x: exact.logarithm(x, 10)),
]:
    register_unary(_name, _function, exactly=_exactly)

for _name, _function in {"sin": tf.sin, "cos": tf.cos, "tan": tf.tan}.items():
    register_unary(f"aten.{_name}.default", _function, needs=Need.LONG_SUMS)

for _name, _function in {"floor": tf.floor, "ceil": tf.math.ceil, "round": tf.round, "trunc": truncated}.items():
    register_unary(f"aten.{_name}.default", _rounding(_function), needs=Need.ALL)


@lowering("aten.round.decimals", order=elementwise, needs=Need.ALL)
def round_to_decimals(x: Operand, *, decimals: int) -> tf.Tensor:
    scale = tf.constant(10.0 ** abs(decimals), x.dtype)
    return exact.divide(tf.round(x * scale), scale) if decimals >= 0 else tf.round(exact.divide(x, scale)) * scale


@lowering("aten.abs.default", order=elementwise)
def absolute(x: Compared) -> tf.Tensor:
    return modulus(x) if x.dtype.is_complex else tf.abs(x)


@replaceable
def modulus(x: tf.Tensor) -> tf.Tensor:
    return tf.abs(x)


@lowering("aten.sign.default", "aten.sgn.default", order=elementwise, needs=Need.LAST_BIT)
def sign(x: Operand) -> tf.Tensor:
    if x.dtype.is_complex and not current_target().needs_gradients:
        return tf.raw_ops.Sign(x=x)  # It has no gradient, but `tf.sign` computes in double precision.
    return tf.where(tf.math.is_nan(x), tf.zeros([], x.dtype), tf.sign(x)) if x.dtype.is_floating else tf.sign(x)


def scaled(x: tf.Tensor, factor: Any) -> tf.Tensor:
    if not tf.is_tensor(factor) and factor == 1:
        return x
    return x * (tf.cast(factor, x.dtype) if tf.is_tensor(factor) else x.dtype.as_numpy_dtype(factor))


def _unmerged(result: tf.Tensor, needed: Need) -> tf.Tensor:
    return exact.rounded_here(result) if Need.LAST_BIT in needed else result


@lowering("aten.add.Tensor", "aten.add.Scalar", order=elementwise, asks=["needed"])
def add(x: Operand, y: Operand, alpha: Any = 1, *, needed: Need) -> tf.Tensor:
    return _unmerged(x + scaled(y, alpha), needed)


@lowering("aten.sub.Tensor", "aten.sub.Scalar", order=elementwise, asks=["needed"])
def subtract(x: Operand, y: Operand, alpha: Any = 1, *, needed: Need) -> tf.Tensor:
    return _unmerged(x - scaled(y, alpha), needed)


@lowering("aten.mul.Tensor", "aten.mul.Scalar", order=elementwise, asks=["needed"])
def multiply(x: Operand, y: Operand, *, needed: Need) -> tf.Tensor:
    return _unmerged(x * y, needed)


@lowering("aten.div.Tensor", "aten.div.Scalar", order=elementwise, asks=["needed"])
def divide(x: Operand, y: Operand, *, needed: Need) -> tf.Tensor:
    return exact.divide(x, y) if Need.LAST_BIT in needed else x / y


@lowering("aten.div.Tensor_mode", "aten.div.Scalar_mode", order=elementwise, needs=Need.ALL, asks=["needed"])
def divide_and_round(x: Operand, y: Operand, *, rounding_mode: str | None = None, needed: Need) -> tf.Tensor:
    if rounding_mode is None:
        return divide(x, y, needed=needed)
    if rounding_mode == "floor":
        return floor_divide(x, y)
    return _in_int32_if_they_fit(tf.truncatediv, x, y) if x.dtype.is_integer else truncated(exact.divide(x, y))


@lowering("aten.floor_divide.default", order=elementwise, needs=Need.ALL)
def floor_divide(x: Operand, y: Operand) -> tf.Tensor:
    if x.dtype.is_integer:
        return _in_int32_if_they_fit(tf.math.floordiv, x, y)
    # As in Python, 1 // 0.1 is 9: the rounded quotient of 10 is too large.
    quotient = tf.round((x - tf.math.floormod(x, y)) / y)
    is_plain = tf.equal(y, 0) | tf.math.is_inf(y)
    at_infinity = tf.where(tf.math.is_finite(x) & (tf.sign(x) * y < 0), -tf.ones_like(x), x / y)
    return tf.stop_gradient(tf.where(is_plain, at_infinity, quotient))


@lowering(
    "aten.remainder.Tensor", "aten.remainder.Scalar", "aten.remainder.Scalar_Tensor", order=elementwise, needs=Need.ALL
)
def remainder(x: Operand, y: Operand) -> tf.Tensor:
    return _in_int32_if_they_fit(tf.math.floormod, x, y)


def _in_int32_if_they_fit(divide: Callable[..., tf.Tensor], x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """As positions do. Runtimes divide int64 slowly or not at all."""
    if x.dtype == tf.int64 and all(ranges.is_within(each, -MAX_SIZE, MAX_SIZE) for each in (x, y)):
        return divide(ranges.as_int32(x), ranges.as_int32(y))
    return divide(x, y)


@lowering("aten.fmod.Tensor", "aten.fmod.Scalar", order=elementwise, needs=Need.ALL)
def fmod(x: Operand, y: Operand) -> tf.Tensor:
    if x.dtype.is_integer:
        return _in_int32_if_they_fit(tf.truncatemod, x, y)
    return tf.math.floormod(x, tf.where(x < 0, -tf.abs(y), tf.abs(y)))


@lowering("aten.pow.Tensor_Scalar", "aten.pow.Tensor_Tensor", "aten.pow.Scalar", order=elementwise, asks=["needed"])
def power(x: Operand, exponent: Operand, *, needed: Need) -> tf.Tensor:
    constant = tf.get_static_value(exponent) if not exponent.shape.rank else None
    quick = _EXACT_POWERS if Need.LAST_BIT in needed else _QUICK_POWERS
    if constant is not None and constant.item() in quick and not (x.dtype.is_integer and constant < 0):
        return _unmerged(quick[constant.item()](x), needed)
    if Need.LAST_BIT in needed:
        return exact.whole_if_near(tf.pow(x, exponent), _is_whole(x) & _is_whole(exponent) & (exponent >= 0))
    if not x.dtype.is_integer:
        return tf.pow(x, exponent)
    # TensorFlow refuses a negative exponent. For PyTorch the result is then 0, unless the base is 1 or -1.
    is_negative = exponent < 0
    result = tf.pow(x, tf.where(is_negative, exponent % 2, exponent))
    return tf.where(is_negative & ((x < -1) | (x > 1) | tf.equal(x, 0)), tf.zeros([], x.dtype), result)


_QUICK_POWERS: dict[float, Unary] = {
    2: tf.square,
    3: lambda x: x * x * x,
    0.5: tf.sqrt,
    -0.5: tf.math.rsqrt,
    -1: tf.math.reciprocal,
}
_EXACT_POWERS = _QUICK_POWERS | {
    0.5: exact.square_root,
    -0.5: lambda x: _reciprocal(exact.square_root(x)),
    -1: _reciprocal,
}


@lowering("aten.atan2.default", order=elementwise)
def atan2(y: Operand, x: Operand) -> tf.Tensor:
    if not current_target().needs_gradients:
        return tf.atan2(y, x)
    is_origin = tf.equal(x, 0) & tf.equal(y, 0)  # There PyTorch's gradient is 0, and TensorFlow's NaN.
    elsewhere = tf.atan2(y, tf.where(is_origin, tf.ones([], x.dtype), x))
    return tf.where(is_origin, tf.stop_gradient(tf.atan2(y, x)), elsewhere)


@lowering("aten.maximum.default", order=elementwise)
def maximum(x: Operand, y: Operand) -> tf.Tensor:
    return _sharing_ties(tf.maximum, x, y)


@lowering("aten.minimum.default", order=elementwise)
def minimum(x: Operand, y: Operand) -> tf.Tensor:
    return _sharing_ties(tf.minimum, x, y)


def _sharing_ties(choose: Callable[..., tf.Tensor], x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """At a tie PyTorch gives each side half of the gradient, and TensorFlow gives all of it to the first."""
    if not (x.dtype.is_floating and current_target().needs_gradients):
        return choose(x, y)
    return tf.where(tf.equal(x - y, 0), x - (x - y) / 2, chosen(choose, x, y))


@replaceable
def chosen(choose: Callable[..., tf.Tensor], x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """By `tf.maximum` or `tf.minimum`. NaN in either operand gives NaN."""
    return choose(x, y)


@lowering("aten.clamp.default", "aten.clamp.Tensor", order=elementwise)
def clamp(x: Operand, low: Operand | None = None, high: Operand | None = None) -> tf.Tensor:
    x = x if low is None else chosen(tf.maximum, x, low)
    return x if high is None else chosen(tf.minimum, x, high)


@lowering("aten.alias.default", "aten.clone.default", "aten.lift_fresh_copy.default", order=elementwise)
def identity(x: tf.Tensor) -> tf.Tensor:
    return x


@lowering("aten._to_copy.default", "prims.convert_element_type.default", order=elementwise)
def cast(x: Stored, _dtype: tf.DType | None = None) -> tf.Tensor:
    return x


@lowering("aten.complex.default", order=elementwise)
def make_complex(real: Compared, imaginary: Compared) -> tf.Tensor:
    return tf.complex(real, imaginary)


@lowering("aten.polar.default", order=elementwise, needs=Need.LONG_SUMS)
def polar(radius: Compared, angle: Compared) -> tf.Tensor:
    return tf.complex(radius * tf.cos(angle), radius * tf.sin(angle))


@lowering("aten.angle.default", order=elementwise)
def angle(x: Compared) -> tf.Tensor:
    if x.dtype.is_complex:
        return atan2(tf.math.imag(x), tf.math.real(x))
    x = x if x.dtype.is_floating else tf.cast(x, tf.float32)
    return tf.where(tf.math.is_nan(x), x, tf.cast(x < 0, x.dtype) * math.pi)


@lowering("aten._conj.default", "aten._conj_physical.default", order=elementwise)
def conjugate(x: Stored) -> tf.Tensor:
    return tf.math.conj(x) if x.dtype.is_complex else x
