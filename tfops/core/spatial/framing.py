"""Cut a signal into frames that overlap, and add such frames up again. Both move whole hops, and not single samples."""

import math

import tensorflow as tf

from tfops.core.primitives import cut, reshape, rows_of_slices, transposed
from tfops.core.sizes import Size, ceil_divide, maximum, product, sizes_of
from tfops.core.spatial.borders import pad_with_value

_WIDE_BLOCK = 32


def frames_of(signal: tf.Tensor, width: int, hop: int) -> tf.Tensor:
    """From `(..., length)` to `(..., count, width)`. The signal is at least one frame long."""
    *batch, length = sizes_of(signal)
    count = (length - width) // hop + 1
    # Frames start and end on multiples of a block. If that is narrow, they take whole hops and are cut afterwards.
    block = common if (common := math.gcd(width, hop)) >= _WIDE_BLOCK else hop
    per_frame, per_hop = math.ceil(width / block), hop // block
    blocks = (count - 1) * per_hop + per_frame
    whole = cut(_extended(signal, per_frame * block - width), len(batch), 0, blocks * block)
    positions = tf.expand_dims(tf.range(count) * per_hop, 1) + tf.range(per_frame)
    frames = rows_of_slices(reshape(whole, [product(batch), blocks, block]), 1, positions)
    return cut(reshape(frames, [*batch, count, per_frame * block]), len(batch) + 1, 0, width)


def overlap_add(frames: tf.Tensor, hop: Size) -> tf.Tensor:
    """From `(..., count, width)` to `(..., (count - 1) * hop + width)`."""
    *batch, count, width = sizes_of(frames)
    signals, layers = product(batch), maximum(ceil_divide(width, hop), 1)
    # Layer n holds the nth hop of every frame, end to end. It has to be moved on by n hops.
    hops = reshape(_extended(frames, layers * hop - width), [signals, count, layers, hop])
    rows = _extended(reshape(transposed(hops, [0, 2, 1, 3]), [signals, layers, count * hop]), layers * hop)
    # Read as rows that are one hop shorter, each starts one hop later than the one before it.
    length = (count + layers - 1) * hop
    shorter = cut(reshape(rows, [signals, layers * (length + hop)]), 1, 0, layers * length)
    sums = reshape(tf.reduce_sum(reshape(shorter, [signals, layers, length]), 1), [*batch, length])
    return cut(sums, len(batch), 0, (count - 1) * hop + width)


def _extended(x: tf.Tensor, zeros: Size) -> tf.Tensor:
    return pad_with_value(x, {x.shape.rank - 1: (0, zeros)})
