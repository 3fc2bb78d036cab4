"""Where one of TensorFlow's own kernels differs from PyTorch's, these mend it or refuse the call."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfops.core.checks import current_scope
from tfops.core.dtypes import in_full_precision
from tfops.core.sizes import known, product, shape_tensor, size_of, sizes_of
from tfops.core.spatial import maxima, resizing
from tfops.core.spatial.windows import Window, pooled_by
from tfops.core.target import EAGER, TENSORFLOW, XLA
from tfops.frontend.execute import conditions
from tfops.frontend.execute.axis_order import along
from tfops.frontend.execute.promotion import Operand
from tfops.frontend.execute.registry import Need, lowering
from tfops.frontend.ir.program import Spec
from tfops.frontend.lowerings import convolution
from tfops.frontend.lowerings.axes import on_last_axis


@lowering("aten._softmax.default", order=along("dim"), asks=["needed"], targets=[TENSORFLOW])
def softmax(x: Operand, dim: int, half_to_float: bool = False, *, needed: Need) -> tf.Tensor:
    return on_last_axis(lambda scores: _mended_softmax(scores, needed), x, dim)


def _mended_softmax(x: tf.Tensor, needed: Need) -> tf.Tensor:
    """In a row that holds NaN or +inf, oneDNN's kernel gives one NaN and zeros. PyTorch gives NaN throughout.

    That kernel also gives a certain class 0.99999994, which a division by the total makes 1.
    """
    shares = tf.nn.softmax(x)
    total = tf.stop_gradient(tf.reduce_sum(shares, -1, keepdims=True))
    return shares / total if Need.LAST_BIT in needed else shares + (total - total)


@maxima.max_pool_kernel.on(TENSORFLOW)
def mended_max_pool(image: tf.Tensor, windows: Sequence[Window], padding: str) -> tf.Tensor:
    return maxima.max_pool_kernel.default(image, windows, padding) * _mending_factors(image, windows, padding)


def _mending_factors(image: tf.Tensor, windows: Sequence[Window], padding: str) -> tf.Tensor:
    """TensorFlow's MaxPool skips NaN, and gives the lowest finite number for a window of -inf. Twice that is -inf.

    So the factor is NaN for a window with a NaN, 2 for one of -inf alone, and else 1. Plain arithmetic finds it,
    which a quantiser can take.
    """
    smallest = np.finfo(np.float16 if image.dtype == tf.float16 else np.float32).tiny
    smallest = np.finfo(np.float64).tiny if image.dtype == tf.float64 else smallest
    # Times the smallest normal number, every finite one lies within 4 of zero. So only -inf weighs nothing.
    weights = tf.maximum(in_full_precision(tf.stop_gradient(image)) * float(smallest) + 8, 0)
    totals = pooled_by(tf.nn.avg_pool2d, weights, windows, padding) * product(window.size for window in windows)
    return tf.cast(1 + tf.maximum(1 - totals, 0), image.dtype)


@maxima.max_pool.on(EAGER, XLA)
def max_pool_by_comparing(image: tf.Tensor, windows: Sequence[Window]) -> tf.Tensor:
    """No delegate will run these nodes, so they do without the stock one and its faults."""
    return maxima.compared_maxima(image, windows, with_indices=False).values


@resizing.stock_kernels_serve.on(EAGER, XLA)
def no_resizing_kernels() -> bool:
    """XLA has no gradient for one and a slow one for the other. Behind an eager call they have no second derivative."""
    return False


@resizing.stock_bilinear.on(TENSORFLOW)
def bilinear_of_finite(image: tf.Tensor, axes: Sequence[resizing.Resize]) -> tf.Tensor:
    """The kernel subtracts neighbours, which gives NaN where PyTorch gives the infinity."""
    is_finite = tf.logical_not(tf.reduce_any(tf.math.is_inf(image)))
    problem = "TensorFlow's kernel cannot interpolate an infinity: clamp the input, or use jit_compile=True"
    current_scope().run_first(current_scope().assertion(is_finite, problem))
    return resizing.stock_bilinear.default(image, axes)


@convolution.with_shape_checked.on(TENSORFLOW)
def unless_misshapen(
    result: tf.Tensor, image: tf.Tensor, kernel: tf.Tensor, stride: list[int], padding: list[int], dilation: list[int]
) -> tf.Tensor:
    """For an empty batch, oneDNN's kernels return the shape of the image.

    A reshape would mend that, but would keep a stock converter from fusing the convolution with what follows it.
    """
    batch, *lengths, _ = sizes_of(image)
    if known(batch) and batch > 0:
        return result
    axes = zip(lengths, kernel.shape, stride, padding, dilation, strict=False)
    counts = [(length + (2 * pad - gap * (width - 1) - 1)) // step + 1 for length, width, step, pad, gap in axes]
    is_right = tf.reduce_all(tf.raw_ops.Shape(input=result) == shape_tensor([batch, *counts, size_of(kernel, -1)]))
    problem = "oneDNN cannot convolve an empty batch: set TF_ENABLE_ONEDNN_OPTS=0 before TensorFlow is imported"
    with tf.control_dependencies([current_scope().assertion(is_right, problem)]):
        return tf.identity(result)


@conditions.with_shapes_enforced.on(TENSORFLOW)
def with_shapes_enforced(
    name: str, specs: Sequence[Spec], inputs: Sequence[tf.Tensor], results: list[tf.Tensor]
) -> list[tf.Tensor]:
    """A SavedModel's signature takes a tensor of any shape, whatever it was traced for.

    The optimiser believes the traced shapes, and so would drop a comparison. It keeps whatever an `Assert` may print.
    """
    if tf.executing_eagerly():
        return results
    ensured = [tf.raw_ops.EnsureShape(input=x, shape=spec.shape) for spec, x in zip(specs, inputs, strict=True)]
    assertion = tf.raw_ops.Assert(condition=True, data=[name, *(tf.reshape(x, [-1])[:1] for x in ensured)])
    with tf.control_dependencies([assertion]):
        return [tf.identity(result) for result in results]
