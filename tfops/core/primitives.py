"""The few ways to copy data that every op is made of, each right for any dtype and rank, and with a dense gradient.

TensorFlow's kernels and the converters limit ranks, so each first merges the axes that it does not touch.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfops.core.arguments import is_scalar
from tfops.core.checks import check_length
from tfops.core.shortcut import with_transpose
from tfops.core.sizes import Size, equal, known, product, replaced, select, shape_tensor, size_of, sizes_of, surely
from tfops.core.target import current_target, replaceable

WIDE_ROW = 8
"""From this many elements on, gathering a row costs about what copying it does."""


def reshape(x: tf.Tensor, sizes: Sequence[Size]) -> tf.Tensor:
    """A product of sizes that wraps around at run time no longer matches the number of elements, and so fails."""
    for size in filter(known, sizes):
        check_length(size)
    if known(*sizes) and x.shape.as_list() == list(sizes):
        return x
    return tf.reshape(x, shape_tensor(sizes))


def at_least_1d(x: tf.Tensor) -> tf.Tensor:
    return x if x.shape.rank else reshape(x, [1])


def flattened(x: tf.Tensor) -> tf.Tensor:
    return reshape(x, [product(sizes_of(x))])


def transposed(x: tf.Tensor, order: Sequence[int]) -> tf.Tensor:
    # If only axes of size 1 move, tf2onnx makes a reshape of its own, whose sizes come out wrong after another reshape.
    longer = [axis for axis in order if x.shape[axis] != 1]
    if longer == sorted(longer):
        sizes = sizes_of(x)
        return reshape(x, [sizes[axis] for axis in order])
    return tf.transpose(x, order)


def around(sizes: list[Size], axis: int) -> list[Size]:
    """Three sizes: all before the axis, the axis, and all after it."""
    return [product(sizes[:axis]), sizes[axis], product(sizes[axis + 1 :])]


def on_axis(function: Callable[[tf.Tensor], Any], x: tf.Tensor, axis: int) -> Any:
    """Apply a function that works along the middle one of three axes, and may change its length, along this one."""
    sizes = sizes_of(x)
    results = function(reshape(x, around(sizes, axis)))
    return tf.nest.map_structure(lambda y: reshape(y, replaced(sizes, axis, size_of(y, 1))), results)


def cut(x: tf.Tensor, axis: int, start: Size, length: Size) -> tf.Tensor:
    sizes = sizes_of(x)
    if surely(equal(length, sizes[axis])) and known(start):
        return x
    if len(sizes) > current_target().max_rank:
        return on_axis(lambda rows: cut(rows, 1, start, length), x, axis)
    return tf.slice(x, replaced([0] * len(sizes), axis, start), replaced(sizes, axis, length))


@replaceable
def pieces(x: tf.Tensor, axis: int, lengths: Sequence[Size]) -> tuple[tf.Tensor, ...]:
    """Split along the axis into lengths that add up to its size."""
    if len(lengths) <= 1:
        return tuple(cut(x, axis, 0, length) for length in lengths)
    parts = tf.split(x, list(lengths) if known(*lengths) else tf.stack(lengths), axis, num=len(lengths))
    for part, length in zip(parts, lengths, strict=True):
        part.set_shape(replaced(x.shape.as_list(), axis, length if known(length) else None))
    return tuple(parts)


def joined(parts: Sequence[tf.Tensor], axis: int, *, limit: int | None = None) -> tf.Tensor:
    """Join tensors that are known to agree on every other axis. `limit` takes the place of the target's rank."""
    if parts[0].shape.rank <= (limit or current_target().max_rank):
        return tf.concat(parts, axis)
    merged = tf.concat([reshape(part, around(sizes_of(part), axis)) for part in parts], 1)
    return reshape(merged, replaced(sizes_of(parts[0]), axis, sizes_of(merged)[1]))


@replaceable
def tiled(x: tf.Tensor, multiples: Sequence[Size]) -> tf.Tensor:
    touched = [axis for axis, multiple in enumerate(multiples) if not surely(equal(multiple, 1))]
    if not touched or x.shape.rank <= touched[-1] + 2:
        return stock_tiled(x, multiples)
    # Tile's kernel copies a run of the last axis at a time, so longer runs are faster.
    sizes, behind = sizes_of(x), touched[-1] + 1
    rows = stock_tiled(reshape(x, [*sizes[:behind], product(sizes[behind:])]), multiples[: behind + 1])
    return reshape(rows, [*sizes_of(rows)[:behind], *sizes[behind:]])


def stock_tiled(x: tf.Tensor, multiples: Sequence[Size]) -> tf.Tensor:
    if all(surely(equal(multiple, 1)) for multiple in multiples):
        return x
    sizes = sizes_of(x)
    result = copying(lambda y: tf.tile(y, tf.stack(multiples)), x, product(multiples))
    lengths = (
        size * multiple if known(size, multiple) else None for size, multiple in zip(sizes, multiples, strict=True)
    )
    result.set_shape(list(lengths))
    return result


def repeated(x: tf.Tensor, axis: int, count: Size) -> tf.Tensor:
    """Each slice along the axis, `count` times in a row: the nodes of tf.repeat, less its limits on rank and dtype."""
    if surely(equal(count, 1)):
        return x
    sizes = sizes_of(x)
    rows = reshape(x, [product(sizes[: axis + 1]), product(sizes[axis + 1 :])])
    if axis == len(sizes) - 1 and known(count) and 0 < count <= 4 and x.dtype.size > 2:
        # Adding a few columns is several times as fast as summing many short rows.
        copies = with_transpose(lambda x: tiled(x, [1, count]), lambda g: tf.add_n(tf.split(g, count, 1)), rows)
    else:
        copies = tiled(rows, [1, count])
    return reshape(copies, replaced(sizes, axis, product([sizes[axis], count])))


def take(x: tf.Tensor, indices: Mapping[int, tf.Tensor], *, once: bool = False) -> tf.Tensor:
    """Gather along each given axis by a vector of valid int32 indices, in one pass over memory.

    `once` promises that no element is taken twice.
    """
    sizes = sizes_of(x)
    first, last = min(indices), max(indices)
    result_sizes = [sizes_of(indices[axis])[0] if axis in indices else size for axis, size in enumerate(sizes)]
    # A gather on axis 0 has by far the fastest gradient, but needs an index for each row.
    if has_wide_rows(x, last):
        first = 0
    rows = offsets([indices.get(axis, sizes[axis]) for axis in range(first, last + 1)], sizes[first : last + 1])
    before = [product(sizes[:first])] if first > 0 else []
    indexed = product(sizes[first : last + 1])
    behind = [product(sizes[last + 1 :])] if last + 1 < len(sizes) else []
    return reshape(lookup(x, [*before, indexed, *behind], rows, axis=len(before), once=once), result_sizes)


def slices_at(x: tf.Tensor, axis: int, index: tf.Tensor) -> tf.Tensor:
    """One stock gather along the axis, by a vector of valid int32 indices."""

    def gather(x: tf.Tensor) -> tf.Tensor:
        if axis == 0 and current_target().needs_gradients:  # The gradient of this reshape turns IndexedSlices dense.
            return tf.gather(tf.reshape(x, tf.shape(x)), index)
        return tf.gather(x, index, axis=axis)

    def sum_rows(gradient: tf.Tensor) -> tf.Tensor:
        sizes = sizes_of(x)
        outer, length, inner = around(sizes, axis)
        rows = offsets([outer, index], [outer, length])
        sums = tf.math.unsorted_segment_sum(reshape(gradient, [*sizes_of(rows), inner]), rows, product([outer, length]))
        return reshape(sums, sizes)

    if axis == 0 or not has_wide_rows(x, axis):
        return copying(gather, x, None)
    # The stock gradient transposes the axis to the front and back again.
    return copying(lambda x: with_transpose(gather, sum_rows, x), x, None)


def rows_of_slices(x: tf.Tensor, axis: int, positions: tf.Tensor) -> tf.Tensor:
    """The slices at a matrix of positions along the axis, as `(all before it, rows, columns, all after it)`."""
    outer, _, inner = sizes = around(sizes_of(x), axis)
    return reshape(slices_at(reshape(x, sizes), 1, flattened(positions)), [outer, *sizes_of(positions), inner])


@replaceable
def broadcast(x: tf.Tensor, sizes: list[Size]) -> tf.Tensor:
    """Stretch the axes of size 1, and add leading ones."""
    if known(*sizes) and x.shape.as_list() == sizes:
        return x
    if len(sizes) <= current_target().max_rank:
        return copying(lambda x: tf.broadcast_to(x, shape_tensor(sizes)), x, None)
    return broadcast_by_tiling(x, sizes)


def broadcast_by_tiling(x: tf.Tensor, sizes: list[Size]) -> tf.Tensor:
    x = with_rank(x, len(sizes))
    multiples = [select(equal(have, 1), size, 1) for have, size in zip(sizes_of(x), sizes, strict=True)]
    return reshape(tiled(x, multiples), sizes)


def with_rank(x: tf.Tensor, rank: int) -> tf.Tensor:
    """With leading axes of size 1, if it has fewer axes."""
    added: Sequence[Size] = [1] * (rank - x.shape.rank)
    return reshape(x, [*added, *sizes_of(x)]) if added else x


def lookup(x: tf.Tensor, sizes: Sequence[Size], index: tf.Tensor, axis: int = 0, *, once: bool = False) -> tf.Tensor:
    """Gather from `x` seen with the given sizes. The gradient of that reshape turns IndexedSlices dense."""
    for size in filter(known, sizes):
        check_length(size)
    flat_index = flattened(index)
    return copying(lambda y: tf.gather(tf.reshape(y, tf.stack(sizes)), flat_index, axis=axis), x, 1 if once else None)


def elements_at(x: tf.Tensor, positions: tf.Tensor, *, once: bool = False) -> tf.Tensor:
    """The elements of the flattened `x` at a vector of valid int32 positions."""
    return lookup(x, [product(sizes_of(x))], positions, once=once)


def offsets(coordinates: Sequence[Size], sizes: Sequence[Size]) -> tf.Tensor:
    """Row-major positions in `sizes` of a grid. Each axis gives a vector of coordinates, or how many to count up."""
    total = None
    for coordinate, size in zip(coordinates, sizes, strict=True):
        along = tf.range(coordinate) if is_scalar(coordinate) else coordinate
        if total is not None:
            grid = tf.expand_dims(total * size, 1) + along
            along = reshape(grid, [product([*sizes_of(total), *sizes_of(along)])])
        total = along
    return total


def flat_positions(
    index: tf.Tensor, sizes: list[Size], axis: int, *, first: Size = 0, stretch: bool = False
) -> tf.Tensor:
    """What each element of the index addresses in a flattened tensor of `sizes`, as a vector.

    Positions count from `first`. With `stretch`, axes of size 1 are broadcast to those of the index.
    """
    given = sizes_of(index)
    coordinates = [
        tf.minimum(tf.range(length), size - 1) if stretch else length for length, size in zip(given, sizes, strict=True)
    ]
    outer, inner = product(given[:axis]), product(given[axis + 1 :])
    bases = reshape(offsets(replaced(coordinates, axis, 1), sizes), [outer, 1, inner])
    if not surely(equal(first, 0)):
        bases += first
    index, stride = reshape(index, [outer, given[axis], inner]), product(sizes[axis + 1 :])
    return reshape(bases + (index if surely(equal(stride, 1)) else index * stride), [product(given)])


def has_wide_rows(x: tf.Tensor, axis: int) -> bool:
    """Whether what lies behind the axis may be worth gathering as rows."""
    behind = x.shape[axis + 1 :]
    return bool(behind.rank) and (not behind.is_fully_defined() or behind.num_elements() >= WIDE_ROW)


def copying(move: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor, copies: Size | None) -> tf.Tensor:
    """`move(x)` in a dtype that suits it. `move` makes at most `copies` of an element; None means any number."""
    # The gradient sums the copies, and a sum in half precision stalls at 256 or 2048.
    many = copies is None or not known(copies) or copies > 16
    if x.dtype in (tf.float16, tf.bfloat16) and many:
        return tf.cast(move(tf.cast(x, tf.float32)), x.dtype)
    if x.dtype == tf.uint16:  # Tile and Pack have no kernel for it.
        return tf.cast(move(tf.cast(x, tf.int32)), x.dtype)
    return move(x)
