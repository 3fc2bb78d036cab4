"""Compute in int32 what was int64. A call fails if a value does not fit."""

from dataclasses import replace

import numpy as np

from tfops.targets.litert.building import (
    COMPARISONS,
    INT32,
    binary,
    cast,
    constant,
    divide,
    maximum,
    remade,
    unary,
)
from tfops.targets.litert.devices.rules.failing import within
from tfops.targets.litert.devices.rules.ranges import INT32_RANGE, Range, contains, exact_range, range_of, term_count
from tfops.targets.litert.editor import TYPES
from tfops.targets.litert.rewriting import WITH_EFFECTS, Fail, Results, rule
from tfops.targets.litert.subgraph import Op, Tensor

INT64 = np.dtype(np.int64)
_LOW, _HIGH = INT32_RANGE
_TAKING_LIMITS = (*COMPARISONS, "MAXIMUM", "MINIMUM", "STRIDED_SLICE")
"""To these, a constant that stands for "no limit" means the same once it is clipped."""
_CHECKED = ("ADD", "SUB", "MUL", "NEG", "ABS", "SUM", "CUMSUM")
_STAYING = (*WITH_EFFECTS, "BITCAST", "POW", "REDUCE_PROD", "SQUARE", "WHERE")


@rule(checks=True)
def narrowed(op: Op, fail: Fail) -> Results:
    """Its results are cast back, and the next op drops that cast. So an op that must stay as it is, can."""
    if all(x.dtype != INT64 or x.quantization for x in op.tensors) or op.kind in _STAYING:
        return None
    if op.kind == "CAST":
        return _narrowed_cast(op.inputs[0], op.output.dtype, fail)
    inputs = [_narrow(x, may_clip=op.kind in _TAKING_LIMITS) for x in op.inputs]
    if op.kind in _CHECKED and op.output.dtype == INT64:
        inputs = _without_overflow(op, inputs, fail)
    for field in ("outputType", "outType", "idxOutType"):
        if getattr(op.options, field, None) == TYPES[INT64]:
            setattr(op.options, field, TYPES[INT32])
    outputs = [Tensor(INT32, x.shape) if x.dtype == INT64 else replace(x) for x in op.outputs]
    Op(op.kind, inputs, outputs, op.options)
    return [cast(new, old.dtype) for new, old in zip(outputs, op.outputs, strict=True)]


def _narrow(x: Tensor, *, may_clip: bool = False) -> Tensor:
    if x.dtype != INT64:
        return x
    if x.value is not None and (may_clip or not x.value.size or contains(INT32_RANGE, range_of(x))):
        return constant(np.clip(x.value, _LOW, _HIGH))
    if (widening := x.made_by("CAST")) and widening.inputs[0].dtype == INT32:
        return widening.inputs[0]
    raise NotImplementedError


def _narrowed_cast(x: Tensor, dtype: np.dtype, fail: Fail) -> Tensor | None:
    if x.dtype == INT64:
        return cast(_narrow(x), dtype)
    if x.dtype.kind == "f":
        fail(binary("GREATER_EQUAL", unary("ABS", x), 2.0**31))
    elif x.dtype == INT32 or not contains(INT32_RANGE, range_of(x)):
        return None
    return cast(cast(x, INT32), INT64)


def _without_overflow(op: Op, inputs: list[Tensor], fail: Fail) -> list[Tensor]:
    exact = exact_range(remade(op, inputs).producer)  # type: ignore[arg-type]
    if exact and contains(INT32_RANGE, exact):
        return inputs
    if op.kind in ("NEG", "ABS"):
        return [within(inputs[0], _up_to(_HIGH), fail)]
    if op.kind in ("SUM", "CUMSUM"):
        if not (count := term_count(op)):
            raise NotImplementedError
        return [within(inputs[0], _up_to(_HIGH // count), fail), inputs[1]]
    sizes = [max(map(abs, range_of(x))) for x in inputs]
    small, large = sorted(range(2), key=sizes.__getitem__)
    if inputs[small].value is not None or sizes[small] < 2**8:  # The other one may take all the room that is left.
        room = _HIGH // max(sizes[small], 1) if op.kind == "MUL" else _HIGH - sizes[small]
        inputs[large] = within(inputs[large], _up_to(room), fail)
        return inputs
    x, y = (within(x, _up_to(_HIGH if op.kind == "MUL" else _HIGH // 2), fail) for x in inputs)
    if op.kind == "MUL":
        fail(binary("GREATER", unary("ABS", x), divide(_HIGH, maximum(unary("ABS", y), 1))))
    return [x, y]


def _up_to(size: int) -> Range:
    return -size, size
