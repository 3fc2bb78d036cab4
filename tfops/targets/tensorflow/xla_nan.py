"""Keep a NaN that XLA would lose. A graph for `TENSORFLOW` needs most of these too, since it may yet be compiled."""

import math
from collections.abc import Callable

import tensorflow as tf

from tfops.core.dtypes import converted
from tfops.core.target import TENSORFLOW, XLA
from tfops.frontend.execute import promotion
from tfops.frontend.execute.axis_order import elementwise
from tfops.frontend.execute.promotion import Compared
from tfops.frontend.execute.registry import lowering
from tfops.frontend.lowerings import arithmetic, reductions


@promotion.mask_as_floats.on(XLA, TENSORFLOW)
def mask_as_floats(mask: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """XLA makes a select of a product with a mask."""
    return converted(tf.cast(mask, tf.int8), dtype)


@arithmetic.modulus.on(XLA, TENSORFLOW)
def modulus(x: tf.Tensor) -> tf.Tensor:
    """XLA passes over a part that is NaN."""
    parts = tf.abs(tf.math.real(x)), tf.abs(tf.math.imag(x))
    is_infinite = tf.math.is_inf(parts[0]) | tf.math.is_inf(parts[1])
    finite_or_nan = tf.where(tf.equal(x, x), tf.abs(x), math.nan)
    return tf.where(is_infinite, tf.constant(math.inf, x.dtype.real_dtype), finite_or_nan)


@arithmetic.chosen.on(XLA, TENSORFLOW)
def chosen(choose: Callable[..., tf.Tensor], x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """XLA keeps the NaN of the first operand only, and takes a constant for the second."""
    if not x.dtype.is_floating or _is_constant(y) or _is_constant(x):
        return choose(x, y)
    return tf.where(tf.equal(y, y), choose(x, y), y)


def _is_constant(x: tf.Tensor) -> bool:
    return not x.shape.rank and tf.get_static_value(x) is not None


@reductions.extreme.on(XLA, TENSORFLOW)
def extreme(reduce: Callable[..., tf.Tensor], x: tf.Tensor, axes: list[int], keepdim: bool) -> tf.Tensor:
    """XLA's passes over NaN."""
    result = reduce(x, axes, keepdim)
    if not x.dtype.is_floating:
        return result
    return tf.where(tf.reduce_any(tf.not_equal(x, x), axes, keepdim), tf.constant(math.nan, x.dtype), result)


@lowering("aten.ge.Tensor", "aten.ge.Scalar", order=elementwise, targets=[XLA])
def at_least(x: Compared, y: Compared) -> tf.Tensor:
    """XLA takes `>= 0` for true of a square, a ReLU and the like, even where that is NaN."""
    return (x > y) | tf.equal(x, y) if x.dtype.is_floating else x >= y


@lowering("aten.le.Tensor", "aten.le.Scalar", order=elementwise, targets=[XLA])
def at_most(x: Compared, y: Compared) -> tf.Tensor:
    return at_least(y, x)
