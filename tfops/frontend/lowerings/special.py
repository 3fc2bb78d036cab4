"""Special functions."""

import math

import tensorflow as tf

from tfops.core.target import current_target
from tfops.frontend.execute.axis_order import elementwise
from tfops.frontend.execute.promotion import Operand
from tfops.frontend.execute.registry import lowering
from tfops.frontend.lowerings.arithmetic import Unary, absolute, register_unary

_functions = tf.math.special

for _name, _function in {
    "aten.erf.default": tf.math.erf,
    "aten.erfc.default": tf.math.erfc,
    "aten.lgamma.default": tf.math.lgamma,
    "aten.i0.default": _functions.bessel_i0,
    "aten.special_i0e.default": _functions.bessel_i0e,
    "aten.special_i1.default": _functions.bessel_i1,
    "aten.special_i1e.default": _functions.bessel_i1e,
    "aten.special_modified_bessel_i0.default": _functions.bessel_i0,
    "aten.special_modified_bessel_i1.default": _functions.bessel_i1,
}.items():
    register_unary(_name, _function)


def _in_double_precision(function: Unary, x: tf.Tensor) -> tf.Tensor:
    """For a kernel of TensorFlow's that is not accurate in float32."""
    return tf.cast(function(tf.cast(x, tf.float64)), x.dtype) if current_target().has_float64 else function(x)


@lowering("aten.special_ndtri.default", order=elementwise)
def normal_quantile(p: Operand) -> tf.Tensor:
    return tf.where((p < 0) | (p > 1), tf.constant(math.nan, p.dtype), tf.math.ndtri(p))


@lowering("aten.erfinv.default", order=elementwise)
def inverse_erf(x: Operand) -> tf.Tensor:
    # TensorFlow's own goes by way of (x + 1) / 2, which in float32 loses a small x.
    result = _in_double_precision(tf.math.erfinv, x)
    result = tf.where(tf.abs(x) < 1e-6, x * (math.sqrt(math.pi) / 2), result)
    return tf.where(tf.abs(x) > 1, tf.constant(math.nan, x.dtype), result)


@lowering("aten.digamma.default", order=elementwise)
def digamma(x: Operand) -> tf.Tensor:
    result = _in_double_precision(tf.math.digamma, x)
    return tf.where(tf.equal(x, 0), -1 / x, result)


@lowering("aten.hypot.default", order=elementwise)
def hypotenuse(x: Operand, y: Operand) -> tf.Tensor:
    zeros = tf.zeros_like(x + y)
    return absolute(tf.complex(x + zeros, y + zeros))


@lowering("aten.nextafter.default", order=elementwise, asks=["dtype"])
def next_after(x: tf.Tensor, toward: tf.Tensor, *, dtype: tf.DType) -> tf.Tensor:
    if dtype.size < 4:
        raise NotImplementedError("TensorFlow has no nextafter in half precision")
    return tf.math.nextafter(tf.cast(x, dtype), tf.cast(toward, dtype))
