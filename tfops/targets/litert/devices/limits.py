"""What keeps an op off a device, as far as that is plain without asking the device."""

from collections.abc import Iterable

import numpy as np

from tfops.targets.litert.subgraph import Op, Subgraph, Tensor

_OPS_OF_GPU = """
    ABS ADD ADD_N ARG_MAX ATAN2 AVERAGE_POOL_2D BATCH_MATMUL BITCAST BITWISE_XOR CAST CEIL CONCATENATION CONV_2D COS
    CUMSUM DENSIFY DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE DIV DYNAMIC_UPDATE_SLICE ELU EMBEDDING_LOOKUP EQUAL EXP
    FLOOR FLOOR_DIV FLOOR_MOD FULLY_CONNECTED GATHER GELU GREATER GREATER_EQUAL HARD_SWISH LEAKY_RELU LESS LESS_EQUAL
    LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC LSTM MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL NEG NOT_EQUAL
    ONE_HOT PACK PAD PADV2 POW PRELU QUANTIZE REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU RELU6
    RELU_0_TO_1 RELU_N1_TO_1 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 RIGHT_SHIFT ROUND RSQRT SELECT
    SELECT_V2 SIGN SIN SLICE SOFTMAX SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE
    STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CBRT STABLEHLO_CLAMP STABLEHLO_COMPOSITE STABLEHLO_REMAINDER
    STABLEHLO_SHIFT_LEFT STRIDED_SLICE SUB SUM TANH TILE TOPK_V2 TRANSPOSE TRANSPOSE_CONV UNPACK CUSTOM
"""
_ON_GPU = frozenset(_OPS_OF_GPU.split())
_TOO_WIDE = tuple(map(np.dtype, ("int64", "uint64", "float64", "complex64", "complex128")))
WEB_DTYPES = ("float32", "int32", "uint8")
"""Those of the inputs and outputs that LiteRT.js takes."""
_TAKING_SIZES = ("RESHAPE", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "SLICE", "SPLIT_V", "STRIDED_SLICE", "TILE")
_COMPUTING_SIZES = ("SHAPE", "RANGE", "FILL", "IF")
_WITH_STATE = ("ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE")
_CONTROL_FLOW = ("IF", "WHILE")


def off_the_gpu(op: Op) -> str | None:
    """LiteRT's accelerator is not asked about these, since it may hang on int64."""
    if op.kind not in _ON_GPU:
        return f"the GPU has no {op.kind}"
    if op.kind in _TAKING_SIZES and any(x.value is None for x in op.inputs[1:]):
        return f"the GPU needs constant sizes for {op.kind}"
    computed = [x for x in op.tensors if x.value is None]
    if wide := next((x.dtype for x in computed if x.dtype in _TOO_WIDE), None):
        return f"the GPU has no {wide}, which {op.kind} uses"
    if (rank := max((x.rank for x in computed), default=0)) > 4:
        return f"the GPU takes at most four axes, and {op.kind} has {rank}"
    return None


def sized_by_data(graph: Subgraph) -> list[Op]:
    """The ops at which sizes begin to depend on the data. A device plans all sizes before it runs."""
    if _has_unknown_size(graph.inputs):
        return []
    return [op for op in graph.ops if _has_unknown_size(op.outputs) and not _has_unknown_size(op.inputs)]


def on_size(op: Op) -> str:
    return f"the size of what {op.kind} gives depends on the data, which no device allows"


def _has_unknown_size(tensors: Iterable[Tensor]) -> bool:
    return any(None in x.shape for x in tensors)


def remedy(op: Op, graph: Subgraph) -> str | None:
    if any(x.rank > 4 and x in (*graph.inputs, *graph.outputs) for x in op.tensors):
        return "merge axes, so that no input or output has more than four"
    if _has_unknown_size(graph.inputs) and (_has_unknown_size(op.tensors) or op.kind in _COMPUTING_SIZES):
        return "fix the sizes: give one example (--inputs, --shape), and leave out `dynamic`"
    if op.kind in _WITH_STATE:
        return "pass the state in and out as tensors"
    if op.kind in _CONTROL_FLOW:
        return "unroll a loop (unroll=True in a Keras RNN), and write a branch as a select"
    if _has_unknown_size(op.outputs):
        return "do this step in the app, or keep a fixed number as topk does"
    if any(x.dtype in _TOO_WIDE for x in op.tensors):
        return "compute it in float32, or in integers that fit int32"
    return None
