"""Transposes of padding that touch the interior once and do their sums on the borders alone."""

from collections.abc import Mapping

import tensorflow as tf

from tfops.core.dtypes import in_full_precision
from tfops.core.primitives import cut, offsets, reshape
from tfops.core.sizes import Size, known, maximum, minimum, product, select, sizes_of


def fold_rows(
    gradient: tf.Tensor, sizes: list[Size], starts: Mapping[int, Size], sources: Mapping[int, tf.Tensor]
) -> tf.Tensor:
    """For a gather of rows from a tensor of `sizes` by `sources`, whose interior begins at `starts`."""
    padded = sizes_of(gradient)
    leading = max(sources) + 1
    row = product(sizes[leading:])
    rows = reshape(gradient, [product(padded[:leading]), row])
    interior = [tf.range(sizes[axis]) + starts.get(axis, 0) for axis in range(leading)]

    # Each row of the border is listed under the first axis on which it lies outside.
    border, targets = [], []
    for axis, start in starts.items():
        outside = tf.concat([tf.range(start), tf.range(start + sizes[axis], padded[axis])], 0)
        grid = [*interior[:axis], outside, *map(tf.range, padded[axis + 1 : leading])]
        border.append(offsets(grid, padded[:leading]))
        grid = [tf.gather(sources[other], along) if other in sources else along for other, along in enumerate(grid)]
        targets.append(offsets(grid, sizes[:leading]))
    folded = tf.tensor_scatter_nd_add(
        tf.gather(rows, offsets(interior, padded[:leading])),
        tf.expand_dims(tf.concat(targets, 0), 1),
        tf.gather(rows, tf.concat(border, 0)),
    )
    return reshape(folded, sizes)


def fold_edges(gradient: tf.Tensor, size: Size, before: Size) -> tf.Tensor:
    """For replicate borders on axis 1, which had `size` elements."""
    padded = sizes_of(gradient)[1]
    first_end = select(size > 1, before + 1, padded)  # A lone element owns both borders.
    last_start = maximum(before + size - 1, first_end)

    def summed(start: Size, stop: Size) -> tf.Tensor:
        border = cut(gradient, 1, start, stop - start)
        return tf.cast(tf.reduce_sum(in_full_precision(border), 1, keepdims=True), border.dtype)

    last = cut(summed(last_start, padded), 1, 0, minimum(size - 1, 1))
    return tf.concat([summed(0, first_end), cut(gradient, 1, first_end, last_start - first_end), last], 1)


def fold_mirror(gradient: tf.Tensor, sizes: list[Size], paddings: tf.Tensor, mode: str) -> tf.Tensor:
    """For borders that MirrorPad could have made: its gradient folds all axes in one node, unless they are empty."""

    def folded() -> tf.Tensor:
        return tf.raw_ops.MirrorPadGrad(input=gradient, paddings=paddings, mode=mode)

    if known(*sizes):
        return folded() if product(sizes) else tf.zeros(sizes, gradient.dtype)
    return reshape(tf.cond(tf.size(gradient) > 0, folded, lambda: tf.zeros(sizes, gradient.dtype)), sizes)
