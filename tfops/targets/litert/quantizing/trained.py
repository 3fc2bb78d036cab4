"""Find the rounding of quantisation-aware training in a float graph, and write it as `QUANTIZE` and `DEQUANTIZE`."""

import math

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType

from tfops.targets.litert.building import FLOAT32, add, binary, constant, either_way, make, multiply
from tfops.targets.litert.quantizing.grids import INT8, UINT8, Grid
from tfops.targets.litert.rewriting import Results, rule
from tfops.targets.litert.subgraph import Op, Tensor

_LIMITS = {
    ActivationFunctionType.NONE: (-math.inf, math.inf),
    ActivationFunctionType.RELU: (0, math.inf),
    ActivationFunctionType.RELU6: (0, 6),
    ActivationFunctionType.RELU_N1_TO_1: (-1, 1),
}


@rule("DEQUANTIZE")
def rounded_weights(op: Op) -> Results:
    """Those of a TensorFlow graph become floats, as PyTorch's are by now. Their scales are found again later."""
    (x,) = op.inputs
    rounding = x.made_by("QUANTIZE")
    values = rounding.inputs[0].value if rounding else x.value
    if values is None or not x.quantization or x.dtype not in (INT8, UINT8):
        return None
    shape = [-1 if axis == x.quantization.quantizedDimension else 1 for axis in range(values.ndim)]
    scale, zero_point = (np.reshape(each, shape) for each in (x.quantization.scale, x.quantization.zeroPoint))
    if rounding:
        values = np.clip(np.round(values / scale) + zero_point, np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    weights = constant((values - zero_point) * scale, FLOAT32)
    weights.name = op.output.name
    return weights


@rule("DEQUANTIZE")
def signed(op: Op) -> Results:
    """The converter writes TensorFlow's fake quantisation in uint8."""
    rounding, grid = op.inputs[0].made_by("QUANTIZE"), Grid.of(op.inputs[0])
    if not (rounding and grid and grid.dtype == UINT8):
        return None
    return _on(Grid(INT8, grid.scale, grid.zero_point - 128), rounding.inputs[0])


@rule("MUL")
def fake_quantization(op: Op) -> Results:
    """PyTorch's is a `ROUND`, then shifts and limits by whole numbers, and last a product with the scale."""
    x, scale = _with_number(op)
    levels = _levels(x) if x and scale and scale > 0 else None
    if not (levels and scale):
        return None
    source, shift, low, high = levels
    least, most = _LIMITS[op.activation]
    low = max(low, 0) if least == 0 else low
    if not (low <= 0 <= high and high - low <= 255):
        return None
    result = _on(Grid(INT8, scale, round(-128 - low)), _scaled(source, scale, shift * scale))
    if least > low * scale:
        result = binary("MAXIMUM", result, least)
    is_narrower = high - low < 255 or most < high * scale
    return binary("MINIMUM", result, min(high * scale, most)) if is_narrower else result


def _on(grid: Grid, x: Tensor) -> Tensor:
    integers = make("QUANTIZE", [x], x.shape, INT8)
    integers.quantization = grid.tensor_like(integers, "").quantization
    return make("DEQUANTIZE", [integers], x.shape, FLOAT32)


def _with_number(op: Op) -> tuple[Tensor | None, float | None]:
    """The operands of an op between a tensor and one number, which comes second unless the order means nothing."""
    for x, other in either_way(op)[: 1 if op.kind == "SUB" else 2]:
        if x.value is None and x.shape == op.output.shape and other.number is not None:
            return x, float(other.number)
    return None, None


def _levels(x: Tensor) -> tuple[Tensor, float, float, float] | None:
    """If `x` is `clip(round(source) + shift, low, high)`, those four."""
    shift, low, high = 0.0, -math.inf, math.inf
    while (op := x.producer) and op.kind != "ROUND":
        least, most = _LIMITS.get(op.activation, (math.nan, math.nan))
        step, source = 0.0, op.inputs[0]
        if op.kind in ("ADD", "SUB", "MAXIMUM", "MINIMUM"):
            found, number = _with_number(op)
            if found is None or number is None:
                return None
            source, step = found, {"ADD": number, "SUB": -number}.get(op.kind, 0.0)
            least, most = (number if op.kind == "MAXIMUM" else least), (number if op.kind == "MINIMUM" else most)
        elif op.kind in ("SELECT_V2", "SELECT") and (test := op.inputs[0].made_by("GREATER")):
            source, least = op.inputs[1], op.inputs[2].number
            if least is None or _with_number(test) != (source, least):
                return None
        elif op.kind in ("RELU", "RELU6", "RELU_N1_TO_1"):
            least, most = _LIMITS[getattr(ActivationFunctionType, op.kind)]
        elif op.kind != "CAST" or op.output.dtype.kind == "b":
            return None
        if not all(math.isinf(number) or number % 1 == 0 for number in (least, most, step)):
            return None
        low, high, shift, x = max(low, least + shift), min(high, most + shift), shift + step, source
    return (op.inputs[0], shift, low, high) if op and op.output.dtype == FLOAT32 else None


def _scaled(x: Tensor, scale: float, shift: float) -> Tensor:
    """`x * scale + shift`. That undoes the steps before the rounding, unless the converter has fused them."""
    op = x.producer
    if op and op.kind in ("ADD", "MUL") and not op.activation and (pair := _with_number(op))[0]:
        source, number = pair
        assert source and number is not None  # noqa: PT018
        if op.kind == "ADD":
            return _scaled(source, scale, shift + number * scale)
        x, scale = source, scale * number
    x = x if math.isclose(scale, 1, rel_tol=1e-5) else multiply(x, scale)
    return add(x, shift) if abs(shift) > 1e-6 * scale else x
