"""Sorting, and what rests on it. NaN counts as the largest number, and equal values keep their order."""

import math
from collections.abc import Callable

import tensorflow as tf

from tfops.core.primitives import broadcast, cut, flattened, reshape
from tfops.core.sizes import Size, known, maximum, product, size_of, sizes_of
from tfops.frontend.execute.promotion import Compared
from tfops.frontend.execute.registry import lowering
from tfops.frontend.lowerings.axes import on_last_axis
from tfops.frontend.lowerings.indexing import gather, gather_own
from tfops.frontend.lowerings.logic import is_nan
from tfops.frontend.lowerings.reductions import with_values


def _ranked(rows: tf.Tensor, count: Size | None, descending: bool) -> tf.Tensor:
    """The positions of the first so many values of each row, or of all."""
    if rows.dtype.is_floating:
        keys = tf.where(is_nan(rows), tf.constant(math.inf, rows.dtype), tf.minimum(rows, rows.dtype.max))
        # Then -0.0 ties with 0.0 in every runtime. XLA would drop an addition of 0.0.
        keys = tf.where(tf.equal(keys, 0), tf.zeros([], keys.dtype), keys if descending else -keys)
    else:
        keys = rows if descending else -1 - rows
    return tf.math.top_k(keys, size_of(rows, -1) if count is None else count).indices


@lowering("aten.topk.default")
def top_k(x: Compared, k: Size | None, dim: int, largest: bool, is_sorted: bool = True) -> list[tf.Tensor]:
    positions = on_last_axis(lambda rows: _ranked(rows, k if x.shape.rank else 1, largest), x, dim)
    return [gather_own(x, dim, positions), positions]


@lowering("aten.sort.default", "aten.sort.stable")
def sort(x: Compared, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> list[tf.Tensor]:
    return top_k(x, None, dim, descending)


@lowering("aten.kthvalue.default")
def kth_smallest(x: Compared, k: Size, dim: int, keepdim: bool) -> list[tf.Tensor]:
    position = on_last_axis(lambda rows: cut(_ranked(rows, k, False), rows.shape.rank - 1, k - 1, 1), x, dim)
    return with_values(x, dim, position, keepdim)


@lowering("aten.median.dim")
def median(x: Compared, dim: int, keepdim: bool) -> list[tf.Tensor]:
    def find(rows: tf.Tensor) -> tf.Tensor:
        numbers = _count_numbers(rows)
        ranked = _ranked(rows, None, False)
        has_nan = numbers < size_of(rows, -1)  # Then the median is the first NaN, which comes after all numbers.
        return gather(ranked, -1, tf.where(has_nan, numbers, (numbers - 1) // 2))

    return with_values(x, dim, on_last_axis(find, x, dim), keepdim)


@lowering("aten.nanmedian.dim")
def median_of_numbers(x: Compared, dim: int, keepdim: bool) -> list[tf.Tensor]:
    def find(rows: tf.Tensor) -> tf.Tensor:
        return gather(_ranked(rows, None, False), -1, maximum(_count_numbers(rows) - 1, 0) // 2)

    return with_values(x, dim, on_last_axis(find, x, dim), keepdim)


def _count_numbers(rows: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(~is_nan(rows), tf.int32), -1, keepdims=True)


@lowering("aten.median.default")
def median_of_all(x: Compared) -> tf.Tensor:
    return median(flattened(x), 0, False)[0]


@lowering("aten.nanmedian.default")
def median_of_all_numbers(x: Compared) -> tf.Tensor:
    return median_of_numbers(flattened(x), 0, False)[0]


@lowering("aten.searchsorted.Tensor", "aten.searchsorted.Scalar")
def search_sorted(
    sequence: Compared,
    values: Compared,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: tf.Tensor | None = None,
) -> tf.Tensor:
    if sorter is not None:
        sequence = gather(sequence, -1, sorter)
    *batch, length = sizes_of(sequence)
    rows = reshape(sequence, [product(batch), length])
    sought = reshape(values, [product(batch), size_of(values, -1) if batch else product(sizes_of(values))])
    found = tf.searchsorted(rows, sought, "right" if right or side == "right" else "left")
    return reshape(tf.where(is_nan(sought), length, found), sizes_of(values))


@lowering("aten.bucketize.Tensor", "aten.bucketize.Scalar")
def bucketize(values: Compared, boundaries: Compared, *, out_int32: bool = False, right: bool = False) -> tf.Tensor:
    return search_sorted(boundaries, values, right=right)


@lowering("aten._unique2.default")
def unique(x: Compared, is_sorted: bool, return_inverse: bool, return_counts: bool) -> list[tf.Tensor]:
    ordered, positions = sort(flattened(x))
    values, runs, counts = unique_consecutive(ordered, True, True)
    inverse = reshape(tf.gather(runs, tf.math.invert_permutation(positions)), sizes_of(x))
    return [values, inverse, counts]


@lowering("aten.unique_consecutive.default")
def unique_consecutive(x: Compared, return_inverse: bool, return_counts: bool) -> list[tf.Tensor]:
    flat = flattened(x)
    is_first = tf.concat([tf.ones_like(flat[:1], tf.bool), tf.not_equal(flat[1:], flat[:-1])], 0)
    runs = tf.cumsum(tf.cast(is_first, tf.int32)) - 1
    values = tf.boolean_mask(flat, is_first)
    counts = tf.math.unsorted_segment_sum(tf.ones_like(runs), runs, size_of(values, 0))
    return [values, reshape(runs, sizes_of(x)), counts]


@lowering("aten.isin.Tensor_Tensor", "aten.isin.Tensor_Scalar", "aten.isin.Scalar_Tensor")
def is_in(x: Compared, members: Compared, *, assume_unique: bool = False, invert: bool = False) -> tf.Tensor:
    found = tf.reduce_any(tf.equal(tf.expand_dims(flattened(x), 1), flattened(members)), 1)
    return reshape(~found if invert else found, sizes_of(x))


@lowering("aten.cummax.default")
def running_maximum(x: Compared, dim: int) -> list[tf.Tensor]:
    return _running_best(x, dim, tf.greater_equal)


@lowering("aten.cummin.default")
def running_minimum(x: Compared, dim: int) -> list[tf.Tensor]:
    return _running_best(x, dim, tf.less_equal)


def _running_best(x: tf.Tensor, dim: int, beats: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]) -> list[tf.Tensor]:
    """Each round doubles how far back an element has looked."""

    def find(rows: tf.Tensor) -> tf.Tensor:
        length = size_of(rows, -1)  # Grappler crashes on a loop whose condition reads the size itself.
        steps = tf.range(length)

        def look_back(reach: Size, best: tf.Tensor) -> tuple[Size, tf.Tensor]:
            earlier = tf.gather(best, tf.maximum(steps - reach, 0), axis=-1)
            mine, theirs = (tf.gather(rows, each, batch_dims=rows.shape.rank - 1) for each in (best, earlier))
            return reach * 2, tf.ensure_shape(tf.where(beats(mine, theirs) | is_nan(mine), best, earlier), rows.shape)

        start = tf.ensure_shape(broadcast(steps, sizes_of(rows)), rows.shape)
        if known(length):
            for doubling in range(max(length - 1, 0).bit_length()):
                _, start = look_back(2**doubling, start)
            return start
        return tf.while_loop(lambda reach, _: reach < length, look_back, (tf.constant(1), start))[1]

    positions = on_last_axis(find, tf.stop_gradient(x), dim)
    return [gather_own(x, dim, positions), positions]
