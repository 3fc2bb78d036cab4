"""Rules for TensorFlow Lite Micro, which has few kernels for int32 and bool."""

import functools
import math

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfops.targets.litert.building import (
    BOOL,
    FLOAT32,
    INT32,
    LOWEST_FLOAT32,
    add,
    axes_of,
    binary,
    cast,
    concatenate,
    cut,
    divide,
    either_way,
    integers,
    make,
    maximum,
    multiply,
    positions,
    reduce,
    remade,
    reshape,
    select,
    subtract,
    unary,
)
from tfops.targets.litert.devices.rules.arithmetic import first_position, top_by_counting
from tfops.targets.litert.devices.rules.failing import within
from tfops.targets.litert.devices.rules.ranges import exact_range, known_within, range_of, term_count
from tfops.targets.litert.rewriting import Fail, Results, rule
from tfops.targets.litert.subgraph import Op, Tensor

_MOST_JOINED = 10
_MOST_ROUNDS = 64
_EXACT_IN_FLOAT32 = 2**24
_WITHOUT_INTEGERS = (
    *("ARG_MAX", "ARG_MIN", "GATHER", "MIRROR_PAD", "PAD", "PADV2", "REDUCE_MAX", "REDUCE_MIN", "REVERSE_V2", "SUM"),
    "TRANSPOSE",
)


@rule(*_WITHOUT_INTEGERS, checks=True)
def integers_as_floats(op: Op, fail: Fail) -> Results:
    """The call fails where a float would not hold them exactly."""
    x, *others = op.inputs
    if x.dtype not in (INT32, BOOL) or x.quantization:
        return None
    limit = _EXACT_IN_FLOAT32 // ((term_count(op) or 1) if op.kind == "SUM" else 1)
    x = within(x, (-limit, limit), fail)
    floats = [cast(x, FLOAT32), *others]
    if op.kind == "PADV2":
        floats[2] = cast(floats[2], FLOAT32)
    if op.kind.startswith("ARG"):
        return remade(op, floats)
    result = cast(remade(op, floats, dtype=FLOAT32), x.dtype)
    exact = exact_range(remade(op, [x, *others]).producer)  # type: ignore[arg-type]
    return known_within(result, exact) if exact else result


@rule("SELECT_V2")
def select_integers(op: Op) -> Results:
    condition, x, y = op.inputs
    if x.dtype not in (INT32, BOOL) or x.quantization:
        return None
    chosen = cast(condition, INT32)
    result = add(multiply(cast(x, INT32), chosen), multiply(cast(y, INT32), subtract(1, chosen)))
    lows, highs = zip(range_of(x), range_of(y), strict=True)
    return cast(known_within(result, (min(lows), max(highs))), x.dtype)


@rule("NEG", "ABS")
def negate_integers(op: Op) -> Results:
    (x,) = op.inputs
    if x.dtype != INT32:
        return None
    return subtract(0, x) if op.kind == "NEG" else maximum(x, subtract(0, x))


@rule("FLOOR_DIV", "FLOOR_MOD", checks=True)
def divide_integers(op: Op, fail: Fail) -> Results:
    """Its own division rounds towards 0, and one by 0 would halt the chip."""
    x, y = op.inputs
    if x.dtype != INT32:
        return None
    if range_of(y)[0] <= 0 <= range_of(y)[1]:
        fail(is_zero := binary("EQUAL", y, 0))
        y = add(y, cast(is_zero, INT32))
    quotient = divide(x, y)
    rest = subtract(x, multiply(quotient, y))
    is_too_high = cast(binary("LESS", multiply(_sign(rest), _sign(y)), 0), INT32)
    result = subtract(quotient, is_too_high) if op.kind == "FLOOR_DIV" else add(rest, multiply(is_too_high, y))
    exact = exact_range(op)
    return known_within(result, exact) if exact else result


@rule("EQUAL", "NOT_EQUAL")
def is_infinite(op: Op) -> Results:
    """Its arithmetic turns an infinity into the largest finite number."""
    for x, other in either_way(op):
        if other.number in (-math.inf, math.inf) and x.shape == op.output.shape:
            found = (
                binary("LESS_EQUAL", x, LOWEST_FLOAT32)
                if other.number < 0
                else binary("GREATER_EQUAL", x, -LOWEST_FLOAT32)
            )
            return found if op.kind == "EQUAL" else unary("LOGICAL_NOT", found)
    return None


@rule("SIGN", in_floats=True)
def sign(op: Op) -> Results:
    return _sign(op.inputs[0])


def _sign(x: Tensor) -> Tensor:
    return subtract(cast(binary("GREATER", x, 0), x.dtype), cast(binary("LESS", x, 0), x.dtype))


@rule("GELU", in_floats=True)
def gelu(op: Op) -> Results:
    (x,) = op.inputs
    if op.options and op.options.approximate:
        cubic = multiply(x, add(multiply(unary("SQUARE", x), 0.044715), 1))
        return multiply(x, unary("LOGISTIC", multiply(cubic, 2 * math.sqrt(2 / math.pi))))
    # The normal distribution's tail by formula 26.2.17 of Abramowitz and Stegun, which is within 7.5e-8.
    size = unary("ABS", x)
    ratio = divide(1, add(multiply(size, 0.2316419), 1))
    series = multiply(ratio, 1.330274429)
    for coefficient in (-1.821255978, 1.781477937, -0.356563782, 0.319381530):
        series = multiply(add(series, coefficient), ratio)
    density = unary("EXP", subtract(multiply(unary("SQUARE", x), -0.5), math.log(2 * math.pi) / 2))
    return subtract(unary("RELU", x), multiply(size, multiply(density, series)))


@rule("TILE")
def tile(op: Op) -> Results:
    x = op.inputs[0]
    for axis, copies in enumerate(integers(op.inputs[1])):
        x = concatenate([x] * copies, axis)
    return x


@rule("CONCATENATION")
def join_in_groups(op: Op) -> Results:
    if len(op.inputs) <= _MOST_JOINED:
        return None
    starts, axis = range(0, len(op.inputs), _MOST_JOINED), op.options.axis % op.output.rank
    return remade(op, [concatenate(op.inputs[start : start + _MOST_JOINED], axis) for start in starts])


@rule("REDUCE_PROD", in_floats=True)
def product_of_slices(op: Op) -> Results:
    x = op.inputs[0]
    for axis in axes_of(*op.inputs):
        if x.size(axis) > _MOST_ROUNDS:
            return None
        x = functools.reduce(multiply, (cut(x, axis, start, 1) for start in range(x.size(axis))))
    return reshape(x, op.output.shape)


@rule("TOPK_V2", in_floats=True)
def top_one_by_one(op: Op) -> Results:
    x, axis, count = op.inputs[0], op.output.rank - 1, op.output.size(-1)
    if x.dtype != FLOAT32 or count > _MOST_ROUNDS:
        return None
    left, values, places = maximum(x, LOWEST_FLOAT32), [], []  # Only what has been taken is then -inf.
    for _ in range(count):
        places.append(first_position(binary("GREATER_EQUAL", left, reduce("REDUCE_MAX", left, [axis])), axis, FLOAT32))
        is_taken = binary("EQUAL", places[-1], positions(x.shape, axis))
        values.append(reduce("SUM", select(is_taken, x, 0), [axis]))
        left = select(is_taken, -np.inf, left)
    return [concatenate(values, axis), concatenate(places, axis)]


@rule("CAST")
def cast_bytes(op: Op) -> Results:
    """It reads uint8 only as quantised numbers, so an input gets a scale of 1."""
    (x,) = op.inputs
    if x.dtype != np.uint8 or x.producer:
        return None
    x.stored, x.quantization = None, schema.QuantizationParametersT()
    x.quantization.scale, x.quantization.zeroPoint = [1.0], [0]
    return cast(make("DEQUANTIZE", [x], x.shape, FLOAT32), op.output.dtype)


RULES = [
    integers_as_floats,
    select_integers,
    negate_integers,
    divide_integers,
    is_infinite,
    sign,
    gelu,
    tile,
    join_in_groups,
    product_of_slices,
    top_one_by_one,
    top_by_counting,
    cast_bytes,
]
