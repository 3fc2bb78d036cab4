"""Writing and adding at positions in a flattened tensor.

Only XLA gets TensorFlow's scatter nodes. Their own kernels are slow on single elements, and LiteRT makes of them a
product with a mask that spreads infinities and adds up repeats.
"""

from collections.abc import Callable

import tensorflow as tf

from tfops._internals import under_xla
from tfops.core.checks import check, current_scope
from tfops.core.primitives import around, elements_at, flat_positions, flattened, reshape, tiled
from tfops.core.sizes import Size, product, sizes_of, surely
from tfops.core.traps import nan_unless

_FLOAT32_INTEGERS = 2**24


def written_at(x: tf.Tensor, targets: tf.Tensor, source: tf.Tensor, axis: int) -> tf.Tensor:
    """The flattened `x`, with a scalar or with each element of the source written at its target.

    Targets may repeat along the source's `axis`. The last one wins, and it alone gets the gradient.
    """
    flat = flattened(x)
    (count,) = sizes_of(flat)
    if source.shape.rank == 0:
        return tf.where(_is_target(targets, count), source, flat)

    writers = _last_writers(targets, sizes_of(source), axis, count)
    winners = flat_positions(reshape(writers, sizes_of(x)), sizes_of(source), axis)
    values = flattened(source)
    if _scatters_in_order():
        # Both sides hold the same values, so XLA drops the search for the winners unless it needs the gradient.
        wins = tf.equal(elements_at(winners, targets), tf.range(product(sizes_of(values))))
        values = tf.where(wins, values, tf.stop_gradient(values))
        return _compiled(tf.tensor_scatter_nd_update, flat, targets, values)
    chosen = tf.where(writers >= 0, count + winners, tf.range(count))
    return elements_at(tf.concat([flat, values], 0), chosen, once=True)


def added_at(x: tf.Tensor, targets: tf.Tensor, source: tf.Tensor) -> tf.Tensor:
    """The flattened `x`, with each element of the source added at its target, in order."""
    if x.dtype == tf.bool:
        return added_at(tf.cast(x, tf.int32), targets, tf.cast(source, tf.int32)) > 0
    flat, values = flattened(x), flattened(source)
    if under_xla():
        return _compiled(tf.tensor_scatter_nd_add, flat, targets, values)

    # Each sum starts from the input's element, so that it rounds as PyTorch's does.
    (count,) = sizes_of(flat)
    sums = tf.math.unsorted_segment_sum(tf.concat([flat, values], 0), tf.concat([tf.range(count), targets], 0), count)
    if x.dtype.is_integer:
        return sums
    return tf.where(_is_target(targets, count), sums, flat)  # A sum from zero would lose an untouched -0.0.


def _compiled(scatter: Callable[..., tf.Tensor], flat: tf.Tensor, targets: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    # XLA copies the input anyway, so filling that with NaN for a bad index is free. It skips a target of -1.
    ok = current_scope().take_open_values()
    if not surely(ok):
        flat, targets = nan_unless(ok, flat), tf.where(ok, targets, -1)
    return scatter(flat, tf.expand_dims(targets, 1), values)


def _scatters_in_order() -> bool:
    """XLA does on a CPU. On other devices, which of two writes to one place wins is open."""
    return under_xla() and all(device.device_type == "CPU" for device in tf.config.get_visible_devices())


def _is_target(targets: tf.Tensor, count: Size) -> tf.Tensor:
    return tf.math.unsorted_segment_sum(tf.ones_like(targets), targets, count) > 0


def _last_writers(targets: tf.Tensor, source_sizes: list[Size], axis: int, count: Size) -> tf.Tensor:
    """For each of `count` elements, the last position along the source's axis that writes it, or -1."""
    outer, length, inner = around(source_sizes, axis)
    # tf2onnx takes a segment maximum only of floats, and LiteRT has none of float64.
    dtype = tf.float64 if surely(length > _FLOAT32_INTEGERS) else tf.float32
    limit = f"an `index` of unknown size must not be longer than {_FLOAT32_INTEGERS} along `dim`"
    check(dtype == tf.float64 or length <= _FLOAT32_INTEGERS, limit, always=True)
    along = tiled(reshape(tf.cast(tf.range(length), dtype), [1, length, 1]), [outer, 1, inner])
    last = tf.math.unsorted_segment_max(reshape(along, sizes_of(targets)), targets, count)
    return tf.cast(tf.maximum(last, -1), tf.int32)
