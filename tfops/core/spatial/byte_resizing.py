"""Resizing a uint8 image as PyTorch does: one axis at a time, with weights that are rounded to 16 bits."""

import contextlib
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfops.core.sizes import known
from tfops.core.spatial import resampling, resizing
from tfops.core.spatial.resizing import Resize

_PLAIN_FILTERS = {"bilinear": (resampling.triangle, 1), "bicubic": (resampling.cubic, 2)}
# The weight that stands for 1 is the largest of these at which all weights fit into an int16.
_UNITS = 2.0 ** np.arange(23)


def resized(image: tf.Tensor, axes: Sequence[Resize], mode: str, *, antialias: bool) -> tf.Tensor:
    levels = tf.cast(image, tf.int32)
    for number, axis in resizing.changing(axes):
        # The weights need float64, which some runtimes lack. For known sizes they become constants.
        with tf.init_scope() if known(axis.size, axis.new_size) else contextlib.nullcontext():
            positions, weights, largest = _antialiased(axis, mode) if antialias else _plain(axis, mode)
            unit = tf.reduce_max(tf.where(largest * _UNITS + 0.5 < 2**15, _UNITS, 1))
            whole_weights = tf.cast(tf.sign(weights) * tf.floor(tf.abs(weights) * unit + 0.5), tf.int32)
            unit = tf.cast(unit, tf.int32)
        sums = resampling.weighted_sum(levels, number, positions, whole_weights)
        levels = tf.minimum(tf.maximum(sums + unit // 2, 0) // unit, 255)
    return tf.cast(levels, tf.uint8)


def _antialiased(axis: Resize, mode: str) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """For each new pixel the positions that it reads and their weights; and the largest of all weights."""
    positions, inside, weights = resizing.widened_filter(axis, mode, tf.float64)
    weights *= tf.cast(inside, tf.float64)
    weights /= tf.reduce_sum(weights, 1, keepdims=True)
    return tf.minimum(positions, axis.size - 1), weights, tf.reduce_max(weights)


def _plain(axis: Resize, mode: str) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Weights that fall on the same pixel at an edge are added before they are rounded. Each partial sum must fit."""
    weigh, radius = _PLAIN_FILTERS[mode]
    positions, weights = resizing.neighbours(axis, axis.step_or_one(tf.float64), weigh, radius)
    is_same = tf.cast(tf.equal(tf.expand_dims(positions, 2), tf.expand_dims(positions, 1)), tf.float64)
    up_to = np.tri(2 * radius)
    partial_sums = tf.reduce_sum(is_same * up_to * tf.expand_dims(weights, 1), 2)
    is_last = tf.equal(tf.reduce_sum(is_same * (1 - up_to), 2), 0)
    return positions, partial_sums * tf.cast(is_last, tf.float64), tf.reduce_max(partial_sums)
