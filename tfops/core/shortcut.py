"""A faster backward pass for a `GradientTape`, which leaves no mark in the graph.

`tf.custom_gradient` would tie the graph to a function that exists only in this process. Here the graph keeps its stock
nodes and their gradients, which serve `tf.gradients`, SavedModels and GraphDefs, and only a tape takes the shortcut.
"""

from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from tfops._internals import is_taped, taped_as_one_step

Move: TypeAlias = Callable[[tf.Tensor], tf.Tensor]


def with_transpose(move: Move, transpose: Move, x: tf.Tensor) -> tf.Tensor:
    """`move(x)`, for a linear move whose transpose is made of differentiable nodes, so that every order works."""
    if not is_taped(x):
        return move(x)

    def backward(gradient: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
        dense = tf.convert_to_tensor(gradient)
        dense.set_shape(shape)
        return transpose(dense)

    return taped_as_one_step(move, x, backward)


def with_opaque_transpose(move: Move, transpose: Move, x: tf.Tensor, *, exportable: bool) -> tf.Tensor:
    """The same for a transpose that TensorFlow cannot differentiate. Its own transpose is the move.

    A graph that is not `exportable` stays in this process, so there the graph itself may be marked.
    """

    def back(gradient: tf.Tensor) -> tf.Tensor:
        return with_opaque_transpose(transpose, move, gradient, exportable=exportable)

    if exportable:
        return with_transpose(move, back, x)
    return tf.custom_gradient(lambda x: (move(x), back))(x)
