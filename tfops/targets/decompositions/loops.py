"""Loops for decompositions. A short one of known length is unrolled, since converters optimise no loop."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from tfops.core.sizes import Size, known, shape_tensor, sizes_of
from tfops.core.target import replaceable


@replaceable
def most_unrolled() -> int:
    return 20


def repeat(count: Size, step: Callable[..., Sequence[tf.Tensor]], state: Sequence[tf.Tensor]) -> Sequence[tf.Tensor]:
    """Apply `step` to the state so many times. Each tensor keeps its shape."""
    if known(count) and count <= most_unrolled():
        for _ in range(count):
            state = step(*state)
        return state

    def body(left: tf.Tensor, *old: tf.Tensor) -> list[tf.Tensor]:
        return [left - 1, *(_shaped_like(new, x) for new, x in zip(step(*old), old, strict=True))]

    return tf.while_loop(lambda left, *_: left > 0, body, [tf.convert_to_tensor(count), *state])[1:]


def _shaped_like(new: tf.Tensor, old: tf.Tensor) -> tf.Tensor:
    return tf.reshape(new, shape_tensor(sizes_of(old)))


def bit_length(size: Size) -> Size:
    """How many halvings bring it to 0."""
    if known(size):
        return size.bit_length()
    return tf.reduce_sum(tf.cast(size >= tf.constant([2**bit for bit in range(31)]), tf.int32))
