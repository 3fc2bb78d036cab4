"""What lowerings share about axes. PyTorch lets a scalar have an axis 0, or -1."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from tfops.core.primitives import reshape, transposed
from tfops.core.sizes import replaced, sizes_of

Dims: TypeAlias = int | Sequence[int] | None


def axis_of(x: tf.Tensor, dim: int) -> int:
    return dim % max(x.shape.rank, 1)


def axes_of(x: tf.Tensor, dim: Dims) -> list[int]:
    """None and an empty list mean all axes."""
    if dim is None or dim == [] or not x.shape.rank:
        return list(range(x.shape.rank))
    return sorted(axis_of(x, each) for each in ([dim] if isinstance(dim, int) else dim))


def moved(x: tf.Tensor, source: int, destination: int) -> tf.Tensor:
    order = list(range(x.shape.rank))
    order.insert(axis_of(x, destination), order.pop(source))
    return x if order == sorted(order) else transposed(x, order)


def on_last_axis(function: Callable[[tf.Tensor], Any], x: tf.Tensor, dim: int) -> Any:
    """Apply a function that works along the last axis, and returns tensors of the same rank, along `dim`."""
    if not x.shape.rank:
        return tf.nest.map_structure(lambda y: reshape(y, [] if y.shape[0] else [0]), function(reshape(x, [1])))
    return tf.nest.map_structure(lambda y: moved(y, -1, dim), function(moved(x, dim, -1)))


def without_axis(x: tf.Tensor, dim: int, keepdim: bool = False) -> tf.Tensor:
    """For an axis of size 1."""
    return x if keepdim or not x.shape.rank else reshape(x, replaced(sizes_of(x), axis_of(x, dim)))
