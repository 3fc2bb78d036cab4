"""What the nodes of a trace tell of the integers that they compute, such as that a position lies inside its axis."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import tensorflow as tf

Range: TypeAlias = tuple[int, int]
"""The least and the greatest value that any element can have."""

_INT32: Range = (-(2**31), 2**31 - 1)
_MOST_STEPS = 24
"""How far back a search goes. It bounds the work for each index, in a graph of any size."""
# They only move the elements of their first input. Each has its dtype in this attribute.
_MOVING = {
    **dict.fromkeys(("Identity", "Reshape", "ExpandDims", "Squeeze", "Transpose", "Tile", "BroadcastTo"), "T"),
    **dict.fromkeys(("Slice", "StridedSlice", "ReverseV2", "Unpack", "SplitV"), "T"),
    "GatherV2": "Tparams",
}
_ARITHMETIC = ("AddV2", "Sub", "Mul", "FloorDiv", "FloorMod", "Minimum", "Maximum")


def range_of(x: tf.Tensor) -> Range:
    """That of its dtype, if nothing else is known."""
    return _Search().range_of(x)


def is_within(x: tf.Tensor, low: int, high: int) -> bool:
    return _contains((low, high), range_of(x))


def fits_int32(x: tf.Tensor) -> bool:
    return is_within(x, *_INT32)


def as_int32(x: tf.Tensor) -> tf.Tensor:
    """As a cast, but where the tensor comes from int32 values, the steps since then are done again in int32.

    PyTorch's indices are int64, for which runtimes have few kernels. Unless it is used elsewhere, the int64 is pruned.
    """
    return _Search().narrowed(x)


def _contains(outer: Range, inner: Range) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


class _Search:
    def __init__(self) -> None:
        self._ranges: dict[object, Range] = {}
        self._narrowed: dict[object, tf.Tensor] = {}

    def range_of(self, x: tf.Tensor, steps: int = _MOST_STEPS) -> Range:
        if x.ref() not in self._ranges:
            widest = (0, 1) if x.dtype.is_bool else (int(x.dtype.min), int(x.dtype.max))
            found = (
                self._derived(x, lambda y: self.range_of(y, steps - 1)) if steps and tf.is_symbolic_tensor(x) else None
            )
            self._ranges[x.ref()] = found if found and _contains(widest, found) else widest  # Or it may wrap around.
        return self._ranges[x.ref()]

    def _derived(self, x: tf.Tensor, range_of: Callable[[tf.Tensor], Range]) -> Range | None:
        op, inputs = x.op.type, x.op.inputs
        if op == "Const":
            values = tf.get_static_value(x)
            return (int(np.min(values)), int(np.max(values))) if np.size(values) else None
        if op in _MOVING or (op == "Cast" and (inputs[0].dtype.is_integer or inputs[0].dtype.is_bool)):
            return range_of(inputs[0])
        if op in _ARITHMETIC:
            return _combined(op, range_of(inputs[0]), range_of(inputs[1]))
        if op in ("SelectV2", "Pack", "ConcatV2"):
            parts = {"SelectV2": inputs[1:], "Pack": inputs, "ConcatV2": inputs[:-1]}[op]
            lows, highs = zip(*map(range_of, parts), strict=True)
            return min(lows), max(highs)
        if op == "Range" and range_of(inputs[2])[0] > 0:
            return range_of(inputs[0])[0], range_of(inputs[1])[1] - 1
        if op == "Shape":
            return 0, _INT32[1]
        if op == "Where":
            return 0, max((_longest(inputs[0], axis) for axis in range(inputs[0].shape.rank or 1)), default=0) - 1
        if op in ("ArgMax", "ArgMin") and (axis := tf.get_static_value(inputs[1])) is not None:
            return 0, _longest(inputs[0], int(axis)) - 1
        if op == "TopKV2" and x.value_index == 1:
            return 0, _longest(inputs[0], -1) - 1
        return None

    def narrowed(self, x: tf.Tensor) -> tf.Tensor:
        if x.ref() not in self._narrowed:
            self._narrowed[x.ref()] = self._redone(x) if self._comes_from_int32(x) else tf.cast(x, tf.int32)
        return self._narrowed[x.ref()]

    def _comes_from_int32(self, x: tf.Tensor) -> bool:
        if x.dtype != tf.int64 or not tf.is_symbolic_tensor(x) or not _contains(_INT32, self.range_of(x)):
            return False
        if x.op.type == "Cast":
            return x.op.inputs[0].dtype == tf.int32
        can_be_redone = x.op.type in _MOVING or x.op.type in _ARITHMETIC
        return can_be_redone and all(_contains(_INT32, self.range_of(operand)) for operand in _operands(x))

    def _redone(self, x: tf.Tensor) -> tf.Tensor:
        op = x.op
        if op.type == "Cast":
            return op.inputs[0]
        operands = [self.narrowed(operand) for operand in _operands(x)]
        attributes = dict(op.node_def.attr)
        attributes[_MOVING.get(op.type, "T")] = tf.compat.v1.AttrValue(type=tf.int32.as_datatype_enum)
        graph = tf.compat.v1.get_default_graph()
        result = graph.create_op(op.type, [*operands, *op.inputs[len(operands) :]], attrs=attributes)
        result.outputs[x.value_index].set_shape(x.shape)
        return result.outputs[x.value_index]


def _operands(x: tf.Tensor) -> list[tf.Tensor]:
    return list(x.op.inputs[: 1 if x.op.type in _MOVING else 2])


def _longest(x: tf.Tensor, axis: int) -> int:
    size = x.shape[axis] if x.shape.rank else None
    return _INT32[1] if size is None else size


def _combined(op: str, a: Range, b: Range) -> Range | None:
    if op in ("FloorDiv", "FloorMod") and b[0] <= 0:
        return None
    if op == "FloorMod":
        return 0, b[1] - 1
    # Each of the others is monotonic in one operand while the other is held, so its extremes lie at the corners.
    functions: dict[str, Callable[[int, int], int]] = {
        "AddV2": int.__add__,
        "Sub": int.__sub__,
        "Mul": int.__mul__,
        "FloorDiv": int.__floordiv__,
        "Minimum": min,
        "Maximum": max,
    }
    corners = [functions[op](x, y) for x in a for y in b]
    return min(corners), max(corners)
