"""Ops that read or write by an index tensor."""

import tensorflow as tf

from tfops.core.arguments import are_indices, read_axis, read_index
from tfops.core.checks import check, checked, is_trusted_index
from tfops.core.primitives import cut, flat_positions, lookup, reshape, slices_at, tiled
from tfops.core.sizes import (
    Size,
    all_of,
    any_of,
    equal,
    maximum,
    product,
    select,
    size_of,
    sizes_of,
    surely,
)
from tfops.ops.composite import builtin
from tfops.ops.composite.roles import Data, Fill, Index

_FLOAT32_INTEGERS = 2**24


@builtin()
def gather(input: Data, dim: int, index: Index) -> tf.Tensor:
    """Read `input` at `index` along `dim` and at the index's own position on the other axes, as `torch.gather` does.

    The index has the input's rank, may be smaller on any axis, and does not broadcast. The result has its shape.
    """
    x, positions = _at_least_1d(input), read_index(index, "index")
    axis = read_axis(dim, x.shape.rank)
    sizes = sizes_of(positions)
    if surely(equal(product(sizes), 0)):
        return _nothing(x, sizes)
    flat = _targets(_at_least_1d(positions), x, axis)
    return reshape(lookup(x, [product(sizes_of(x))], flat), sizes)


@builtin()
def take_along_dim(input: Data, indices: Index, dim: int | None = None) -> tf.Tensor:
    """`gather` with broadcasting on the other axes, as `torch.take_along_dim`.

    Along a `dim`, indices wrap around as they do in PyTorch. Without one, both tensors are flattened and none wraps.
    """
    index = read_index(indices, "indices")
    if dim is None:
        x, index = (reshape(tensor, [product(sizes_of(tensor))]) for tensor in (input, index))
        return _selected(x, 0, index, "indices")
    check(index.shape.rank == input.shape.rank, "`indices` must have the rank of the input")
    axis, sizes = read_axis(dim, input.shape.rank), sizes_of(input)
    multiples: list[Size] = []
    for other, (size, given) in enumerate(zip(sizes, sizes_of(index), strict=True)):
        fits = other == axis or any_of(equal(size, given), equal(size, 1), equal(given, 1))
        check(fits, "`indices` must broadcast with the input on every axis but `dim`")
        multiples.append(1 if other == axis else select(equal(given, 1), size, 1))
    # The second remainder undoes the first one's sign in runtimes that round towards zero.
    period = tf.cast(maximum(sizes[axis], 1), index.dtype)
    index = tiled(tf.cast((index % period + period) % period, tf.int32), multiples)
    check(any_of(sizes[axis] > 0, equal(product(sizes_of(index)), 0)), "`indices` point into an empty axis", IndexError)
    flat = flat_positions(index, sizes, axis, stretch=True)
    return reshape(lookup(input, [product(sizes)], flat), sizes_of(index))


@builtin()
def index_select(input: Data, dim: int, index: Index) -> tf.Tensor:
    """The slices along `dim` that a vector of indices names, as `torch.index_select`."""
    x, positions = _at_least_1d(input), _at_least_1d(read_index(index, "index"))
    axis = read_axis(dim, x.shape.rank)
    check(positions.shape.rank == 1, "`index` must be a vector", IndexError)
    if input.shape.rank == 0:
        check(equal(size_of(positions, 0), 1), "`index` into a scalar must hold one value")
    result = _selected(x, axis, positions, "index")
    return result if input.shape.rank else reshape(result, [])


@builtin()
def scatter(input: Data, dim: int, index: Index, src: Fill = None, *, value: Fill = None) -> tf.Tensor:
    """A copy of `input` with `src` written where `gather` would read, as `torch.scatter`.

    The source is a tensor at least as large as the index, or a scalar (`src` or `value`). Where indices repeat, the
    last one wins, and it alone gets the gradient.
    """
    check((src is None) != (value is None), "give either `src` or `value`", TypeError)
    check(value is None or value.shape.rank == 0, "`value` must be a scalar")
    source: tf.Tensor = src if value is None else value
    x, positions = _at_least_1d(input), _at_least_1d(read_index(index, "index"))
    axis, sizes = read_axis(dim, x.shape.rank), sizes_of(x)
    if surely(equal(product(sizes_of(positions)), 0)):
        return input
    check(source.dtype == x.dtype, "`src` must have the dtype of the input", TypeError)
    targets = _targets(positions, x, axis)
    if source.shape.rank == 0:
        return _overwritten(input, _written(targets, product(sizes)), source)

    # Scatter nodes multiply by a mask and add up repeats in LiteRT, so find each target's last writer and gather.
    _check_source(source, positions)
    writer = _last_writers(targets, sizes_of(positions), axis, product(sizes))
    from_source = product(sizes) + flat_positions(reshape(writer, sizes), sizes_of(source), axis)
    both = tf.concat([reshape(tensor, [product(sizes_of(tensor))]) for tensor in (x, source)], 0)
    chosen = tf.where(writer >= 0, from_source, tf.range(product(sizes)))
    return reshape(lookup(both, sizes_of(both), chosen, once=True), sizes_of(input))


@builtin()
def scatter_add(input: Data, dim: int, index: Index, src: Data) -> tf.Tensor:
    """A copy of `input` with `src` added where `gather` would read, in PyTorch's order, as `torch.scatter_add`."""
    x, source, positions = _at_least_1d(input), _at_least_1d(src), _at_least_1d(read_index(index, "index"))
    axis, sizes = read_axis(dim, x.shape.rank), sizes_of(x)
    check(x.dtype != tf.string, "`input` must hold numbers", TypeError)
    if surely(equal(product(sizes_of(positions)), 0)):
        return input
    check(source.dtype == x.dtype, "`src` must have the dtype of the input", TypeError)
    targets = _targets(positions, x, axis)
    _check_source(source, positions)
    for other, length in enumerate(sizes_of(positions)):
        source = cut(source, other, 0, tf.minimum(length, sizes_of(source)[other]) if tf.is_tensor(length) else length)

    # Each sum starts from the input's element, so that it rounds as PyTorch's does.
    count = product(sizes)
    terms = tf.concat([reshape(x, [count]), reshape(source, sizes_of(targets))], 0)
    terms = tf.cast(terms, tf.int32) if x.dtype == tf.bool else terms
    sums = tf.cast(tf.math.unsorted_segment_sum(terms, tf.concat([tf.range(count), targets], 0), count), x.dtype)
    if x.dtype.is_integer or x.dtype.is_bool:
        return reshape(sums, sizes_of(input))
    return _overwritten(input, _written(targets, count), sums)  # A sum from zero would lose an untouched -0.0.


def _at_least_1d(x: tf.Tensor) -> tf.Tensor:
    return x if x.shape.rank else reshape(x, [1])


def _nothing(x: tf.Tensor, sizes: list[Size]) -> tf.Tensor:
    """An empty result that still passes a gradient of zeros."""
    return reshape(cut(reshape(x, [product(sizes_of(x))]), 0, 0, 0), sizes)


def _checked_by(values: Size, index: tf.Tensor, x: tf.Tensor, axis: int, name: str) -> Size:
    """The values, made to depend on the check that the index is in range for that axis."""
    if is_trusted_index(index):
        return values
    return checked(values, are_indices(index, size_of(x, axis)), f"`{name}` is out of range for its axis", IndexError)


def _selected(x: tf.Tensor, axis: int, index: tf.Tensor, name: str) -> tf.Tensor:
    return slices_at(x, axis, _checked_by(tf.cast(index, tf.int32), index, x, axis, name))


def _targets(index: tf.Tensor, x: tf.Tensor, axis: int) -> tf.Tensor:
    """What each element of the index addresses in the flattened `x`, once it is known to fit."""
    check(index.shape.rank == x.shape.rank, "`index` must have the rank of the input")
    given, sizes = sizes_of(index), sizes_of(x)
    fits = all_of(*(given[other] <= sizes[other] for other in range(len(sizes)) if other != axis))
    check(any_of(fits, equal(product(given), 0)), "`index` must not be larger than the input, apart from `dim`")
    # The check rides on the first position, which spares a pass over the whole index.
    first = _checked_by(0, index, x, axis, "index")
    return flat_positions(tf.cast(index, tf.int32), sizes, axis, first=first)


def _check_source(source: tf.Tensor, index: tf.Tensor) -> None:
    check(source.shape.rank == index.shape.rank, "`src` must have the rank of `index`")
    given = sizes_of(index)
    fits = all_of(*(length <= size for length, size in zip(given, sizes_of(source), strict=True)))
    check(any_of(fits, equal(product(given), 0)), "`index` must not be larger than `src`")


def _written(targets: tf.Tensor, count: Size) -> tf.Tensor:
    return tf.math.unsorted_segment_sum(tf.ones_like(targets), targets, count) > 0


def _overwritten(x: tf.Tensor, where: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    sizes = sizes_of(x)
    return reshape(tf.where(where, values, reshape(x, [product(sizes)])), sizes)


def _last_writers(targets: tf.Tensor, index_sizes: list[Size], axis: int, count: Size) -> tf.Tensor:
    """For each of `count` elements, the last position along the index's axis that writes it, or -1."""
    length = index_sizes[axis]
    # tf2onnx takes a segment maximum only of floats, and LiteRT has none of float64.
    dtype = tf.float64 if surely(length > _FLOAT32_INTEGERS) else tf.float32
    limit = f"an `index` of unknown size must not be longer than {_FLOAT32_INTEGERS} along `dim`"
    check(dtype == tf.float64 or length <= _FLOAT32_INTEGERS, limit, always=True)
    along = reshape(tf.cast(tf.range(length), dtype), [1, length, 1])
    along = tiled(along, [product(index_sizes[:axis]), 1, product(index_sizes[axis + 1 :])])
    last = tf.math.unsorted_segment_max(reshape(along, sizes_of(targets)), targets, count)
    return tf.cast(tf.maximum(last, -1), tf.int32)
