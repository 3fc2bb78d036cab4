"""Rules for the products with weights: they take in the steps beside them, and join those that read one tensor."""

import copy
from dataclasses import dataclass

import numpy as np

from tfops.base.arrays import Array
from tfops.targets.litert.building import FLOAT32, constant, cut, either_way, make, reshape
from tfops.targets.litert.rewriting import Results, Rule, rule
from tfops.targets.litert.subgraph import ABSENT, Op, Tensor
from tfops.targets.litert.tuning.uses import Uses

_OUTPUT_AXES = {"FULLY_CONNECTED": 0, "CONV_2D": 0, "DEPTHWISE_CONV_2D": 3}
_FEWEST_JOINED = 3


@dataclass(frozen=True)
class Product:
    """An op that multiplies its first input by float weights, and adds a bias to each of its channels."""

    op: Op
    weights: Array
    bias: Array

    @classmethod
    def of(cls, op: Op | None) -> "Product | None":
        if op is None or op.kind not in _OUTPUT_AXES or any(x.dtype != FLOAT32 for x in op.tensors):
            return None
        _, weights, bias, *_ = *op.inputs, ABSENT
        if weights.value is None or bias.value is None or not weights.value.size or not op.output.rank:
            return None
        channels = weights.size(_OUTPUT_AXES[op.kind])
        return cls(op, weights.value, np.zeros(channels, FLOAT32) if bias is ABSENT else bias.value)

    def remade(self, x: Tensor, weights: Array, bias: Array, activation: int) -> Tensor | None:
        """None if the new numbers have overflowed."""
        if not (np.isfinite(bias).all() and (weights is self.weights or np.isfinite(weights).all())):
            return None
        options, is_needed = copy.copy(self.op.options), bias.any() or self.op.kind != "FULLY_CONNECTED"
        options.fusedActivationFunction = activation
        own = self.op.inputs[1] if weights is self.weights else constant(weights, FLOAT32)
        inputs = [x, own, constant(bias, FLOAT32) if is_needed else ABSENT]
        result = Tensor(FLOAT32, (*self.op.output.shape[:-1], len(bias)))
        return Op(self.op.kind, inputs, [result], options, code=self.op.code).output


def _by_channel(x: Tensor, like: Tensor) -> Array | None:
    """A value for each channel of `like`, if this is a constant that varies along no other axis."""
    channels = like.shape[-1] if like.rank else None
    if x.value is None or x.dtype != FLOAT32 or not channels or x.rank > like.rank:
        return None
    is_vector = x.value.size == 1 or (x.value.size == channels and x.shape[-1] == channels)
    return np.broadcast_to(x.value.ravel(), channels) if is_vector else None


@rule("BATCH_MATMUL")
def fully_connected(op: Op) -> Results:
    """XNNPACK arranges the weights of this op once, and takes a bias with it."""
    x, weights = op.inputs
    if weights.value is None or weights.rank != 2 or x.rank < 2 or op.options.adjX or weights.dtype != FLOAT32:
        return None
    rows = weights if op.options.adjY else constant(weights.value.T, FLOAT32)
    return make("FULLY_CONNECTED", [x, rows, ABSENT], op.output.shape, keepNumDims=True)


def with_steps_after(uses: Uses) -> list[Rule]:
    """Such as a batch norm, a layer's scale, or that of a query."""

    @rule("MUL", "ADD")
    def folded(op: Op) -> Results:
        for y, other in either_way(op):
            product, values = Product.of(uses.only_for_this(y, *_OUTPUT_AXES)), _by_channel(other, y)
            if not product or product.op.activation or values is None:
                continue
            x, weights = product.op.inputs[:2]
            if op.kind == "ADD":
                return product.remade(x, product.weights, product.bias + values, op.activation)
            if uses.may_change(weights):
                sizes = [-1 if axis == _OUTPUT_AXES[product.op.kind] else 1 for axis in range(weights.rank)]
                return product.remade(x, product.weights * values.reshape(sizes), product.bias * values, op.activation)
        return None

    return [folded]


def with_norms_before(uses: Uses) -> list[Rule]:
    """The scale and the shift of a norm. Those of other values could cancel in the sum, and cost it its digits."""

    def is_taken_by_all(x: Tensor) -> bool:
        products = [Product.of(reader) for reader in uses.readers(x)]
        return bool(products) and all(
            one and one.op.kind == "FULLY_CONNECTED" and one.weights.shape[1] == x.shape[-1] and may_change(one)
            for one in products
        )

    def may_change(product: Product) -> bool:
        return uses.may_change(product.op.inputs[1])

    @rule("FULLY_CONNECTED")
    def folded(op: Op) -> Results:
        product, x = Product.of(op), op.inputs[0]
        if not product or not is_taken_by_all(x):
            return None
        shifted, shift = _without_step(x, "ADD")
        normed, scale = _without_step(shifted, "MUL")
        dividing = normed.made_by("MUL")
        if normed is x or not (dividing and any(factor.made_by("RSQRT") for factor in dividing.inputs)):
            return None
        weights = product.weights if scale is None else product.weights * scale
        bias = product.bias if shift is None else product.bias + np.einsum("oi,i", product.weights, shift, dtype=float)
        return product.remade(normed, weights, bias, op.activation)

    return [folded]


def _without_step(y: Tensor, kind: str) -> tuple[Tensor, Array | None]:
    """What it is before an op of this kind with a constant for each channel, and that constant."""
    step = y.made_by(kind)
    for x, other in either_way(step) if step and not step.activation else ():
        if x.shape == y.shape and (values := _by_channel(other, y)) is not None:
            return x, values
    return y, None


def side_by_side(uses: Uses) -> list[Rule]:
    """One product for a query, a key and a value."""
    parts: dict[Op, Tensor] = {}

    def siblings_of(x: Tensor) -> list[Product]:
        products = (Product.of(reader) for reader in uses.readers(x) if reader.kind == "FULLY_CONNECTED")
        return [
            one
            for one in products
            if one and one.weights.shape[1] == x.shape[-1] and not one.op.activation
            if uses.may_change(one.op.inputs[1])
        ]

    @rule("FULLY_CONNECTED")
    def joined(op: Op) -> Results:
        x = op.inputs[0]
        group = [] if op in parts or not x.rank else siblings_of(x)
        if len(group) >= _FEWEST_JOINED and any(one.op is op for one in group):
            weights, bias = (
                np.concatenate(arrays) for arrays in zip(*((one.weights, one.bias) for one in group), strict=True)
            )
            inputs = [x, constant(weights, FLOAT32), constant(bias, FLOAT32) if bias.any() else ABSENT]
            whole = make("FULLY_CONNECTED", inputs, (*x.shape[:-1], len(bias)), keepNumDims=True)
            start = 0
            for one in group:
                parts[one.op] = cut(whole, x.rank - 1, start, len(one.bias))
                start += len(one.bias)
        return reshape(parts[op], op.output.shape) if op in parts else None

    return [joined]
