"""The largest element of each window of an image, and its index.

As in PyTorch, the first of equal elements wins, and it alone gets the gradient. A NaN beats any number, and a later NaN
an earlier one. Pooling the last axis first keeps that order across axes.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from tfops.core.primitives import (
    around,
    copying,
    cut,
    elements_at,
    flat_positions,
    offsets,
    reshape,
    rows_of_slices,
    slices_at,
)
from tfops.core.sizes import Size, ceil_divide, equal, product, replaced, size_of, sizes_of, surely
from tfops.core.spatial.borders import pad_from_input
from tfops.core.spatial.images import ImageForm, spatial_sizes
from tfops.core.spatial.windows import (
    Window,
    adaptive_windows,
    borders_for,
    equal_windows,
    is_same_padding,
    padded_for,
    pooled_by,
)
from tfops.core.target import replaceable

Pooled: TypeAlias = tf.Tensor | tuple[tf.Tensor, tf.Tensor]
"""The maxima, and their indices too if those were asked for."""

_MOST_COMPARED = 4
"""A longer window is first folded in half, so that nodes and memory grow with the logarithm of its size."""


class Maxima(NamedTuple):
    values: tf.Tensor
    indices: tf.Tensor | None
    """int32 positions in the flattened spatial axes, if they were asked for."""


def as_results(maxima: Maxima, form: ImageForm) -> Pooled:
    values = form.restored(maxima.values)
    return values if maxima.indices is None else (values, tf.cast(form.restored(maxima.indices), tf.int64))


def sliding_maxima(image: tf.Tensor, windows: Sequence[Window], with_indices: bool) -> Maxima:
    if not with_indices and image.dtype.is_floating and all(window.span == window.size for window in windows):
        return Maxima(max_pool(image, windows), None)
    return compared_maxima(image, windows, with_indices)


@replaceable
def max_pool(image: tf.Tensor, windows: Sequence[Window]) -> tf.Tensor:
    """By the stock node, which a delegate can run."""
    overlap = product(ceil_divide(window.size, window.stride) for window in windows)
    return copying(lambda image: _padded_and_pooled(image, windows), image, overlap)


def compared_maxima(image: tf.Tensor, windows: Sequence[Window], with_indices: bool) -> Maxima:
    lowest = -np.inf if image.dtype.is_floating else image.dtype.min
    lengths = spatial_sizes(image)
    best = Maxima(padded_for(windows, image, lowest), _padded_indices(lengths, windows) if with_indices else None)
    for axis in range(len(windows), 0, -1):
        window = windows[axis - 1]
        best = _slide(best, axis, window, window.count(lengths[axis - 1]))
    if best.indices is None:
        return best
    if all(window.size == 1 for window in windows):  # No comparison has spread the indices over batch and channels.
        return Maxima(best.values, best.indices + tf.zeros_like(best.values, tf.int32))
    return settled(image, best)


def adaptive_maxima(image: tf.Tensor, counts: Sequence[Size], with_indices: bool) -> Maxima:
    lengths = spatial_sizes(image)
    if windows := equal_windows(lengths, counts):
        return sliding_maxima(image, windows, with_indices)

    values, indices = image, None
    if with_indices:
        indices = reshape(offsets(lengths, lengths), [1, *lengths, 1]) + tf.zeros_like(image, tf.int32)
    for axis in range(len(counts), 0, -1):
        if surely(equal(lengths[axis - 1], counts[axis - 1])):
            continue
        positions, stops = adaptive_windows(lengths[axis - 1], counts[axis - 1])
        winners = _winners(values, axis, tf.minimum(positions, stops - 1))
        new_sizes = replaced(sizes_of(values), axis, counts[axis - 1])
        values = reshape(elements_at(values, winners), new_sizes)
        indices = None if indices is None else reshape(elements_at(indices, winners), new_sizes)
    return Maxima(values, indices)


def _padded_and_pooled(image: tf.Tensor, windows: Sequence[Window]) -> tf.Tensor:
    if is_same_padding(windows, image):
        return max_pool_kernel(image, windows, "SAME")
    return max_pool_with_borders(image, windows)


@replaceable
def max_pool_with_borders(image: tf.Tensor, windows: Sequence[Window]) -> tf.Tensor:
    """Copies of the edge change no maximum. A border of -inf would spoil the range that a quantiser measures."""
    return max_pool_kernel(pad_from_input(image, borders_for(windows, image), "replicate"), windows, "VALID")


@replaceable
def max_pool_kernel(image: tf.Tensor, windows: Sequence[Window], padding: str) -> tf.Tensor:
    return pooled_by(tf.nn.max_pool2d, image, windows, padding)


@replaceable
def winning_values(earlier: tf.Tensor, later: tf.Tensor, later_wins: tf.Tensor) -> tf.Tensor:
    return tf.where(later_wins, later, earlier)


@replaceable
def settled(image: tf.Tensor, best: Maxima) -> Maxima:
    """The last step, for a target whose `winning_values` are not the very elements."""
    return best


def _padded_indices(lengths: list[Size], windows: Sequence[Window]) -> tf.Tensor:
    """The index of each place in the padded image.

    Padding before the image wins a window that holds only -inf. It has the index of that window's first element inside.
    """
    coordinates = []
    for length, window in zip(lengths, windows, strict=True):
        before, after = window.borders(length)
        first_inside = tf.constant(np.arange(-before, 0) % window.dilation, tf.int32)
        inside = tf.range(length + after)
        coordinates.append(tf.concat([first_inside, inside], 0) if before else inside)
    return reshape(offsets(coordinates, lengths), [1, *(size_of(vector, 0) for vector in coordinates), 1])


def _slide(best: Maxima, axis: int, window: Window, count: Size) -> Maxima:
    def part(of: Maxima, start: int, count: Size, step: int) -> Maxima:
        values, indices = (None if x is None else strided_slices(x, axis, start, count, step) for x in of)
        return Maxima(values, indices)

    covered = 1  # How many elements of a window each place of `best` stands for.
    while covered * _MOST_COMPARED < window.size:
        shift = covered * window.dilation
        length = size_of(best.values, axis) - shift
        best = _better(part(best, 0, length, 1), part(best, shift, length, 1))
        covered *= 2
    starts = [*range(0, window.size - covered, covered), window.size - covered]
    return functools.reduce(_better, (part(best, start * window.dilation, count, window.stride) for start in starts))


def _better(earlier: Maxima, later: Maxima) -> Maxima:
    later_wins = later.values > earlier.values
    if later.values.dtype.is_floating:
        later_wins |= _is_nan(later.values)
    values = winning_values(earlier.values, later.values, later_wins)
    return Maxima(values, None if later.indices is None else tf.where(later_wins, later.indices, earlier.indices))


@replaceable
def strided_slices(x: tf.Tensor, axis: int, start: int, count: Size, step: int) -> tf.Tensor:
    """`count` slices along the axis, `step` apart. A StridedSlice node would be twenty times slower."""
    return cut(x, axis, start, count) if step == 1 else slices_at(x, axis, tf.range(count) * step + start)


def _winners(x: tf.Tensor, axis: int, positions: tf.Tensor) -> tf.Tensor:
    """For rows of rising positions along the axis, where in the flattened `x` the winner of each lies."""
    windows = tf.stop_gradient(rows_of_slices(x, axis, positions))
    places = tf.expand_dims(positions, 2)
    is_largest = tf.equal(windows, tf.reduce_max(windows, 2, keepdims=True))
    winners = tf.reduce_min(tf.where(is_largest, places, size_of(x, axis) - 1), 2)
    if x.dtype.is_floating:
        last_nan = tf.reduce_max(tf.where(_is_nan(windows), places, -1), 2)
        winners = tf.where(last_nan >= 0, last_nan, winners)
    return flat_positions(winners, around(sizes_of(x), axis), 1)


def _is_nan(x: tf.Tensor) -> tf.Tensor:
    return tf.not_equal(x, x)  # LiteRT has no IsNan.
