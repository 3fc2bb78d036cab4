"""Ops that read or write by an index tensor."""

import tensorflow as tf

from tfops.core.arguments import are_indices, read_axis, read_index, read_tensor
from tfops.core.checks import check, checked, is_trusted_index
from tfops.core.primitives import at_least_1d, cut, elements_at, flat_positions, flattened, reshape, slices_at, tiled
from tfops.core.ranges import as_int32
from tfops.core.scattering import added_at, written_at
from tfops.core.sizes import Size, all_of, any_of, equal, maximum, minimum, product, select, size_of, sizes_of, surely
from tfops.ops.composite import builtin
from tfops.ops.composite.roles import Data, Fill, Index


@builtin()
def gather(input: Data, dim: int, index: Index, *, sparse_grad: bool = False) -> tf.Tensor:
    """Read `input` at `index` along `dim` and at the index's own position on the other axes, as `torch.gather` does.

    Args:
        input: The tensor to read.
        dim: The axis that the indices address.
        index: Of the input's rank, and no larger on the other axes. It does not broadcast. The result has its shape.
        sparse_grad: Has no effect: the gradient has the same values, and is always dense.

    >>> tfops.gather([[1, 2], [3, 4]], 1, [[1], [0]]).numpy().tolist()
    [[2], [3]]
    """
    x, positions = at_least_1d(input), _read_positions(index)
    axis = read_axis(dim, x.shape.rank)
    sizes = sizes_of(positions)
    if surely(equal(product(sizes), 0)):
        return _nothing(x, sizes)
    flat = _targets(at_least_1d(positions), x, axis)
    return reshape(elements_at(x, flat), sizes)


@builtin()
def take_along_dim(input: Data, indices: Index, dim: int | None = None) -> tf.Tensor:
    """`gather` with broadcasting on the other axes, as `torch.take_along_dim`.

    Args:
        input: The tensor to read.
        indices: Of the input's rank. Along a `dim` they wrap around, as they do in PyTorch.
        dim: The axis. Without one, both tensors are flattened and no index wraps.

    >>> tfops.take_along_dim([[1, 2], [3, 4]], [[-1]], 1).numpy().tolist()
    [[2], [4]]
    """
    index = read_index(indices, "indices")
    if dim is None:
        x, index = flattened(input), flattened(index)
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
    return reshape(elements_at(input, flat), sizes_of(index))


@builtin()
def index_select(input: Data, dim: int, index: Index) -> tf.Tensor:
    """The slices along `dim` that a vector of indices names, as `torch.index_select`.

    Args:
        input: The tensor to read.
        dim: The axis that the indices address.
        index: A vector of positions along that axis.

    >>> tfops.index_select([[1, 2], [3, 4]], 1, [1, 1, 0]).numpy().tolist()
    [[2, 2, 1], [4, 4, 3]]
    """
    x, positions = at_least_1d(input), at_least_1d(read_index(index, "index"))
    axis = read_axis(dim, x.shape.rank)
    check(positions.shape.rank == 1, "`index` must be a vector", IndexError)
    if input.shape.rank == 0:
        check(equal(size_of(positions, 0), 1), "`index` into a scalar must hold one value")
    result = _selected(x, axis, positions, "index")
    return result if input.shape.rank else reshape(result, [])


@builtin()
def scatter(input: Data, dim: int, index: Index, src: Fill = None, *, value: Fill = None) -> tf.Tensor:
    """A copy of `input` with `src` written where `gather` would read, as `torch.scatter`.

    Args:
        input: The tensor to start from.
        dim: The axis that the indices address.
        index: As for `gather`. Where indices repeat, the last one wins, and it alone gets the gradient.
        src: A tensor at least as large as the index, or a scalar.
        value: A scalar, in place of `src`.

    >>> tfops.scatter([0, 0, 0], 0, [2, 0], [5, 6]).numpy().tolist()
    [6, 0, 5]
    """
    check((src is None) != (value is None), "give either `src` or `value`", TypeError)
    check(value is None or value.shape.rank == 0, "`value` must be a scalar")
    source: tf.Tensor = src if value is None else value
    x, positions = at_least_1d(input), at_least_1d(_read_positions(index))
    axis = read_axis(dim, x.shape.rank)
    if surely(equal(product(sizes_of(positions)), 0)):
        return input
    check(source.dtype == x.dtype, "`src` must have the dtype of the input", TypeError)
    targets = _targets(positions, x, axis)
    if source.shape.rank > 0:
        _check_source(source, positions)
        source = _corner(source, sizes_of(positions))
    return reshape(written_at(x, targets, source, axis), sizes_of(input))


@builtin()
def scatter_add(input: Data, dim: int, index: Index, src: Data) -> tf.Tensor:
    """A copy of `input` with `src` added where `gather` would read, in PyTorch's order, as `torch.scatter_add`.

    Args:
        input: The tensor to start from.
        dim: The axis that the indices address.
        index: As for `gather`.
        src: A tensor at least as large as the index.

    >>> tfops.scatter_add([1, 1], 0, [1, 1], [5, 6]).numpy().tolist()
    [1, 12]
    """
    x, source, positions = at_least_1d(input), at_least_1d(src), at_least_1d(_read_positions(index))
    axis = read_axis(dim, x.shape.rank)
    check(x.dtype != tf.string, "`input` must hold numbers", TypeError)
    if surely(equal(product(sizes_of(positions)), 0)):
        return input
    check(source.dtype == x.dtype, "`src` must have the dtype of the input", TypeError)
    targets = _targets(positions, x, axis)
    _check_source(source, positions)
    return reshape(added_at(x, targets, _corner(source, sizes_of(positions))), sizes_of(input))


def _read_positions(index: Index) -> tf.Tensor:
    """The index of a gather or a scatter. PyTorch does not look at the dtype of an empty one."""
    shape = tf.TensorShape(getattr(index, "shape", None))
    if shape.rank and 0 in shape.as_list():
        index = tf.cast(read_tensor(index, "index"), tf.int32)
    return read_index(index, "index")


def _nothing(x: tf.Tensor, sizes: list[Size]) -> tf.Tensor:
    """An empty result that still passes a gradient of zeros."""
    return reshape(cut(flattened(x), 0, 0, 0), sizes)


def _checked_by(values: Size, index: tf.Tensor, x: tf.Tensor, axis: int, name: str) -> Size:
    """The values, made to depend on the check that the index is in range for that axis."""
    if is_trusted_index(index):
        return values
    return checked(values, are_indices(index, size_of(x, axis)), f"`{name}` is out of range for its axis", IndexError)


def _selected(x: tf.Tensor, axis: int, index: tf.Tensor, name: str) -> tf.Tensor:
    return slices_at(x, axis, _checked_by(as_int32(index), index, x, axis, name))


def _targets(index: tf.Tensor, x: tf.Tensor, axis: int) -> tf.Tensor:
    """What each element of the index addresses in the flattened `x`, once it is known to fit."""
    check(index.shape.rank == x.shape.rank, "`index` must have the rank of the input")
    given, sizes = sizes_of(index), sizes_of(x)
    fits = all_of(*(given[other] <= sizes[other] for other in range(len(sizes)) if other != axis))
    check(any_of(fits, equal(product(given), 0)), "`index` must not be larger than the input, apart from `dim`")
    # Only the first position depends on the check, which spares a pass over the whole index.
    first = _checked_by(0, index, x, axis, "index")
    return flat_positions(as_int32(index), sizes, axis, first=first)


def _check_source(source: tf.Tensor, index: tf.Tensor) -> None:
    check(source.shape.rank == index.shape.rank, "`src` must have the rank of `index`")
    given = sizes_of(index)
    fits = all_of(*(length <= size for length, size in zip(given, sizes_of(source), strict=True)))
    check(any_of(fits, equal(product(given), 0)), "`index` must not be larger than `src`")


def _corner(source: tf.Tensor, sizes: list[Size]) -> tf.Tensor:
    """The part of the source that an index of these sizes uses. An empty index may be longer on other axes."""
    for axis, length in enumerate(sizes):
        source = cut(source, axis, 0, minimum(length, size_of(source, axis)))
    return source
