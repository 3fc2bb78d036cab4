"""The values that tfops makes up for inputs. Where a function gives choices, the most extreme comes first."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array, as_array, is_inexact, widened
from tfops.compare.tolerance import MASK_FILL
from tfops.graph.frozen import FrozenGraph
from tfops.graph.nodes import NodeDef, data_inputs, node_name
from tfops.synthetic.sizes import Shapes
from tfops.synthetic.usage import Usage

# Past the clip of `relu6` and most of the bend of `sigmoid`, yet nothing overflows.
MODERATE = 8.0
_WIDE = 300.0
_MOST_ROUNDS = 12
_LARGE_FLOATS = [math.inf, 300.0, -math.inf, -300.0, -0.0, 6e4, 3e9, -3e9]
_NEEDS_POSITIVE = re.compile(r"Log|Log1p|Sqrt|Rsqrt|Pow")


def generate(usages: Mapping[str, Usage], shapes: Shapes, rng: np.random.Generator) -> dict[str, Array]:
    """Distinct values, so that a misplaced element shows, in a range that is safe."""
    arrays, start = {}, 1
    for key, shape in shapes.items():
        usage, count = usages[key], math.prod(shape)
        spec, uses = usage.spec, usage.uses
        if spec.dtype == tf.string:
            values = _strings(usage.frozen, uses, count, rng)
        elif limit := usage.index_limit:
            values = np.resize(rng.choice(limit, min(count, limit), replace=False), count)
        elif spec.dtype.is_integer:
            values = (rng.permutation(count) + start - 1) % min(spec.dtype.max, 2**62) + 1
            start += count
        elif spec.dtype.is_bool:
            values = (rng.permutation(count) + rng.integers(2)) % 2
        else:
            values = distinct_floats(count, spec.dtype, rng)
            if any(position == 0 and _NEEDS_POSITIVE.fullmatch(node.op) for node, position in uses):
                values = (values + 1) / 2
        arrays[key] = values.astype(spec.dtype.as_numpy_dtype).reshape(shape)
    return arrays


def distinct_floats(count: int, dtype: tf.DType, rng: np.random.Generator) -> Array:
    """One value from each of `count` equal slices of (-1, 1), shuffled. They use every bit, so lost precision shows."""
    values = rng.uniform(0.25, 0.75, count)
    values += rng.permutation(count)
    values *= 2 / max(count, 1)
    values -= 1
    return values + 1j * distinct_floats(count, dtype.real_dtype, rng) if dtype.is_complex else values


def _strings(frozen: FrozenGraph, uses: list[tuple[NodeDef, int]], count: int, rng: np.random.Generator) -> Array:
    numbers = rng.permutation(count)
    for node, position in uses:
        if node.op in ("ParseExample", "ParseExampleV2") and position == 0:
            return as_array([_example(frozen, node, rng) for _ in numbers] or np.empty(0, object))
        if node.op == "StringToNumber":
            return as_array(numbers.astype(str))
        if node.op == "LookupTableFindV2" and (table := frozen.state.get(node_name(node.input[0]))):
            return np.resize(np.append(rng.permutation(np.sort(table[0])[:count]), as_array(b"unknown")), count)
    return as_array(np.char.add("text", numbers.astype(str)))


def _example(frozen: FrozenGraph, parser: NodeDef, rng: np.random.Generator) -> bytes:
    """A serialised `tf.train.Example` with the dense features that `parser` asks for."""
    dtypes = [tf.as_dtype(code) for code in parser.attr["Tdense"].list.type]
    first = 3 if parser.op == "ParseExampleV2" else 2 + parser.attr["Nsparse"].i
    tensors = data_inputs(parser)[first : first + (1 if parser.op == "ParseExampleV2" else len(dtypes))]
    names = [
        name for t in tensors for name in as_array(tf.get_static_value(frozen.imported.get_tensor_by_name(t))).flat
    ]
    example = tf.train.Example()
    for name, dtype, shape in zip(filter(None, names), dtypes, parser.attr["dense_shapes"].list.shape, strict=False):
        feature, count = example.features.feature[name.decode()], math.prod(abs(axis.size) for axis in shape.dim)
        if dtype == tf.string:
            feature.bytes_list.value.extend([b"text"] * count)
        elif dtype.is_integer:
            feature.int64_list.value.extend([1] * count)
        else:
            feature.float_list.value.extend(distinct_floats(count, dtype, rng))
    return example.SerializeToString(deterministic=True)


def _is_free(usage: Usage) -> bool:
    """Whether nothing is known that limits the input's values."""
    dtype = usage.spec.dtype
    if dtype == tf.string or dtype.is_bool or usage.index_limit or usage.is_mask or usage.is_range_sensitive:
        return False
    return not (dtype.is_integer and usage.is_position)


def moderate(usage: Usage, plain: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Floats to ±8. Integers are padded with zeros, as masks and tokens are, since any of them may be a mask."""
    dtype = usage.spec.dtype
    if usage.index_limit:
        yield plain * _padding_mask(plain.shape, rng).astype(plain.dtype)
    elif dtype.is_bool or usage.is_mask or (dtype.is_integer and _is_free(usage) and not usage.is_ranked):
        yield _padding_mask(plain.shape, rng).astype(plain.dtype)
    elif _is_free(usage) and not dtype.is_integer:
        yield from _floats(usage, plain, [MODERATE], rng)


def wide(usage: Usage, plain: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Numbers of both signs, past every threshold that the graph shows."""
    dtype = usage.spec.dtype
    if usage.is_mask or (dtype.is_bool and plain.size > 1):
        yield _padding_mask(plain.shape, rng).astype(plain.dtype)
    elif dtype.is_bool:
        yield np.ones_like(plain)
    elif _is_free(usage):
        width = max(_WIDE, 2 * usage.largest_threshold)
        if not dtype.is_integer:
            yield from _floats(usage, plain, [width, width / 10, MODERATE], rng)
            return
        limit = int(min(max(width, plain.size), dtype.max))
        magnitudes = np.resize(rng.choice(limit, min(limit, plain.size), replace=False), plain.size) + 1
        signs = np.where(rng.permutation(plain.size) % 2, 1, -1)
        if not dtype.is_unsigned:
            yield (magnitudes * signs).astype(plain.dtype).reshape(plain.shape)
        yield magnitudes.astype(plain.dtype).reshape(plain.shape)


def mirrored(usage: Usage, before: Array) -> Iterator[Array]:
    """The other sign, for an input so small that it may have had only one."""
    if _is_free(usage) and not usage.spec.dtype.is_unsigned:
        yield np.asarray(-before)


def _floats(usage: Usage, plain: Array, widths: Sequence[float], rng: np.random.Generator) -> Iterator[Array]:
    values = distinct_floats(plain.size, usage.spec.dtype, rng)
    if plain.size:
        values /= np.abs(values).max() * 1.01  # Even a single value comes near the width.
    # Dense near zero, so that a wide set still has values inside the clips.
    values = (values * np.abs(values)).reshape(plain.shape)
    for width in widths:
        width = min(width, 3e4) if usage.spec.dtype == tf.float16 else width
        yield np.asarray(values * width).astype(plain.dtype)
        yield np.asarray(np.abs(values) * width).astype(plain.dtype)


def _padding_mask(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Rows of ones that end in zeros. Each has both, since a row that is all masked has no right answer."""
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    if not long_axes:
        return np.zeros(shape, bool)
    axis = long_axes[-1]
    lengths = rng.integers(1, shape[axis], (*shape[:axis], 1))
    return np.reshape(np.arange(shape[axis]) < lengths, shape)


def with_constants(usage: Usage, plain: Array, rng: np.random.Generator) -> list[Array]:
    """Copies of `plain` that hold, between them, the values that the graph compares it with or looks it up among."""
    dtype, values = usage.spec.dtype, usage.constants
    if dtype.is_bool or dtype.is_complex or usage.is_mask:
        return []
    if dtype.is_floating:
        values = [value for value in values if abs(value) < 6e4]
    if dtype.is_integer or usage.index_limit:
        low, high = (0, usage.index_limit - 1) if usage.index_limit else (dtype.min, dtype.max)
        if usage.is_range_sensitive:
            low, high = 0, min(high, 1000)
        values = list(dict.fromkeys(round(value) for value in values if low <= value <= high))
    return _with_values(plain, values, rng)


def with_nan(usage: Usage, plain: Array, rng: np.random.Generator) -> list[Array]:
    if usage.spec.dtype.is_integer or not _is_free(usage) or not plain.size:
        return []
    # What `argmax` makes of NaN depends on whether it comes first, so both are tried.
    first, later = plain.copy(), plain.copy()
    first.flat[0] = later.flat[-1] = math.nan
    later.flat[rng.integers(plain.size // 2, plain.size, plain.size // 8)] = math.nan
    return [later, first] if plain.size > 1 else [first]


def with_limits(usage: Usage, plain: Array, rng: np.random.Generator) -> list[Array]:
    dtype = usage.spec.dtype
    if not _is_free(usage):
        return []
    if not dtype.is_integer:
        with np.errstate(over="ignore"):
            return _with_values(plain, _LARGE_FLOATS, rng)
    # Between the limits lie integers that a float cannot hold.
    large = rng.integers(dtype.min, dtype.max, plain.shape, plain.dtype)
    edges = [dtype.max, dtype.min, 2**24 + 43, -(2**24) - 43, 2**53 + 1, 300]
    return _with_values(np.asarray(large), [value for value in edges if dtype.min <= value <= dtype.max], rng)


def with_ties(usage: Usage, plain: Array, rng: np.random.Generator) -> list[Array]:
    """Equal values, which are also halfway between two integers."""
    if not _is_free(usage):
        return []
    values = [1, 2] if usage.spec.dtype.is_integer else [2.5, 2.5, 0.5, -1.5, 2.5, 0.0, -0.5]
    tied = np.resize(values, plain.size)
    rng.shuffle(tied)
    return [tied.astype(plain.dtype).reshape(plain.shape)]


def _with_values(plain: Array, values: Sequence[Any], rng: np.random.Generator) -> list[Array]:
    """As many copies of `plain` as it takes to hold each of `values` once. More than once would make ties."""
    if not plain.size:
        return []
    copies = []
    for start in range(0, len(values), plain.size)[:_MOST_ROUNDS]:
        some = values[start : start + plain.size]
        copy = plain.copy()
        copy.flat[rng.choice(plain.size, len(some), replace=False)] = as_array(np.array(some, plain.dtype))
        copies.append(copy)
    return copies


def like(examples: Sequence[Array], shape: Sequence[int], rng: np.random.Generator) -> Iterator[Array]:
    """Other values in the range of the examples. One value alone shows no range, so some are tried around it."""
    seen, count = np.concatenate([example.ravel() for example in examples]), math.prod(shape)
    dtype = seen.dtype
    if not seen.size:
        return
    if dtype.kind == "b":
        yield np.asarray(rng.random(shape) < 0.5)
    elif dtype.kind == "c":
        parts = [next(like([part], shape, rng)) for part in (seen.real, seen.imag)]
        yield np.asarray(parts[0] + 1j * parts[1]).astype(dtype)
    elif dtype.kind in "iu":
        low, high = int(seen.min()), int(seen.max())
        if low == high:
            low, high = max(min(low, 0), low - 9), min(high + 9, np.iinfo(dtype).max)
        for top in dict.fromkeys([high, max(int(seen.max()), low + 1)]):
            yield np.asarray(rng.integers(low, top, shape, dtype, endpoint=True))
    elif is_inexact(seen) and not _holds_fill(seen):
        start, stop = float(widened(seen).min()), float(widened(seen).max())
        ranges = [(start, stop)]
        if start == stop:
            width = max(abs(start), 1.0)
            ranges = [(start - 2 * width, start + 2 * width), (start / 2, start or 1.0)]
        shares = (distinct_floats(count, tf.float64, rng).reshape(shape) + 1) / 2
        yield from (np.asarray(start + shares * (stop - start)).astype(dtype) for start, stop in ranges)
    else:
        yield np.asarray(rng.choice(seen, shape), dtype)


def _holds_fill(floats: Array) -> bool:
    """Whether some values stand for "masked" or "missing", so that those between them and the others mean nothing."""
    floats = widened(floats)
    return not np.isfinite(floats).all() or (floats.min() <= -MASK_FILL and len(np.unique(floats)) <= 2)


def with_zeros(array: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Equal neighbours, zeros, and a whole row of zeros along each axis; or else the equal neighbours alone."""
    if not array.size or array.dtype == object:
        return
    tied = array.copy()
    places = np.flatnonzero(rng.random(array.size - 1) < 0.25)
    tied.flat[places + 1] = array.flat[places]
    if array.ndim and array.shape[-1] > 2:  # The largest value ties too, which decides an `argmax`.
        rows = tied.reshape(-1, array.shape[-1])
        rows[-1, 1] = rows[-1, -1] = rows[-1].max()
    zeroed = tied.copy()
    zeroed.flat[rng.choice(array.size, max(array.size // 8, 1), replace=False)] = 0
    for axis in range(array.ndim):
        if array.size > 2 * array.shape[axis] or (axis == array.ndim - 1 and array.size > array.shape[axis]):
            zeroed[tuple(slice(None) if n == axis else 0 for n in range(array.ndim))] = 0
    yield zeroed
    yield tied


ON_THE_RIGHT = "padding on the right"


def padded(examples: Sequence[Array], rng: np.random.Generator) -> dict[str, Array]:
    """Masks of each kind, by name. The examples hold 0 and 1, or else 0 and a fill that is added to scores."""
    first = examples[0]
    right = _padding_mask(first.shape, rng)
    long_axes = tuple(axis for axis, size in enumerate(first.shape) if size > 1)
    empty, full = right.copy(), right.copy()
    first_row = tuple(0 if axis in long_axes[:-1] else slice(None) for axis in range(first.ndim))
    empty[first_row], full[first_row] = False, True
    masks = {
        ON_THE_RIGHT: right,
        "padding on the left": np.flip(right, long_axes[-1:]),
        "a row of padding": empty,
    }
    if first.dtype == bool:  # PyTorch's own layers take True for padding.
        masks["a row of True"] = full
    least = min(example.min(initial=0) for example in examples)
    kept, fill = (0, least) if least < 0 else (1, 0)
    return {name: np.where(mask, kept, fill).astype(first.dtype) for name, mask in masks.items()}


def may_be_mask(examples: Sequence[Array]) -> bool:
    seen = np.concatenate([example.ravel() for example in examples])
    if not seen.size or seen.dtype.kind in "Oc":
        return False
    return bool(np.all((seen == 0) | (seen == 1)) or (is_inexact(seen) and np.all((seen == 0) | (seen <= -MASK_FILL))))


def first_and_last_index(usage: Usage, array: Array, rng: np.random.Generator) -> Iterator[Array]:
    if usage.index_limit and array.dtype.kind in "iu":
        ends = [min(usage.index_limit - 1, np.iinfo(array.dtype).max), 0]
        yield from _with_values(array, ends, rng)[:1]


def negative(usage: Usage, array: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Integers below zero: mostly ones that leave a remainder, or else only the -1 that counts from the end."""
    if array.dtype.kind == "i" and array.size and not usage.is_range_sensitive:
        yield np.asarray(-1 - rng.integers(100, size=array.shape)).astype(array.dtype)
        yield from _with_values(array, [-1], rng)


def large(usage: Usage, array: Array, top: int, rng: np.random.Generator) -> Iterator[Array]:
    """Integers up to `top`, or to the limit of their type: of both signs, or else positive."""
    if array.dtype.kind not in "iu" or not array.size or usage.is_range_sensitive:
        return
    top = min(top, np.iinfo(array.dtype).max)
    magnitudes = np.asarray(rng.integers(top // 2, top, array.shape, array.dtype, endpoint=True))
    magnitudes.flat[0] = top
    if array.dtype.kind == "i" and array.size > 1:
        yield np.where(np.arange(array.size).reshape(array.shape) % 2, -magnitudes, magnitudes)
    yield magnitudes
