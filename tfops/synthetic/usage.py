"""What a graph does with an input, which tells what values are worth feeding it and what values are safe."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array, as_array
from tfops.graph.dataflow import downstream_of, moves_data, reads_only_shape, results_of
from tfops.graph.frozen import FrozenGraph
from tfops.graph.nodes import Index, NodeDef, data_inputs, function_attributes, holds_values, node_name, reachable

Use: TypeAlias = tuple[NodeDef, int]
"""A node, and which of its inputs a tensor is."""

_COMPARISONS = re.compile(r"(Not)?Equal|(Greater|Less)(Equal)?")
_CLIPS = re.compile(r"Maximum|Minimum|ClipByValue")
_KEEPS_SCALE = re.compile(r"Abs|Neg|Max|Min|Mean|Floor|Ceil|Round|Relu6?|Maximum|Minimum|ClipByValue")
# Where an op's behaviour changes.
_BENDS = {"Relu": 0, "Relu6": 6, "LeakyRelu": 0, "Log": 0, "Sqrt": 0, "Sigmoid": 8, "Tanh": 4}
# Any integer will do for these, at either position.
_INTEGER_ARITHMETIC = re.compile(r"Add.*|Sub|Mul|.*Div|.*Mod|Maximum|Minimum|Bitwise.*|Select.*|Pack|SquaredDifference")
# The inputs, by op, that set how much memory or time a run takes, or that must lie in a narrow range. None means all.
_RANGE_SENSITIVE = {
    re.compile(r"Range|LinSpace|LoopCond|TensorListReserve|SparseToDense|.*Bincount|RaggedRange"): None,
    re.compile(r"(Sparse)?Segment.*|RaggedTensorToTensor"): None,
    re.compile(r"RGBToHSV|HSVToRGB|Adjust.*|(L|Di|Poly|I)gammac?|Zeta|Betainc"): None,
    re.compile(r"Fill|Empty|TensorArrayV3|.*Random.*|TruncatedNormal"): 0,
    re.compile(r"Tile|BroadcastTo|(Mirror)?Pad(V2)?|OneHot|Resize.*|.*FFT.*|(Left|Right)Shift"): 1,
    re.compile(r"UnsortedSegment.*|ScatterNd"): 2,
}
_HIDES_NAN = re.compile(r"(Max|Min)(imum)?|Relu6?|Arg(Max|Min)|TopK.*|ClipByValue|Sign|MaxPool(3D|V2)?")
_MAKES_NAN = re.compile(r"Log(1p)?|Sqrt|Pow|A(sin|cos|cosh|tanh)|Exp")
_MOST_CONSTANTS = 32
_THRESHOLD_LIMIT = 1e6


@dataclass(frozen=True)
class Usage:
    frozen: FrozenGraph
    key: str

    @property
    def spec(self) -> tf.TensorSpec:
        return self.frozen.inputs[self.key]

    @functools.cached_property
    def uses(self) -> list[Use]:
        return _uses(self.frozen, self.spec.name)

    @functools.cached_property
    def index_limit(self) -> int | None:
        """How many values are in range, if the input holds indices."""
        limits = (_index_limit(self.frozen, node, position) for node, position in self.uses)
        return min(filter(None, limits), default=None)

    @functools.cached_property
    def is_mask(self) -> bool:
        """Whether only 0 and 1 are meant: by the input's name, or because it only ever becomes a bool or `1.0 - x`."""
        if self.index_limit or not (self.spec.dtype.is_integer or self.spec.dtype.is_floating):
            return False
        if re.search(r"masks?(_?\d+)?$", self.key.lower()):
            return True
        ends = [(node, at) for node, at in self.uses if not reads_only_shape(node) and not _passes_on(node)]
        return self.spec.dtype.is_integer and bool(ends) and all(self._reads_as_flag(*use) for use in ends)

    @functools.cached_property
    def is_range_sensitive(self) -> bool:
        """Whether the values can reach a size, the count of a loop, or an op whose domain is narrow."""
        index = self.frozen.flat_index
        reached = downstream_of(index, [self.spec.name])
        return any(_is_range_sensitive(index, *use, tensor) for tensor in reached for use in index.uses(tensor))

    @functools.cached_property
    def is_position(self) -> bool:
        """Whether an integer input is an axis, an offset, a length or the like, and so is not to be negative."""
        index = self.frozen.flat_index
        for node, position in self.uses:
            if _COMPARISONS.fullmatch(node.op):
                if _comes_from_range(index, data_inputs(node)[1 - position]):
                    return True
            elif node.op == "ConcatV2":
                continue
            elif position and not _INTEGER_ARITHMETIC.fullmatch(node.op) and node.op != "IdentityN":
                return True
        return False

    @property
    def is_ranked(self) -> bool:
        """Whether the graph ranks the input's own values. Libraries do not agree on the order of equal ones."""
        return any(node.op.startswith("TopK") for node, _ in self.uses)

    @property
    def looks_for_zero_rows(self) -> bool:
        """Whether the graph asks if all of some floats are zero."""
        if not self.spec.dtype.is_floating or 0 not in self.constants:
            return False
        index = self.frozen.flat_index
        tests = [f"{node.name}:0" for node, *_ in self._scaled_uses if node.op in ("Equal", "NotEqual")]
        return any(index.producer(tensor).op in ("All", "Any") for tensor in downstream_of(index, tests))

    @functools.cached_property
    def constants(self) -> list[Any]:
        """The values that the graph compares the input with or looks it up among, and an integer's neighbours."""
        found: list[Any] = []
        for node, position, scale, offset in self._scaled_uses:
            if node.op == "LookupTableFindV2" and (table := self.frozen.state.get(node_name(node.input[0]))):
                keys, counts = np.unique(table[0], return_counts=True)
                found += keys[counts == 1][:_MOST_CONSTANTS].tolist()  # A dense table repeats its key for "empty".
            elif node.op.endswith("Case") and position == 0:
                found += range(len(node.attr["branches"].list.func))
            elif _COMPARISONS.fullmatch(node.op):
                for value in self._other_operands(node, position):
                    found.append(value if (scale, offset) == (1, 0) else (value - offset) / scale)
                    if self.spec.dtype.is_integer and isinstance(value, int | float):
                        found += [found[-1] + 1, found[-1] - 1]
        return list(dict.fromkeys(found))[:_MOST_CONSTANTS]

    @functools.cached_property
    def largest_threshold(self) -> float:
        """How large a value must be to pass every threshold, clip and kink that the graph shows."""
        thresholds = [0.0]
        for node, position, scale, offset in self._scaled_uses:
            values = [_BENDS[node.op]] if node.op in _BENDS else []
            if _COMPARISONS.fullmatch(node.op) or _CLIPS.fullmatch(node.op):
                values = self._other_operands(node, position)
            thresholds += [abs((value - offset) / scale) for value in values if isinstance(value, int | float)]
        return max(threshold for threshold in thresholds if threshold <= _THRESHOLD_LIMIT)

    @functools.cached_property
    def _scaled_uses(self) -> list[tuple[NodeDef, int, float, float]]:
        """Each use of `scale * input + offset`, for constants `scale` and `offset`."""
        index = self.frozen.flat_index
        found, seen, pending = [], set(), [(self.spec.name, 1.0, 0.0)]
        while pending:
            tensor, scale, offset = pending.pop()
            for node, position in index.uses(tensor):
                found.append((node, position, scale, offset))
                result = f"{node.name}:{position if node.op == 'IdentityN' else 0}"
                if result not in seen and (step := self._scaling(node, position, tensor)):
                    seen.add(result)
                    pending.append((result, scale * step[0], offset * step[0] + step[1]))
        return found

    def _scaling(self, node: NodeDef, position: int, tensor: str) -> tuple[float, float] | None:
        """What `node` multiplies this input by and then adds, if it does no more."""
        if node.op in ("Add", "AddV2", "Sub", "Mul", "RealDiv"):
            others = self._other_operands(node, position)
            if not others or not isinstance(other := others[0], int | float) or not 0 < abs(other) < 1e30:
                return None
            if node.op == "RealDiv":
                return None if position else (1 / other, 0.0)
            if node.op == "Sub":
                return (-1.0, other) if position else (1.0, -other)
            return (other, 0.0) if node.op == "Mul" else (1.0, other)
        if (node.op == "Cast" and _passes_on(node)) or node.op == "IdentityN":
            return 1.0, 0.0
        index = self.frozen.flat_index
        is_data = index.output_dtypes(node)[:1] == [index.dtype(tensor)] and not reads_only_shape(node)
        return (1.0, 0.0) if is_data and (moves_data(node) or _KEEPS_SCALE.fullmatch(node.op)) else None

    def _other_operands(self, node: NodeDef, position: int) -> list[Any]:
        """The values of the node's other inputs, where they are small constants."""
        values = []
        for number, name in enumerate(data_inputs(node)):
            tensor = self.frozen.imported.get_tensor_by_name(name)
            is_small = tensor.shape.is_fully_defined() and tensor.shape.num_elements() <= _MOST_CONSTANTS
            if number != position and is_small and (value := tf.get_static_value(tensor)) is not None:
                values += _as_python(as_array(value))
        return values

    def _reads_as_flag(self, node: NodeDef, position: int) -> bool:
        if node.op == "Sub" and position == 1 and tf.as_dtype(node.attr["T"].type).is_floating:
            return self._other_operands(node, position) == [1]
        return node.op == "Cast"


def hides_nan(node: NodeDef) -> bool:
    """Runtimes do not agree on what these nodes make of NaN, and their result need not show that there was one."""
    return bool(_HIDES_NAN.fullmatch(node.op))


def integer_type(node: NodeDef) -> tf.DType | None:
    """The integer type that a node casts floats to, if it does."""
    if node.op != "Cast":
        return None
    source, result = (tf.as_dtype(node.attr[name].type or tf.variant) for name in ("SrcT", "DstT"))
    return result if source.is_floating and result.is_integer else None


def _as_python(array: Array) -> list[Any]:
    return list((array.astype(float) if array.dtype.name == "bfloat16" else array).ravel().tolist())


def _passes_on(node: NodeDef) -> bool:
    return node.attr["DstT"].type != tf.bool.as_datatype_enum if node.op == "Cast" else moves_data(node)


def _is_range_sensitive(index: Index, node: NodeDef, position: int, tensor: str) -> bool:
    if node.op.endswith("While") and index.dtype(tensor).is_integer:  # It may be the loop's count.
        return True
    if any(function_attributes(node)):
        # Inside a loop or a branch it cannot be seen whether values leave the domain, so they must not be able to.
        body = index.with_bodies([node])
        makes_nan = any(_MAKES_NAN.fullmatch(inner.op) for inner in body)
        return any(map(integer_type, body)) or (makes_nan and any(map(hides_nan, body)))
    return any(ops.fullmatch(node.op) and at in (None, position) for ops, at in _RANGE_SENSITIVE.items())


def _comes_from_range(index: Index, tensor: str) -> bool:
    node = index.producer(tensor)
    while moves_data(node) and node.op != "Merge" and data_inputs(node):
        node = index.producer(node.input[0])
    return bool(node.op == "Range")


def _uses(frozen: FrozenGraph, source: str) -> list[Use]:
    """The nodes, with the input position, that an input's values reach when only moved or used as integers."""
    index = frozen.flat_index

    def onward(tensor: str) -> Iterator[str]:
        for node, position in index.uses(tensor):
            if reads_only_shape(node) or _index_limit(frozen, node, position):
                continue
            for result in results_of(index, node, position):
                dtype = index.dtype(result)
                stays_integer = dtype.is_integer and index.dtype(tensor).is_integer
                if (moves_data(node) or stays_integer) and holds_values(dtype) and not dtype.is_bool:
                    yield result

    return [use for tensor in reachable([source], onward) for use in index.uses(tensor)]


def _index_limit(frozen: FrozenGraph, node: NodeDef, position: int) -> int | None:
    """How many values are in range, if this input of `node` is an index and the graph shows what it indexes."""
    inputs = data_inputs(node)

    def constant(number: int) -> Any:
        return tf.get_static_value(frozen.imported.get_tensor_by_name(inputs[number]))

    def sizes(number: int) -> list[int | None]:
        stored = frozen.state.get(node_name(inputs[number]))
        shape = tf.TensorShape(stored[0].shape) if stored else frozen.imported.get_tensor_by_name(inputs[number]).shape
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
