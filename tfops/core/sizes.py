"""Arithmetic on sizes that may be known while tracing or only at run time.

Every helper gives a Python value when its operands allow it, so a known size stays known and costs no node.
"""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import tensorflow as tf

from tfops.core.target import replaceable

Size: TypeAlias = int | tf.Tensor
"""A Python int, or a scalar int32 tensor."""

Condition: TypeAlias = bool | tf.Tensor
"""A Python bool, or a scalar bool tensor."""


def shape_tensor(sizes: Sequence[Size]) -> tf.Tensor:
    return tf.stack(sizes) if sizes else tf.constant([], tf.int32)


def sizes_of(tensor: tf.Tensor) -> list[Size]:
    static = tensor.shape.as_list()
    if None not in static:
        return static
    dynamic = tf.unstack(tf.shape(tensor))
    return [dynamic[axis] if size is None else size for axis, size in enumerate(static)]


def size_of(tensor: tf.Tensor, axis: int) -> Size:
    return sizes_of(tensor)[axis] if tensor.shape[axis] is None else tensor.shape[axis]


def known(*sizes: Size) -> bool:
    return all(isinstance(size, int) for size in sizes)


def surely(condition: Condition) -> bool:
    """Whether the condition is known to hold while tracing."""
    return condition is True


def possibly(condition: Condition) -> bool:
    """Whether the condition holds or may hold at run time."""
    return condition is not False


def equal(a: Size, b: Size) -> Condition:
    if a is b:
        return True
    if known(a, b):
        return a == b
    return tf.equal(b, a) if known(a) else tf.equal(a, b)  # The tensor goes first, to set the dtype.


def all_of(*conditions: Condition) -> Condition:
    if not all(map(possibly, conditions)):
        return False
    open_conditions = [condition for condition in conditions if not surely(condition)]
    return functools.reduce(tf.logical_and, open_conditions) if open_conditions else True


def any_of(*conditions: Condition) -> Condition:
    if any(map(surely, conditions)):
        return True
    open_conditions = list(filter(possibly, conditions))
    return functools.reduce(tf.logical_or, open_conditions) if open_conditions else False


def select(condition: Condition, a: Size, b: Size) -> Size:
    if isinstance(condition, bool):
        return a if condition else b
    return tf.where(condition, a, b)


def minimum(a: Size, b: Size) -> Size:
    return min(a, b) if known(a, b) else tf.minimum(a, b)


def maximum(a: Size, b: Size) -> Size:
    return max(a, b) if known(a, b) else tf.maximum(a, b)


def product(sizes: Iterable[Size]) -> Size:
    sizes = list(sizes)
    factor = math.prod(size for size in sizes if known(size))
    tensors = [size for size in sizes if not known(size)]
    if factor == 0 or not tensors:
        return factor
    return functools.reduce(operator.mul, tensors if factor == 1 else [*tensors, factor])


def ceil_divide(a: Size, b: Size) -> Size:
    """For `a >= 0` and `b > 0`; written so that it cannot overflow and no runtime rounds a negative number."""
    return maximum(a - 1, 0) // b + minimum(a, 1)


def wide(size: Size) -> Size:
    """The size as an operand of sums and products that must not wrap around."""
    return size if known(size) else tf.cast(size, tf.int64)


def replaced(sizes: list[Size], axis: int, *new: Size) -> list[Size]:
    """The sizes with the one at `axis` exchanged for any number of others."""
    return [*sizes[:axis], *new, *sizes[axis + 1 :]]


@replaceable
def remainder(a: Size, n: Size) -> Size:
    """`a % n` for `n > 0`."""
    return a % n
