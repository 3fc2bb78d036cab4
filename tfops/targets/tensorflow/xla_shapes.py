"""XLA compiles for fixed shapes, so here the work does not shrink with the data."""

import tensorflow as tf

from tfops.core.sizes import Size, size_of
from tfops.core.spatial import regions, suppression
from tfops.core.target import XLA

# Its version of the stock node needs memory for every pair of boxes.
suppression.survivors.on(XLA)(suppression.survivors_one_by_one)


@regions.boxes_at_work.on(XLA)
def all_boxes(samples: tf.Tensor, step: tf.Tensor) -> Size:
    return size_of(samples, 0)
