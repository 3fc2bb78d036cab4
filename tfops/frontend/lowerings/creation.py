"""New tensors. One whose contents PyTorch leaves open holds zeros."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfops.core import exact
from tfops.core.primitives import broadcast, reshape
from tfops.core.sizes import Size, maximum, shape_tensor, sizes_of
from tfops.frontend.execute.promotion import Stored, as_dtype, widened
from tfops.frontend.execute.registry import lowering
from tfops.frontend.ir import expressions

_LIMITS = ("default", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor")
"""The overloads of an op each of whose two limits may be a number or a tensor."""


@lowering("aten.full.default")
def full(sizes: Sequence[Size], value: Stored) -> tf.Tensor:
    return tf.fill(shape_tensor(sizes), value)


@lowering("aten.full_like.default", "aten.fill.Scalar", "aten.fill.Tensor")
def full_like(x: tf.Tensor, value: Stored) -> tf.Tensor:
    return full(sizes_of(x), value)


@lowering("aten.empty.memory_format", "aten.empty_strided.default", "aten.empty_permuted.default", asks=["dtype"])
def empty(sizes: Sequence[Size], _strides: Sequence[Size] = (), *, dtype: tf.DType) -> tf.Tensor:
    return full(sizes, tf.zeros([], dtype))


@lowering("aten.scalar_tensor.default")
def scalar_tensor(value: Stored) -> tf.Tensor:
    return value


@lowering("aten.copy.default")
def copy(x: tf.Tensor, source: Stored, non_blocking: bool = False) -> tf.Tensor:
    extra = max(source.shape.rank - x.shape.rank, 0)  # An assignment drops leading axes of size 1.
    return broadcast(reshape(source, sizes_of(source)[extra:]) if extra else source, sizes_of(x))


@lowering("aten.arange.start_step", asks=["dtype"])
def arange(start: Any, end: Any, step: Any, *, dtype: tf.DType) -> tf.Tensor:
    limits = [start, end, step]
    if dtype == tf.int64:
        limits = [_whole(number) for number in limits]
    kinds = set(map(expressions.dtype_of, limits))
    if not any(kind.is_floating for kind in kinds):
        return tf.range(*(as_dtype(number, tf.int64 if tf.int64 in kinds else tf.int32) for number in limits))
    # tf.range adds the step again and again, and so its rounding too.
    count = expressions.apply("ceil", expressions.apply("truediv", expressions.apply("sub", end, start), step))
    first, stride = (as_dtype(number if dtype.is_floating else _whole(number), tf.float64) for number in (start, step))
    return first + stride * tf.cast(tf.range(count), tf.float64)


def _whole(number: Any) -> Any:
    return expressions.apply("int", number) if expressions.dtype_of(number).is_floating else number


@lowering(*(f"aten.linspace.{overload}" for overload in _LIMITS))
def linspace(start: Stored, end: Stored, count: Size) -> tf.Tensor:
    """Each half counts from its own end, so that both ends are exact."""
    if start.dtype.is_integer:
        raise NotImplementedError("integers would depend on how each CPU rounds: make the points with torch.arange")
    precise = widened(start.dtype)
    first, last, steps = (as_dtype(each, precise) for each in (start, end, tf.range(count)))
    step = exact.divide(last - first, as_dtype(maximum(count - 1, 1), precise))
    from_end = last - step * (as_dtype(count - 1, precise) - steps)
    return tf.where(tf.range(count) < maximum(count // 2, 1), first + step * steps, from_end)


@lowering(*(f"aten.logspace.{overload}" for overload in _LIMITS))
def logspace(start: Stored, end: Stored, count: Size, base: float) -> tf.Tensor:
    if not start.dtype.is_floating:
        raise NotImplementedError("only real floating-point numbers are converted")
    return tf.pow(tf.constant(base, tf.float64), linspace(tf.cast(start, tf.float64), tf.cast(end, tf.float64), count))


@lowering("aten.tril.default")
def lower_triangle(x: tf.Tensor, diagonal: Size) -> tf.Tensor:
    return tf.where(diagonal_numbers(*sizes_of(x)[-2:]) <= diagonal, x, tf.zeros([], x.dtype))


@lowering("aten.triu.default")
def upper_triangle(x: tf.Tensor, diagonal: Size) -> tf.Tensor:
    return tf.where(diagonal_numbers(*sizes_of(x)[-2:]) >= diagonal, x, tf.zeros([], x.dtype))


def diagonal_numbers(rows: Size, columns: Size) -> tf.Tensor:
    """For each element of a matrix, how far it lies above the main diagonal."""
    return tf.range(columns) - tf.expand_dims(tf.range(rows), 1)


@lowering("aten.tril_indices.default")
def lower_triangle_positions(rows: Size, columns: Size, offset: Size) -> tf.Tensor:
    return tf.transpose(tf.where(diagonal_numbers(rows, columns) <= offset))


@lowering("aten.triu_indices.default")
def upper_triangle_positions(rows: Size, columns: Size, offset: Size) -> tf.Tensor:
    return tf.transpose(tf.where(diagonal_numbers(rows, columns) >= offset))
