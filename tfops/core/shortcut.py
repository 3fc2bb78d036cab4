"""A faster backward pass for a `GradientTape`, which leaves no mark in the graph.

`tf.custom_gradient` would tie the graph to a function that exists only in this process. Here the graph keeps its stock
nodes and their gradients, which serve `tf.gradients`, SavedModels and GraphDefs, and only a tape takes the shortcut.
"""

from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

# No public call records a step on a tape without also marking the graph.
from tensorflow.python.eager import record

Move: TypeAlias = Callable[[tf.Tensor], tf.Tensor]


def with_transpose(move: Move, transpose: Move, x: tf.Tensor) -> tf.Tensor:
    """`move(x)`, for a linear move whose transpose is made of differentiable nodes, so that every order works."""
    if not record.should_record_backprop([x]):
        return move(x)
    with record.stop_recording():
        y = tf.identity(move(x))

    def backward(gradient: tf.Tensor) -> list[tf.Tensor]:
        dense = tf.convert_to_tensor(gradient)
        dense.set_shape(y.shape)
        return [transpose(dense)]

    record.record_operation("Transposable", [y], [x], backward)
    return y
