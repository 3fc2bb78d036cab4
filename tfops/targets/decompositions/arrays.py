"""Ops that take tensors apart, search them, or combine their elements along an axis."""

import itertools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfops.core.primitives import around, cut, flattened, reshape
from tfops.core.sizes import Size, maximum, product, replaced, size_of, sizes_of
from tfops.graph.nodes import NodeDef
from tfops.targets.decompositions.bodies import Body
from tfops.targets.decompositions.loops import bit_length, repeat
from tfops.targets.decompositions.rewriting import Remake, constant, decomposes, ranked

Combine: TypeAlias = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


def _is_int64_or_may_be_empty(body: Body, node: NodeDef) -> bool:
    spec = body.spec(node.input[0])
    return spec.dtype == tf.int64 or not spec.shape.num_elements()


@decomposes("Unpack", dtypes=None, where=_is_int64_or_may_be_empty)
def unpack(x: tf.Tensor, *, num: int, axis: int) -> list[tf.Tensor]:
    axis %= ranked(x).shape.rank
    return [tf.squeeze(cut(x, axis, number, 1), axis) for number in range(num)]


@decomposes("Split", dtypes=[tf.int64, tf.bool])
def split_evenly(axis: tf.Tensor, x: tf.Tensor, *, num_split: int) -> list[tf.Tensor]:
    return _pieces(x, _axis(x, axis), [size_of(x, _axis(x, axis)) // num_split] * num_split)


@decomposes("SplitV", dtypes=[tf.int64, tf.bool])
def split(x: tf.Tensor, lengths: tf.Tensor, axis: tf.Tensor, *, num_split: int) -> list[tf.Tensor]:
    lengths = tf.cast(lengths, tf.int32)
    rest = size_of(x, _axis(x, axis)) - tf.reduce_sum(tf.maximum(lengths, 0))
    return _pieces(x, _axis(x, axis), tf.unstack(tf.where(lengths < 0, rest, lengths), num_split))


def _has_rest(body: Body, node: NodeDef) -> bool:
    lengths = body.constant(node.input[1])
    return lengths is not None and -1 in lengths


split_with_rest = decomposes("SplitV", dtypes=None, where=_has_rest)(split.function)


def _pieces(x: tf.Tensor, axis: int, lengths: list[Size]) -> list[tf.Tensor]:
    starts = itertools.accumulate(lengths, initial=0)
    return [cut(x, axis, start, length) for start, length in zip(starts, lengths, strict=False)]


def _axis(x: tf.Tensor, axis: tf.Tensor) -> int:
    return int(constant(axis)) % ranked(x).shape.rank


@decomposes("Roll", dtypes=None)
def roll(x: tf.Tensor, shifts: tf.Tensor, axes: tf.Tensor) -> tf.Tensor:
    for number, axis in enumerate(constant(axes).flat):
        size = size_of(ranked(x), axis)
        shift = tf.cast(tf.reshape(shifts, [-1])[number], tf.int32)
        x = tf.gather(x, (tf.range(size) - shift) % maximum(size, 1), axis=int(axis))
    return x


def _may_move_empty_rows(body: Body, node: NodeDef) -> bool:
    shape, axes = body.spec(node.input[0]).shape, body.constant(node.input[1])
    if not shape.rank or axes is None or not axes.size:
        return False
    return not all(shape.as_list()[min(axes % shape.rank) + 1 :])


@decomposes("ReverseV2", dtypes=None, where=_may_move_empty_rows)
def reverse(x: tf.Tensor, axes: tf.Tensor) -> tf.Tensor:
    """LiteRT's crashes where a later axis is empty."""
    for axis in constant(axes) % x.shape.rank:
        x = tf.gather(x, size_of(x, axis) - 1 - tf.range(size_of(x, axis)), axis=int(axis))
    return x


@decomposes("InvertPermutation", dtypes=[tf.int32])
def invert_permutation(x: tf.Tensor) -> tf.Tensor:
    return tf.math.top_k(-x, tf.size(x)).indices


@decomposes("LowerBound", "UpperBound", dtypes=None)
def search_sorted(rows: tf.Tensor, sought: tf.Tensor, *, op: str, out_type: tf.DType) -> tf.Tensor:
    """By bisection. The answer lies between `low` and `high`."""
    count, length = sizes_of(ranked(rows))
    table = tf.concat([flattened(rows), tf.zeros([1], rows.dtype)], 0)  # A finished search may look past the end.
    starts = tf.expand_dims(tf.range(count) * length, 1)

    def halve(low: tf.Tensor, high: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        middle = low + (high - low) // 2
        there = tf.gather(table, starts + middle)
        is_later = (there < sought if op == "LowerBound" else there <= sought) & (low < high)
        return tf.where(is_later, middle + 1, low), tf.where(is_later, high, middle)

    zeros = tf.zeros(sizes_of(ranked(sought)), tf.int32)
    return tf.cast(repeat(bit_length(length), halve, (zeros, zeros + length))[0], out_type)


def _may_have_no_terms(body: Body, node: NodeDef) -> bool:
    shape, axes = body.spec(node.input[0]).shape, body.constant(node.input[1])
    return bool(shape.rank) and axes is not None and not all(shape[int(axis)] for axis in axes.flat)


@decomposes("Mean", where=_may_have_no_terms)
def mean_or_nan(x: tf.Tensor, axes: tf.Tensor, *, remake: Remake) -> tf.Tensor:
    """In ONNX Runtime and OpenVINO the mean of nothing is 0."""
    count = product(size_of(x, int(axis)) for axis in constant(axes).flat)
    return remake(x, axes) + tf.where(count > 0, 0.0, math.nan)


def _scan(combine: Combine, rows: tf.Tensor, segments: tf.Tensor | None = None) -> tf.Tensor:
    """Along axis 1 of three, each element combined with all before it, or with those of its own run in `segments`.

    Each round doubles how far back an element has looked.
    """
    length = size_of(rows, 1)
    positions = tf.range(length)

    def look_back(rows: tf.Tensor, reach: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        earlier, has_earlier = tf.maximum(positions - reach, 0), positions >= reach
        if segments is not None:
            has_earlier &= tf.equal(tf.gather(segments, earlier), segments)
        combined = combine(tf.gather(rows, earlier, axis=1), rows)
        return tf.where(reshape(has_earlier, [1, length, 1]), combined, rows), reach * 2

    return repeat(bit_length(maximum(length - 1, 0)), look_back, (rows, tf.constant(1)))[0]


def _running(
    scan: Callable[[tf.Tensor], tf.Tensor], start: float, x: tf.Tensor, axis: tf.Tensor, exclusive: bool, reverse: bool
) -> tf.Tensor:
    rows = reshape(x, around(sizes_of(ranked(x)), _axis(x, axis)))
    sizes = sizes_of(rows)
    rows = tf.reverse(rows, [1]) if reverse else rows
    if exclusive:
        rows = cut(tf.concat([tf.fill(replaced(sizes, 1, 1), tf.constant(start, x.dtype)), rows], 1), 1, 0, sizes[1])
    rows = scan(rows)
    return reshape(tf.reverse(rows, [1]) if reverse else rows, sizes_of(x))


@decomposes("Cumprod", dtypes=[tf.float32, tf.int32, tf.int64])
def running_product(x: tf.Tensor, axis: tf.Tensor, *, exclusive: bool, reverse: bool) -> tf.Tensor:
    scan = _scaled_products if x.dtype.is_floating else lambda rows: _scan(tf.multiply, rows)
    return _running(scan, 1, x, axis, exclusive, reverse)


def _scaled_products(rows: tf.Tensor) -> tf.Tensor:
    """A scan multiplies runs from the middle, which may overflow though no result does. So each is scaled to near 1."""
    logarithms = tf.math.log(tf.abs(rows)) / math.log(2)
    logarithms = tf.where(tf.abs(logarithms) < math.inf, logarithms, 0.0)
    after, before = (tf.round(tf.cumsum(logarithms, 1, exclusive=exclusive)) for exclusive in (False, True))
    return _times_power_of_two(_scan(tf.multiply, _times_power_of_two(rows, before - after)), after)


def _times_power_of_two(x: tf.Tensor, exponent: tf.Tensor) -> tf.Tensor:
    """In two factors, since one could not reach from one end of float32 to the other."""
    exponents = np.arange(-252, 253)
    position = tf.cast(tf.minimum(tf.maximum(exponent, -252), 252), tf.int32) + 252
    first, second = (np.float32(2.0**half) for half in (exponents // 2, exponents - exponents // 2))
    return x * tf.gather(first, position) * tf.gather(second, position)


@decomposes("CumulativeLogsumexp")
def running_log_sum_exp(x: tf.Tensor, axis: tf.Tensor, *, exclusive: bool, reverse: bool) -> tf.Tensor:
    def add(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        gap = tf.where(tf.equal(a, b), 0.0, tf.abs(a - b))  # They may be the same infinity.
        return tf.maximum(a, b) + tf.math.log1p(tf.exp(-gap))

    return _running(lambda rows: _scan(add, rows), -math.inf, x, axis, exclusive, reverse)


@decomposes("UnsortedSegmentSum", "UnsortedSegmentProd", "UnsortedSegmentMax", "UnsortedSegmentMin", dtypes=None)
def reduce_segments(values: tf.Tensor, segments: tf.Tensor, count: tf.Tensor, *, op: str) -> tf.Tensor:
    """Sorted by segment, each ends a scan with its result. That of an empty segment is put in front of its values."""
    kinds: dict[str, tuple[Combine, Any]] = {
        "UnsortedSegmentSum": (tf.add, 0),
        "UnsortedSegmentProd": (tf.multiply, 1),
        "UnsortedSegmentMax": (tf.maximum, values.dtype.min),
        "UnsortedSegmentMin": (tf.minimum, values.dtype.max),
    }
    combine, start = kinds[op]
    behind = sizes_of(ranked(values))[ranked(segments).shape.rank :]
    size = tf.cast(count, tf.int32) if tf.get_static_value(count) is None else int(constant(count))
    segments = flattened(tf.cast(segments, tf.int32))
    starts = tf.fill([size, product(behind)], tf.constant(start, values.dtype))
    values = tf.concat([starts, reshape(values, [size_of(segments, 0), product(behind)])], 0)
    segments = tf.concat([tf.range(size), segments], 0)

    order = tf.math.top_k(-segments, size_of(segments, 0)).indices
    ordered = tf.gather(segments, order)
    totals = _scan(combine, tf.expand_dims(tf.gather(values, order), 0), ordered)
    last = tf.searchsorted(tf.expand_dims(ordered, 0), tf.expand_dims(tf.range(size), 0), "right")[0] - 1
    return reshape(tf.gather(totals, last, axis=1), [size, *behind])
