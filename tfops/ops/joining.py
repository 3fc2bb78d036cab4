"""Ops that join tensors: stack, pack and cat."""

import functools
from collections.abc import Sequence

import tensorflow as tf

from tfops.core.arguments import read_axis
from tfops.core.checks import check, fail
from tfops.core.dtypes import promoted
from tfops.core.sizes import equal, replaced, sizes_of
from tfops.ops.composite import builtin
from tfops.ops.composite.masks import moved
from tfops.ops.composite.roles import DataList


@builtin(masks=moved(axis="dim"))
def stack(tensors: DataList, dim: int = 0) -> tf.Tensor:
    """Join tensors of one shape along a new axis, as `torch.stack` does: mixed dtypes are promoted.

    Args:
        tensors: A list or tuple of at least one tensor.
        dim: Where the new axis goes.

    >>> tfops.stack([[1, 2], [3, 4]], 1).numpy().tolist()
    [[1, 3], [2, 4]]
    """
    return _pack(promoted(tensors), "tensors", read_axis(dim, tensors[0].shape.rank + 1))


@builtin(masks=moved(axis="axis"))
def pack(values: DataList, axis: int | None = None) -> tf.Tensor:
    """Join tensors along a new axis, as `tf.raw_ops.Pack` does: unlike `stack`, it refuses mixed dtypes.

    Args:
        values: A list or tuple of tensors of one shape and one dtype.
        axis: Where the new axis goes. None means 0.

    >>> tfops.pack([[1, 2], [3, 4]]).numpy().tolist()
    [[1, 2], [3, 4]]
    """
    check(len({value.dtype for value in values}) == 1, "`values` must share one dtype", TypeError)
    return _pack(values, "values", read_axis(0 if axis is None else axis, values[0].shape.rank + 1, "axis"))


@builtin()
def cat(tensors: DataList, dim: int = 0) -> tf.Tensor:
    """Join along an existing axis, as `torch.cat` does: mixed dtypes are promoted.

    Args:
        tensors: A list or tuple of tensors that differ in size only along `dim`. Shape `(0,)` fits anywhere.
        dim: The axis.

    >>> tfops.cat([[1, 2], [0.5]]).numpy().tolist()
    [1.0, 2.0, 0.5]
    """
    check(all(tensor.shape.rank > 0 for tensor in tensors), "`tensors` must not be scalars")
    alike = promoted(tensors)
    if all(tensor.shape.as_list() == [0] for tensor in alike):
        return alike[0]
    rank = max(tensor.shape.rank for tensor in alike)
    axis = read_axis(dim, rank)
    problem = "`tensors` must have the same shape apart from `dim`"
    for tensor in alike:
        if tensor.shape.rank < rank:
            check(tensor.shape.rank == 1 and equal(sizes_of(tensor)[0], 0), problem)
    joined = [tensor for tensor in alike if tensor.shape.rank == rank]
    _check_alike([tf.TensorShape(replaced(tensor.shape.as_list(), axis, None)) for tensor in joined], problem)
    return tf.concat(joined, axis)


def _pack(tensors: Sequence[tf.Tensor], name: str, axis: int) -> tf.Tensor:
    _check_alike([tensor.shape for tensor in tensors], f"`{name}` must all have the same shape")
    if tensors[0].dtype == tf.uint16:  # Pack has no kernel for it.
        return tf.cast(_pack([tf.cast(tensor, tf.int32) for tensor in tensors], name, axis), tf.uint16)
    return tf.raw_ops.Pack(values=tensors, axis=axis)


def _check_alike(shapes: list[tf.TensorShape], problem: str) -> None:
    """Only what is known while tracing: at run time the joining node itself fails in every runtime."""
    try:
        functools.reduce(tf.TensorShape.merge_with, shapes)
    except ValueError:
        fail(problem)
