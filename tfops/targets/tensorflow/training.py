"""Forms whose gradient is faster, for when a tape is recording."""

import tensorflow as tf

from tfops._internals import is_taped
from tfops.core.primitives import cut
from tfops.core.target import TENSORFLOW, XLA
from tfops.frontend.lowerings import convolution, matrix_products, slicing
from tfops.targets.tensorflow.xla_speed import dense_as_product


@slicing.between.on(TENSORFLOW, XLA)
def between(x: tf.Tensor, axis: int, start: int | None, end: int | None) -> tf.Tensor:
    """The gradient of `Slice` is several times as fast as that of `StridedSlice`."""
    if x.shape[axis] is None or not is_taped(x):
        return slicing.between.default(x, axis, start, end)
    kept = range(x.shape[axis])[start:end]
    return cut(x, axis, kept.start, len(kept))


@matrix_products.stock_product.on(TENSORFLOW, XLA)
def stock_product(x: tf.Tensor, y: tf.Tensor, transpose_b: bool) -> tf.Tensor:
    if transpose_b or not (_has_few_rows(x) and y.shape.rank == 2 and is_taped(x)):
        return tf.matmul(x, y, transpose_b=transpose_b)
    # The gradient of `x` then reads `y` as it lies, and transposes the smaller matrix instead. Grappler takes the two
    # transposes out of the forward pass.
    return tf.matmul(tf.transpose(x), y, transpose_a=True)


def _has_few_rows(x: tf.Tensor) -> bool:
    return x.shape.rank == 2 and x.shape.is_fully_defined() and 2 * x.shape[0] <= x.shape[1]


@convolution.dense.on(TENSORFLOW)
def dense(image: tf.Tensor, kernel: tf.Tensor, stride: list[int], padding: str) -> tf.Tensor:
    convolve = dense_as_product if is_taped(kernel) else convolution.dense.default
    return convolve(image, kernel, stride, padding)
