"""Work on a tensor that has more axes than a kernel takes, by merging neighbouring axes that are treated alike."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfops.core.primitives import on_axis, reshape, transposed
from tfops.core.sizes import Size, equal, known, product, select, shape_tensor, sizes_of


def broadcasting(function: Callable[..., Any], operands: Sequence[tf.Tensor], limit: int, *, core: int = 0) -> Any:
    """`function(*operands)` with at most `limit` axes, for one that broadcasts all axes but the last `core` ones.

    Two axes merge if each operand has both or neither. Where that is not enough, operands are stretched until it is.
    """
    rank = max(x.shape.rank for x in operands)
    shapes = [[1] * (rank - x.shape.rank) + sizes_of(x) for x in operands]
    sizes = broadcast_sizes([shape[: rank - core] for shape in shapes])
    holders = [_holders([shape[axis] for shape in shapes]) for axis in range(len(sizes))]
    axes = [axis for axis, size in enumerate(sizes) if not _is_one(size)]
    groups = _runs(axes, lambda axis: holders[axis] or axis)
    while len(groups) > limit - core:
        pairs = [first + second for first, second in itertools.pairwise(groups)]
        cheapest = min(range(len(pairs)), key=lambda number: _copies(pairs[number], shapes, sizes))
        groups[cheapest : cheapest + 2] = [pairs[cheapest]]

    def merged(x: tf.Tensor, shape: list[Size]) -> tf.Tensor:
        if not x.shape.rank:
            return x
        for group in groups:
            is_mixed = len({holders[axis] or axis for axis in group}) > 1
            if is_mixed and not all(_is_one(shape[axis]) for axis in group):
                for axis in group:
                    x, shape = _stretched(x, shape, axis, sizes[axis])
        return reshape(x, [*(product(shape[axis] for axis in group) for group in groups), *shape[len(sizes) :]])

    def unmerged(y: tf.Tensor) -> tf.Tensor:
        return reshape(y, [*sizes, *sizes_of(y)[len(groups) :]])

    return tf.nest.map_structure(unmerged, function(*map(merged, operands, shapes)))


def broadcast_sizes(shapes: Sequence[Sequence[Size]]) -> list[Size]:
    """Of shapes that are known to broadcast."""
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return [functools.reduce(_broadcast_size, column) for column in columns][::-1]


def _is_one(size: Size) -> bool:
    return known(size) and size == 1


def _broadcast_size(a: Size, b: Size) -> Size:
    if _is_one(a) or _is_one(b):
        return b if _is_one(a) else a
    return a if known(a) else b if known(b) else select(equal(a, 1), b, a)


def _holders(column: Sequence[Size]) -> tuple[int, ...] | None:
    """The operands that have this axis. None if that is open, since an unknown size may be 1 beside another."""
    holders = tuple(number for number, size in enumerate(column) if not _is_one(size))
    return holders if len(holders) == 1 or known(*column) else None


def _copies(group: Sequence[int], shapes: Sequence[Sequence[Size]], sizes: Sequence[Size]) -> int:
    """Roughly, how many elements the operands have once they can merge these axes."""

    def guess(size: Size) -> int:
        return size if known(size) else 16

    total = 0
    for shape in shapes:
        has_any = not all(_is_one(shape[axis]) for axis in group)
        total += math.prod(guess(sizes[axis] if has_any and axis in group else own) for axis, own in enumerate(shape))
    return total


def _stretched(x: tf.Tensor, shape: list[Size], axis: int, size: Size) -> tuple[tf.Tensor, list[Size]]:
    if known(shape[axis]) and shape[axis] != 1:
        return x, shape
    copies = select(equal(shape[axis], 1), size, 1)
    x = on_axis(lambda rows: tf.tile(rows, shape_tensor([1, copies, 1])), reshape(x, shape), axis)
    return x, [*shape[:axis], size, *shape[axis + 1 :]]


def _runs(axes: Sequence[int], kind: Callable[[int], object]) -> list[list[int]]:
    return [list(run) for _, run in itertools.groupby(axes, kind)]


def transposing(x: tf.Tensor, order: Sequence[int], limit: int) -> tf.Tensor:
    """Axes merge if they stay side by side. If too many are left, each in turn moves to its place, on four axes."""
    sizes = sizes_of(x)
    longer = [axis for axis, size in enumerate(sizes) if not _is_one(size)]
    wanted = [axis for axis in order if axis in longer]
    new = _runs(wanted, lambda axis: longer.index(axis) - wanted.index(axis))
    old = sorted(new)

    def size_of_groups(groups: Sequence[Sequence[int]]) -> Size:
        return product(sizes[axis] for group in groups for axis in group)

    if len(old) <= limit:
        x = transposed(reshape(x, [size_of_groups([group]) for group in old]), [old.index(group) for group in new])
    for place, group in enumerate(new if len(old) > limit else ()):
        if (found := old.index(group)) != place:
            parts = old[:place], old[place:found], [group], old[found + 1 :]
            x = transposed(reshape(x, list(map(size_of_groups, parts))), [0, 2, 1, 3])
            old.insert(place, old.pop(found))
    return reshape(x, [sizes[axis] for axis in order])


def reducing(reduce: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor, axes: Sequence[int]) -> tf.Tensor:
    """The reduced axes stay, with a size of 1. Each run of them takes one step, along the middle one of three axes."""
    sizes = sizes_of(x)
    for run in _runs(range(len(sizes)), lambda axis: axis in axes):
        if run[0] in axes:
            first, stop = run[0], run[-1] + 1
            x = reduce(reshape(x, [product(sizes[:first]), product(sizes[first:stop]), product(sizes[stop:])]))
            sizes[first:stop] = [1] * len(run)
    return reshape(x, sizes)
