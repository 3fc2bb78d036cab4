"""A faster backward pass for a `GradientTape`, which leaves no mark in the graph.

`tf.custom_gradient` would tie the graph to a function that exists only in this process. Here the graph keeps its stock
nodes and their gradients, which serve `tf.gradients`, SavedModels and GraphDefs, and only a tape takes the shortcut.

The transpose of a linear function is its backward pass: it maps the gradient of the result to that of the input.
"""

from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from tfops._internals import is_taped, taped_as_one_step

Linear: TypeAlias = Callable[[tf.Tensor], tf.Tensor]


def with_transpose(forward: Linear, transpose: Linear, x: tf.Tensor) -> tf.Tensor:
    """`forward(x)`, for a linear function whose transpose is differentiable, so that higher derivatives work."""
    return _as_one_step(forward, transpose, x) if is_taped(x) else forward(x)


def with_opaque_transpose(forward: Linear, transpose: Linear, x: tf.Tensor) -> tf.Tensor:
    """The same for a transpose that TensorFlow cannot differentiate, so that forward mode needs the shortcut too."""
    return _as_one_step(forward, lambda gradient: with_opaque_transpose(transpose, forward, gradient), x)


def _as_one_step(forward: Linear, transpose: Linear, x: tf.Tensor) -> tf.Tensor:
    def backward(gradient: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
        dense = tf.convert_to_tensor(gradient)
        dense.set_shape(shape)
        return transpose(dense)

    return taped_as_one_step(forward, x, backward)
