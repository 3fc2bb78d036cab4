"""The weights of a LiteRT model: which inputs of an op they are, and what they get multiplied with."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfops.base.arrays import Array
from tfops.targets.litert.building import FLOAT32, constant
from tfops.targets.litert.subgraph import ABSENT, Distinct, Op, Subgraph, Tensor

# The places of the data, the weights and the bias among the inputs; and the axis of the outputs in the weights.
_LAYOUTS = {
    "FULLY_CONNECTED": (0, 1, 2, 0),
    "CONV_2D": (0, 1, 2, 0),
    "DEPTHWISE_CONV_2D": (0, 1, 2, 3),
    "TRANSPOSE_CONV": (2, 1, 3, 0),
}
_RECURRENT = ("UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_LSTM")
OUTPUT_AXES = {
    **{kind: layout[-1] for kind, layout in _LAYOUTS.items()},
    **dict.fromkeys(_RECURRENT, 0),
    **{"CONV_3D": 4, "CONV_3D_TRANSPOSE": 3, "BATCH_MATMUL": -1},
}
"""For each kind of op that multiplies matrices."""
FEWEST = 1024
"""Fewer weights are not worth a scale for each row, unless the activations are integers too."""


def is_float_constant(x: Tensor) -> bool:
    return x.dtype == FLOAT32 and x.value is not None and x.value.size > 0


def values_of(x: Tensor) -> Array:
    """Of a constant."""
    assert x.value is not None
    return x.value


def identity(x: Tensor) -> Hashable:
    """The same for constants that the model stores once."""
    return values_of(x).ctypes.data, x.shape


def share_equal_weights(graphs: Sequence[Subgraph]) -> None:
    """A step that has changed the same weights in two signatures has made two of them."""
    distinct = Distinct()
    for x in (x for graph in graphs for op in graph.ops for x in weights_of(op)):
        data = np.ascontiguousarray(values_of(x)).reshape(-1).view(np.uint8)
        x.value = distinct.first_like(data).view(FLOAT32).reshape(x.sizes)


def is_lookup(op: Op) -> bool:
    if op.kind != "GATHER" or not is_float_constant(table := op.inputs[0]):
        return False
    return table.rank == 2 and op.options.axis % 2 == 0 and not op.options.batchDims and op.inputs[1].value is None


def weights_of(op: Op) -> list[Tensor]:
    """Its matrices, or for an op that multiplies none, its large constants."""
    constants = [x for x in op.inputs if is_float_constant(x) and x.rank > 1]
    return constants if op.kind in OUTPUT_AXES or is_lookup(op) else [x for x in constants if x.count >= FEWEST]


def as_matrix(weights: Array, axis: int) -> Array:
    return np.moveaxis(weights, axis, 0).reshape(weights.shape[axis], -1)


def from_matrix(matrix: Array, shape: tuple[int, ...], axis: int) -> Array:
    others = [size for other, size in enumerate(shape) if other != axis % len(shape)]
    return np.ascontiguousarray(np.moveaxis(matrix.reshape(len(matrix), *others), 0, axis))


def multiplications(op: Op, shapes: dict[Tensor, tuple[int, ...]]) -> int:
    """`shapes` are those in one run. It has none for the bodies of loops, which count once."""

    def shape(x: Tensor) -> tuple[int, ...]:
        return shapes.get(x) or tuple(size or 1 for size in x.shape) or (1,)

    if op.kind not in OUTPUT_AXES:
        return 0
    if op.kind == "BATCH_MATMUL":
        return math.prod(shape(op.output)) * shape(op.inputs[0])[-2 if op.options.adjX else -1]
    positions = op.inputs[2] if "TRANSPOSE" in op.kind else op.output
    matrices = weights_of(op) if op.kind in _RECURRENT else op.inputs[1:2]
    return math.prod(shape(positions)[:-1]) * sum(math.prod(shape(x)) for x in matrices)


@dataclass(frozen=True)
class Product:
    """A dense layer or a convolution whose weights and bias are constants."""

    op: Op
    data_place: int
    weights_place: int
    bias_place: int
    axis: int

    @classmethod
    def of(cls, op: Op) -> "Product | None":
        if op.kind not in _LAYOUTS:
            return None
        product = cls(op, *_LAYOUTS[op.kind])
        constants = [x for x in op.inputs[product.bias_place :] if x is not ABSENT] + [product.weights]
        is_plain = all(is_float_constant(x) and np.isfinite(values_of(x)).all() for x in constants)
        return product if is_plain and product.data.value is None and product.data.dtype == FLOAT32 else None

    @property
    def data(self) -> Tensor:
        return self.op.inputs[self.data_place]

    @property
    def weights(self) -> Tensor:
        return self.op.inputs[self.weights_place]

    @property
    def matrix(self) -> Array:
        return as_matrix(values_of(self.weights), self.axis)

    @property
    def bias(self) -> Array:
        given = [values_of(x) for x in self.op.inputs[self.bias_place :] if x is not ABSENT]
        return np.broadcast_to(given[0] if given else np.float32(0), self.weights.size(self.axis))

    def weights_from(self, matrix: Array) -> Tensor:
        """New ones, with the layout and the name of its own."""
        weights = constant(from_matrix(matrix, self.weights.sizes, self.axis), FLOAT32)
        weights.name = self.weights.name
        return weights

    def inputs_with(self, weights: Tensor, bias: Tensor) -> list[Tensor]:
        inputs = [*self.op.inputs[: self.bias_place], bias]
        inputs[self.weights_place] = weights
        return inputs

    @property
    def input_channels(self) -> Array | None:
        """For each element of `matrix`, the place of its factor on the data's last axis. It may need broadcasting."""
        channels, rows = self.data.shape[-1] if self.data.rank else None, self.weights.size(self.axis)
        columns = self.weights.count // rows
        if not channels or (self.op.kind == "FULLY_CONNECTED" and columns % channels):
            return None
        in_a_group = 1 if self.op.kind == "DEPTHWISE_CONV_2D" else min(self.weights.size(-1), channels)
        groups = channels // in_a_group
        firsts = np.arange(rows if groups > 1 else 1) // (rows // groups) * in_a_group
        return firsts[:, None] + np.arange(columns) % in_a_group

    @property
    def is_dense(self) -> bool:
        """Whether all rows of `matrix` get multiplied with the same numbers."""
        is_ungrouped = self.op.kind == "CONV_2D" and self.data.shape[-1:] == self.weights.shape[-1:]
        return self.op.kind == "FULLY_CONNECTED" or is_ungrouped

    def some_inputs(self, data: Array, most: int, rng: np.random.Generator) -> Array:
        """For a dense one: rows that `matrix` gets multiplied with."""
        is_convolution = self.op.kind == "CONV_2D"
        patches = self._patches(data) if is_convolution else data.reshape(-1, self.weights.size(-1))
        positions = patches.shape[:3] if is_convolution else patches.shape[:1]
        count = math.prod(positions)
        chosen = np.unravel_index(rng.choice(count, min(most, count), replace=False), positions)
        return patches[chosen].reshape(len(chosen[0]), -1)

    def _patches(self, images: Array) -> Array:
        options = self.op.options
        strides, dilations = (options.strideH, options.strideW), (options.dilationHFactor, options.dilationWFactor)
        spans = [(size - 1) * dilation + 1 for size, dilation in zip(self.weights.sizes[1:3], dilations, strict=True)]
        if options.padding == schema.Padding.SAME:
            borders = [((span - 1) // 2, span // 2) for span in spans]  # Near enough, for a sample.
            images = np.pad(images, [(0, 0), *borders, (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(images, spans, (1, 2))
        return np.moveaxis(windows[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]], 3, -1)
