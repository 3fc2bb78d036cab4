"""The means of bilinear samples in the bins of boxes.

The samples are added up one for each bin at a time, so memory is a few times that of the result, whatever their number.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import tensorflow as tf

from tfops.core import exact
from tfops.core.primitives import cut, reshape
from tfops.core.shortcut import with_opaque_transpose
from tfops.core.sizes import Size, product, size_of, sizes_of
from tfops.core.target import replaceable

_MOST_WRITTEN_OUT = 2
"""For more samples than this along a bin's side, the graph has a loop."""


class Span(NamedTuple):
    """Where the boxes lie along one axis of the image. The tensors have one number for each box."""

    start: tf.Tensor
    bin_size: tf.Tensor
    samples: tf.Tensor
    """How many each bin has along this axis, as a float."""
    bins: Size
    pixels: Size

    @classmethod
    def of(cls, start: tf.Tensor, length: tf.Tensor, bins: Size, pixels: Size, ratio: int) -> "Span":
        bin_size = exact.divide(length, tf.cast(bins, length.dtype))
        if ratio > 0:
            return cls(start, bin_size, tf.fill([size_of(start, 0)], tf.constant(ratio, start.dtype)), bins, pixels)
        is_sampled = (bin_size > 0) & (bin_size < 2.0**31)  # Not if it is flipped, or has no finite size.
        return cls(start, bin_size, tf.where(is_sampled, tf.math.ceil(bin_size), 0), bins, pixels)

    def mapped(self, function: Callable[[tf.Tensor], tf.Tensor]) -> "Span":
        return Span(function(self.start), function(self.bin_size), function(self.samples), self.bins, self.pixels)

    def taps(self, sample: tf.Tensor) -> tuple[tf.Tensor, list[tuple[tf.Tensor, tf.Tensor]]]:
        """Whether a sample counts, and the two pixels beside it with their weights, all `(steps, boxes, bins)`.

        `sample` is `(steps, boxes or 1, 1)`, and says which of a bin's samples each step takes.
        """
        start, bin_size, samples, _, _ = self.mapped(lambda x: tf.expand_dims(x, 1))
        dtype = start.dtype
        corners = start + exact.rounded_here(tf.cast(tf.range(self.bins), dtype) * bin_size)
        wanted = corners + exact.divide((sample + 0.5) * bin_size, tf.maximum(samples, 1))
        size = tf.cast(self.pixels, dtype)
        is_inside = (wanted >= -1) & (wanted <= size) & (sample < samples)
        wanted = tf.minimum(tf.where(wanted > 0, wanted, 0), size - 1)
        below = tf.floor(wanted)
        past = wanted - below
        above = tf.minimum(below + 1, size - 1)
        return is_inside, [(tf.cast(below, tf.int32), 1 - past), (tf.cast(above, tf.int32), past)]


class Regions(NamedTuple):
    first_pixel: tf.Tensor
    """Of each box's image, among the pixels of the whole batch."""
    down: Span
    across: Span

    @property
    def samples(self) -> tf.Tensor:
        return self.down.samples * self.across.samples

    def mapped(self, function: Callable[[tf.Tensor], tf.Tensor]) -> "Regions":
        return Regions(function(self.first_pixel), self.down.mapped(function), self.across.mapped(function))

    def terms(self, steps: tf.Tensor) -> Iterator[tuple[tf.Tensor, tf.Tensor]]:
        """Four times for each step: a pixel for each bin of each box, and its weight as a column."""
        count, numbers = steps.shape[0], tf.reshape(tf.cast(steps, self.down.start.dtype), [-1, 1, 1])
        width = tf.expand_dims(tf.maximum(self.across.samples, 1), 1)
        row = tf.floor((numbers + 0.5) / width)
        (is_in_row, rows), (is_in_column, columns) = self.down.taps(row), self.across.taps(numbers - row * width)
        is_inside = tf.expand_dims(is_in_row, 3) & tf.expand_dims(is_in_column, 2)
        first, length = tf.reshape(self.first_pixel, [-1, 1, 1]), self.bin_count
        for y, y_weight in rows:
            for x, x_weight in columns:
                pixel = first + tf.where(is_inside, tf.expand_dims(y * self.across.pixels, 3) + tf.expand_dims(x, 2), 0)
                weight = tf.where(is_inside, tf.expand_dims(y_weight, 3) * tf.expand_dims(x_weight, 2), 0)
                pixel, weight = reshape(pixel, [count, length]), reshape(weight, [count, length, 1])
                yield from ((tf.gather(pixel, step), tf.gather(weight, step)) for step in range(count))

    @property
    def bin_count(self) -> Size:
        return product([size_of(self.first_pixel, 0), self.down.bins, self.across.bins])


def bin_means(pixels: tf.Tensor, regions: Regions, ratio: int) -> tf.Tensor:
    """From `(pixels, channels)` to `(boxes, bins, channels)`."""
    shape = [size_of(regions.first_pixel, 0), product([regions.down.bins, regions.across.bins]), size_of(pixels, 1)]
    if 0 < ratio <= _MOST_WRITTEN_OUT:
        return reshape(_sum_of_steps(pixels, regions, tf.range(ratio**2)), shape) / ratio**2
    order = tf.math.top_k(regions.samples, shape[0]).indices
    largest_first = regions.mapped(lambda x: tf.gather(x, order))
    sums = with_opaque_transpose(
        lambda pixels: _sums_in_a_loop(pixels, largest_first),
        lambda sums: _spread_in_a_loop(sums, largest_first, sizes_of(pixels)),
        pixels,
    )
    restored = tf.gather(reshape(sums, shape), tf.math.top_k(-order, shape[0]).indices)
    return restored / tf.reshape(tf.maximum(regions.samples, 1), [-1, 1, 1])


@replaceable
def boxes_at_work(samples: tf.Tensor, step: tf.Tensor) -> Size:
    """How many of the boxes have so many samples. Leaving out the others keeps one large box from slowing them all."""
    return tf.reduce_sum(tf.cast(samples > tf.cast(step, samples.dtype), tf.int32))


def _sum_of_steps(pixels: tf.Tensor, regions: Regions, steps: tf.Tensor) -> tf.Tensor:
    total = None
    for pixel, weight in regions.terms(steps):
        # Or TensorFlow would gather all the terms before it adds any.
        with tf.control_dependencies([] if total is None else [total]):
            term = tf.gather(pixels, pixel) * weight
        total = term if total is None else total + term
    return total


def _sums_in_a_loop(pixels: tf.Tensor, regions: Regions) -> tf.Tensor:
    """It counts down, so the sums grow by a box when that has a sample to add."""
    channels = size_of(pixels, 1)

    def terms_at(step: tf.Tensor) -> tf.Tensor:
        return _sum_of_steps(pixels, _at_work(regions, step), tf.reshape(step, [1]))

    def padded(sums: tf.Tensor, length: Size) -> tf.Tensor:
        return tf.pad(sums, [[0, length - size_of(sums, 0)], [0, 0]])

    def add(step: tf.Tensor, sums: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        terms = terms_at(step)
        return step - 1, terms + padded(sums, size_of(terms, 0))

    last = _step_count(regions) - 1
    start = tf.zeros([_at_work(regions, last).bin_count, channels], pixels.dtype)
    shapes = tf.TensorShape([]), tf.TensorShape([None, pixels.shape[1]])
    _, sums = tf.while_loop(lambda step, _: step >= 0, add, (last, start), shapes, parallel_iterations=1)
    return padded(sums, regions.bin_count)


def _spread_in_a_loop(sums: tf.Tensor, regions: Regions, shape: list[Size]) -> tf.Tensor:
    """The transpose of that. The loop's own gradient would keep the terms of every round."""

    def add(step: tf.Tensor, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        at_work = _at_work(regions, step)
        own = cut(sums, 0, 0, at_work.bin_count)
        for pixel, weight in at_work.terms(tf.reshape(step, [1])):
            pixels = tf.tensor_scatter_nd_add(pixels, tf.expand_dims(pixel, 1), own * weight)
        return step + 1, pixels

    count = _step_count(regions)
    return tf.while_loop(lambda step, _: step < count, add, (0, tf.zeros(shape, sums.dtype)), parallel_iterations=1)[1]


def _at_work(regions: Regions, step: tf.Tensor) -> Regions:
    count = boxes_at_work(regions.samples, step)
    return regions.mapped(lambda x: cut(x, 0, 0, count))


def _step_count(regions: Regions) -> tf.Tensor:
    return tf.cast(tf.reduce_max(tf.pad(regions.samples, [[0, 1]])), tf.int32)
