"""The marks that a capture leaves where a gradient is not that of the ops. A file for inference needs none of them."""

import math
from collections.abc import Sequence

import tensorflow as tf

from tfops.frontend.execute.axis_order import elementwise
from tfops.frontend.execute.registry import lowering
from tfops.frontend.lowerings.control_flow import Body


@lowering("tfops.with_gradient_of.default", order=elementwise)
def with_gradient_of(value: tf.Tensor, before: tf.Tensor) -> tf.Tensor:
    """The value of a tensor after a change in place, with the gradient that it had before."""
    finite = tf.where(tf.abs(before) < math.inf, before, tf.zeros([], before.dtype))
    return tf.stop_gradient(value) - (tf.stop_gradient(finite) - finite)


@lowering("tfops.with_backward.default")
def with_backward(
    outputs: Sequence[tf.Tensor], inputs: Sequence[tf.Tensor], backward: Body, operands: Sequence[tf.Tensor]
) -> list[tf.Tensor]:
    """`backward` takes the gradient of each output, the outputs, and the operands. It gives one for each input."""
    if not inputs:
        return list(outputs)
    results: list[tf.Tensor] = []

    @tf.custom_gradient
    def attached(*arguments: tf.Tensor) -> tuple[list[tf.Tensor], Body]:
        def gradients(*of_outputs: tf.Tensor | None) -> list[tf.Tensor]:
            dense = [tf.zeros_like(y) if each is None else each for each, y in zip(of_outputs, results, strict=True)]
            return [*map(tf.zeros_like, results), *backward(*dense, *results, *operands)]

        return [tf.identity(y) for y in arguments[: len(outputs)]], gradients

    results += attached(*outputs, *inputs)
    return results


@lowering("tfops.given_later.default")
def given_later(like: tf.Tensor) -> tf.Tensor:
    """A capture makes an input of a backward's block of each of these, so none is ever run."""
    raise NotImplementedError("this tensor exists only in a backward pass")
