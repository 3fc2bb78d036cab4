"""Make ops of a LiteRT model, much as NumPy computes arrays. A Python number takes the dtype of the other operand."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tfops.targets.litert.editor import TYPES, options_of
from tfops.targets.litert.subgraph import Op, Shape, Tensor

Operand: TypeAlias = Tensor | float

BOOL, INT32, FLOAT32 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.float32)
LARGEST_FLOAT16, LOWEST_FLOAT32 = float(np.finfo(np.float16).max), float(np.finfo(np.float32).min)
COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
MOVING = (
    *("BROADCAST_TO", "EXPAND_DIMS", "GATHER", "GATHER_ND", "RESHAPE", "REVERSE_V2", "SLICE", "SPLIT_V", "SQUEEZE"),
    *("STRIDED_SLICE", "TILE", "TRANSPOSE", "UNPACK"),
)
"""Ops whose results hold only elements of their first input."""
PASSING_A_FILL = (*MOVING, "ADD", "CONCATENATION", "MAXIMUM", "MINIMUM", "PACK", "PADV2", "SELECT", "SELECT_V2")
"""Ops that hand on a mask's fill."""


def constant(value: Any, dtype: Any = INT32, quantization: Any = None) -> Tensor:
    array = np.asarray(value, dtype)
    return Tensor(array.dtype, array.shape, array, quantization=quantization)


def make(kind: str, inputs: Sequence[Tensor], shape: Sequence[int | None], dtype: Any = None, **options: Any) -> Tensor:
    """The result of a new op. Without `dtype`, it has that of the first input, and its quantisation."""
    result = Tensor(np.dtype(dtype or inputs[0].dtype), tuple(shape))
    result.quantization = None if dtype else inputs[0].quantization
    return Op(kind, list(inputs), [result], options_of(kind, **options)).output


def remade(op: Op, inputs: Sequence[Tensor], shape: Sequence[int | None] | None = None, dtype: Any = None) -> Tensor:
    """The same op with the same options on other inputs. What is not given of its result stays as it was."""
    old = op.output
    result = Tensor(np.dtype(dtype or old.dtype), old.shape if shape is None else tuple(shape))
    result.quantization = None if dtype else old.quantization
    return Op(op.kind, list(inputs), [result], op.options).output


def integers(x: Tensor) -> list[int]:
    """For a rule that needs the value of an input. Where that is no constant, the rule does not apply."""
    if x.value is None:
        raise NotImplementedError
    return x.value.ravel().tolist()


def either_way(op: Op) -> tuple[list[Tensor], list[Tensor]]:
    """The two operands of an op that commutes, in both orders."""
    return op.inputs, op.inputs[::-1]


def axes_of(x: Tensor, axes: Tensor) -> list[int]:
    return sorted({axis % x.rank for axis in integers(axes)}) if x.rank else []


def with_size(shape: Shape, axis: int, *sizes: int | None) -> Shape:
    """With none, one or several in the place of that axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def product(sizes: Sequence[int | None]) -> int | None:
    return None if None in sizes else math.prod(size or 0 for size in sizes)


def broadcast_shape(*tensors: Tensor) -> Shape:
    columns = itertools.zip_longest(*(x.shape[::-1] for x in tensors), fillvalue=1)
    longer = ([size for size in column if size != 1] or [1] for column in columns)
    return tuple(next((size for size in sizes if size is not None), None) for sizes in longer)[::-1]


def unary(kind: str, x: Tensor) -> Tensor:
    return make(kind, [x], x.shape)


def _as_tensors(*operands: Operand) -> list[Tensor]:
    dtype = next((x.dtype for x in operands if isinstance(x, Tensor)), FLOAT32)
    return [x if isinstance(x, Tensor) else constant(x, dtype) for x in operands]


def binary(kind: str, x: Operand, y: Operand) -> Tensor:
    operands = _as_tensors(x, y)
    return make(kind, operands, broadcast_shape(*operands), BOOL if kind in COMPARISONS else operands[0].dtype)


def add(x: Operand, y: Operand) -> Tensor:
    return binary("ADD", x, y)


def subtract(x: Operand, y: Operand) -> Tensor:
    return binary("SUB", x, y)


def multiply(x: Operand, y: Operand) -> Tensor:
    return binary("MUL", x, y)


def divide(x: Operand, y: Operand) -> Tensor:
    return binary("DIV", x, y)


def maximum(x: Operand, y: Operand) -> Tensor:
    return binary("MAXIMUM", x, y)


def clip(x: Tensor, low: float, high: float) -> Tensor:
    return binary("MINIMUM", maximum(x, low), high)


def select(condition: Tensor, x: Operand, y: Operand) -> Tensor:
    choices = _as_tensors(x, y)
    result = make("SELECT_V2", [condition, *choices], broadcast_shape(condition, *choices), choices[0].dtype)
    result.quantization = choices[0].quantization
    return result


def cast(x: Tensor, dtype: np.dtype[Any]) -> Tensor:
    if x.dtype == dtype:
        return x
    if x.value is not None:
        return constant(x.value.astype(dtype), dtype)
    return make("CAST", [x], x.shape, dtype, inDataType=TYPES[x.dtype], outDataType=TYPES[dtype])


def reduce(kind: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    """The axes stay, with a size of 1."""
    if all(x.shape[axis] == 1 for axis in axes):
        return x
    return make(kind, [x, constant(list(axes))], reduced_shape(x, axes), keepDims=True)


def reduced_shape(x: Tensor, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))


def reshape(x: Tensor, shape: Sequence[int | None]) -> Tensor:
    shape = tuple(shape)
    if x.shape == shape:
        return x
    if shape.count(None) > 1:
        raise NotImplementedError
    sizes = [-1 if size is None else size for size in shape]
    if x.value is not None and not is_scaled_by_channel(x):
        return constant(x.value.reshape(sizes), x.dtype, x.quantization)
    return make("RESHAPE", [x, constant(sizes)], shape)


def is_scaled_by_channel(x: Tensor) -> bool:
    return x.quantization is not None and len(x.quantization.scale) > 1


def zero_of(x: Tensor) -> int:
    """The number that stands for 0 in it."""
    return x.quantization.zeroPoint[0] if x.quantization else 0


def with_rank(x: Tensor, rank: int) -> Tensor:
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def around(x: Tensor, axis: int) -> Tensor:
    """With three axes: all before this one, itself, and all after it."""
    return reshape(x, [product(x.shape[:axis]), x.shape[axis], product(x.shape[axis + 1 :])])


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    return make("TRANSPOSE", [x, constant(list(order))], [x.shape[axis] for axis in order])


def cut(x: Tensor, axis: int, start: int, length: int) -> Tensor:
    if x.shape[axis] == length:
        return x
    starts, sizes = with_size((0,) * x.rank, axis, start), with_size((-1,) * x.rank, axis, length)
    return make("SLICE", [x, constant(starts), constant(sizes)], with_size(x.shape, axis, length))


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    lengths = [part.shape[axis] for part in parts]
    length = None if None in lengths else sum(size or 0 for size in lengths)
    return make("CONCATENATION", parts, with_size(parts[0].shape, axis, length), axis=axis)


def gather(x: Tensor, index: Tensor, axis: int) -> Tensor:
    return make("GATHER", [x, index], with_size(x.shape, axis, *index.shape), axis=axis)


def stretch(x: Tensor, shape: Shape) -> Tensor:
    """Broadcast, by copying."""
    x = with_rank(x, len(shape))
    copies = [1 if have == want else want for have, want in zip(x.shape, shape, strict=True)]
    if None in copies:
        raise NotImplementedError
    return make("TILE", [x, constant(copies)], shape) if set(copies) - {1} else x


def positions(shape: Shape, axis: int, dtype: np.dtype[Any] = INT32) -> Tensor:
    """0, 1, 2 and so on along that axis, to be broadcast along the others."""
    if (size := shape[axis]) is None:
        raise NotImplementedError
    return constant(np.arange(size).reshape(with_size((1,) * len(shape), axis, size)), dtype)
