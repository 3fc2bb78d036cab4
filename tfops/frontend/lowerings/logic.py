"""Comparisons, and operations on truth values and on bits."""

from collections.abc import Callable

import tensorflow as tf

from tfops.core.target import current_target
from tfops.frontend.execute.axis_order import elementwise
from tfops.frontend.execute.promotion import Compared, Operand, Stored, as_dtype
from tfops.frontend.execute.registry import lowering

Binary = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


def _register_comparison(name: str, function: Binary) -> None:
    @lowering(f"aten.{name}.Tensor", f"aten.{name}.Scalar", order=elementwise)
    def compare(x: Compared, y: Compared) -> tf.Tensor:
        return function(x, y)


def _register_logic(name: str, of_truths: Binary, of_bits: Binary) -> None:
    overloads = [f"aten.bitwise_{name}.{overload}" for overload in ("Tensor", "Scalar", "Scalar_Tensor")]

    @lowering(f"aten.logical_{name}.default", *overloads, order=elementwise)
    def combine(x: Stored, y: Stored) -> tf.Tensor:
        return of_truths(x, y) if x.dtype.is_bool else of_bits(x, y)


_register_comparison("eq", tf.equal)
_register_comparison("ne", tf.not_equal)
_register_comparison("lt", tf.less)
_register_comparison("le", tf.less_equal)
_register_comparison("gt", tf.greater)
_register_comparison("ge", tf.greater_equal)
_register_logic("and", tf.logical_and, tf.bitwise.bitwise_and)
_register_logic("or", tf.logical_or, tf.bitwise.bitwise_or)
_register_logic("xor", tf.math.logical_xor, tf.bitwise.bitwise_xor)


@lowering("aten.logical_not.default", "aten.bitwise_not.default", order=elementwise)
def invert(x: Stored) -> tf.Tensor:
    return tf.logical_not(x) if x.dtype.is_bool else tf.bitwise.invert(x)


def _shifts(name: str, operator: str) -> list[str]:
    overloads = ("Tensor", "Tensor_Scalar", "Scalar_Tensor")
    return [*(f"aten.{name}.{each}" for each in overloads), f"aten.{operator}.Tensor", f"aten.{operator}.Scalar"]


@lowering(*_shifts("bitwise_left_shift", "__lshift__"), order=elementwise)
def shift_left(x: Operand, bits: Operand) -> tf.Tensor:
    return tf.where(_is_valid_shift(bits), tf.bitwise.left_shift(x, bits), tf.zeros([], x.dtype))


@lowering(*_shifts("bitwise_right_shift", "__rshift__"), order=elementwise)
def shift_right(x: Operand, bits: Operand) -> tf.Tensor:
    return tf.bitwise.right_shift(x, tf.where(_is_valid_shift(bits), bits, 8 * x.dtype.size - 1))


def _is_valid_shift(bits: tf.Tensor) -> tf.Tensor:
    return (bits >= 0) & (bits < 8 * bits.dtype.size)


@lowering("aten.where.self", order=elementwise)
def where(condition: tf.Tensor, x: Stored, y: Stored) -> tf.Tensor:
    return tf.where(as_dtype(condition, tf.bool), x, y)


@lowering("aten.masked_fill.Scalar", "aten.masked_fill.Tensor", order=elementwise)
def masked_fill(x: Stored, mask: tf.Tensor, value: Stored) -> tf.Tensor:
    return tf.where(mask, value, x)


@lowering("aten.isnan.default", order=elementwise)
def is_nan(x: Compared) -> tf.Tensor:
    return _in_either_part(tf.math.is_nan, x)


@lowering("aten.isinf.default", order=elementwise)
def is_inf(x: Compared) -> tf.Tensor:
    return _in_either_part(tf.math.is_inf, x)


def _in_either_part(test: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor) -> tf.Tensor:
    if x.dtype.is_complex:
        return test(tf.math.real(x)) | test(tf.math.imag(x))
    return test(x) if x.dtype.is_floating else tf.zeros_like(x, tf.bool)


@lowering("aten.signbit.default", order=elementwise)
def sign_bit(x: Compared) -> tf.Tensor:
    if not x.dtype.is_floating:
        return x < 0
    if not current_target().keeps_nan:  # Only the sign of a NaN needs the bits, which converters cannot read.
        return (x < 0) | (1 / x < 0)
    return tf.bitcast(x, tf.int32 if x.dtype == tf.float32 else tf.int64) < 0


@lowering("aten.copysign.Tensor", "aten.copysign.Scalar", order=elementwise)
def copy_sign(x: Operand, y: Operand) -> tf.Tensor:
    return tf.where(sign_bit(y), -tf.abs(x), tf.abs(x))


@lowering("aten.fmax.default", order=elementwise)
def maximum_of_numbers(x: Operand, y: Operand) -> tf.Tensor:
    return tf.where(is_nan(y) | (x >= y), x, y)


@lowering("aten.fmin.default", order=elementwise)
def minimum_of_numbers(x: Operand, y: Operand) -> tf.Tensor:
    return tf.where(is_nan(y) | (x <= y), x, y)
