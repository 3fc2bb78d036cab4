"""Have TensorFlow's quantiser make the integer form of one op.

It knows which ops have such a form, what their kernels demand of the scales, and their versions. It gets each op by
itself, so that the ops of one model can have different precisions, and so that a plan costs only its new ops.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from tfops._internals import quantize_calibrated
from tfops.base.arrays import Array
from tfops.targets.litert import subgraph
from tfops.targets.litert.building import FLOAT32, make
from tfops.targets.litert.quantizing.grids import INT16, Grid, retyped, scales
from tfops.targets.litert.quantizing.models import Runner
from tfops.targets.litert.subgraph import Op, Subgraph, Tensor


def integer_form(op: Op, dtype: np.dtype, given: Sequence[Grid | None], wanted: Sequence[Grid | None]) -> Op | None:
    """An op on tensors of its own, which have the grids for the inputs and the outputs or else those that it needs.

    An input with a grid is computed there, even if it is a constant here. Integer weights stay as they are.
    """
    inputs = [_stand_in(x, grid, f"input_{n}") for n, (x, grid) in enumerate(zip(op.inputs, given, strict=True))]
    outputs = [_stand_in(x, grid, f"output_{n}") for n, (x, grid) in enumerate(zip(op.outputs, wanted, strict=True))]
    alone = replace(op, inputs=inputs, outputs=outputs)
    ops = [*(x.producer for x in inputs if x.producer), alone]
    graph = Subgraph([x for x in inputs if x.value is None and not x.producer], outputs, ops)
    given_model = subgraph.as_model(graph)
    try:
        model = quantize_calibrated(given_model, tf.as_dtype(dtype))
    except (RuntimeError, IndexError):
        return None
    found = subgraph.read(flatbuffer_utils.read_model_from_bytearray(model), 0).ops
    if len(found) != 1 or found[0].kind != op.kind or len(found[0].inputs) != len(inputs):
        return None
    for x in found[0].tensors:
        if x.quantization and x.dtype == INT16:
            # The kernels need a zero point of 0. It gives -1 to some tensors, and all 16 bits to a sigmoid's result.
            is_unsigned = x.quantization.zeroPoint[0] == np.iinfo(INT16).min
            x.quantization = scales(x.quantization.scale * (2 if is_unsigned else 1))
    return None if any(x.dtype == FLOAT32 for x in found[0].tensors) else found[0]


def _stand_in(x: Tensor, grid: Grid | None, name: str) -> Tensor:
    if grid:
        # It centres a 16-bit range, which then lies half a step beside the grid.
        limits = schema.QuantizationParametersT()
        limits.min, limits.max = ([limit + grid.scale / 2 * (grid.dtype == INT16)] for limit in grid.limits)
        return retyped(x, name, FLOAT32, limits)
    if x.value is None:
        return replace(x, name=name, producer=None)
    return make("DEQUANTIZE", [x], x.shape, FLOAT32) if x.quantization else x


def runs(op: Op, inputs: Sequence[Array]) -> bool:
    """The quantiser also makes forms for which LiteRT has no kernel. `inputs` are those that are no constants."""
    try:
        Runner(subgraph.as_model(subgraph.alone(op)))(inputs)
    except (RuntimeError, ValueError):
        return False
    return True
