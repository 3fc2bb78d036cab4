"""Ops that slide along an axis: roll and unfold."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfops.core.arguments import is_scalar, read_axis, read_size, read_sizes
from tfops.core.checks import check, check_length
from tfops.core.primitives import around, cut, flattened, has_wide_rows, joined, reshape, take, transposed
from tfops.core.shortcut import with_transpose
from tfops.core.sizes import (
    Size,
    all_of,
    equal,
    known,
    maximum,
    product,
    remainder,
    replaced,
    select,
    sizes_of,
    surely,
    wide,
)
from tfops.ops.composite import builtin
from tfops.ops.composite.masks import moved
from tfops.ops.composite.roles import Amount, Amounts, Data


@builtin()
def roll(input: Data, shifts: Amounts, dims: int | Sequence[int] | None = None) -> tf.Tensor:
    """Shift along some axes, wrapping around, as `torch.roll` does.

    Args:
        input: The tensor to shift.
        shifts: How far, towards the end: one integer, or one for each of `dims`.
        dims: The axes. Without them, the flattened tensor is shifted.

    >>> tfops.roll([1, 2, 3], 1).numpy().tolist()
    [3, 1, 2]
    """
    distances = [read_size(shifts, "shifts")] if is_scalar(shifts) else read_sizes(shifts, "shifts")
    listed = [] if dims is None else np.ravel(dims).tolist()
    check(len(distances) == max(len(listed), 1), "`shifts` and `dims` must have the same length")
    x = input if listed else flattened(input)
    sizes = sizes_of(x)
    # For each axis, where the element lies that comes first afterwards.
    starts: dict[int, Size] = {}
    for distance, dim in zip(distances, listed or [0], strict=True):
        axis = read_axis(dim, len(sizes), "dims")
        starts[axis] = remainder(starts.get(axis, 0) - distance, maximum(sizes[axis], 1))
    starts = {axis: start for axis, start in starts.items() if not surely(equal(start, 0))}

    def back(gradient: tf.Tensor) -> tf.Tensor:
        return _started_at(gradient, {axis: sizes[axis] - start for axis, start in starts.items()})

    return reshape(with_transpose(lambda x: _started_at(x, starts), back, x), sizes_of(input))


@builtin(masks=moved(axis=-1))
def unfold(input: Data, dimension: int, size: Amount, step: Amount) -> tf.Tensor:
    """Windows along one axis, as `Tensor.unfold` gives them. For `torch.nn.functional.unfold`, see `im2col`.

    Args:
        input: The tensor to cut.
        dimension: The axis. In the result it counts the windows, and each window lies along a new last axis.
        size: The length of a window.
        step: The distance between windows.

    >>> tfops.unfold([1, 2, 3, 4, 5], 0, 3, 2).numpy().tolist()
    [[1, 2, 3], [3, 4, 5]]
    """
    sizes = sizes_of(input) or [1]
    axis = read_axis(dimension, len(sizes), "dimension")
    outer, length, inner = around(sizes, axis)
    width, stride = read_size(size, "size"), read_size(step, "step")
    check(all_of(width >= 0, width <= length), "`size` must lie between 0 and the size of the axis")
    check(stride > 0, "`step` must be positive")
    count = (length - width) // stride + 1
    if not surely(width <= stride):
        check_length(wide(count) * wide(width))

    # Windows start and end on multiples of a block, and whole blocks are far cheaper to gather than elements.
    block = math.gcd(width, stride) if known(width, stride) else select(equal(width % stride, 0), stride, 1)
    blocks = length // block
    x = reshape(input, [outer, length, inner])
    if not surely(equal(block, 1)):
        x = cut(x, 1, 0, blocks * block)
    x = reshape(x, [outer, blocks, product([block, inner])])
    index = tf.expand_dims(tf.range(count) * (stride // block), 1) + tf.range(width // block)
    windows = take(x, {1: reshape(index, [product([count, width // block])])})
    if axis + 1 < len(sizes):
        windows = transposed(reshape(windows, [product([outer, count]), width, inner]), [0, 2, 1])
    if input.shape.rank == 0:
        return reshape(windows, [width])
    return reshape(windows, [*replaced(sizes, axis, count), width])


def _started_at(x: tf.Tensor, starts: dict[int, Size]) -> tf.Tensor:
    # tf.roll has no LiteRT builtin if a size is unknown or the shift is a tensor.
    sizes = sizes_of(x)
    # A gather of whole rows takes one pass over memory for all its axes.
    gathered = [axis for axis in starts if has_wide_rows(x, axis)]
    if gathered:
        x = take(x, {axis: _rolled(tf.range(sizes[axis]), 0, starts[axis]) for axis in gathered}, once=True)
    for axis in sorted(starts.keys() - gathered):
        x = _rolled(x, axis, starts[axis])
    return x


def _rolled(x: tf.Tensor, axis: int, start: Size) -> tf.Tensor:
    sizes = sizes_of(x)
    return reshape(joined([cut(x, axis, start, sizes[axis] - start), cut(x, axis, 0, start)], axis), sizes)
