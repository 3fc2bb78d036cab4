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

    def backward(gradient: tf.Tensor) -> list[tf.Tensor]:
        dense = tf.convert_to_tensor(gradient)
        dense.set_shape(y.shape)
        return [transpose(dense)]

    y = taped_as_one_step(move, x, backward)
    return y
