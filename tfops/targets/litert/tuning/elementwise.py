"""Rules that spare a pass over a tensor."""

import numpy as np

from tfops.targets.litert.building import FLOAT32, concatenate, constant, either_way, remade, unary
from tfops.targets.litert.rewriting import Results, Rule, rule
from tfops.targets.litert.subgraph import Op
from tfops.targets.litert.tuning.uses import Uses


@rule("MUL")
def without_ones(op: Op) -> Results:
    """As where no row of a constant mask is shut out."""
    for x, ones in either_way(op):
        if ones.number == 1 and x.dtype == FLOAT32 and x.rank and x.shape == op.output.shape and not op.activation:
            return x if x.producer else None
    return None


def rules(uses: Uses) -> list[Rule]:
    @rule("SQUARED_DIFFERENCE")
    def square_of_difference(op: Op) -> Results:
        """A norm has the difference anyway, and XNNPACK takes the mean of a square in one pass."""
        for other in uses.readers(op.inputs[1]):
            is_same = other.kind == "SUB" and other.inputs == op.inputs and not other.activation
            if is_same and op.output.dtype == FLOAT32 and op.output.rank:
                return unary("SQUARE", remade(other, other.inputs))
        return None

    @rule("MUL")
    def with_signs_in_the_constant(op: Op) -> Results:
        """A rotary embedding multiplies `cat([-second, first])` by its sines."""
        for x, factor in either_way(op):
            joined = uses.only_for_this(x, "CONCATENATION")
            if not joined or joined.activation or factor.value is None or x.dtype != FLOAT32:
                continue
            negations = [uses.only_for_this(part, "NEG") for part in joined.inputs]
            if any(negations) and joined.options.axis % x.rank == x.rank - 1 and factor.shape[-1:] == x.shape[-1:]:
                pairs = list(zip(negations, joined.inputs, strict=True))
                signs = np.concatenate([np.full(part.size(-1), -1 if neg else 1, FLOAT32) for neg, part in pairs])
                plain = concatenate([neg.inputs[0] if neg else part for neg, part in pairs], x.rank - 1)
                return remade(op, [plain, constant(factor.value * signs, FLOAT32)])
        return None

    return [without_ones, square_of_difference, with_signs_in_the_constant]
