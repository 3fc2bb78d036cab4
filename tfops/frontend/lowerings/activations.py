"""Activations, softmax among them."""

import math

import tensorflow as tf

from tfops.frontend.execute.axis_order import along, elementwise
from tfops.frontend.execute.promotion import Operand
from tfops.frontend.execute.registry import Need, lowering
from tfops.frontend.lowerings.arithmetic import divide
from tfops.frontend.lowerings.axes import on_last_axis


@lowering("aten.relu.default", order=elementwise)
def relu(x: Operand) -> tf.Tensor:
    return tf.nn.relu(x)


@lowering("aten.sigmoid.default", order=elementwise)
def sigmoid(x: Operand) -> tf.Tensor:
    return tf.sigmoid(x)


@lowering("aten.silu.default", order=elementwise)
def silu(x: Operand) -> tf.Tensor:
    return x * tf.sigmoid(x)


@lowering("aten.gelu.default", order=elementwise)
def gelu(x: Operand, *, approximate: str = "none") -> tf.Tensor:
    if approximate == "tanh":
        return 0.5 * x * (1 + tf.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + tf.math.erf(x * math.sqrt(0.5)))  # tf.nn.gelu uses Erfc, which tf2onnx lacks.


@lowering("aten.hardtanh.default", order=elementwise)
def hardtanh(x: Operand, low: Operand, high: Operand) -> tf.Tensor:
    if tf.get_static_value(low) == 0 and tf.get_static_value(high) == 6:
        return tf.nn.relu6(x)
    return tf.minimum(high, tf.maximum(low, x))  # In this order, an input at a limit gets no gradient.


@lowering("aten.hardsigmoid.default", order=elementwise, asks=["needed"])
def hardsigmoid(x: Operand, *, needed: Need) -> tf.Tensor:
    return divide(tf.nn.relu6(x + 3), tf.constant(6, x.dtype), needed=needed)


@lowering("aten.hardswish.default", order=elementwise, asks=["needed"])
def hardswish(x: Operand, *, needed: Need) -> tf.Tensor:
    return divide(x * tf.nn.relu6(x + 3), tf.constant(6, x.dtype), needed=needed)


@lowering("aten.leaky_relu.default", order=elementwise)
def leaky_relu(x: Operand, slope: float) -> tf.Tensor:
    if x.dtype == tf.float32 and 0 < slope < 1:  # The slope of the stock node is a float32.
        return tf.nn.leaky_relu(x, slope)
    return tf.where(x > 0, x, x * slope)


@lowering("aten._prelu_kernel.default", order=elementwise)
def prelu(x: Operand, slopes: Operand) -> tf.Tensor:
    return tf.where(x > 0, x, slopes * x)


@lowering("aten.elu.default", order=elementwise)
def elu(x: Operand, alpha: float, scale: float, input_scale: float) -> tf.Tensor:
    # The minimum keeps the side that is not chosen finite, and so its gradient.
    return tf.where(x > 0, x * scale, tf.math.expm1(tf.minimum(x, 0) * input_scale) * (alpha * scale))


@lowering("aten.softplus.default", order=elementwise)
def softplus(x: Operand, beta: float, threshold: float) -> tf.Tensor:
    return tf.where(x * beta > threshold, x, tf.math.log1p(tf.exp(tf.minimum(x * beta, threshold))) / beta)


@lowering("aten.log_sigmoid.default", order=elementwise)
def log_sigmoid(x: Operand) -> tf.Tensor:
    negative = tf.minimum(x, 0)
    return negative - tf.math.log1p(tf.exp(tf.where(x <= 0, x, -x)))


@lowering("aten._softmax.default", order=along("dim"))
def softmax(x: Operand, dim: int, half_to_float: bool = False) -> tf.Tensor:
    return on_last_axis(tf.nn.softmax, x, dim)


@lowering("aten._log_softmax.default", order=along("dim"))
def log_softmax(x: Operand, dim: int, half_to_float: bool = False) -> tf.Tensor:
    return on_last_axis(tf.nn.log_softmax, x, dim)
