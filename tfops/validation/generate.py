"""The first set of generated inputs: distinct values, so that a misplaced element shows, in a range that is safe."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tfops.graph.nodes import NodeDef, data_inputs, node_name
from tfops.graph.program import Program
from tfops.graph.state import Array, as_array
from tfops.validation.inputs import describe
from tfops.validation.usage import Usage

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]

MAX_BYTES = 2**30

# For unknown shapes, in the order tried: the rank, the size of the first axis, and that of the others.
_GUESSES = ((2, 3, 3), (0, 2, 32), (1, 1, 1), (4, 1, 224))
_NEEDS_POSITIVE = re.compile(r"Log|Log1p|Sqrt|Rsqrt|Pow")


def shape_guesses(specs: Mapping[str, tf.TensorSpec]) -> Iterator[dict[str, tuple[int, ...]]]:
    """Full shapes for `specs`, the likeliest first. Raises at once if even the first is too large."""
    seen: list[dict[str, tuple[int, ...]]] = []
    for rank, first, other in _GUESSES:
        shapes = {}
        for key, spec in specs.items():
            sizes = [None] * rank if spec.shape.rank is None else spec.shape.as_list()
            shapes[key] = tuple((other if axis else first) if size is None else size for axis, size in enumerate(sizes))
        sizes_in_bytes = {key: math.prod(shape) * item_size(specs[key].dtype) for key, shape in shapes.items()}
        if (total := sum(sizes_in_bytes.values())) > MAX_BYTES and not seen:
            key = max(sizes_in_bytes, key=sizes_in_bytes.__getitem__)
            raise ValueError(
                f"generated inputs would take {total / 2**30:,.1f} GiB, over the limit of 1 GiB (input {key!r} is "
                f"{describe(specs[key])}); give real inputs (--inputs) or a smaller shape (--shape)"
            )
        if total <= MAX_BYTES and shapes not in seen:
            seen.append(shapes)
            yield shapes


def item_size(dtype: tf.DType) -> int:
    return 48 if dtype == tf.string else dtype.size  # A short bytes object and the pointer to it.


def generate(usages: Mapping[str, Usage], shapes: Shapes, rng: np.random.Generator) -> dict[str, Array]:
    """What a seed gives here is promised to stay the same from one release to the next."""
    arrays, start = {}, 1
    for key, shape in shapes.items():
        usage, count = usages[key], math.prod(shape)
        spec, uses = usage.spec, usage.uses
        if spec.dtype == tf.string:
            values = _strings(usage.program, uses, count, rng)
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


def _strings(program: Program, uses: list[tuple[NodeDef, int]], count: int, rng: np.random.Generator) -> Array:
    numbers = rng.permutation(count)
    for node, position in uses:
        if node.op in ("ParseExample", "ParseExampleV2") and position == 0:
            return as_array([_example(program, node, rng) for _ in numbers] or np.empty(0, object))
        if node.op == "StringToNumber":
            return as_array(numbers.astype(str))
        if node.op == "LookupTableFindV2" and (table := program.state.get(node_name(node.input[0]))):
            return np.resize(np.append(rng.permutation(np.sort(table[0])[:count]), as_array(b"unknown")), count)
    return as_array(np.char.add("text", numbers.astype(str)))


def _example(program: Program, parser: NodeDef, rng: np.random.Generator) -> bytes:
    """A serialised `tf.train.Example` with the dense features that `parser` asks for."""
    dtypes = [tf.as_dtype(code) for code in parser.attr["Tdense"].list.type]
    first = 3 if parser.op == "ParseExampleV2" else 2 + parser.attr["Nsparse"].i
    tensors = data_inputs(parser)[first : first + (1 if parser.op == "ParseExampleV2" else len(dtypes))]
    names = [
        name for t in tensors for name in as_array(tf.get_static_value(program.imported.get_tensor_by_name(t))).flat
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
