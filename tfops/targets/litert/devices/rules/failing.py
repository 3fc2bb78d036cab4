"""Let a call fail where the runtime cannot raise: every output is then NaN, an extreme integer, or False.

A device checks no index, and would read whatever lies beside a table.
"""

import functools

import numpy as np

from tfops.base.arrays import Array
from tfops.targets.litert.building import (
    FLOAT32,
    INT32,
    add,
    binary,
    cast,
    clip,
    constant,
    cut,
    maximum,
    multiply,
    reduce,
    reshape,
    subtract,
    unary,
)
from tfops.targets.litert.devices.rules.ranges import INT32_RANGE, Range, contains, range_of
from tfops.targets.litert.rewriting import Fail, rule
from tfops.targets.litert.subgraph import Op, Subgraph, Tensor

FLAG = "tfops_a_check_has_failed"
"""The name of the tensor that says so."""


def within(x: Tensor, limits: Range, fail: Fail) -> Tensor:
    """The integers clipped to the limits. The call fails if that changes one."""
    if contains(limits, range_of(x)):
        return x
    clipped = clip(x, *limits)
    fail(binary("NOT_EQUAL", clipped, x))
    return clipped


@rule("GATHER_ND", checks=True)
def trap(op: Op, fail: Fail) -> Tensor | None:
    """A `value_trap` is 0 unless it fails."""
    table, failed = op.inputs
    negation = table.made_by("NEG")
    if table.shape == failed.shape == (1,) and negation and negation.inputs[0] is failed:
        fail(binary("NOT_EQUAL", failed, 0))
        return constant(np.zeros(op.output.sizes), table.dtype)
    return None


@rule("SPLIT_V", checks=True)
def trap_for_sizes(op: Op, fail: Fail) -> list[Tensor] | None:
    """A `size_trap` cuts [0] into itself and nothing, unless it fails."""
    whole, lengths, _ = op.inputs
    if whole.shape != (1,) or whole.number != 0 or lengths.shape != (2,) or lengths.value is not None:
        return None
    fail(binary("NOT_EQUAL", cut(lengths, 0, 1, 1), 0))
    return [whole, constant([], whole.dtype)]


def show_failures(subgraph: Subgraph) -> None:
    """Make the outputs depend on all checks. The new ops have yet to be rewritten."""
    failures = [x for x in subgraph.failures if x.value is None or x.value.any()]
    subgraph.failures = []
    if not failures:
        return
    each = [reshape(reduce("REDUCE_MAX", cast(x, FLOAT32), range(x.rank)), [1]) for x in failures]
    flag = functools.reduce(maximum, each)
    subgraph.outputs = [_spoiled(x, reshape(flag, [1] * x.rank)) for x in subgraph.outputs]


def _spoiled(x: Tensor, flag: Tensor) -> Tensor:
    """The flag is 0 or 1."""
    if x.dtype.kind == "f":
        nan = unary("SQRT", unary("NEG", flag))
        nan.name = FLAG
        return add(x, cast(nan, x.dtype))
    failed = cast(flag, INT32)
    failed.name = FLAG
    kept = multiply(cast(x, INT32), subtract(1, failed))
    return cast(add(kept, multiply(failed, _fill(x.dtype))), x.dtype)


def _fill(dtype: np.dtype) -> int:
    if dtype.kind == "b":
        return 0
    return min(np.iinfo(dtype).max, INT32_RANGE[1]) if dtype.kind == "u" else max(np.iinfo(dtype).min, INT32_RANGE[0])


def show_a_failure(outputs: list[Array]) -> bool:
    """Whether they are those of a call that failed. Outputs that are all bool cannot tell."""
    are_filled = (np.isnan(x) if x.dtype.kind == "f" else x == _fill(x.dtype) for x in outputs)
    return any(x.size and x.dtype.kind in "fi" for x in outputs) and all(map(np.all, are_filled))
