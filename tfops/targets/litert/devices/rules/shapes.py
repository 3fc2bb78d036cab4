"""Rules that every device needs for the ops that only move elements, and for constants."""

import numpy as np

from tfops.targets.litert.building import (
    concatenate,
    constant,
    cut,
    gather,
    integers,
    make,
    reshape,
    with_size,
)
from tfops.targets.litert.rewriting import RANDOM, WITH_EFFECTS, Results, evaluated, rule
from tfops.targets.litert.subgraph import Op, Tensor


@rule()
def folded(op: Op) -> Results:
    """The converter leaves some ops on constants, which a GPU refuses. Weights stay as small as they are stored."""
    if op.kind in ("SHAPE", "ZEROS_LIKE"):
        sizes = op.inputs[0].sizes
        return constant(sizes if op.kind == "SHAPE" else np.zeros(sizes), op.output.dtype, op.output.quantization)
    if op.kind in (*WITH_EFFECTS, *RANDOM, "DEQUANTIZE", "CUSTOM") or any(x.value is None for x in op.inputs):
        return None
    if any(x.dtype == object for x in op.tensors):
        return None
    return evaluated(op)


@rule("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
def one_reshape(op: Op) -> Results:
    x = op.inputs[0]
    is_plain = op.kind == "RESHAPE" and len(op.inputs) > 1 and op.inputs[1].value is not None
    if earlier := x.made_by("RESHAPE"):
        return reshape(earlier.inputs[0], op.output.shape)
    if is_plain and x.shape != op.output.shape:
        return None
    if x.shape.count(None) > 1 and op.kind == "RESHAPE":  # Its unknown sizes may differ from the result's.
        return None
    return reshape(x, op.output.shape)


@rule("PACK")
def pack(op: Op) -> Results:
    axis = op.options.axis % op.output.rank
    return concatenate([reshape(x, with_size(op.output.shape, axis, 1)) for x in op.inputs], axis)


@rule("UNPACK", "SPLIT", "SPLIT_V")
def split(op: Op) -> Results:
    if op.kind == "UNPACK":
        x, axis = op.inputs[0], op.options.axis % op.inputs[0].rank
        return [reshape(cut(x, axis, start, 1), part.shape) for start, part in enumerate(op.outputs)]
    x, axes = op.inputs[::-1] if op.kind == "SPLIT" else op.inputs[::2]
    axis = integers(axes)[0] % x.rank
    lengths = [part.size(axis) for part in op.outputs]
    return [cut(x, axis, sum(lengths[:number]), length) for number, length in enumerate(lengths)]


@rule("CONCATENATION")
def without_empty_parts(op: Op) -> Results:
    parts = [x for x in op.inputs if 0 not in x.shape]
    is_plain = not op.activation and len(parts) < max(len(op.inputs), 2)
    return concatenate(parts, op.options.axis % op.output.rank) if parts and is_plain else None


@rule("SLICE")
def slice_of_everything(op: Op) -> Results:
    """That is what is left of `traps.after`, once its trap is 0."""
    x, starts, sizes = op.inputs
    return x if not any(integers(starts)) and set(integers(sizes)) == {-1} else None


@rule("STRIDED_SLICE")
def plain_slice(op: Op) -> Results:
    """Without masks, and forwards only."""
    x, options = op.inputs[0], op.options
    begin, end, strides = map(integers, op.inputs[1:])
    masks = options.beginMask | options.endMask | options.shrinkAxisMask
    if options.ellipsisMask or options.newAxisMask or options.offset:
        return None
    are_inside = all(0 <= start < stop <= (size or 0) for start, stop, size in zip(begin, end, x.shape, strict=False))
    if not masks and len(begin) == x.rank and are_inside and min(strides) > 0 and max(strides) > 1:
        return None
    for axis, (start, stop, stride) in enumerate(zip(begin, end, strides, strict=True)):
        bit = 1 << axis
        span = slice(None if options.beginMask & bit else start, None if options.endMask & bit else stop, stride)
        if options.shrinkAxisMask & bit:
            span = slice(start, start + 1 or None)
        if span.start or span.stop is not None or span.step != 1:
            x = _along(x, axis, range(x.size(axis))[span])
    return reshape(x, op.output.shape)


def _along(x: Tensor, axis: int, places: range) -> Tensor:
    if places.step == 1 or len(places) == 1:
        return cut(x, axis, places.start, len(places))
    if places.step < 0 or None in x.shape:
        return gather(x, constant(list(places)), axis)
    begin, strides = with_size((0,) * x.rank, axis, places.start), with_size((1,) * x.rank, axis, places.step)
    amounts = [begin, with_size(x.shape, axis, places[-1] + 1), strides]
    return make("STRIDED_SLICE", [x, *map(constant, amounts)], with_size(x.shape, axis, len(places)))


RULES = [folded, one_reshape, pack, split, without_empty_parts, slice_of_everything, plain_slice]
