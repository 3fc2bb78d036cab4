"""Rules by which a border of zeros becomes a part of the convolution after it. XNNPACK takes no other border."""

import numpy as np

from tfops.targets.litert.building import FLOAT32, constant, integers, make, transpose
from tfops.targets.litert.rewriting import Results, Rule, rule
from tfops.targets.litert.subgraph import Op
from tfops.targets.litert.tuning.uses import Uses


@rule("PADV2")
def with_zeros(op: Op) -> Results:
    x, widths, fill = op.inputs
    is_zero = x.dtype == FLOAT32 and fill.number == 0 and not np.signbit(fill.number)
    return make("PAD", [x, widths], op.output.shape) if is_zero and x.rank else None


def rules(uses: Uses) -> list[Rule]:
    @rule("TRANSPOSE")
    def after_the_transpose(op: Op) -> Results:
        """XNNPACK then finds it beside the convolution."""
        pad, readers = uses.only_for_this(op.inputs[0], "PAD"), uses.readers(op.output)
        if not pad or [reader.kind for reader in readers] not in (["CONV_2D"], ["DEPTHWISE_CONV_2D"]):
            return None
        order, widths = integers(op.inputs[1]), np.reshape(integers(pad.inputs[1]), (-1, 2))
        return make("PAD", [transpose(pad.inputs[0], order), constant(widths[order])], op.output.shape)

    return [with_zeros, after_the_transpose]
