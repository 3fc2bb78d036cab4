"""The forms in which weights are stored, and the ops that read those but take and give floats."""

import copy
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfops.base.arrays import Array
from tfops.targets.litert.building import (
    FLOAT32,
    INT32,
    LARGEST_FLOAT16,
    cast,
    clip,
    concatenate,
    constant,
    gather,
    make,
    multiply,
    product,
    reshape,
)
from tfops.targets.litert.editor import new_code
from tfops.targets.litert.quantizing.grids import DTYPES, INT8, scales
from tfops.targets.litert.quantizing.learning import rounding
from tfops.targets.litert.quantizing.learning.calibration import Calibration
from tfops.targets.litert.quantizing.learning.rounding import BLOCK, Rounded
from tfops.targets.litert.quantizing.plans import Precision, Recipe
from tfops.targets.litert.quantizing.weights import (
    FEWEST,
    OUTPUT_AXES,
    Product,
    as_matrix,
    from_matrix,
    identity,
    is_lookup,
    values_of,
    weights_of,
)
from tfops.targets.litert.subgraph import Op, Tensor

# From these versions on, the kernels take such weights. An older runtime then refuses the file.
_VERSIONS = {
    ("FULLY_CONNECTED", Precision.DYNAMIC): 12,
    ("FULLY_CONNECTED", Precision.INT4): 13,
    ("CONV_2D", Precision.DYNAMIC): 5,
    ("EMBEDDING_LOOKUP", Precision.INT8_WEIGHTS): 3,
    ("EMBEDDING_LOOKUP", Precision.INT4): 5,
    ("DEQUANTIZE", Precision.INT8_WEIGHTS): 5,
    ("DEQUANTIZE", Precision.FLOAT16): 3,
}
_LARGEST_SUM = 2**30


def precisions_of(op: Op, recipe: Recipe) -> set[Precision]:
    """Those in which its weights can be stored while its activations stay floats."""
    weights = weights_of(op)
    largest = max((float(np.abs(values_of(x)).max()) for x in weights), default=np.nan)
    are_few = sum(x.count for x in weights) < FEWEST and recipe.ladder[0] != Precision.FLOAT16
    if are_few or not np.isfinite(largest):
        return set()
    dense = (one := Product.of(op)) and one.is_dense
    has_blocks = weights[0].size(-1) % BLOCK == 0
    has_kernel = {
        Precision.INT4: has_blocks and (recipe.has_lookup if is_lookup(op) else dense and weights[0].rank == 2),
        Precision.DYNAMIC: dense and recipe.dequantizes_weights,
        Precision.INT8_WEIGHTS: is_lookup(op) or (op.kind in OUTPUT_AXES and recipe.dequantizes_weights),
        Precision.FLOAT16: largest <= LARGEST_FLOAT16 and recipe.dequantizes_weights,
    }
    return {precision for precision, has in has_kernel.items() if has}


class Weights:
    """Rounds each constant once for each number of bits, however many ops and plans use it."""

    def __init__(self, ops: Sequence[Op], calibration: Calibration, recipe: Recipe, *, are_trained: bool) -> None:
        self._calibration, self._recipe, self._are_trained = calibration, recipe, are_trained
        self._users: dict[Hashable, list[Op]] = {}
        for op in ops:
            for x in weights_of(op):
                self._users.setdefault(identity(x), []).append(op)
        self._rounded: dict[Hashable, Rounded] = {}
        self._stored: dict[Hashable, Tensor] = {}
        self._biases: dict[Hashable, Tensor] = {}

    def stored(self, op: Op, x: Tensor, precision: Precision) -> Tensor:
        bits, axis = {Precision.INT4: 4, Precision.FLOAT16: 16}.get(precision, 8), OUTPUT_AXES.get(op.kind, 0) % x.rank
        key = identity(x), bits, axis
        if key not in self._stored:
            if bits == 16:
                tensor = constant(x.value, np.float16)
            else:
                rounded = self._rounded[key] = self._round(x, bits, axis)
                integers = from_matrix(rounded.integers, x.sizes, axis)
                by_row = None if bits == 4 else scales(rounded.scales[:, 0], axis=axis)
                tensor = constant(integers, INT8, by_row) if by_row else _in_blocks(rounded)
            tensor.name = f"{x.name}/{bits}_bits"
            self._stored[key] = tensor
        return self._stored[key]

    def inputs_of(self, one: Product, precision: Precision) -> list[Tensor]:
        """With stored weights, and a bias that makes up for what their rounding adds on average."""
        weights = self.stored(one.op, one.weights, precision)
        if (key := (one.op, weights)) not in self._biases:
            rounded = self._rounded.get((identity(one.weights), 4 if precision == Precision.INT4 else 8, one.axis))
            means, bias = self._calibration.means.get(one.op), one.bias
            if precision != Precision.FLOAT16 and rounded and means is not None and not self._are_trained:
                bias = bias + np.sum((one.matrix - rounded.values) * means.astype(np.float32), 1)
            self._biases[key] = constant(bias.copy(), FLOAT32)
        return one.inputs_with(weights, self._biases[key])

    def _round(self, x: Tensor, bits: int, axis: int) -> Rounded:
        matrix, users = as_matrix(values_of(x), axis), self._users[identity(x)]
        if bits == 8 and self._are_trained and (trained := rounding.as_trained(matrix)):
            return trained
        sampled = self._calibration.inputs  # They take much memory, and so go once they have served.
        inputs = np.concatenate([sampled.pop(op) for op in users]) if sampled.keys() >= set(users) else None
        if bits == 4:
            return rounding.to_4_bits(matrix, inputs)
        return rounding.to_8_bits(matrix, inputs, np.max([self._least_scales(op, len(matrix)) for op in users], 0))

    def _least_scales(self, op: Op, rows: int) -> Array:
        """A kernel adds up in int32, in units of the input's scale times the weights'."""
        one, grids = Product.of(op), self._calibration.grids
        dtypes = [DTYPES[precision] for precision in self._recipe.ladder if precision in DTYPES]
        if not (one and dtypes and one.data in grids and op.output in grids):
            return np.zeros(rows)
        largest = np.abs(one.bias) + np.abs(grids[op.output][INT8].limits).max()
        return largest / grids[one.data][dtypes[-1]].scale / _LARGEST_SUM


def _in_blocks(rounded: Rounded) -> Tensor:
    stored = schema.TensorT()
    stored.type, stored.shape, stored.hasRank = schema.TensorType.INT4, list(rounded.integers.shape), True
    stored.quantization = schema.QuantizationParametersT()
    stored.quantization.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    stored.quantization.details = schema.BlockwiseQuantizationT()
    stored.quantization.details.zeroPoints, stored.quantization.details.blockSize = -1, BLOCK
    halves = rounded.integers.reshape(-1, 2).view(np.uint8) & 0xF
    packed, block_scales = halves[:, 0] | halves[:, 1] << 4, constant(rounded.scales, np.float16)
    return Tensor(np.dtype(object), rounded.integers.shape, packed, stored=stored, block_scales=block_scales)


def with_stored_weights(op: Op, original: Op, precision: Precision, weights: Weights, recipe: Recipe) -> None:
    """Make `op`, a copy of the original, read its weights in that precision. Other ops may then give its result."""
    if is_lookup(original) and precision != Precision.FLOAT16:
        table = weights.stored(original, original.inputs[0], precision)
        rows = _looked_up(table, op, precision) if recipe.has_lookup else _gathered(table, op.inputs[1])
        assert rows.producer
        replace(rows.producer, outputs=op.outputs)
        return
    one = Product.of(original)
    stored = weights.inputs_of(one, precision) if one else original.inputs
    if not one:
        stored = [weights.stored(original, x, precision) if x in weights_of(original) else x for x in stored]
    op.inputs = [op.inputs[place] if x.value is None else x for place, x in enumerate(stored)]
    if precision in (Precision.INT4, Precision.DYNAMIC):
        _set_version(op, precision)
        if op.kind == "FULLY_CONNECTED":
            op.options = copy.copy(op.options)
            op.options.asymmetricQuantizeInputs = True
        return
    for place, x in enumerate(original.inputs):
        if x in weights_of(original):
            op.inputs[place] = make("DEQUANTIZE", [op.inputs[place]], x.shape, FLOAT32)
            op.inputs[place].name = x.name
            _set_version(op.inputs[place].producer, precision)


def _set_version(op: Op | None, precision: Precision) -> None:
    assert op
    op.code = new_code(op.kind)
    op.code.version = _VERSIONS[op.kind, precision]


def _looked_up(table: Tensor, op: Op, precision: Precision) -> Tensor:
    """`EMBEDDING_LOOKUP` takes a vector of int32."""
    given = op.inputs[1]
    index = given if given.dtype == INT32 else cast(clip(cast(given, np.dtype(np.int64)), -1, table.size(0)), INT32)
    flat = make("RESHAPE", [index, constant([-1])], [product(index.shape)])
    rows = make("EMBEDDING_LOOKUP", [flat, table], (flat.shape[0], table.size(1)), FLOAT32)
    _set_version(rows.producer, precision)
    if index.rank and index.shape.count(None) < 2:
        return reshape(rows, op.output.shape)
    sizes = make("SHAPE", [index], [index.rank], INT32, outType=schema.TensorType.INT32)
    return make("RESHAPE", [rows, concatenate([sizes, constant([table.size(1)])], 0)], op.output.shape)


def _gathered(table: Tensor, index: Tensor) -> Tensor:
    """The integers and their scales by two gathers, whose indices each device checks."""
    integers = gather(constant(table.value, INT8, scales([1.0])), index, 0)
    row_scales = gather(constant(table.quantization.scale[:, None], FLOAT32), index, 0)
    return multiply(make("DEQUANTIZE", [integers], integers.shape, FLOAT32), row_scales)
