"""Rules for the arithmetic that neither a GPU nor a microcontroller has, or has right."""

import copy
import functools
import math
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType as Activation
from ai_edge_litert.schema_py_generated import Padding

from tfops.targets.litert.building import (
    BOOL,
    FLOAT32,
    INT32,
    Operand,
    add,
    around,
    axes_of,
    binary,
    cast,
    clip,
    constant,
    cut,
    divide,
    either_way,
    gather,
    make,
    maximum,
    multiply,
    positions,
    reduce,
    reshape,
    select,
    subtract,
    unary,
    with_rank,
)
from tfops.targets.litert.devices.rules import indexing
from tfops.targets.litert.devices.rules.ranges import known_within
from tfops.targets.litert.rewriting import Results, rule
from tfops.targets.litert.subgraph import ABSENT, Op, Tensor

_HIGHEST_MULTIPLIED_POWER = 64
_ACTIVATIONS = {Activation.RELU: "RELU", Activation.RELU6: "RELU6", Activation.RELU_N1_TO_1: "RELU_N1_TO_1"}


@rule("SELECT")
def broadcasting_select(op: Op) -> Results:
    """A vector of conditions chooses whole rows."""
    condition, x, y = op.inputs
    return select(reshape(condition, condition.shape + (1,) * (x.rank - condition.rank)), x, y)


@rule("REDUCE_ANY", "REDUCE_ALL")
def reduce_truths(op: Op) -> Results:
    x, axes = op.inputs
    extreme = reduce("REDUCE_MAX" if op.kind == "REDUCE_ANY" else "REDUCE_MIN", cast(x, FLOAT32), axes_of(x, axes))
    return reshape(binary("GREATER", extreme, 0), op.output.shape)


@rule("LOGICAL_AND", "LOGICAL_OR")
def logic_with_one_constant(op: Op) -> Results:
    for x, other in either_way(op):
        if other.is_single_constant:
            if other.number == (op.kind == "LOGICAL_AND"):
                return with_rank(x, op.output.rank)
            return constant(np.full(op.output.sizes, other.number), BOOL)
    return None


@rule("RELU_0_TO_1", "RELU_N1_TO_1", in_floats=True)
def clipping(op: Op) -> Results:
    return clip(op.inputs[0], 0 if op.kind == "RELU_0_TO_1" else -1, 1)


@rule("L2_NORMALIZATION", in_floats=True)
def unit_length(op: Op) -> Results:
    (x,) = op.inputs
    length = unary("SQRT", reduce("SUM", unary("SQUARE", x), [x.rank - 1]))
    return divide(x, maximum(length, 1e-6))  # As LiteRT's kernel has it.


@rule("POW", in_floats=True)
def power(op: Op) -> Results:
    """A GPU's own has no negative base."""
    base, exponent = op.inputs
    if base.dtype != FLOAT32:
        return None
    number = exponent.number if base.shape == op.output.shape else None
    if number and abs(number) <= _HIGHEST_MULTIPLIED_POWER and (2 * number).is_integer():
        result = _multiplied(base, abs(number))
        return result if number > 0 else divide(1, result)
    size = unary("EXP", multiply(unary("LOG", unary("ABS", base)), exponent))
    if base.value is not None and (base.value > 0).all():
        return size
    is_whole = binary("EQUAL", unary("FLOOR", exponent), exponent)
    parity = subtract(exponent, multiply(unary("FLOOR", multiply(exponent, 0.5)), 2))
    of_negative = select(is_whole, multiply(size, subtract(1, multiply(parity, 2))), unary("SQRT", base))
    return select(binary("EQUAL", exponent, 0), 1, select(binary("LESS", base, 0), of_negative, size))


def _multiplied(x: Tensor, exponent: float) -> Tensor:
    if exponent <= 1:
        return x if exponent == 1 else unary("SQRT", x)
    if exponent % 2:
        rest = exponent % 1 or 1
        return multiply(_multiplied(x, exponent - rest), _multiplied(x, rest))
    return unary("SQUARE", _multiplied(x, exponent / 2))


@rule("ATAN2", in_floats=True)
def angle(op: Op) -> Results:
    """From the smaller size over the larger, by a polynomial that is within 1e-7 there. A GPU's own fails at zeros."""
    y, x = op.inputs
    sizes = unary("ABS", y), unary("ABS", x)
    larger = maximum(*sizes)
    ratio = select(binary("EQUAL", *sizes), unary("SIGN", larger), divide(binary("MINIMUM", *sizes), larger))
    slope = np.polynomial.Chebyshev.interpolate(lambda square: np.arctan(square**0.5) / square**0.5, 9, [0, 1])
    *lower, highest = map(float, np.real(slope.convert(kind=np.polynomial.Polynomial).coef))
    series: Operand = highest
    for coefficient in reversed(lower):
        series = add(multiply(unary("SQUARE", ratio), series), coefficient)
    result = multiply(ratio, series)
    result = select(binary("GREATER", *sizes), subtract(math.pi / 2, result), result)
    result = select(_is_negative(x), subtract(math.pi, result), result)
    return select(_is_negative(y), unary("NEG", result), result)


def _is_negative(x: Tensor) -> Tensor:
    """True of -0 too."""
    return binary("LESS", add(x, divide(1, x)), 0)


@rule("CUMSUM", in_floats=True)
def running_sum(op: Op) -> Results:
    """By doubling steps. A GPU's own stalls at 2048, ignores its options, and takes no integers."""
    (axis,) = axes_of(*op.inputs)
    x = around(op.inputs[0], axis)
    length = x.size(1)

    def shifted(y: Tensor, steps: int) -> Tensor:
        if op.options.reverse:
            return indexing.padded(cut(y, 1, steps, length - steps), 1, (0, steps), 0)
        return indexing.padded(cut(y, 1, 0, length - steps), 1, (steps, 0), 0)

    if op.options.exclusive:
        x = shifted(x, 1) if length > 1 else constant(np.zeros(x.sizes), x.dtype)
    for doubling in range((length - 1).bit_length()):
        x = add(x, shifted(x, 2**doubling))
    return reshape(x, op.output.shape)


def first_position(is_wanted: Tensor, axis: int, dtype: np.dtype = INT32) -> Tensor:
    """Of a true element along the axis, which stays with a size of 1. The last position if there is none."""
    last = is_wanted.size(axis) - 1
    candidates = select(is_wanted, positions(is_wanted.shape, axis, dtype), constant(last, dtype))
    return known_within(cast(reduce("REDUCE_MIN", candidates, [axis]), INT32), (0, last))


@rule("TOPK_V2", in_floats=True)
def top_by_counting(op: Op) -> Results:
    """For what a device's own way does not take. An element's rank is the number of those that come before it."""
    x, (values, places) = op.inputs[0], op.outputs
    length, count = x.size(-1), places.size(-1)
    if x.count * length > indexing.MOST_COMPARED:
        return None
    rows = reshape(x, [x.count // length, length])
    this, other = reshape(rows, [rows.size(0), length, 1]), reshape(rows, [rows.size(0), 1, length])
    is_earlier = binary("LOGICAL_AND", binary("EQUAL", other, this), constant(np.tri(length, k=-1)[None], BOOL))
    ranks = reduce("SUM", cast(binary("LOGICAL_OR", binary("GREATER", other, this), is_earlier), INT32), [2])
    found = first_position(binary("EQUAL", ranks, positions((1, 1, count), 2)), 1)
    taken = indexing.gathered_in_batches(rows, found, 1, 1)
    return [reshape(taken, values.shape), reshape(found, places.shape)]


@rule("CONV_3D", in_floats=True)
def convolve_volume(op: Op) -> Results:
    """As a sum of convolutions of its frames, one for each step of the kernel in depth."""
    (volume, kernel, bias), options = [*op.inputs, ABSENT][:3], op.options
    if kernel.value is None:
        return None
    (batch, depth, *frame), (_, frames, *result) = volume.sizes, op.output.sizes
    reach = (kernel.sizes[0] - 1) * options.dilationDFactor + 1
    border = max((frames - 1) * options.strideD + reach - depth, 0) if options.padding == Padding.SAME else 0
    rows = indexing.padded(reshape(volume, [batch, depth, math.prod(frame)]), 1, (border // 2, border - border // 2), 0)
    shared = {name: getattr(options, name) for name in ("padding", "strideH", "strideW")}
    shared |= {"dilationHFactor": options.dilationHFactor, "dilationWFactor": options.dilationWFactor}
    terms = []
    for step, plane in enumerate(kernel.value):
        taken = gather(rows, constant(np.arange(frames) * options.strideD + step * options.dilationDFactor), 1)
        offset = bias if bias is not ABSENT and not step else constant(np.zeros(result[-1]), FLOAT32)
        inputs = [reshape(taken, [batch * frames, *frame]), constant(plane.transpose(3, 0, 1, 2), FLOAT32), offset]
        terms.append(make("CONV_2D", inputs, [batch * frames, *result], **shared))
    return reshape(activated(functools.reduce(add, terms), op), op.output.shape)


def without_activation(op: Op) -> Any:
    """A copy of its options."""
    options = copy.copy(op.options)
    options.fusedActivationFunction = Activation.NONE
    return options


def activated(x: Tensor, op: Op) -> Tensor:
    """After the activation that was fused into the op."""
    if op.activation and op.activation not in _ACTIVATIONS:
        raise NotImplementedError
    return unary(_ACTIVATIONS[op.activation], x) if op.activation else x


RULES = [
    broadcasting_select,
    reduce_truths,
    logic_with_one_constant,
    clipping,
    unit_length,
    power,
    angle,
    running_sum,
    convolve_volume,
]
