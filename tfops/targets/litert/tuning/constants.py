"""Rules that compute once what the converter has left to every call."""

from tfops.targets.litert.building import COMPARISONS, constant, integers
from tfops.targets.litert.rewriting import Results, evaluated, rule
from tfops.targets.litert.subgraph import Op

_OF_MASKS = ("CAST", "LOGICAL_AND", "LOGICAL_NOT", "LOGICAL_OR", "REDUCE_ALL", "REDUCE_ANY", "SELECT", "SELECT_V2")
_LARGEST_MASK = 2**18
"""A larger one would add more to the file than it saves in a call."""


@rule("TRANSPOSE", "RESHAPE", "EXPAND_DIMS", "SQUEEZE")
def rearranged(op: Op) -> Results:
    x = op.inputs[0]
    if x.value is None or x.quantization or x.dtype == object or not op.output.rank:
        return None
    value = x.value.transpose(integers(op.inputs[1])) if op.kind == "TRANSPOSE" else x.value.reshape(op.output.sizes)
    return constant(value, x.dtype)


@rule(*_OF_MASKS, *COMPARISONS, "GATHER")
def computed(op: Op) -> Results:
    """Such as a causal mask, or the rows of a table of positions."""
    if any(x.value is None for x in op.inputs) or any(x.quantization or x.dtype == object for x in op.tensors):
        return None
    is_small = op.output.count <= (op.inputs[0].count if op.kind == "GATHER" else _LARGEST_MASK)
    return evaluated(op) if is_small else None


RULES = (rearranged, computed)
