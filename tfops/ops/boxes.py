"""Non-maximum suppression, as torchvision does it."""

import math

import tensorflow as tf

from tfops.core import exact
from tfops.core.arguments import read_float
from tfops.core.checks import check
from tfops.core.dtypes import check_floating, check_real, in_full_precision
from tfops.core.sizes import equal, possibly, size_of, surely
from tfops.core.spatial.suppression import survivors
from tfops.ops.composite import builtin
from tfops.ops.composite.masks import dropped
from tfops.ops.composite.roles import Data

_MOST_SHIFTED = 1000
"""Up to so many boxes, torchvision on a CPU keeps categories apart by shifting their coordinates."""


@builtin(masks=dropped)
def nms(boxes: Data, scores: Data, iou_threshold: float) -> tf.Tensor:
    """The int64 indices of the boxes that no better box suppresses, best first, as `torchvision.ops.nms` gives them.

    Args:
        boxes: `(N, 4)`, each `x1, y1, x2, y2`. One whose corners are the wrong way round overlaps nothing.
        scores: `(N,)`. Of equal scores the first is the better one, and NaN is the best of all.
        iou_threshold: A box is dropped if its intersection over union with a better one that is kept exceeds this.

    >>> tfops.nms([[0.0, 0, 2, 2], [0, 0, 2, 3], [5, 5, 6, 6]], [0.8, 0.9, 0.1], 0.5).numpy().tolist()
    [1, 2]
    """
    _check_boxes(boxes, scores)
    return _kept(in_full_precision(boxes), scores, None, read_float(iou_threshold, "iou_threshold"))


@builtin(masks=dropped)
def batched_nms(boxes: Data, scores: Data, idxs: Data, iou_threshold: float) -> tf.Tensor:
    """`nms` within each category, as `torchvision.ops.batched_nms` does it on a CPU.

    Args:
        boxes: `(N, 4)`, each `x1, y1, x2, y2`. Up to 1000 boxes, each category is shifted past the largest coordinate,
            as in torchvision. So categories can still meet there if coordinates are below -1.
        scores: `(N,)`.
        idxs: `(N,)`: the category of each box.
        iou_threshold: As in `nms`.

    >>> tfops.batched_nms([[0.0, 0, 2, 2]] * 3, [0.7, 0.8, 0.9], [0, 1, 1], 0.5).numpy().tolist()
    [2, 0]
    """
    _check_boxes(boxes, scores)
    _check_one_for_each(boxes, idxs, "idxs")
    check_real(idxs, "idxs")
    threshold, boxes = read_float(iou_threshold, "iou_threshold"), in_full_precision(boxes)
    are_few = size_of(boxes, 0) <= _MOST_SHIFTED
    if surely(are_few):
        return _kept(_shifted(boxes, idxs), scores, None, threshold)
    categories = in_full_precision(idxs) if idxs.dtype.is_floating else tf.cast(idxs, tf.int64)
    if categories.dtype.is_floating:  # The loop over categories would never be done with one that differs from itself.
        categories = tf.where(tf.equal(categories, categories), categories, math.inf)
    if possibly(are_few):
        boxes = tf.where(are_few, _shifted(boxes, idxs), boxes)
        categories = tf.where(are_few, tf.zeros([], categories.dtype), categories)
    return _kept(boxes, scores, categories, threshold)


def _check_boxes(boxes: tf.Tensor, scores: tf.Tensor) -> None:
    check_floating(boxes, "boxes")
    check_floating(scores, "scores")
    check(boxes.shape.rank == 2 and equal(size_of(boxes, 1), 4), "`boxes` must have the shape (N, 4)")
    _check_one_for_each(boxes, scores, "scores")


def _check_one_for_each(boxes: tf.Tensor, values: tf.Tensor, name: str) -> None:
    is_right = values.shape.rank == 1 and equal(size_of(values, 0), size_of(boxes, 0))
    check(is_right, f"`{name}` must be a vector with one number for each box")


def _shifted(boxes: tf.Tensor, idxs: tf.Tensor) -> tf.Tensor:
    largest = tf.reduce_max(_with_last(tf.reshape(boxes, [-1]), -math.inf))
    return boxes + tf.expand_dims(exact.rounded_here(tf.cast(idxs, boxes.dtype) * (largest + 1)), 1)


def _kept(boxes: tf.Tensor, scores: tf.Tensor, categories: tf.Tensor | None, threshold: float) -> tf.Tensor:
    # Runtimes fail on no boxes, so one is added. It comes last, and with NaN for its area nothing suppresses it.
    count = size_of(boxes, 0)
    boxes = tf.reshape(_with_last(tf.reshape(tf.stop_gradient(boxes), [-1]), 0, 0, math.inf, 0), [count + 1, 4])
    order = _best_first(_with_last(tf.stop_gradient(in_full_precision(scores)), -math.inf))
    if categories is not None:
        categories = tf.gather(_with_last(categories, 0), order)
    kept = tf.gather(order, survivors(tf.gather(boxes, order), categories, threshold))
    return tf.cast(kept, tf.int64)[:-1]


def _with_last(vector: tf.Tensor, *values: float) -> tf.Tensor:
    return tf.concat([vector, tf.constant(values, vector.dtype)], 0)


def _best_first(scores: tf.Tensor) -> tf.Tensor:
    keys = tf.where(tf.equal(scores, scores), tf.minimum(scores, scores.dtype.max), math.inf)
    keys = tf.where(tf.equal(keys, 0), tf.zeros([], keys.dtype), keys)  # Then -0.0 ties with 0.0 in every runtime.
    return tf.math.top_k(keys, size_of(keys, 0)).indices
