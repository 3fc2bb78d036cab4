"""Slices and diagonals: reading them, and writing into a copy."""

from collections.abc import Sequence

import tensorflow as tf

from tfops.core.checks import MAX_SIZE
from tfops.core.primitives import cut, elements_at, flattened, joined, on_axis, reshape, slices_at, transposed
from tfops.core.sizes import Size, known, maximum, minimum, product, select, size_of, sizes_of
from tfops.core.target import current_target, replaceable
from tfops.frontend.execute.axis_order import along
from tfops.frontend.execute.promotion import Stored
from tfops.frontend.execute.registry import lowering
from tfops.frontend.lowerings.axes import axis_of, without_axis
from tfops.frontend.lowerings.indexing import valid_indices
from tfops.frontend.lowerings.scattering import with_slices


@lowering("aten.slice.Tensor", "aten.slice_copy.Tensor", order=along("dim"))
def take_slice(x: tf.Tensor, dim: int, start: Size | None, end: Size | None, step: Size) -> tf.Tensor:
    axis = axis_of(x, dim)
    if x.shape.rank > current_target().max_rank:
        return on_axis(lambda rows: take_slice(rows, 1, start, end, step), x, axis)
    start, end, step = _in_int32(start), _in_int32(end), _in_int32(step)
    if not any(map(tf.is_tensor, (start, end, step))) and step == 1:
        return x if not start and end in (None, MAX_SIZE) else between(x, axis, start, end)
    return x[(*[slice(None)] * axis, slice(start, end, step))]


@replaceable
def between(x: tf.Tensor, axis: int, start: int | None, end: int | None) -> tf.Tensor:
    return x[(*[slice(None)] * axis, slice(start, end, 1))]


def _in_int32(bound: Size | None) -> Size | None:
    return max(-MAX_SIZE, min(bound, MAX_SIZE)) if isinstance(bound, int) else bound


@lowering("aten.select.int", order=along("dim"))
def select_slice(x: tf.Tensor, dim: int, index: Size) -> tf.Tensor:
    axis = axis_of(x, dim)
    return without_axis(cut(x, axis, _counted_from_start(index, size_of(x, axis)), 1), axis)


def _counted_from_start(index: Size, size: Size) -> Size:
    return select(index < 0, index + size, index)


@lowering("aten.slice_scatter.default", order=along("dim"))
def write_slice(
    x: Stored, source: Stored, dim: int, start: Size | None, end: Size | None = None, step: Size = 1
) -> tf.Tensor:
    axis = axis_of(x, dim)
    size = size_of(x, axis)
    if not (known(step) and step == 1):
        return with_slices(x, axis, take_slice(tf.range(size), 0, start, end, step), source)
    first = 0 if start is None else minimum(maximum(_counted_from_start(_in_int32(start), size), 0), size)
    stop = first + size_of(source, axis)
    parts = [cut(x, axis, 0, first), source, cut(x, axis, stop, size - stop)]
    return joined([part for part in parts if part is source or part.shape[axis] != 0], axis)


@lowering("aten.select_scatter.default")
def write_selected(x: Stored, source: Stored, dim: int, index: Size) -> tf.Tensor:
    return write_slice(x, tf.expand_dims(source, axis_of(x, dim)), dim, index)


@lowering("aten.diagonal.default")
def diagonal(x: tf.Tensor, offset: int, dim1: int, dim2: int) -> tf.Tensor:
    matrices, positions, _ = _diagonal_positions(x, offset, dim1, dim2)
    return slices_at(matrices, matrices.shape.rank - 1, positions)


@lowering("aten.diagonal_scatter.default")
def write_diagonal(x: Stored, source: Stored, offset: int, dim1: int, dim2: int) -> tf.Tensor:
    matrices, positions, order = _diagonal_positions(x, offset, dim1, dim2)
    written = with_slices(matrices, matrices.shape.rank - 1, positions, source)
    unmerged = reshape(written, [sizes_of(x)[axis] for axis in order])
    return transposed(unmerged, [order.index(axis) for axis in range(len(order))])


def _diagonal_positions(x: tf.Tensor, offset: int, dim1: int, dim2: int) -> tuple[tf.Tensor, tf.Tensor, list[int]]:
    """`x` with the two axes merged into the last; where the diagonal lies in that; and the order of the axes."""
    pair = [axis_of(x, dim1), axis_of(x, dim2)]
    order = [axis for axis in range(x.shape.rank) if axis not in pair] + pair
    *others, rows, columns = (sizes_of(x)[axis] for axis in order)
    first_row, first_column = max(-offset, 0), max(offset, 0)
    steps = tf.range(maximum(minimum(rows - first_row, columns - first_column), 0))
    positions = (steps + first_row) * columns + steps + first_column
    return reshape(transposed(x, order), [*others, product([rows, columns])]), positions, order


@lowering("aten.as_strided.default")
def as_strided(x: tf.Tensor, sizes: Sequence[Size], strides: Sequence[Size], offset: Size | None) -> tf.Tensor:
    """The capture makes sure that `x` is contiguous, and starts where its storage does."""
    return reshape(elements_at(x, _strided_positions(x, sizes, strides, offset)), sizes)


@lowering("aten.as_strided_scatter.default")
def write_strided(
    x: Stored, source: Stored, sizes: Sequence[Size], strides: Sequence[Size], offset: Size | None
) -> tf.Tensor:
    positions = _strided_positions(x, sizes, strides, offset)
    return reshape(with_slices(flattened(x), 0, positions, flattened(source)), sizes_of(x))


def _strided_positions(x: tf.Tensor, sizes: Sequence[Size], strides: Sequence[Size], offset: Size | None) -> tf.Tensor:
    positions = tf.reshape(0 if offset is None else offset, [1])
    for size, stride in zip(sizes, strides, strict=True):
        positions = flattened(tf.expand_dims(positions, 1) + tf.range(size) * stride)
    return valid_indices(positions, product(sizes_of(x)))
