"""Writing and adding at positions in a flattened tensor.

TensorFlow's scatter nodes are not used. Their kernels are slow on single elements, and LiteRT makes of them a product
with a mask that spreads infinities and adds up repeats.
"""

import tensorflow as tf

from tfops.core.checks import check
from tfops.core.primitives import around, elements_at, flat_positions, flattened, reshape, tiled
from tfops.core.sizes import Size, sizes_of, surely
from tfops.core.target import replaceable

_FLOAT32_INTEGERS = 2**24


@replaceable
def written_at(x: tf.Tensor, targets: tf.Tensor, source: tf.Tensor, axis: int) -> tf.Tensor:
    """The flattened `x`, with a scalar or with each element of the source written at its target.

    Targets may repeat along the source's `axis`. The last one wins, and it alone gets the gradient.
    """
    flat = flattened(x)
    (count,) = sizes_of(flat)
    if source.shape.rank == 0:
        return tf.where(_is_target(targets, count), source, flat)

    writers, winners = last_writers(x, targets, source, axis, count)
    values = flattened(source)
    chosen = tf.where(writers >= 0, count + winners, tf.range(count))
    return elements_at(tf.concat([flat, values], 0), chosen, once=True)


@replaceable
def added_at(x: tf.Tensor, targets: tf.Tensor, source: tf.Tensor) -> tf.Tensor:
    """The flattened `x`, with each element of the source added at its target, in order."""
    if x.dtype == tf.bool:
        return added_at(tf.cast(x, tf.int32), targets, tf.cast(source, tf.int32)) > 0
    flat, values = flattened(x), flattened(source)

    # Each sum starts from the input's element, so that it rounds as PyTorch's does.
    (count,) = sizes_of(flat)
    sums = tf.math.unsorted_segment_sum(tf.concat([flat, values], 0), tf.concat([tf.range(count), targets], 0), count)
    if x.dtype.is_integer:
        return sums
    return tf.where(_is_target(targets, count), sums, flat)  # A sum from zero would lose an untouched -0.0.


def last_writers(
    x: tf.Tensor, targets: tf.Tensor, source: tf.Tensor, axis: int, count: Size
) -> tuple[tf.Tensor, tf.Tensor]:
    """For each element of `x`, what writes it last: its place along the source's axis, or -1; and its flat position."""
    writers = _last_along_axis(targets, sizes_of(source), axis, count)
    return writers, flat_positions(reshape(writers, sizes_of(x)), sizes_of(source), axis)


def _is_target(targets: tf.Tensor, count: Size) -> tf.Tensor:
    return tf.math.unsorted_segment_sum(tf.ones_like(targets), targets, count) > 0


def _last_along_axis(targets: tf.Tensor, source_sizes: list[Size], axis: int, count: Size) -> tf.Tensor:
    outer, length, inner = around(source_sizes, axis)
    # tf2onnx takes a segment maximum only of floats, and LiteRT has none of float64.
    dtype = tf.float64 if surely(length > _FLOAT32_INTEGERS) else tf.float32
    limit = f"an `index` of unknown size must not be longer than {_FLOAT32_INTEGERS} along `dim`"
    check(dtype == tf.float64 or length <= _FLOAT32_INTEGERS, limit, always=True)
    along = tiled(reshape(tf.cast(tf.range(length), dtype), [1, length, 1]), [outer, 1, inner])
    last = tf.math.unsorted_segment_max(reshape(along, sizes_of(targets)), targets, count)
    return tf.cast(tf.maximum(last, -1), tf.int32)
