"""The backward ops of Core ATen, which a module meets if it takes gradients itself."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfops import ops
from tfops.core.primitives import reshape
from tfops.core.sizes import Size, product, sizes_of
from tfops.frontend.execute import axis_order
from tfops.frontend.execute.promotion import Operand
from tfops.frontend.execute.registry import lowering
from tfops.frontend.lowerings.convolution import convolution


def _gradients(function: Callable[..., tf.Tensor], gradient: tf.Tensor, *inputs: tf.Tensor) -> list[tf.Tensor]:
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        result = function(*inputs)
    return [tf.convert_to_tensor(each) for each in tape.gradient(result, inputs, gradient)]


@lowering("aten.avg_pool2d_backward.default")
def average_pool_backward(
    gradient: Operand, image: Operand, window: Any, stride: Any, *options: Any
) -> list[tf.Tensor]:
    return _gradients(lambda x: ops.avg_pool2d(x, window, stride or None, *options), gradient, image)


@lowering("aten._adaptive_avg_pool2d_backward.default")
def adaptive_average_pool_backward(gradient: Operand, image: Operand) -> list[tf.Tensor]:
    return _gradients(lambda x: ops.adaptive_avg_pool2d(x, sizes_of(gradient)[-2:]), gradient, image)


@lowering("aten.max_pool2d_with_indices_backward.default")
def max_pool_backward(gradient: Operand, image: Operand, *options: Any) -> tf.Tensor:
    def as_rows(x: tf.Tensor) -> tf.Tensor:
        return reshape(x, [product(sizes_of(x)[:-2]), product(sizes_of(x)[-2:])])

    positions = options[-1]
    sums = ops.scatter_add(tf.zeros_like(as_rows(image)), 1, as_rows(positions), as_rows(gradient))
    return reshape(sums, sizes_of(image))


@lowering("aten.convolution_backward.default")
def convolution_backward(
    gradient: Operand, image: Operand, weight: Operand, _bias_sizes: Sequence[Size] | None, *options: Any
) -> list[tf.Tensor]:
    *geometry, _wanted = options
    rank = image.shape.rank
    order = axis_order.channels_last_order(rank, rank - 2)

    def forward(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return convolution(
            axis_order.arranged(x, order), axis_order.arranged(kernel, axis_order.kernel_order(rank)), None, *geometry
        )

    bias_gradient = tf.reduce_sum(gradient, [0, *range(2, rank)])
    return [*_gradients(forward, axis_order.arranged(gradient, order), image, weight), bias_gradient]
