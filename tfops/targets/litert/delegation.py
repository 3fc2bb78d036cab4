"""Forms that keep a model inside XNNPACK, the delegate that runs LiteRT's ops on a CPU.

Each op that it does not take ends one of its partitions. Among those are a broadcast, a pad with a value, and any
reshape but one to constant sizes, of which one may be -1.
"""

import itertools
import math
from collections.abc import Sequence

import tensorflow as tf

from tfops.core.sizes import Size, known
from tfops.core.spatial import maxima
from tfops.core.spatial.windows import Window, borders_for
from tfops.targets import inference_lowerings
from tfops.targets.litert.target import LITERT

POOL_BORDER = "tfops_border_of_max_pool"
"""The name of the node that gives a border its value."""

_MOST_COPIES = 64
"""Enough for the heads of an attention layer."""


@inference_lowerings.max_pool_with_borders.on(LITERT)
def max_pool_with_borders(image: tf.Tensor, windows: Sequence[Window]) -> tf.Tensor:
    """LiteRT's pool has no borders of its own. After a ReLU, zeros change no maximum.

    Otherwise they hold the least element, since -inf would spoil the range that a quantiser measures. Once the file is
    converted, `passes` puts a constant in its place.
    """
    borders = [(0, 0), *borders_for(windows, image).values(), (0, 0)]
    if any(map(any, borders)):
        is_rectified = tf.is_symbolic_tensor(image) and image.op.type in ("Relu", "Relu6")
        image = tf.pad(image, borders, constant_values=0 if is_rectified else tf.reduce_min(image, name=POOL_BORDER))
    return maxima.max_pool_kernel(image, windows, "VALID")


@inference_lowerings.stretched.on(LITERT)
def stretched(x: tf.Tensor, sizes: Sequence[Size]) -> tf.Tensor:
    """A few copies, as of keys that several heads share, are a product with ones."""
    if x.dtype == tf.float32 and known(*sizes) and len(sizes) == x.shape.rank <= LITERT.max_rank:
        copies = [1 if want in (-1, have) else want for have, want in zip(x.shape, sizes, strict=True)]
        if 0 < math.prod(copies) <= _MOST_COPIES:
            return x * tf.ones(copies)
    return inference_lowerings.stretched.default(x, sizes)


@inference_lowerings.regrouped.on(LITERT)
def regrouped(x: tf.Tensor, shape: list[int | None], only_multiplied: bool) -> tf.Tensor | None:
    """One axis becomes two, or two become one, by cutting along one and joining along the other."""
    if x.dtype != tf.float32 or max(x.shape.rank, len(shape)) > LITERT.max_rank:
        return None
    given = x.shape.as_list()
    if (axis := _split_axis(given, shape)) is not None:
        return _moved(tf.expand_dims(x, axis), shape[axis], axis + 1, axis)
    # XNNPACK drops an axis only by a reduction. A sum loses the sign of a zero, which means nothing to a product.
    if only_multiplied and (axis := _split_axis(shape, given)) is not None:
        return tf.reduce_sum(_moved(x, given[axis], axis, axis + 1), axis)
    return None


def _moved(x: tf.Tensor, count: int | None, source: int, destination: int) -> tf.Tensor:
    return x if count == 1 else tf.concat(tf.split(x, count, source), destination)


def _split_axis(merged: list[int | None], split: list[int | None]) -> int | None:
    """The axis of the first shape that is two fixed ones in the second."""
    for axis, (outer, inner) in enumerate(itertools.pairwise(split)):
        if outer and inner and outer <= _MOST_COPIES and merged == [*split[:axis], outer * inner, *split[axis + 2 :]]:
            return axis
    return None
