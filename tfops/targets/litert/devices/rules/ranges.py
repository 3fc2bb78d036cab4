"""What the ops of a LiteRT model tell of the integers that they compute. Only what may go wrong is checked."""

import operator
import weakref
from typing import Any, TypeAlias

import numpy as np

from tfops.targets.litert.building import MOVING, axes_of, product
from tfops.targets.litert.subgraph import Op, Tensor, in_order

Range: TypeAlias = tuple[int, int]

INT32_RANGE: Range = (-(2**31), 2**31 - 1)
_MONOTONIC = {"ADD": operator.add, "SUB": operator.sub, "MUL": operator.mul, "MAXIMUM": max, "MINIMUM": min}

_known: "weakref.WeakKeyDictionary[Tensor, Range]" = weakref.WeakKeyDictionary()


def range_of(x: Tensor) -> Range:
    """The least and the greatest value that an element can have."""
    if x.value is not None and x.value.size:
        return int(x.value.min()), int(x.value.max())
    if x.producer is None:
        return range_of_dtype(x)
    for op in in_order([x], _Settled()):  # In order, since a chain of ops may be too long for recursion.
        exact = exact_range(op)
        for result in filter(_is_integer, op.outputs):
            _known[result] = exact if exact and contains(range_of_dtype(result), exact) else range_of_dtype(result)
    return _known[x]


class _Settled:
    """The ops whose results need no working out."""

    def __contains__(self, op: Any) -> bool:
        return all(x in _known or not _is_integer(x) for x in op.outputs)


def known_within(x: Tensor, limits: Range) -> Tensor:
    """Vouch for a tensor's range."""
    _known[x] = limits
    return x


def range_of_dtype(x: Tensor) -> Range:
    return (0, 1) if x.dtype == bool else (int(np.iinfo(x.dtype).min), int(np.iinfo(x.dtype).max))


def contains(outer: Range, inner: Range) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def exact_range(op: Op) -> Range | None:
    """That of its integer result, were its dtype wide enough for any."""
    kind, inputs = op.kind, op.inputs
    if kind in ("ARG_MAX", "ARG_MIN", "TOPK_V2"):
        length = max(size or INT32_RANGE[1] for size in inputs[0].shape)
        return (0, length - 1) if kind != "TOPK_V2" or not _is_integer(inputs[0]) else None
    if not (inputs and _is_integer(inputs[0])):
        return None
    first = range_of(inputs[0])
    if kind in (*MOVING, "CAST", "REDUCE_MAX", "REDUCE_MIN"):
        return first
    if kind in ("CONCATENATION", "PACK", "SELECT", "SELECT_V2"):
        lows, highs = zip(*map(range_of, inputs[1:] if kind.startswith("SELECT") else inputs), strict=True)
        return min(lows), max(highs)
    if kind in _MONOTONIC:
        corners = [_MONOTONIC[kind](x, y) for x in first for y in range_of(inputs[1])]  # type: ignore[operator]
        return min(corners), max(corners)
    if kind in ("NEG", "ABS"):
        return (-first[1], -first[0]) if kind == "NEG" else (0, max(map(abs, first)))
    if kind in ("FLOOR_DIV", "FLOOR_MOD") and (divisor := range_of(inputs[1]))[0] > 0:
        return (0, divisor[1] - 1) if kind == "FLOOR_MOD" else (min(first[0], 0), max(first[1] // divisor[0], 0))
    if kind in ("SUM", "CUMSUM") and (count := term_count(op)):
        return min(first[0] * count, 0), max(first[1] * count, 0)
    return None


def term_count(op: Op) -> int | None:
    """How many elements go into one of a reduction's results, if that is known."""
    x, axes = op.inputs
    return None if axes.value is None else product([x.shape[axis] for axis in axes_of(x, axes)])


def _is_integer(x: Tensor) -> bool:
    return x.dtype.kind in "biu"
