"""Rules that keep what is no result of the model's within float16's range, and long sums within its precision."""

import math
from dataclasses import dataclass

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType as Activation

from tfops.targets.litert.building import (
    FLOAT32,
    LARGEST_FLOAT16,
    add,
    axes_of,
    binary,
    cast,
    constant,
    cut,
    divide,
    either_way,
    make,
    maximum,
    multiply,
    reduced_shape,
    remade,
    reshape,
    subtract,
    unary,
)
from tfops.targets.litert.devices.rules.arithmetic import activated, without_activation
from tfops.targets.litert.devices.rules.infinities import CHANNELS_AT_ONCE
from tfops.targets.litert.devices.rules.ranges import term_count
from tfops.targets.litert.rewriting import Results, Rule, rewrite, rule
from tfops.targets.litert.subgraph import ABSENT, Op, Subgraph, Tensor

SMALLEST = float(np.finfo(np.float16).tiny)
"""A GPU may take anything smaller for 0."""

_SHORT_SUM, _MOST_PARTS = 192, 16
_WITH_WEIGHTS = ("BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "GATHER", "TRANSPOSE_CONV")


def _with_number(op: Op | None) -> tuple[Tensor, float] | None:
    """The computed operand of a float op, and the one number that is its other."""
    if op is None or op.output.dtype != FLOAT32:
        return None
    for x, other in (op.inputs,) if op.kind == "DIV" else either_way(op):
        if other.number is not None and x.shape == op.output.shape:
            return x, other.number
    return None


def _with_factor(op: Op | None) -> tuple[Tensor, float] | None:
    found = _with_number(op) if op and op.kind in ("MUL", "DIV") else None
    if not (op and found and 0 < abs(found[1]) < math.inf):
        return None
    return found if op.kind == "MUL" else (found[0], 1 / found[1])


@rule("MUL", "DIV")
def mean_of_sum(op: Op) -> Results:
    """The accelerator adds up in float32, so only the sum itself need not fit."""
    x, factor = _with_factor(op) or (op.output, 1)
    total = (x.producer.inputs[0] if x.producer and x.made_by("RESHAPE") else x).made_by("SUM")
    if not (total and (count := term_count(total)) and abs(factor) < 1):
        return None
    mean = reshape(make("MEAN", total.inputs, total.output.shape, keepDims=total.options.keepDims), x.shape)
    return activated(mean if math.isclose(factor * count, 1, rel_tol=1e-6) else multiply(mean, factor * count), op)


@rule("MUL", "DIV")
def factor_in_two_steps(op: Op) -> Results:
    x, factor = _with_factor(op) or (op.output, 1)
    if SMALLEST <= abs(factor) <= 1 / SMALLEST or not SMALLEST <= (root := math.sqrt(abs(factor))) <= 1 / SMALLEST:
        return None
    return activated(multiply(multiply(x, root), math.copysign(root, factor)), op)


def roots_of_squares(subgraph: Subgraph) -> Rule:
    """The square of 256 overflows, and that of 0.008 vanishes. So a row is first divided by its largest size."""
    roots = {op for op in subgraph.ops if op.kind in ("SQRT", "RSQRT") and op.output.dtype == FLOAT32}
    return Rule(lambda op: _scaled_root(op) if op in roots else None, ["SQRT", "RSQRT"])


@dataclass(frozen=True)
class _Radicand:
    """`factor * (reduce(x * x) - offset * offset + epsilon)`, or with a maximum in the place of that last sum."""

    reduction: Op
    factor: float
    offset: Tensor | None
    epsilon: float
    guard: str


def _radicand_of(root: Op) -> _Radicand | None:
    factor, epsilon, guard, op = 1.0, 0.0, "MAXIMUM", root.inputs[0].producer
    while op and op.activation in (Activation.NONE, Activation.RELU):
        number = (_with_number(op) if op.kind in ("ADD", "MAXIMUM") else None) or (op.output, -1)
        if op.kind in ("MEAN", "SUM"):
            return _Radicand(op, factor, None, epsilon, guard)
        if op.kind == "SUB" and (mean := op.inputs[0].made_by("MEAN")) and (offset := _squared(op.inputs[1])):
            return _Radicand(mean, factor, offset, epsilon, guard) if offset.shape == mean.output.shape else None
        if (scaled := _with_factor(op)) and scaled[1] > 0:
            factor, epsilon, op = factor * scaled[1], epsilon / scaled[1], scaled[0].producer
        elif number[1] > 0 and not epsilon:
            guard, epsilon, op = op.kind, number[1], number[0].producer
        elif number[1] == 0 or op.kind in ("RESHAPE", "RELU"):
            op = (number[0] if number[1] == 0 else op.inputs[0]).producer
        else:
            return None
    return None


def _scaled_root(root: Op) -> Results:
    found = _radicand_of(root)
    x = found and _squared(found.reduction.inputs[0])
    if not (found and x and (count := 1 if found.reduction.kind == "MEAN" else term_count(found.reduction))):
        return None
    factor, epsilon = found.factor * count, found.epsilon / count
    least = max(math.sqrt(epsilon), SMALLEST)
    squares, axes = found.reduction.inputs
    kept = reduced_shape(squares, axes_of(squares, axes))
    scale = maximum(make("REDUCE_MAX", [unary("ABS", x), axes], kept, keepDims=True), least)
    mean = make("MEAN", [unary("SQUARE", divide(x, scale)), axes], kept, keepDims=True)
    if found.offset:
        mean = maximum(subtract(mean, unary("SQUARE", divide(reshape(found.offset, kept), scale))), 0)
    if epsilon:  # One that is too small to be kept becomes a floor, which changes only what float16 cannot hold.
        mean = binary(found.guard if least > SMALLEST else "MAXIMUM", mean, unary("SQUARE", divide(least, scale)))
    result = binary("MUL" if root.kind == "SQRT" else "DIV", unary(root.kind, mean), scale)
    if factor != 1:
        result = multiply(result, factor ** (0.5 if root.kind == "SQRT" else -0.5))
    return reshape(result, root.output.shape)


def _squared(square: Tensor) -> Tensor | None:
    """What it is the square of."""
    op = square.producer
    if op is None or op.activation:
        return None
    if op.kind == "RESHAPE":
        x = _squared(op.inputs[0])
        return x and reshape(x, square.shape)
    if op.kind == "SQUARED_DIFFERENCE":
        return subtract(*op.inputs)
    is_product = op.kind == "MUL" and op.inputs[0] is op.inputs[1]
    return op.inputs[0] if op.kind == "SQUARE" or is_product else None


def guarded_divisors(subgraph: Subgraph) -> Rule:
    """An epsilon such as 1e-12 is 0 in float16, and no longer keeps a divisor from being so."""

    def is_guarded(x: Tensor) -> bool:
        op = x.made_by("ADD", "MAXIMUM")
        source = x.made_by("RESHAPE", "TILE", "BROADCAST_TO")
        return is_guarded(source.inputs[0]) if source else 0 < (_with_number(op) or (x, 0))[1] < SMALLEST

    def guarded(op: Op) -> Results:
        if op not in at_risk:
            return None
        *others, x = op.inputs
        return remade(op, [*others, add(x, multiply(cast(binary("EQUAL", x, 0), FLOAT32), SMALLEST))])

    at_risk = {op for op in subgraph.ops if op.kind == "DIV" and is_guarded(op.inputs[1])}
    return Rule(guarded, ["DIV"])


@rule("FULLY_CONNECTED", "CONV_2D")
def in_shorter_sums(op: Op) -> Results:
    """The accelerator rounds to float16 after every few terms of a product, so a long one is cut along its channels."""
    x, weights, bias = [*op.inputs, ABSENT][:3]
    if weights.value is None or weights.dtype != FLOAT32 or x.shape[-1] != weights.shape[-1] or op.stored is None:
        return None
    channels, terms = weights.size(-1), weights.count // weights.size(0)
    count = min(math.ceil(terms / _SHORT_SUM), _MOST_PARTS)
    length = CHANNELS_AT_ONCE * math.ceil(channels / count / CHANNELS_AT_ONCE)
    if length >= channels:
        return None
    options, parts = without_activation(op), []
    for start in range(0, channels, length):
        some = constant(weights.value[..., start : start + length], FLOAT32)
        offset = constant(np.zeros(weights.size(0)), FLOAT32) if start else bias
        inputs = [cut(x, x.rank - 1, start, some.size(-1)), some, offset]
        parts.append(Op(op.kind, inputs, [Tensor(FLOAT32, op.output.shape)], options).output)
    while len(parts) > 1:
        parts = [*parts[2:], add(*parts[:2])]
    return activated(parts[0], op)


def with_halved_weights(subgraph: Subgraph) -> None:
    """Store them as float16. The converter's own way would hide every other constant from the rules too."""
    halved: dict[Tensor, Tensor] = {}

    def with_halves(op: Op) -> Results:
        x = op.inputs[0 if op.kind == "GATHER" else 1]
        if x.dtype != FLOAT32 or x.value is None or np.abs(x.value).max(initial=0) > LARGEST_FLOAT16:
            return None
        half = halved.setdefault(x, constant(x.value, np.float16))
        if op.kind == "GATHER":
            return cast(remade(op, [half, op.inputs[1]], dtype=np.float16), FLOAT32)
        return remade(op, [op.inputs[0], make("DEQUANTIZE", [half], x.shape, FLOAT32), *op.inputs[2:]])

    rewrite(subgraph, [Rule(with_halves, _WITH_WEIGHTS)])
