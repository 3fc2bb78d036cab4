"""Keep infinities from the kernels of LiteRT's GPU accelerator that make NaN of them."""

import numpy as np

from tfops.targets.litert.building import BOOL, FLOAT32, MOVING, constant, maximum, remade, select
from tfops.targets.litert.rewriting import Results, Rule
from tfops.targets.litert.subgraph import Op, Subgraph, Tensor

CHANNELS_AT_ONCE = 4
_PASSING = (*MOVING, "ADD", "SUB", "MUL", "DIV", "MINIMUM", "SELECT", "SELECT_V2", "CONCATENATION", "PACK", "PADV2")
_MIXING_CHANNELS = ("BATCH_MATMUL", "CONV_2D", "FULLY_CONNECTED", "MEAN", "REDUCE_PROD", "SUM", "TRANSPOSE_CONV")
_NOT_FINITE_AT_ZERO = ("DIV", "FLOOR_DIV", "FLOOR_MOD", "LOG", "RSQRT", "SQRT")
"""Or below it."""


def softmax_of_finite_numbers(subgraph: Subgraph, lowest: float) -> Rule:
    """Its softmax gives NaN for a row that starts with -inf. A mask that is an input may well hold that."""
    may_be_infinite = {x for x in subgraph.inputs if x.dtype.kind == "f"}
    for op in subgraph.ops:
        floats = [x for x in op.inputs if x.dtype.kind == "f"] if op.kind in _PASSING else []
        if op.kind == "LOG" or any(x in may_be_infinite or _has_less(x, lowest) for x in floats):
            may_be_infinite.update(op.outputs)
    at_risk = {op for op in subgraph.ops if op.kind == "SOFTMAX" and op.inputs[0] in may_be_infinite}
    return Rule(lambda op: remade(op, [maximum(op.inputs[0], lowest)]) if op in at_risk else None, ["SOFTMAX"])


def _has_less(x: Tensor, lowest: float) -> bool:
    return x.value is not None and bool((x.value < lowest).any())


def blank_spare_channels(subgraph: Subgraph, lowest: float) -> Rule:
    """It fills up a tensor's channels to a multiple of four, and computes on those too.

    A sum leaves them out by a factor of 0, which gives NaN once a division or a logarithm has made them infinite.
    """
    spoiled: set[Tensor] = set()
    at_risk: dict[Op, list[bool]] = {}
    for op in subgraph.ops:
        if op.kind in _MIXING_CHANNELS and not spoiled.isdisjoint(op.inputs):
            at_risk[op] = [x in spoiled for x in op.inputs]
        elif _may_spoil(op, lowest) or not spoiled.isdisjoint(op.inputs):
            spoiled.update(filter(_has_spare_channels, op.outputs))

    def blanked(op: Op) -> Results:
        if op not in at_risk:
            return None
        return remade(op, [_blanked(x) if flag else x for x, flag in zip(op.inputs, at_risk[op], strict=True)])

    return Rule(blanked, _MIXING_CHANNELS)


def _may_spoil(op: Op, lowest: float) -> bool:
    scalars = [x.number or 0 for x in op.inputs if x.dtype == FLOAT32 and x.is_single_constant]
    has_infinite_scalar = any(abs(number) > -lowest for number in scalars)
    return has_infinite_scalar or (op.kind in _NOT_FINITE_AT_ZERO and op.inputs[-1].number is None)


def _has_spare_channels(x: Tensor) -> bool:
    channels = x.shape[-1] if x.rank > 1 else 1
    return x.dtype == FLOAT32 and channels is not None and channels % CHANNELS_AT_ONCE > 0


def _blanked(x: Tensor) -> Tensor:
    """A constant's own spare channels are false."""
    return select(constant(np.ones(x.size(-1) if x.rank > 1 else 1), BOOL), x, 0)
