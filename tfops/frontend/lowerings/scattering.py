"""Writing and accumulating at indices and masks, into a copy."""

from collections.abc import Sequence

import tensorflow as tf

from tfops import ops
from tfops.core import exact
from tfops.core.checks import current_scope
from tfops.core.primitives import at_least_1d, broadcast, flat_positions, flattened, joined, reshape, slices_at
from tfops.core.sizes import Size, maximum, product, size_of, sizes_of
from tfops.frontend.execute.promotion import Operand, Stored, as_dtype, widened
from tfops.frontend.execute.registry import Need, lowering
from tfops.frontend.lowerings.axes import axis_of, moved
from tfops.frontend.lowerings.indexing import Selection, broadcast_together, valid_indices


@lowering("aten.scatter.src", "aten.scatter.value")
def scatter(x: Stored, dim: int, index: tf.Tensor, source: Stored) -> tf.Tensor:
    if index.shape.rank and not source.shape.rank:
        return ops.scatter(x, dim, index, value=source)
    return ops.scatter(x, dim, index, source)


@lowering("aten.scatter_add.default")
def scatter_add(x: Stored, dim: int, index: tf.Tensor, source: Stored) -> tf.Tensor:
    return ops.scatter_add(x, dim, index, source)


@lowering("aten.scatter_reduce.two", "aten.scatter.reduce", "aten.scatter.value_reduce")
def scatter_reduce(
    x: Operand, dim: int, index: tf.Tensor, source: Operand, reduce: str, *, include_self: bool = True
) -> tf.Tensor:
    if index.shape.num_elements() == 0:
        return x
    axis, sizes, index = axis_of(x, dim), sizes_of(at_least_1d(x)), at_least_1d(index)
    values = tf.slice(source, [0] * index.shape.rank, sizes_of(index)) if source.shape.rank else source
    targets = flat_positions(valid_indices(index, sizes[axis]), sizes, axis)
    values = flattened(broadcast(values, sizes_of(index)))
    return reshape(_reduced_at(flattened(x), targets, values, reduce, include_self), sizes_of(x))


@lowering("aten.index_reduce.default")
def index_reduce(
    x: Operand, dim: int, index: tf.Tensor, source: Operand, reduce: str, *, include_self: bool = True
) -> tf.Tensor:
    axis = axis_of(x, dim)
    rows, values = (moved(at_least_1d(each), axis, 0) for each in (x, source))
    reduced = _reduced_at(rows, valid_indices(flattened(index), size_of(rows, 0)), values, reduce, include_self)
    return reshape(moved(reduced, 0, axis), sizes_of(x))


_SEGMENT_REDUCTIONS = {
    **dict.fromkeys(("sum", "add", "mean"), tf.math.unsorted_segment_sum),
    **dict.fromkeys(("prod", "multiply"), tf.math.unsorted_segment_prod),
    "amax": tf.math.unsorted_segment_max,
    "amin": tf.math.unsorted_segment_min,
}


def _reduced_at(rows: tf.Tensor, targets: tf.Tensor, values: tf.Tensor, reduce: str, include_self: bool) -> tf.Tensor:
    count = size_of(rows, 0)
    if include_self:
        targets, values = tf.concat([tf.range(count), targets], 0), joined([rows, values], 0)
    result = _SEGMENT_REDUCTIONS[reduce](values, targets, count)
    members = tf.math.unsorted_segment_sum(tf.ones_like(values), targets, count)
    if reduce == "mean":
        result = result // tf.maximum(members, 1) if rows.dtype.is_integer else result / tf.maximum(members, 1)
    elif reduce in ("amax", "amin") and rows.dtype.is_floating:
        # These start from the largest finite number and pass over NaN, so an infinity or NaN is put back.
        not_finite = tf.where(tf.math.is_finite(values), tf.zeros_like(values), tf.stop_gradient(values))
        sign = 1 if reduce == "amax" else -1
        nans = tf.math.unsorted_segment_sum(tf.cast(tf.math.is_nan(not_finite), values.dtype), targets, count)
        infinities = tf.math.unsorted_segment_sum(tf.cast(not_finite * sign < 0, values.dtype), targets, count)
        result = tf.where(tf.equal(infinities, members), tf.constant(-sign * float("inf"), rows.dtype), result)
        result = tf.where(nans > 0, tf.constant(float("nan"), rows.dtype), result)
    return tf.where(members > 0, result, rows)


def with_slices(x: tf.Tensor, axis: int, positions: tf.Tensor, slices: tf.Tensor) -> tf.Tensor:
    """`x` with these slices at a vector of valid int32 positions along the axis. Of two at one, the later wins."""
    size = size_of(x, axis)
    new = size + tf.range(size_of(positions, 0))
    chosen = ops.scatter(tf.range(size), 0, current_scope().trust_indices(positions), new)
    return slices_at(joined([x, slices], axis), axis, chosen)


@lowering("aten.index_put.default", "aten._unsafe_index_put.default")
def index_put(x: Stored, indices: Sequence[tf.Tensor | None], values: Stored, accumulate: bool) -> tf.Tensor:
    *skipped, mask = indices
    is_one_mask = mask is not None and mask.dtype.is_bool and all(index is None for index in skipped)
    if is_one_mask and values.shape.num_elements() == 1 and not accumulate:  # Then no size depends on data.
        behind = x.shape.rank - len(skipped) - mask.shape.rank  # type: ignore[union-attr]
        return tf.where(reshape(mask, [*sizes_of(mask), *[1] * behind]), reshape(values, []), x)

    selection = Selection.of(x, indices)
    merged, axis, positions = selection.merged(x), len(selection.before), flattened(selection.positions)
    sizes = selection.result_sizes
    extra = max(values.shape.rank - len(sizes), 0)  # An assignment drops leading axes of size 1.
    values = broadcast(reshape(values, sizes_of(values)[extra:]), sizes)
    slices = reshape(values, [*selection.before, size_of(positions, 0), *selection.after])
    if not accumulate:
        return selection.unmerged(with_slices(merged, axis, positions, slices))
    rows, added = (as_dtype(moved(each, axis, 0), widened(x.dtype)) for each in (merged, slices))
    return selection.unmerged(moved(rows + tf.math.unsorted_segment_sum(added, positions, size_of(rows, 0)), 0, axis))


@lowering("aten.put.default")
def put(x: Stored, index: tf.Tensor, source: Stored, accumulate: bool) -> tf.Tensor:
    return reshape(index_put(flattened(x), [flattened(index)], flattened(source), accumulate), sizes_of(x))


@lowering("aten.masked_scatter.default")
def masked_scatter(x: Stored, mask: tf.Tensor, source: Stored) -> tf.Tensor:
    x, mask = broadcast_together(x, mask)
    # The source gets one more element in front, for the places that the mask leaves alone.
    supply = joined([tf.zeros([1], x.dtype), flattened(source)], 0)
    positions = valid_indices(tf.cumsum(tf.cast(flattened(mask), tf.int32)), size_of(supply, 0))
    return tf.where(mask, reshape(slices_at(supply, 0, positions), sizes_of(x)), x)


@lowering("aten.bincount.default", asks=["dtype"])
def bincount(x: tf.Tensor, weights: Operand | None, least_length: Size, *, dtype: tf.DType) -> tf.Tensor:
    numbers = tf.cast(x, tf.int64)
    length = maximum(tf.cast(tf.reduce_max(tf.pad(numbers + 1, [[0, 1]])), tf.int32), least_length)
    values = tf.ones_like(numbers, dtype) if weights is None else weights
    return tf.math.unsorted_segment_sum(values, valid_indices(numbers, length), length)


@lowering("aten.histc.default", needs=Need.ALL)
def histogram(x: Operand, bins: int, low: float, high: float) -> tf.Tensor:
    values = flattened(x)
    first, last = (tf.reduce_min(x), tf.reduce_max(x)) if low == high else (as_dtype(low, x.dtype), high)
    margin = tf.cast(tf.equal(first, last), x.dtype)
    first, last = first - margin, last + margin
    is_inside = (values >= first) & (values <= last)
    positions = tf.cast(exact.divide((tf.where(is_inside, values, first) - first) * bins, last - first), tf.int32)
    return tf.math.unsorted_segment_sum(tf.cast(is_inside, x.dtype), tf.minimum(positions, bins - 1), bins)


@lowering("aten.max_unpool2d.default", "aten.max_unpool3d.default")
def max_unpool(
    x: tf.Tensor, positions: tf.Tensor, sizes: Sequence[Size], _stride: Sequence[int] = (), _padding: Sequence[int] = ()
) -> tf.Tensor:
    planes = sizes_of(x)[: -len(sizes)]
    rows = [product(planes), product(sizes_of(x)[-len(sizes) :])]
    zeros = tf.zeros([product(planes), product(sizes)], x.dtype)
    return reshape(ops.scatter(zeros, 1, reshape(positions, rows), reshape(x, rows)), [*planes, *sizes])
