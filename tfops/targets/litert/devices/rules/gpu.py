"""Rules for LiteRT's GPU accelerator. Many are for forms that it takes without a word, and computes wrongly.

It sees every tensor as [batch, height, width, channels]: [a, b, c] as [a, 1, b, c], [a, b] as [a, 1, 1, b], and [a] as
[a, 1, 1, 1]. A reshape between two shapes that it sees alike costs nothing.
"""

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType as Activation
from ai_edge_litert.schema_py_generated import MirrorPadMode

from tfops.base.arrays import Array
from tfops.targets.litert.building import (
    BOOL,
    FLOAT32,
    INT32,
    LARGEST_FLOAT16,
    add,
    axes_of,
    binary,
    cast,
    concatenate,
    constant,
    cut,
    either_way,
    gather,
    integers,
    make,
    multiply,
    reduce,
    remade,
    reshape,
    stretch,
    subtract,
    transpose,
    unary,
    with_rank,
    with_size,
    zero_of,
)
from tfops.targets.litert.devices.rules import indexing
from tfops.targets.litert.devices.rules.arithmetic import activated, first_position, top_by_counting, without_activation
from tfops.targets.litert.devices.rules.infinities import CHANNELS_AT_ONCE
from tfops.targets.litert.rewriting import Results, rule
from tfops.targets.litert.subgraph import ABSENT, Op, Shape, Tensor

_COMMUTING = (
    *("ADD", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"),
    *("EQUAL", "NOT_EQUAL", "LOGICAL_AND", "LOGICAL_OR"),
)
_MIRRORED = {"LESS": "GREATER", "GREATER": "LESS", "LESS_EQUAL": "GREATER_EQUAL", "GREATER_EQUAL": "LESS_EQUAL"}
_BINARY = (*_COMMUTING, *_MIRRORED, "SUB", "DIV", "FLOOR_DIV", "FLOOR_MOD", "RIGHT_SHIFT")
_LARGEST_BUFFER = 120 * 2**20
"""WebGPU promises 128 MiB, and the accelerator adds some padding."""


def _seen_as(shape: Shape) -> Shape:
    return (*shape[:1], *(1,) * (4 - len(shape)), *shape[1:]) if len(shape) < 4 else shape


def _as_image(x: Tensor, rank: int) -> Tensor:
    """An operand of an op whose result has that rank."""
    return reshape(x, _seen_as((1,) * (rank - x.rank) + x.shape))


@rule(*_BINARY)
def first_version(op: Op) -> Results:
    """The converter gives all ops of a kind the version that one of them needs, such as one that had int64."""
    return remade(op, op.inputs) if op.code and op.code.version > 2 else None


@rule(*_BINARY, "BATCH_MATMUL", "FULLY_CONNECTED", "GATHER", "SELECT_V2", in_floats=True)
def with_itself(op: Op) -> Results:
    """It takes no tensor twice."""
    repeats = [x.value is None and x in op.inputs[:place] for place, x in enumerate(op.inputs)]
    if not any(repeats) or op.kind in ("ADD", "MUL"):
        return None
    return remade(op, [_copy(x) if is_repeat else x for x, is_repeat in zip(op.inputs, repeats, strict=True)])


def _copy(x: Tensor) -> Tensor:
    """One that the accelerator does not see through. It fuses the two steps with their neighbours."""
    opposite = "LOGICAL_NOT" if x.dtype == BOOL else "NEG"
    return unary(opposite, unary(opposite, x))


@rule("AVERAGE_POOL_2D", "MAX_POOL_2D", "CONV_2D", "DEPTHWISE_CONV_2D", "ADD")
def apart_from_its_pad(op: Op) -> Results:
    """It merges a pad into the next op, whatever the value: a convolution then sees zeros there, and a pool nothing."""

    def apart(x: Tensor) -> Tensor:
        source = x.producer.inputs[0] if x.producer and x.made_by("RESHAPE") else x
        if not (pad := source.made_by("PAD", "PADV2")) or _may_merge(pad, op):
            return x
        if not x.quantization:
            return _copy(x)
        borders = np.reshape(integers(pad.inputs[1]), (-1, 2))
        return reshape(_padded_by_joining(pad.inputs[0], borders, _value_of(pad)), x.shape)

    inputs = list(map(apart, op.inputs))
    return None if inputs == op.inputs else remade(op, inputs)


def _may_merge(pad: Op, op: Op) -> bool:
    x, value = pad.inputs[0], _value_of(pad)
    if op.kind != "MAX_POOL_2D":
        return op.kind != "AVERAGE_POOL_2D" and value == zero_of(x)
    last = x.producer
    is_rectified = last and (last.kind in ("RELU", "RELU6") or last.activation in (Activation.RELU, Activation.RELU6))
    return value <= (np.iinfo(x.dtype).min if x.quantization else 0 if is_rectified else -LARGEST_FLOAT16)


def _value_of(pad: Op) -> float:
    return integers(pad.inputs[2])[0] if pad.kind == "PADV2" else zero_of(pad.inputs[0])


def _padded_by_joining(x: Tensor, borders: Array, value: float) -> Tensor:
    for axis in map(int, np.flatnonzero(borders.any(1))):
        x = indexing.padded(x, axis, borders[axis], value)
    return x


@rule("CONV_2D", "DEPTHWISE_CONV_2D")
def with_computed_kernel(op: Op) -> Results:
    """Then it takes no computed bias, no groups, and only one result for each channel."""
    image, kernel, bias = [*op.inputs, ABSENT][:3]
    if not _is_computed(kernel) or image.dtype != FLOAT32:
        return None
    channels, options = op.output.size(3), without_activation(op)

    def convolved(x: Tensor, weights: Tensor, count: int) -> Tensor:
        result = Tensor(FLOAT32, (*op.output.shape[:3], count))
        return Op(op.kind, [x, weights, constant(np.zeros(count), FLOAT32)], [result], options).output

    if op.kind == "DEPTHWISE_CONV_2D":
        groups, options.depthMultiplier = channels // image.size(3), 1
        image = gather(image, constant(np.arange(channels) // groups), 3) if groups > 1 else image
        result = convolved(image, kernel, channels)
    else:
        groups = image.size(3) // kernel.size(3)
        taken, given = kernel.size(3), channels // groups
        parts = [(cut(image, 3, n * taken, taken), cut(kernel, 0, n * given, given)) for n in range(groups)]
        result = concatenate([convolved(*part, given) for part in parts], 3)
    if groups == 1 and bias is not ABSENT and not _is_computed(bias):
        return None
    return activated(result if bias is ABSENT else add(result, bias), op)


def _is_computed(x: Tensor) -> bool:
    stored = x.made_by("DEQUANTIZE")
    return (stored.inputs[0] if stored else x).value is None


@rule("NOT_EQUAL")
def not_equal(op: Op) -> Results:
    """Its own is false for a NaN."""
    return unary("LOGICAL_NOT", binary("EQUAL", *op.inputs)) if op.inputs[0].dtype == FLOAT32 else None


@rule(*_BINARY)
def large_integer(op: Op) -> Results:
    """It rounds a single integer to float32. So that is made of two which it keeps."""
    for x, number in either_way(op):
        if number.dtype == INT32 and number.is_single_constant and int(np.float32(number.number)) != number.number:
            computed = add(add(multiply(x, 0), number.number & ~0xFF), number.number & 0xFF)
            inputs = [computed if one is number else x for one in op.inputs]
            return reshape(remade(op, inputs, x.shape), op.output.shape)
    return None


@rule(*_BINARY)
def constant_second(op: Op) -> Results:
    """A constant that comes first is not broadcast, and one of integers is taken for the second."""
    first, x = op.inputs
    if first.value is None or first.is_single_constant or (first.shape == op.output.shape and first.dtype.kind == "f"):
        return None
    if op.kind in _COMMUTING:
        return remade(op, [x, first])
    if op.kind in _MIRRORED:
        return binary(_MIRRORED[op.kind], x, first)
    if op.kind == "SUB" and not x.quantization:
        return activated(add(unary("NEG", x), first), op)
    if first.dtype == INT32:
        return remade(op, [add(multiply(x, 0), first), x])
    if first.shape == op.output.shape:
        return None
    return remade(op, [constant(np.broadcast_to(first.value, op.output.sizes), first.dtype, first.quantization), x])


@rule(*_BINARY)
def operands_as_images(op: Op) -> Results:
    """It lays out a constant of fewer axes otherwise than a computed tensor, and never stretches the latter's batch."""
    result = op.output
    constants = [x for x in op.inputs if x.value is not None and not x.is_single_constant]
    computed = [x for x in op.inputs if x.value is None]
    if result.rank > 4 or (not constants and all(x.rank == result.rank for x in computed)):
        return None
    (*_, last), first = op.inputs, computed[0]
    is_bias = last in constants and last.dtype.kind == "f" and last.shape[-1] == last.count and result.rank > 1
    if is_bias and first.shape == result.shape:
        return None
    shape = _seen_as(result.shape)
    inputs = [x if x.is_single_constant else _as_image(x, result.rank) for x in op.inputs]
    if constants:
        inputs = [stretch(x, shape) if x.value is None else x for x in inputs]
    return None if inputs == op.inputs else reshape(remade(op, inputs, shape), result.shape)


@rule("SELECT_V2")
def select_among_equals(op: Op) -> Results:
    """Each side is a scalar constant or has the result's shape."""
    (condition, *sides), result = op.inputs, op.output
    shape = _seen_as(result.shape)
    sides = [reshape(x, ()) if x.is_single_constant else stretch(_as_image(x, result.rank), shape) for x in sides]
    inputs = [_as_image(condition, result.rank), *sides]
    return None if inputs == op.inputs else reshape(remade(op, inputs, shape), result.shape)


@rule("SLICE")
def slice_beside_unknown_sizes(op: Op) -> Results:
    """LiteRT would size such a slice only as it runs, which keeps the whole model off the GPU."""
    x, starts, lengths = op.inputs[0], *map(integers, op.inputs[1:])
    if None not in x.shape:
        return None
    for axis, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        if start or length not in (-1, x.shape[axis]):
            x = gather(x, constant(range(start, x.size(axis) if length < 0 else start + length)), axis)
    return x


@rule("SHAPE")
def sizes_by_counting(op: Op) -> Results:
    """It has no op for that. Counted sizes serve for checks and for arithmetic, though not as another op's sizes."""
    (x,), sizes = op.inputs, []
    for axis, size in enumerate(x.shape):
        line = x
        for other in (other for other in range(x.rank) if other != axis and x.shape[other] != 1):
            line = gather(line, constant([0]), other)
        numbers = make("DEQUANTIZE", [line], line.shape, FLOAT32) if x.quantization else line
        ones = add(multiply(cast(cast(numbers, BOOL), INT32), 0), 1)
        sizes.append(reshape(reduce("SUM", ones, [axis]), [1]) if size is None else constant([size]))
    return cast(concatenate(sizes, 0), op.output.dtype)


@rule("BROADCAST_TO")
def broadcast_by_tiling(op: Op) -> Results:
    return stretch(op.inputs[0], op.output.shape)


@rule("TILE")
def tile_truths(op: Op) -> Results:
    x, copies = op.inputs
    return cast(remade(op, [cast(x, INT32), copies], dtype=INT32), BOOL) if x.dtype == BOOL else None


@rule("RESHAPE")
def to_scalar(op: Op) -> Results:
    x = op.inputs[0]
    if op.output.rank or x.quantization:
        return None
    numbers = x if x.dtype.kind == "f" else cast(x, INT32)
    return cast(make("SUM", [numbers, constant(range(x.rank))], ()), x.dtype)


@rule("TRANSPOSE")
def transpose_in_vain(op: Op) -> Results:
    x, order = op.inputs[0], integers(op.inputs[1])
    longer = [axis for axis in order if x.shape[axis] != 1]
    return reshape(x, op.output.shape) if longer == sorted(longer) else None


@rule("REVERSE_V2")
def reverse_by_gathering(op: Op) -> Results:
    """Its own gives zeros along the channels."""
    x = op.inputs[0]
    for axis in axes_of(*op.inputs):
        x = gather(x, constant(np.arange(x.size(axis))[::-1]), axis)
    return x


@rule("PAD", "PADV2", "MIRROR_PAD")
def pad(op: Op) -> Results:
    """Its own is right only for floats of four axes, beside the batch, by reflection or with a value that fits."""
    x, borders = op.inputs[0], np.reshape(integers(op.inputs[1]), (-1, 2))
    if op.kind == "MIRROR_PAD":
        mode = "reflect" if op.options.mode == MirrorPadMode.REFLECT else "symmetric"
        if mode == "reflect" and x.rank == 4 and x.dtype == FLOAT32 and not borders[0].any():
            return None
        for axis in map(int, np.flatnonzero(borders.any(1))):
            x = gather(x, constant(np.pad(np.arange(x.size(axis)), borders[axis], mode)), axis)  # type: ignore[call-overload]
        return x
    value = _value_of(op)
    if (x.dtype.kind == "f" or x.quantization) and abs(value) <= LARGEST_FLOAT16 and not borders[0].any():
        if x.rank >= 4:
            return None
        borders = np.concatenate([borders[:1], np.zeros((4 - x.rank, 2)), borders[1:]])
        inputs = [_as_image(x, x.rank), constant(borders), *op.inputs[2:]]
        return reshape(remade(op, inputs, _seen_as(op.output.shape)), op.output.shape)
    return _padded_by_joining(x, borders, value)


@rule("ARG_MAX", "ARG_MIN", in_floats=True)
def position_of_extreme(op: Op) -> Results:
    """Its own may give a place beyond the last, or not the first of several."""
    x = op.inputs[0] if op.inputs[0].dtype.kind == "f" else cast(op.inputs[0], INT32)
    (axis,) = axes_of(*op.inputs)
    if x.shape[axis] == 1:
        return constant(np.zeros(op.output.sizes), op.output.dtype)
    extreme = reduce("REDUCE_MAX" if op.kind == "ARG_MAX" else "REDUCE_MIN", x, [axis])
    return reshape(cast(first_position(binary("EQUAL", x, extreme), axis), op.output.dtype), op.output.shape)


@rule("TOPK_V2", in_floats=True)
def top_of_whole_groups(op: Op) -> Results:
    """It finds the rows of a matrix only if their length is a multiple of four."""
    x, count = op.inputs
    missing = -x.size(-1) % CHANNELS_AT_ONCE
    if x.dtype != FLOAT32:
        return top_by_counting.function(op)
    if x.rank > 1 and not missing:
        return None
    rows = with_rank(x, 2) if x.rank == 1 else x
    results = [Tensor(one.dtype, (*rows.shape[:-1], one.shape[-1])) for one in op.outputs]
    Op(op.kind, [indexing.padded(rows, rows.rank - 1, (0, missing), -np.inf), count], results, op.options)
    return [reshape(new, old.shape) for new, old in zip(results, op.outputs, strict=True)]


@rule("STRIDED_SLICE")
def steps_along_a_vector(op: Op) -> Results:
    """It takes the places of a vector for those of channels."""
    x, *amounts = op.inputs
    if x.rank != 1 or op.options.beginMask | op.options.endMask | op.options.shrinkAxisMask:
        return None
    return gather(x, constant(range(x.size(0))[slice(*(integers(one)[0] for one in amounts))]), 0)


@rule("SOFTMAX", "FULLY_CONNECTED")
def vector_as_row(op: Op) -> Results:
    """A vector is a batch of single numbers to it."""
    x, *others = op.inputs
    if x.rank != 1:
        return None
    return reshape(remade(op, [with_rank(x, 2), *others], (1, op.output.shape[-1])), op.output.shape)


@rule("LOG_SOFTMAX", in_floats=True)
def log_softmax(op: Op) -> Results:
    (x,), last = op.inputs, [op.output.rank - 1]
    shifted = subtract(x, reduce("REDUCE_MAX", x, last))
    return subtract(shifted, unary("LOG", reduce("SUM", unary("EXP", shifted), last)))


@rule("FULLY_CONNECTED", "GATHER")
def weights_in_several_buffers(op: Op) -> Results:
    """Past the size of one of WebGPU's buffers it reads zeros. So each half of the result's channels gets an op."""
    place, axis = (1, 0) if op.kind == "FULLY_CONNECTED" else (0, 1)
    weights, last = op.inputs[place], op.output.rank - 1
    if (
        weights.value is None
        or weights.dtype != FLOAT32
        or weights.rank != 2
        or weights.value.nbytes <= _LARGEST_BUFFER
    ):
        return None
    if op.kind == "GATHER" and op.options.axis:
        return None
    halves = []
    for part in np.array_split(np.arange(weights.size(axis)), 2):
        inputs = list(op.inputs)
        inputs[place] = constant(weights.value.take(part, axis), FLOAT32)
        inputs[2:] = [x if x is ABSENT else cut(x, 0, part[0], len(part)) for x in inputs[2:]]
        halves.append(remade(op, inputs, with_size(op.output.shape, last, len(part))))
    return concatenate(halves, last)


@rule("BATCH_MATMUL")
def product_of_equal_batches(op: Op) -> Results:
    """It broadcasts only a constant matrix, and takes a constant only on the right."""
    (x, y), result, options = op.inputs, op.output, op.options
    batch, (rows, columns) = result.shape[:-2], result.shape[-2:]
    if x.value is not None and not x.quantization:
        swapped = make(op.kind, [y, x], (*batch, columns, rows), adjX=not options.adjY, adjY=not options.adjX)
        return transpose(swapped, [*range(len(batch)), len(batch) + 1, len(batch)])
    if y.value is not None and y.rank == 2:
        return None
    inputs = [stretch(one, (*batch, *one.shape[-2:])) for one in (x, y)]
    return None if inputs == op.inputs else remade(op, inputs)


@rule("FULLY_CONNECTED")
def product_with_constant_rows(op: Op) -> Results:
    x, weights, *bias = op.inputs
    if x.value is None or x.quantization:
        return None
    rows = reshape(x, [x.count // weights.size(1), weights.size(1)])
    result = reshape(
        make("BATCH_MATMUL", [rows, weights], (rows.shape[0], weights.shape[0]), adjY=True), op.output.shape
    )
    return activated(add(result, bias[0]) if bias and bias[0].count else result, op)


RULES = [
    first_version,
    not_equal,
    with_itself,
    apart_from_its_pad,
    with_computed_kernel,
    large_integer,
    constant_second,
    operands_as_images,
    select_among_equals,
    slice_beside_unknown_sizes,
    sizes_by_counting,
    broadcast_by_tiling,
    tile_truths,
    to_scalar,
    transpose_in_vain,
    reverse_by_gathering,
    pad,
    position_of_extreme,
    top_of_whole_groups,
    steps_along_a_vector,
    vector_as_row,
    log_softmax,
    weights_in_several_buffers,
    product_of_equal_batches,
    product_with_constant_rows,
    indexing.space_to_batch,
    indexing.batch_to_space,
]
