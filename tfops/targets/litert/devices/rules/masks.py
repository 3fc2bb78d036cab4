"""Give an attention mask's fill a finite value that the device can add to.

A fill stands for -1e9 or the lowest float32, and twice the fill for -inf. A row of the first has an even softmax in
PyTorch, while a row of the second is shut out. Two of the second must still fit.
"""

import numpy as np

from tfops.targets.litert.building import FLOAT32, PASSING_A_FILL, add, binary, cast, constant, maximum, multiply
from tfops.targets.litert.rewriting import Rule, rewrite
from tfops.targets.litert.subgraph import Op, Subgraph, Tensor

_TESTS = ("EQUAL", "NOT_EQUAL")
_ENDS = ("SOFTMAX", "EXP", "LOGISTIC", "QUANTIZE", *_TESTS)
_LEAST_FACTOR = 1e8
"""A smaller one may be a scale."""


def with_finite_masks(subgraph: Subgraph, fill: float) -> None:
    """Only where the fill ends in nothing but an exponential, or a test for that fill."""
    readers = subgraph.readers()
    filled: set[Tensor] = set()
    finitely_filled: set[Tensor] = set()
    sums: dict[Op, list[bool]] = {}
    for op in _on_the_way_to_an_end(subgraph, fill):
        if op.kind in _TESTS and filled.isdisjoint(op.inputs):
            continue
        for place, x in enumerate(op.inputs):
            if x.value is not None and _holds_fill(x, fill):
                values = np.where(x.value < 4 * fill, np.where(np.isinf(x.value), 2 * fill, fill), x.value)
                op.inputs[place] = constant(values, FLOAT32)
                filled.add(op.inputs[place])
                finitely_filled.update([op.inputs[place]] if np.isfinite(x.value[x.value < 4 * fill]).any() else [])
        for found in (filled, finitely_filled):
            found.update(op.outputs if op.kind not in _ENDS and found.intersection(op.inputs) else ())
        is_last = all(reader.kind == "SOFTMAX" for reader in readers.get(op.output, ()))
        # To a softmax, any low number is as good as -inf.
        if op.kind == "ADD" and op.output in filled and (op.output in finitely_filled or not is_last):
            sums[op] = [x in filled for x in op.inputs]
    rewrite(subgraph, [Rule(lambda op: _swallowing_sum(op, sums[op], fill) if op in sums else None, ["ADD"])])


def _on_the_way_to_an_end(subgraph: Subgraph, fill: float) -> list[Op]:
    readers, found = subgraph.readers(), dict[Op, None]()
    for op in reversed(subgraph.ops):
        is_end = op.kind in _ENDS and (op.kind not in _TESTS or any(_holds_fill(x, fill) for x in op.inputs))
        # As in `(1 - mask) * fill`.
        is_product = op.kind == "MUL" and any(
            _holds_fill(x, fill) and (x.number or 0) < -_LEAST_FACTOR for x in op.inputs
        )
        leads_there = all(x not in subgraph.outputs and found.keys() >= set(readers.get(x, ())) for x in op.outputs)
        if is_end or ((op.kind in PASSING_A_FILL or is_product) and leads_there and not op.activation):
            found[op] = None
    return list(found)[::-1]


def _holds_fill(x: Tensor, fill: float) -> bool:
    return x.dtype == FLOAT32 and x.value is not None and bool((x.value < 4 * fill).any())


def _swallowing_sum(op: Op, are_filled: list[bool], fill: float) -> Tensor:
    """As in float32, a fill swallows what is added to it, and two fills make -inf."""
    x, y = op.inputs
    kept = [
        multiply(one, cast(binary("GREATER", other, fill / 2), FLOAT32)) if is_filled else one
        for one, other, is_filled in [(x, y, are_filled[1]), (y, x, are_filled[0])]
    ]
    if not all(are_filled):
        return add(*kept)
    return add(add(*kept), multiply(cast(binary("LESS", maximum(x, y), fill / 2), FLOAT32), 2 * fill))
