"""Make up inputs: distinct values, so that a misplaced element shows, within the range that the graph allows."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfops.graph.nodes import NodeDef, data_inputs, holds_values, node_name, reachable
from tfops.graph.program import Program
from tfops.graph.state import Array, as_array
from tfops.validation.inputs import describe
from tfops.validation.tolerance import moves_data

MAX_BYTES = 2**30

# For unknown shapes, in the order tried: the rank, the size of the first axis, and that of the others.
_GUESSES = ((2, 3, 3), (0, 2, 32), (1, 1, 1), (4, 1, 224))
_NEEDS_POSITIVE = re.compile(r"Log|Log1p|Sqrt|Rsqrt|Pow")
_READS_ONLY_SHAPE = re.compile(r"Shape|ShapeN|Size|Rank|ZerosLike|OnesLike")


def shape_guesses(specs: Mapping[str, tf.TensorSpec]) -> Iterator[dict[str, tuple[int, ...]]]:
    """Full shapes for `specs`, the likeliest first. Raises at once if even the first is too large."""
    seen: list[dict[str, tuple[int, ...]]] = []
    for rank, first, other in _GUESSES:
        shapes = {}
        for key, spec in specs.items():
            sizes = [None] * rank if spec.shape.rank is None else spec.shape.as_list()
            shapes[key] = tuple((other if axis else first) if size is None else size for axis, size in enumerate(sizes))
        sizes_in_bytes = {key: math.prod(shape) * _item_size(specs[key].dtype) for key, shape in shapes.items()}
        if (total := sum(sizes_in_bytes.values())) > MAX_BYTES and not seen:
            key = max(sizes_in_bytes, key=sizes_in_bytes.__getitem__)
            raise ValueError(
                f"generated inputs would take {total / 2**30:,.1f} GiB, over the limit of 1 GiB (input {key!r} is "
                f"{describe(specs[key])}); give real inputs (--inputs) or a smaller shape (--shape)"
            )
        if total <= MAX_BYTES and shapes not in seen:
            seen.append(shapes)
            yield shapes


def _item_size(dtype: tf.DType) -> int:
    return 48 if dtype == tf.string else dtype.size  # A short bytes object and the pointer to it.


def generate(program: Program, shapes: Mapping[str, tuple[int, ...]], random: np.random.Generator) -> dict[str, Array]:
    arrays, start = {}, 1
    for key, shape in shapes.items():
        spec, count = program.inputs[key], math.prod(shape)
        uses = _uses(program, spec.name)
        limits = [limit for node, position in uses if (limit := _index_limit(program, node, position))]
        if spec.dtype == tf.string:
            values = _strings(program, uses, count, random)
        elif limits:
            values = np.resize(random.choice(min(limits), min(count, *limits), replace=False), count)
        elif spec.dtype.is_integer:
            values = (random.permutation(count) + start - 1) % min(spec.dtype.max, 2**62) + 1
            start += count
        elif spec.dtype.is_bool:
            values = (random.permutation(count) + random.integers(2)) % 2
        else:
            values = distinct_floats(count, spec.dtype, random)
            if any(position == 0 and _NEEDS_POSITIVE.fullmatch(node.op) for node, position in uses):
                values = (values + 1) / 2
        arrays[key] = values.astype(spec.dtype.as_numpy_dtype).reshape(shape)
    return arrays


def distinct_floats(count: int, dtype: tf.DType, random: np.random.Generator) -> Array:
    """One value from each of `count` equal slices of (-1, 1), shuffled. They use every bit, so lost precision shows."""
    values = random.uniform(0.25, 0.75, count)
    values += random.permutation(count)
    values *= 2 / max(count, 1)
    values -= 1
    return values + 1j * distinct_floats(count, dtype.real_dtype, random) if dtype.is_complex else values


def _uses(program: Program, source: str) -> list[tuple[NodeDef, int]]:
    """The nodes, with the input position, that an input's values reach when only moved or used as integers."""
    index = program.flat_index

    def direct(tensor: str) -> Iterator[tuple[NodeDef, int]]:
        for node in index.consumers(tensor):
            yield from ((node, position) for position, name in enumerate(data_inputs(node)) if name == tensor)

    def onward(tensor: str) -> Iterator[str]:
        for node, position in direct(tensor):
            if _READS_ONLY_SHAPE.fullmatch(node.op) or _index_limit(program, node, position):
                continue
            for number, dtype in enumerate(index.output_dtypes(node)):
                stays_integer = dtype.is_integer and index.dtype(tensor).is_integer
                carries = (moves_data(node) or stays_integer) and holds_values(dtype) and not dtype.is_bool
                if carries and (node.op != "IdentityN" or number == position):
                    yield f"{node.name}:{number}"

    return [use for tensor in reachable([source], onward) for use in direct(tensor)]


def _index_limit(program: Program, node: NodeDef, position: int) -> int | None:
    """How many values are in range, if this input of `node` is an index and the graph shows what it indexes."""
    inputs = data_inputs(node)

    def constant(number: int) -> Any:
        return tf.get_static_value(program.imported.get_tensor_by_name(inputs[number]))

    def sizes(number: int) -> list[int | None]:
        stored = program.state.get(node_name(inputs[number]))
        shape = tf.TensorShape(stored[0].shape) if stored else program.imported.get_tensor_by_name(inputs[number]).shape
        return shape.as_list() if shape.rank else [None]

    limits: list[Any]
    match node.op, position:
        case "GatherV2", 1:
            axis, params = constant(2), sizes(0)
            limits = params if axis is None or len(params) == 1 else [params[int(axis)]]
        case (
            "Gather"
            | "ResourceGather"
            | "ResourceScatterAdd"
            | "ResourceScatterUpdate"
            | "ScatterAdd"
            | "ScatterUpdate",
            1,
        ):
            limits = sizes(0)[:1]
        case "GatherNd" | "ResourceGatherNd" | "TensorScatterUpdate" | "TensorScatterAdd", 1:
            limits = sizes(0)[: sizes(1)[-1]]
        case "SparseSoftmaxCrossEntropyWithLogits", 1:
            limits = sizes(0)[-1:]
        case "OneHot", 0:
            limits = [constant(1)]
        case "UnsortedSegmentSum" | "UnsortedSegmentMax" | "UnsortedSegmentMin" | "UnsortedSegmentProd", 1:
            limits = [constant(2)]
        case _:
            return None
    return min(int(limit or 2) for limit in limits)  # An axis of unknown size is seldom shorter than two.


def _strings(program: Program, uses: list[tuple[NodeDef, int]], count: int, random: np.random.Generator) -> Array:
    numbers = random.permutation(count)
    for node, position in uses:
        if node.op in ("ParseExample", "ParseExampleV2") and position == 0:
            return as_array([_example(program, node, random) for _ in numbers] or np.empty(0, object))
        if node.op == "StringToNumber":
            return as_array(numbers.astype(str))
        if node.op == "LookupTableFindV2" and (table := program.state.get(node_name(node.input[0]))):
            return np.resize(np.append(random.permutation(np.sort(table[0])[:count]), as_array(b"unknown")), count)
    return as_array(np.char.add("text", numbers.astype(str)))


def _example(program: Program, parser: NodeDef, random: np.random.Generator) -> bytes:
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
            feature.float_list.value.extend(distinct_floats(count, dtype, random))
    return example.SerializeToString(deterministic=True)
