"""Ops that cut a tensor along one axis."""

import itertools

import tensorflow as tf

from tfops.core.arguments import is_scalar, read_axis, read_int, read_size, read_sizes
from tfops.core.checks import check, checked
from tfops.core.primitives import cut, pieces, reshape
from tfops.core.sizes import (
    Size,
    all_of,
    any_of,
    ceil_divide,
    equal,
    known,
    maximum,
    minimum,
    replaced,
    select,
    sizes_of,
    surely,
    wide,
)
from tfops.ops.composite import builtin
from tfops.ops.composite.masks import moved
from tfops.ops.composite.roles import Amount, Amounts, Data, Pieces


@builtin(aliases={"split_size": "split_size_or_sections"})
def split(tensor: Data, split_size_or_sections: Amounts, dim: int = 0, *, num: int | None = None) -> Pieces:
    """Cut into pieces of a given size, or of each size in a list, as `torch.split` does.

    Args:
        tensor: The tensor to cut.
        split_size_or_sections: The size of each piece (the last may be smaller), or a list of sizes.
        dim: The axis.
        num: The number of pieces. A graph needs it where the sizes do not tell it while tracing.

    >>> [piece.numpy().tolist() for piece in tfops.split([1, 2, 3, 4, 5], 2)]
    [[1, 2], [3, 4], [5]]
    """
    name = "split_size_or_sections"
    axis = read_axis(dim, tensor.shape.rank)
    if not is_scalar(split_size_or_sections):
        if num is not None and getattr(split_size_or_sections, "shape", None) == [None]:
            split_size_or_sections = reshape(split_size_or_sections, [read_int(num, "num")])
        lengths = read_sizes(split_size_or_sections, name)
        _settled_count(len(lengths), num)
        return _split_by_lengths(tensor, axis, lengths, name)
    length, size = sizes_of(tensor)[axis], read_size(split_size_or_sections, name)
    check(any_of(size > 0, all_of(equal(size, 0), equal(length, 0))), f"`{name}` must be positive")
    count = maximum(ceil_divide(length, maximum(size, 1)), 1)
    return _split_evenly(tensor, axis, size, _settled_count(count, num))


@builtin()
def split_with_sizes(input: Data, split_sizes: Amounts, dim: int = 0) -> Pieces:
    """Cut into pieces of the listed sizes, as `torch.split_with_sizes` does.

    Args:
        input: The tensor to cut.
        split_sizes: The size of each piece. They add up to the length of the axis.
        dim: The axis.

    >>> [piece.numpy().tolist() for piece in tfops.split_with_sizes([1, 2, 3], [1, 2])]
    [[1], [2, 3]]
    """
    axis = read_axis(dim, input.shape.rank)
    return _split_by_lengths(input, axis, read_sizes(split_sizes, "split_sizes"), "split_sizes")


@builtin()
def split_with_sizes_copy(input: Data, split_sizes: Amounts, dim: int = 0) -> Pieces:
    """The same as `split_with_sizes`: TensorFlow has no views.

    Args:
        input: The tensor to cut.
        split_sizes: The size of each piece. They add up to the length of the axis.
        dim: The axis.

    >>> [piece.numpy().tolist() for piece in tfops.split_with_sizes_copy([1, 2, 3], [2, 1])]
    [[1, 2], [3]]
    """
    axis = read_axis(dim, input.shape.rank)
    return _split_by_lengths(input, axis, read_sizes(split_sizes, "split_sizes"), "split_sizes")


@builtin()
def chunk(input: Data, chunks: Amount, dim: int = 0, *, num: int | None = None) -> Pieces:
    """Cut into at most `chunks` pieces of equal size (the last may be smaller), as `torch.chunk` does.

    Args:
        input: The tensor to cut.
        chunks: The most pieces there may be.
        dim: The axis.
        num: The number of pieces, where the length is unknown while tracing. By default there must be `chunks`.

    >>> [piece.numpy().tolist() for piece in tfops.chunk([1, 2, 3, 4, 5, 6], 4)]
    [[1, 2], [3, 4], [5, 6]]
    """
    axis = read_axis(dim, input.shape.rank)
    length, most = sizes_of(input)[axis], read_size(chunks, "chunks")
    check(most > 0, "`chunks` must be positive")
    size = ceil_divide(length, most)
    count = select(equal(length, 0), most, ceil_divide(length, maximum(size, 1)))
    if num is None and known(most) and not known(count):
        num = most
    return _split_evenly(input, axis, size, _settled_count(count, num))


@builtin(aliases=dict.fromkeys(["sections", "indices", "tensor_indices_or_sections"], "indices_or_sections"))
def tensor_split(input: Data, indices_or_sections: Amounts, dim: int = 0) -> Pieces:
    """Cut into a number of nearly equal pieces, or at the listed indices, as `torch.tensor_split` does.

    Args:
        input: The tensor to cut.
        indices_or_sections: The number of pieces, or a list of the positions before which to cut.
        dim: The axis.

    >>> [piece.numpy().tolist() for piece in tfops.tensor_split([1, 2, 3, 4], 3)]
    [[1, 2], [3], [4]]
    """
    name = "indices_or_sections"
    axis = read_axis(dim, input.shape.rank)
    length = sizes_of(input)[axis]
    if is_scalar(indices_or_sections):
        count = read_int(indices_or_sections, name)
        check(count > 0, f"`{name}` must be positive")
        return pieces(input, axis, [ceil_divide(maximum(length - piece, 0), count) for piece in range(count)])
    indices = read_sizes(indices_or_sections, name)
    bounds = [0, *(select(i < 0, maximum(i + length, 0), minimum(i, length)) for i in indices), length]
    spans = [(start, maximum(stop - start, 0)) for start, stop in itertools.pairwise(bounds)]
    if all(surely(start <= stop) for start, stop in itertools.pairwise(bounds)):
        return pieces(input, axis, [size for _, size in spans])
    return tuple(cut(input, axis, start, size) for start, size in spans)


@builtin(masks=moved(axis="dim"))
def unbind(input: Data, dim: int = 0, *, num: int | None = None) -> Pieces:
    """Every slice along `dim`, without that axis, as `torch.unbind` gives them.

    Args:
        input: The tensor to cut.
        dim: The axis.
        num: The number of slices. A graph needs it where the length is unknown while tracing.

    >>> [piece.numpy().tolist() for piece in tfops.unbind([[1, 2], [3, 4]], 1)]
    [[1, 3], [2, 4]]
    """
    sizes = sizes_of(input)
    axis = read_axis(dim, len(sizes))
    count = _settled_count(sizes[axis], num)
    if count == 0:
        return ()
    x = input if known(sizes[axis]) else reshape(input, replaced(sizes, axis, count))
    return tuple(tf.unstack(x, count, axis))


@builtin()
def narrow(input: Data, dim: int, start: Amount, length: Amount) -> tf.Tensor:
    """A run of slices along `dim`, as `torch.narrow` gives it. Unlike slicing, it never clamps.

    Args:
        input: The tensor to cut.
        dim: The axis.
        start: The first slice. A negative one counts from the end.
        length: The number of slices.

    >>> tfops.narrow([1, 2, 3, 4], 0, -3, 2).numpy().tolist()
    [2, 3]
    """
    axis = read_axis(dim, input.shape.rank)
    size = sizes_of(input)[axis]
    first, count = read_size(start, "start", is_data=True), read_size(length, "length")
    check(all_of(count >= 0, count <= size), "`length` must lie between 0 and the size of the axis")
    position = select(first < 0, first + size, first)
    fits = all_of(position >= 0, position <= size - count)
    problem = "`start` and `length` reach outside the axis"
    if known(first):
        check(fits, problem, IndexError)
        return cut(input, axis, position, count)
    return cut(input, axis, checked(position, fits, problem, IndexError), count)


def _settled_count(count: Size, num: int | None) -> int:
    """The number of outputs, which a graph cannot leave open."""
    if num is None:
        check(known(count), "the number of pieces is unknown while tracing; give it as `num=`")
        return count
    wanted = read_int(num, "num")
    problem = f"the axis does not make {wanted} pieces; set `num` to their number"
    check(all_of(wanted >= 0, equal(count, wanted)), problem)
    return wanted


def _split_evenly(x: tf.Tensor, axis: int, size: Size, count: int) -> tuple[tf.Tensor, ...]:
    check(count > 0, "`num` must be positive")
    return pieces(x, axis, [*[size] * (count - 1), sizes_of(x)[axis] - size * (count - 1)])


def _split_by_lengths(x: tf.Tensor, axis: int, lengths: list[Size], name: str) -> tuple[tf.Tensor, ...]:
    check(all_of(*(length >= 0 for length in lengths)), f"`{name}` must not be negative")
    check(equal(sum(map(wide, lengths)), wide(sizes_of(x)[axis])), f"`{name}` must add up to the size of the axis")
    return pieces(x, axis, lengths)
