"""Rules that every device needs to read and write at indices. All become gathers by a vector that is in range."""

import functools
import math
from collections.abc import Iterable

import numpy as np

from tfops.targets.litert.building import (
    add,
    binary,
    concatenate,
    constant,
    cut,
    gather,
    integers,
    is_scaled_by_channel,
    multiply,
    positions,
    product,
    reduce,
    remade,
    reshape,
    select,
    transpose,
    with_size,
    zero_of,
)
from tfops.targets.litert.devices.rules.failing import within
from tfops.targets.litert.rewriting import Fail, Results, rule
from tfops.targets.litert.subgraph import Op, Tensor

MOST_COMPARED = 2**24
"""A scatter compares each place with each index, for each element of a row."""


@rule("GATHER", checks=True)
def gather_by_vector(op: Op, fail: Fail) -> Results:
    x, given = op.inputs
    axis = op.options.axis % x.rank
    batch_axes = op.options.batchDims % (given.rank + 1)
    if given.dtype != np.int32 or (batch_axes and is_scaled_by_channel(x)):
        return None
    index = within(given, (0, x.size(axis) - 1), fail)
    if batch_axes:
        return reshape(gathered_in_batches(x, index, axis, batch_axes), op.output.shape)
    if index is given and index.rank == 1:
        return None
    rows = remade(op, [x, reshape(index, [product(index.shape)])], with_size(x.shape, axis, product(index.shape)))
    return reshape(rows, op.output.shape)


def gathered_in_batches(x: Tensor, index: Tensor, axis: int, batch_axes: int) -> Tensor:
    batch, between = math.prod(x.sizes[:batch_axes]), math.prod(x.sizes[batch_axes:axis])
    length, after = x.sizes[axis], math.prod(x.sizes[axis + 1 :])
    starts = constant(np.arange(batch * between).reshape(batch, between, 1) * length)
    places = add(reshape(index, [batch, 1, index.count // batch]), starts)
    return gather(reshape(x, [batch * between * length, after]), reshape(places, [places.count]), 0)


@rule("GATHER_ND", checks=True)
def gather_by_coordinates(op: Op, fail: Fail) -> Results:
    x, coordinates = op.inputs
    depth = coordinates.size(-1)
    rows = reshape(x, [math.prod(x.sizes[:depth]), math.prod(x.sizes[depth:])])
    return reshape(gather(rows, _row_numbers(coordinates, x.sizes, fail), 0), op.output.shape)


def _row_numbers(coordinates: Tensor, sizes: tuple[int, ...], fail: Fail) -> Tensor:
    depth = coordinates.size(-1)
    table = reshape(coordinates, [coordinates.count // depth, depth])
    terms = []
    for axis in range(depth):
        column = within(cut(table, 1, axis, 1), (0, sizes[axis] - 1), fail)
        terms.append(column if axis == depth - 1 else multiply(column, math.prod(sizes[axis + 1 : depth])))
    return reshape(functools.reduce(add, terms), [table.size(0)])


@rule("SLICE", checks=True)
def slice_at_computed_start(op: Op, fail: Fail) -> Results:
    x, starts, _ = op.inputs
    if starts.value is not None:
        return None
    for axis, (whole, length) in enumerate(zip(x.sizes, op.output.sizes, strict=True)):
        start = within(cut(starts, 0, axis, 1), (0, whole - length), fail)
        if length < whole:
            x = gather(x, add(start, positions((length,), 0)), axis)
    return x


@rule("SCATTER_ND", in_floats=True, checks=True)
def scatter(op: Op, fail: Fail) -> Results:
    coordinates, updates, _ = op.inputs
    sizes, depth = op.output.sizes, coordinates.size(-1)
    places = _row_numbers(coordinates, sizes, fail)
    return reshape(_combined("SUM", 0, updates, places, math.prod(sizes[:depth])), sizes)


@rule(*(f"UNSORTED_SEGMENT_{name}" for name in ("SUM", "PROD", "MAX", "MIN")), in_floats=True, checks=True)
def reduce_segments(op: Op, fail: Fail) -> Results:
    """An element of a negative segment is left out."""
    updates, segments, _ = op.inputs
    name, count = op.kind.rpartition("_")[2], op.output.size(0)
    limits = np.finfo(updates.dtype) if updates.dtype.kind == "f" else np.iinfo(updates.dtype)
    start = {"SUM": 0, "PROD": 1, "MAX": limits.min, "MIN": limits.max}[name]
    fail(binary("GREATER_EQUAL", segments, count))
    kind = name if name == "SUM" else f"REDUCE_{name}"
    return reshape(_combined(kind, start, updates, reshape(segments, [segments.count]), count), op.output.shape)


def _combined(kind: str, start: float, updates: Tensor, places: Tensor, count: int) -> Tensor:
    """Each of so many rows is the reduction of the updates that have its number."""
    length = places.count
    rows = reshape(updates, [length, updates.count // length])
    if places.value is not None and len(np.unique(places.value)) == length and places.value.min() >= 0:
        sources = np.full(count, length)
        sources[places.value] = np.arange(length)
        blank = constant(np.full((1, rows.size(1)), start), rows.dtype)
        return gather(concatenate([rows, blank], 0), constant(sources), 0)
    if count * updates.count > MOST_COMPARED:
        raise NotImplementedError
    is_hit = binary("EQUAL", reshape(places, [1, length, 1]), positions((count, 1, 1), 0))
    return reduce(kind, select(is_hit, reshape(rows, [1, *rows.shape]), start), [1])


@rule("ONE_HOT", in_floats=True)
def one_hot(op: Op) -> Results:
    index, _, on, off = op.inputs
    shape, axis = op.output.shape, op.options.axis % op.output.rank
    return select(binary("EQUAL", reshape(index, with_size(shape, axis, 1)), positions(shape, axis)), on, off)


@rule("SPACE_TO_BATCH_ND")
def space_to_batch(op: Op) -> Results:
    x, blocks, borders = op.inputs[0], integers(op.inputs[1]), np.reshape(integers(op.inputs[2]), (-1, 2))
    for axis, block in reversed(list(enumerate(blocks, 1))):
        x = padded(x, axis, borders[axis - 1], zero_of(x))
        batch, *rest = x.sizes
        parts = [math.prod(x.sizes[: axis + 1]) // block, block, math.prod(x.sizes[axis + 1 :])]
        rest[axis - 1] //= block
        x = reshape(transpose(reshape(x, parts), [1, 0, 2]), [block * batch, *rest])
    return x


@rule("BATCH_TO_SPACE_ND")
def batch_to_space(op: Op) -> Results:
    x, blocks, borders = op.inputs[0], integers(op.inputs[1]), integers(op.inputs[2])
    for axis, block in enumerate(blocks, 1):
        batch, *rest = x.sizes
        parts = [block, math.prod(x.sizes[: axis + 1]) // block, math.prod(x.sizes[axis + 1 :])]
        rest[axis - 1] *= block
        x = reshape(transpose(reshape(x, parts), [1, 0, 2]), [batch // block, *rest])
        x = cut(x, axis, borders[2 * axis - 2], op.output.size(axis))
    return x


def padded(x: Tensor, axis: int, lengths: Iterable[int], value: float) -> Tensor:
    """By joining a constant to each end."""
    first, last = (
        constant(np.full(with_size(x.sizes, axis, length), value), x.dtype, x.quantization) for length in lengths
    )
    return concatenate([part for part in (first, x, last) if part.count], axis)


RULES = [gather_by_vector, gather_by_coordinates, slice_at_computed_start, scatter, reduce_segments, one_hot]
