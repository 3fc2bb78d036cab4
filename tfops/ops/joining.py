"""Ops that join tensors: stack, pack and cat."""

import functools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfops.core.arguments import read_axis
from tfops.core.checks import check, fail
from tfops.core.sizes import equal, replaced, sizes_of
from tfops.ops.composite import composite
from tfops.ops.composite.roles import DataList


@composite
def stack(tensors: DataList, dim: int = 0) -> tf.Tensor:
    """Join tensors of one shape along a new axis, as `torch.stack` does: mixed dtypes are promoted."""
    return _pack(_promoted(tensors), "tensors", read_axis(dim, tensors[0].shape.rank + 1))


@composite
def pack(values: DataList, axis: int | None = None) -> tf.Tensor:
    """One `Pack` node, by that node's own rules: a single dtype, and an `axis` of None means 0."""
    check(len({value.dtype for value in values}) == 1, "`values` must share one dtype", TypeError)
    return _pack(values, "values", read_axis(0 if axis is None else axis, values[0].shape.rank + 1, "axis"))


@composite
def cat(tensors: DataList, dim: int = 0) -> tf.Tensor:
    """Join along an existing axis, as `torch.cat` does: mixed dtypes are promoted, and shape `(0,)` fits anywhere."""
    check(all(tensor.shape.rank > 0 for tensor in tensors), "`tensors` must not be scalars")
    promoted = _promoted(tensors)
    if all(tensor.shape.as_list() == [0] for tensor in promoted):
        return promoted[0]
    rank = max(tensor.shape.rank for tensor in promoted)
    axis = read_axis(dim, rank)
    problem = "`tensors` must have the same shape apart from `dim`"
    for tensor in promoted:
        if tensor.shape.rank < rank:
            check(tensor.shape.rank == 1 and equal(sizes_of(tensor)[0], 0), problem)
    joined = [tensor for tensor in promoted if tensor.shape.rank == rank]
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


def _promoted(tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    dtype = functools.reduce(_common_dtype, (tensor.dtype for tensor in tensors))
    return [tensor if tensor.dtype == dtype else _widened(tensor, dtype) for tensor in tensors]


def _widened(tensor: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    # PyTorch rounds to half precision by way of float32, and tf.cast lacks some direct pairs.
    by_way_of = tf.float32 if dtype.is_floating and dtype.size == 2 else dtype.real_dtype
    return tf.cast(tensor if tensor.dtype.is_complex else tf.cast(tensor, by_way_of), dtype)


def _common_dtype(a: tf.DType, b: tf.DType) -> tf.DType:
    """PyTorch's rule. It is NumPy's, but that integers never widen a float."""
    if a == b:
        return a
    if all(dtype.is_bool or dtype.is_integer or dtype.is_floating or dtype.is_complex for dtype in (a, b)):
        inexact = [dtype for dtype in (a, b) if dtype.is_floating or dtype.is_complex]
        if len(inexact) == 1:
            return inexact[0]
        operands = (np.float32 if dtype == tf.bfloat16 else dtype.as_numpy_dtype for dtype in (a, b))
        common = tf.as_dtype(np.promote_types(*operands))
        if inexact or common.is_integer:
            return common
    fail(f"`tensors` mix {a.name} and {b.name}, which have no common dtype", TypeError)
