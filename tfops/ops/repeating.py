"""Ops that copy elements: repeat_interleave, its batched form, tile and expand."""

from typing import Any

import tensorflow as tf

from tfops.core.arguments import Integer, Integers, is_scalar, read_axis, read_index, read_size, read_sizes, within
from tfops.core.checks import MAX_SIZE, check, check_length, checked, size_checks
from tfops.core.primitives import (
    around,
    broadcast,
    flattened,
    joined,
    lookup,
    repeated,
    reshape,
    take,
    tiled,
    with_rank,
)
from tfops.core.sizes import (
    Size,
    all_of,
    any_of,
    equal,
    known,
    maximum,
    product,
    replaced,
    select,
    sizes_of,
    surely,
    wide,
)
from tfops.ops.composite import builtin
from tfops.ops.composite.aliases import with_aliases
from tfops.ops.composite.masks import moved
from tfops.ops.composite.op import Arguments, MaskOf, Op
from tfops.ops.composite.roles import Amounts, Data, Index, OptionalAmount, OptionalIndex

_BAD_COUNT = f"`repeats` must not be negative or exceed {MAX_SIZE}"


def _repeated_mask(op: Op, arguments: Arguments, mask_of: MaskOf) -> tf.Tensor | None:
    """Without `repeats`, the input holds counts, and none of its steps reaches the result."""
    return None if arguments.get("repeats") is None else moved()(op, arguments, mask_of)


@builtin(masks=_repeated_mask, aliases={"repeats": "input"})
def repeat_interleave(
    input: Data, repeats: OptionalIndex = None, dim: int | None = None, *, output_size: OptionalAmount = None
) -> tf.Tensor:
    """Repeat each slice along `dim` in place, as `torch.repeat_interleave` does.

    Args:
        input: The tensor to repeat. Without `repeats`, it holds the counts, and their indices are repeated.
        repeats: One count for all slices, or a count for each.
        dim: The axis. By default the input is flattened.
        output_size: The length of the result along `dim`. If the counts are a tensor, it keeps that length known,
            which also lets XLA compile once for all counts.

    >>> tfops.repeat_interleave([1, 2, 3], [2, 0, 1]).numpy().tolist()
    [1, 1, 3]
    """
    total = None if output_size is None else _read_length(output_size)
    if repeats is None:
        counts = read_index(input, "input")
        check(counts.shape.rank == 1 and dim is None, "without `repeats`, `input` must be a vector of counts")
        return tf.cast(_sources(counts, total), counts.dtype)

    x = flattened(input) if dim is None else input
    axis = 0 if dim is None else read_axis(dim, x.shape.rank)
    length = sizes_of(x)[axis]
    counts = read_index(repeats, "repeats")
    check(counts.shape.rank <= 1, "`repeats` must be a scalar or a vector")
    if counts.shape.num_elements() == 1:
        static = tf.get_static_value(counts)
        count = read_size(reshape(counts, []) if static is None else static.item(), "repeats", is_data=True)
        check(any_of(count >= 0, equal(length, 0)), _BAD_COUNT, always=True)
        count = maximum(count, 0)
        if known(length) or not surely(count <= 1):
            check_length(wide(length) * wide(count), always=True)
        if total is None:
            return repeated(x, axis, count)
        check(equal(length * count, total), "`output_size` must equal the sum of the repeats", always=True)
        return reshape(repeated(x, axis, count), replaced(sizes_of(x), axis, total))

    (given,) = sizes_of(counts)
    check(any_of(equal(given, length), equal(given, 1)), "`repeats` must hold one count, or one for each slice")
    if not known(given):
        counts = tiled(counts, [select(equal(given, 1), length, 1)])
    return take(x, {axis: _sources(counts, total)})


@builtin()
def batch_repeat_interleave(
    input: Data, repeats: Index, dim: int = 1, *, output_size: OptionalAmount = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Repeat each step of each row by its own count: the length regulator of FastSpeech.

    Args:
        input: A batch of rows, with the steps along `dim`.
        repeats: The counts, of shape `(batch, steps)`.
        dim: The axis of the steps.
        output_size: The length of the result along `dim`; by default that of the longest row. A longer row is an
            error. With it, XLA compiles once for all counts.

    Returns:
        The rows, padded at their ends with zeros, and the length of each in the dtype of `repeats`.

    >>> [y.numpy().tolist() for y in tfops.batch_repeat_interleave([[1, 2], [3, 4]], [[2, 1], [0, 2]])]
    [[[1, 1, 2], [4, 4, 0]], [3, 2]]
    """
    sizes = sizes_of(input)
    axis = read_axis(dim, len(sizes))
    check(axis > 0, "`dim` must not be the batch axis")
    counts = read_index(repeats, "repeats")
    check(counts.shape.rank == 2, "`repeats` must have the shape (batch, steps)")
    batch, steps = sizes[0], sizes[axis]
    for given, wanted in zip(sizes_of(counts), (batch, steps), strict=True):
        check(equal(given, wanted), "`repeats` must have the shape (batch, steps)")

    lengths = tf.reduce_sum(tf.cast(counts, tf.int64), 1)
    valid, narrow = within(counts, 0, MAX_SIZE), tf.cast(counts, tf.int32)
    if output_size is None:
        static = tf.get_static_value(counts)
        longest = tf.reduce_max(lengths) if static is None else int(static.sum(1, dtype="int64").max(initial=0))
        check(valid, _BAD_COUNT, always=True)
        check_length(longest, always=True)
        total = longest if known(longest) else tf.cast(tf.maximum(longest, 0), tf.int32)
    else:
        total = _read_length(output_size)
        problem = "`repeats` must not be negative, nor add up to more than `output_size` in any row"
        narrow = checked(narrow, all_of(valid, within(lengths, 0, total)), problem)

    # Past its length a row reads step number `steps`, which is a step of zeros joined to the input.
    x = joined([input, tf.zeros(replaced(sizes, axis, 1), input.dtype)], axis)
    outer, _, inner = around(sizes, axis)
    starts = reshape(tf.range(outer) * (steps + 1), [batch, product(sizes[1:axis]), 1])
    index = starts + tf.expand_dims(_steps_reached(narrow, total), 1)
    padded = lookup(x, [product([outer, steps + 1]), inner], index)
    return reshape(padded, replaced(sizes, axis, total)), tf.cast(lengths, counts.dtype)


@with_aliases
def tile(input: Data, dims: Integer | Integers, *more_dims: Integer) -> tf.Tensor:
    """Repeat the whole tensor along each axis, as `torch.tile` does.

    Args:
        input: The tensor to repeat. It gains leading axes if `dims` is longer than its shape.
        dims: The number of copies along each of the last axes.
        *more_dims: The rest of `dims`, if they are given one by one as in `Tensor.tile`.

    >>> tfops.tile([1, 2], 2, 2).numpy().tolist()
    [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    return _tile(input, _listed((dims, *more_dims)))


@builtin()
def _tile(input: Data, dims: Amounts) -> tf.Tensor:
    multiples = read_sizes(dims, "dims")
    x = with_rank(input, len(multiples))
    multiples = [1] * (x.shape.rank - len(multiples)) + multiples
    for size, multiple in zip(sizes_of(x), multiples, strict=True):
        check(multiple >= 0, "`dims` must not be negative")
        if not surely(multiple <= 1):
            check_length(wide(size) * wide(multiple))
    return tiled(x, multiples)


@with_aliases
def expand(input: Data, *sizes: Integer | Integers, size: Integers | None = None, implicit: bool = False) -> tf.Tensor:
    """Stretch axes of size 1 and add leading axes, as `Tensor.expand` does.

    Args:
        input: The tensor to stretch.
        *sizes: The new shape, as a list or one by one. A size of -1 keeps its axis as it is.
        size: The same list, by keyword.
        implicit: Has no effect, as in PyTorch.

    >>> tfops.expand([[1], [2]], -1, 2).numpy().tolist()
    [[1, 1], [2, 2]]
    """
    if sizes and size is not None:
        raise TypeError("tfops.expand: give the sizes either by position or as `size`")
    return _expand(input, _listed(sizes) if size is None else size)


def _listed(given: tuple[Any, ...]) -> Any:
    """Integers that came as one list, or one by one."""
    return given[0] if len(given) == 1 and not is_scalar(given[0]) else given


@builtin()
def _expand(input: Data, size: Amounts) -> tf.Tensor:
    wanted = read_sizes(size, "size")
    check(len(wanted) >= input.shape.rank, "`size` must have an entry for each axis of the input")
    added = len(wanted) - input.shape.rank
    _check_expansion(input, wanted)
    result_sizes = wanted[:added]
    for have, want in zip(sizes_of(input), wanted[added:], strict=True):
        cannot_stretch = known(have) and have != 1
        result_sizes.append(have if cannot_stretch else select(want < 0, have, want))
    return broadcast(input, result_sizes)


@size_checks
def _check_expansion(x: tf.Tensor, wanted: list[Size]) -> None:
    added = len(wanted) - x.shape.rank
    valid = all_of(*(want >= (0 if axis < added else -1) for axis, want in enumerate(wanted)))
    check(valid, "`size` must not be negative, but for -1 on an existing axis")
    pairs = zip(sizes_of(x), wanted[added:], strict=True)
    fits = all_of(*(any_of(equal(want, -1), equal(want, have), equal(have, 1)) for have, want in pairs))
    check(fits, "`size` can only stretch an axis of size 1")


def _read_length(output_size: Integer) -> Size:
    total = read_size(output_size, "output_size")
    check(total >= 0, "`output_size` must not be negative")
    return total


def _sources(counts: tf.Tensor, total: Size | None) -> tf.Tensor:
    """For each position of the result, the slice that it copies. tf.repeat would build n x max(counts) of them."""
    static = tf.get_static_value(counts)
    valid, narrow = within(counts, 0, MAX_SIZE), tf.cast(counts, tf.int32)
    summed = tf.reduce_sum(tf.cast(counts, tf.int64)) if static is None else int(static.sum(dtype="int64"))
    if total is None:
        check(valid, _BAD_COUNT, always=True)
        check_length(summed, always=True)
        total = summed if known(summed) else tf.cast(summed, tf.int32)
    else:
        problem = "`repeats` must not be negative, and must add up to `output_size`"
        narrow = checked(narrow, all_of(valid, equal(summed, wide(total))), problem)
    return reshape(_steps_reached(tf.expand_dims(narrow, 0), total), [total])


def _steps_reached(counts: tf.Tensor, total: Size) -> tf.Tensor:
    """For each row of counts and each position below `total`, how many of the row's steps end at or before it."""
    rows, steps = sizes_of(counts)
    ends = tf.cumsum(counts, 1)
    if not surely(equal(rows, 1)):
        ends += tf.expand_dims(tf.range(rows) * (total + 1), 1)
    ends = reshape(ends, [product([rows, steps])])
    ending = tf.math.unsorted_segment_sum(tf.ones_like(ends), ends, product([rows, total + 1]))
    return tf.slice(tf.cumsum(reshape(ending, [rows, total + 1]), 1), [0, 0], [rows, total])
