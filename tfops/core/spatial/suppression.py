"""Greedy suppression of boxes that are sorted from best to worst. The last one overlaps nothing.

A box is dropped if a better one of its category is kept, and their intersection over union exceeds the threshold.
"""

import numpy as np
import tensorflow as tf

from tfops.core import exact
from tfops.core.sizes import size_of
from tfops.core.target import replaceable


@replaceable
def survivors(boxes: tf.Tensor, categories: tf.Tensor | None, threshold: float) -> tf.Tensor:
    """The positions of the boxes that are kept, in rising order."""
    if boxes.dtype != tf.float32 or not 0 <= threshold < 1:  # The stock node does not take these in every runtime.
        return survivors_one_by_one(boxes, categories, threshold)
    # In torchvision a box that is empty, flipped or boundless overlaps nothing. The stock node must not see it: that
    # would swap its corners, and LiteRT's keeps an empty one over and over.
    sides = boxes[:, 2:] - boxes[:, :2]
    areas = _areas(sides)
    is_proper = (sides[:, 0] > 0) & (areas > 0) & (areas < tf.float32.max / 2)
    ranks = tf.where(is_proper, _ranks(boxes), 0.0)
    if categories is None:
        selected, count = _by_stock_node(boxes, ranks, threshold)
    else:
        selected, count = _by_category(boxes, ranks, categories, threshold)
    kept = tf.concat([selected[:count], _positions(~is_proper)], 0)
    return -tf.math.top_k(-kept, size_of(kept, 0)).values


def survivors_one_by_one(boxes: tf.Tensor, categories: tf.Tensor | None, threshold: float) -> tf.Tensor:
    """A loop that keeps one box in each round."""
    lows, highs = boxes[:, :2], boxes[:, 2:]
    areas, limit = _areas(highs - lows), _at_most(threshold, boxes.dtype)
    positions = tf.range(size_of(boxes, 0))

    def keep_best(pending: tf.Tensor, kept: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        best = tf.argmax(tf.cast(pending, tf.float32) * _ranks(boxes), output_type=tf.int32)
        sides = tf.minimum(highs, tf.gather(highs, best)) - tf.maximum(lows, tf.gather(lows, best))
        shared = _areas(tf.maximum(sides, 0))
        is_beaten = exact.divide(shared, tf.gather(areas, best) + areas - shared) > limit
        if categories is not None:
            is_beaten &= tf.equal(categories, tf.gather(categories, best))
        is_best = tf.equal(positions, best)
        return pending & ~(is_best | is_beaten), kept | is_best

    _, kept = tf.while_loop(lambda pending, _: tf.reduce_any(pending), keep_best, (positions >= 0, positions < 0))
    return _positions(kept)


def _by_stock_node(boxes: tf.Tensor, ranks: tf.Tensor, threshold: float) -> tuple[tf.Tensor, tf.Tensor]:
    """Among the boxes of a rank above 0: those kept, padded to the number of all; and how many they are."""
    selected, count = tf.raw_ops.NonMaxSuppressionV4(
        boxes=boxes,
        scores=ranks,
        max_output_size=size_of(boxes, 0),
        # After a stock converter, a threshold of 0 would also drop the boxes that do not overlap.
        iou_threshold=max(_at_most(threshold, tf.float32), np.finfo(np.float32).tiny),
        score_threshold=0.5,
        pad_to_max_output_size=True,  # LiteRT has no other form.
    )
    return selected, tf.reshape(count, [])


def _by_category(
    boxes: tf.Tensor, ranks: tf.Tensor, categories: tf.Tensor, threshold: float
) -> tuple[tf.Tensor, tf.Tensor]:
    """The same by a loop, which settles one category in each round."""
    length = size_of(boxes, 0)

    def settle(ranks: tf.Tensor, found: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, ...]:
        is_member = tf.equal(categories, tf.gather(categories, tf.argmax(ranks, output_type=tf.int32)))
        selected, count = _by_stock_node(boxes, tf.where(is_member, ranks, 0.0), threshold)
        more = tf.reshape(tf.concat([selected[:count], found], 0)[:length], [length])
        return tf.where(is_member, 0.0, ranks), more, total + count

    start = ranks, tf.range(length), tf.constant(0)
    _, found, total = tf.while_loop(lambda ranks, *_: tf.reduce_max(ranks) > 0, settle, start)
    return found, total


def _ranks(boxes: tf.Tensor) -> tf.Tensor:
    """Scores that fall to 1 and never tie, since each runtime breaks ties in its own way."""
    count = size_of(boxes, 0)
    return tf.cast(count - tf.range(count), tf.float32)


def _positions(mask: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reshape(tf.where(mask), [-1]), tf.int32)


def _areas(sides: tf.Tensor) -> tf.Tensor:
    return sides[:, 0] * sides[:, 1]


def _at_most(threshold: float, dtype: tf.DType) -> np.floating:
    """The threshold rounded down. torchvision compares in double precision, where 0.1 in float32 exceeds 0.1."""
    with np.errstate(over="ignore"):
        nearest = dtype.as_numpy_dtype(threshold)
    return np.nextafter(nearest, -np.inf, dtype=nearest.dtype) if float(nearest) > threshold else nearest
