"""Reading an image at points between its pixels."""

import functools
import itertools
from typing import NamedTuple

import tensorflow as tf

from tfops.core.primitives import flattened
from tfops.core.scaling import product_less_half
from tfops.core.sizes import Size, product, sizes_of
from tfops.core.spatial.resampling import cubic_far, cubic_near, with_zero_slice


class Tap(NamedTuple):
    """One of the pixels along an axis that each point of the grid reads."""

    position: tf.Tensor
    """The size of the axis stands for anything outside."""
    weight: tf.Tensor | None


class Axis:
    """Turns the grid's coordinates along one spatial axis into taps."""

    def __init__(self, size: Size, padding_mode: str, align_corners: bool, dtype: tf.DType) -> None:
        self.size = tf.cast(size, dtype)
        self.outside = size
        self.zero = tf.zeros([], dtype)
        self.padding_mode = padding_mode
        self.align_corners = align_corners

    def in_pixels(self, coordinates: tf.Tensor, *, fused: bool) -> tf.Tensor:
        if self.align_corners:
            return (coordinates + 1) * ((self.size - 1) / 2)
        if fused:
            return product_less_half(coordinates + 1, self.size / 2)
        return (coordinates + 1) * (self.size / 2) - 0.5

    def taps(self, wanted: tf.Tensor, mode: str) -> list[Tap]:
        if mode == "nearest":
            return [self._tap(tf.round(self._padded(wanted)), None)]
        if mode == "bilinear":
            wanted = self._padded(wanted)
            below = tf.floor(wanted)
            past = wanted - below
            return [self._tap(below, 1 - past), self._tap(below + 1, past)]
        # In bicubic mode the padding applies to each tap, and not to the point.
        below = tf.floor(wanted)
        past = wanted - below
        weights = [cubic_far(past + 1), cubic_near(past), cubic_near(1 - past), cubic_far(2 - past)]
        return [self._tap(self._padded(below + offset), weight) for offset, weight in enumerate(weights, -1)]

    def _tap(self, position: tf.Tensor, weight: tf.Tensor | None) -> Tap:
        inside = (position >= 0) & (position < self.size)
        return Tap(tf.where(inside, tf.cast(position, tf.int32), self.outside), weight)

    def _padded(self, position: tf.Tensor) -> tf.Tensor:
        if self.padding_mode == "zeros":
            return position
        if self.padding_mode == "reflection":
            position = self._reflected(position)
        # Unlike tf.clip_by_value, this takes NaN to 0 and passes no gradient on the border itself, as PyTorch does.
        position = tf.where(position > 0, position, self.zero)
        return tf.where(position < self.size - 1, position, self.size - 1)

    def _reflected(self, position: tf.Tensor) -> tf.Tensor:
        edge = 0.0 if self.align_corners else -0.5
        period = tf.maximum(2 * (self.size - 1), 1) if self.align_corners else 2 * self.size
        distance = tf.abs(position - edge)
        phase = distance - tf.floor(distance / period) * period
        return tf.minimum(phase, period - phase) + edge


def sum_of_taps(image: tf.Tensor, taps: list[list[Tap]]) -> tf.Tensor:
    """Each point's weighted sum over all combinations of a tap from each axis, as a row of channels."""
    # Outside the image, a tap reads zeros. A weight of 0 alone would turn an infinity on the edge into NaN.
    padded = with_zero_slice(image, range(1, len(taps) + 1))
    batch, *sizes, channels = sizes_of(padded)
    rows = tf.reshape(padded, [product([batch, *sizes]), channels])
    terms = []
    for combination in itertools.product(*taps):
        index = tf.expand_dims(tf.range(batch), 1)
        for size, tap in zip(sizes, combination, strict=True):
            index = index * size + tap.position
        term = tf.gather(rows, flattened(index))
        if weights := [tap.weight for tap in combination if tap.weight is not None]:
            term *= tf.expand_dims(flattened(functools.reduce(tf.multiply, weights)), 1)
        terms.append(term)
    return functools.reduce(tf.add, terms)
