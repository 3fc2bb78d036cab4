"""Any common node with more axes than a runtime takes, as such nodes of fewer between reshapes.

Converters join a reshape with the next one, so no tensor of the higher rank is left between two of these nodes.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfops.core import ranks
from tfops.core.primitives import joined, on_axis, reshape, with_rank
from tfops.core.sizes import Size, equal, known, product, replaced, select, shape_tensor, sizes_of
from tfops.graph.nodes import NodeDef
from tfops.targets.decompositions.bodies import Body
from tfops.targets.decompositions.rewriting import Decomposition, Remake, constant, ranked

COMPARISONS = ("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "LogicalAnd", "LogicalOr")
_BINARY = """Add AddV2 Sub Mul RealDiv Div FloorDiv FloorMod Maximum Minimum Pow SquaredDifference Atan2
    BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift SelectV2"""
_UNARY = """Abs Neg Sign Square Sqrt Rsqrt Reciprocal Exp Log Sin Cos Tanh Sigmoid Relu Relu6 LeakyRelu Elu
    Floor Ceil Round Cast LogicalNot IsNan IsInf IsFinite ZerosLike OnesLike"""


def within(limit: int, own_limits: Mapping[str, int] | None = None, *, everywhere: bool = False) -> list[Decomposition]:
    """The decompositions for a runtime whose kernels take `limit` axes, but for those in `own_limits`.

    A transpose needs four. By default they leave the nodes that never look at axes. With `everywhere`, no
    tensor may have more.
    """
    limits = dict(own_limits or {})

    def is_above(body: Body, node: NodeDef) -> bool:
        tensors = [*body.inputs(node), *body.outputs(node)]
        return any((body.spec(tensor).shape.rank or 0) > limits.get(node.op, limit) for tensor in tensors)

    def elementwise(*operands: tf.Tensor, op: str, remake: Remake) -> tf.Tensor:
        core = 2 if "MatMul" in op else 0
        return ranks.broadcasting(remake, list(map(ranked, operands)), limits.get(op, limit), core=core)

    def transpose(x: tf.Tensor, order: tf.Tensor, *, op: str) -> tf.Tensor:
        return ranks.transposing(ranked(x), (constant(order) % x.shape.rank).tolist(), limits.get(op, limit))

    table: list[tuple[Callable[..., Any], Sequence[str]]] = [
        (elementwise, [*COMPARISONS, *_BINARY.split(), "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"]),
        (elementwise, _UNARY.split() if everywhere else []),
        (transpose, ["Transpose"]),
        (_reduce, ["Sum", "Mean", "Prod", "Max", "Min", "Any", "All"]),
        (_position, ["ArgMax", "ArgMin"]),
        (_on_rows, ["Softmax", "LogSoftmax", "TopKV2"]),
        (_running, ["Cumsum"]),
        (_reverse, ["ReverseV2"]),
        (_gather, ["GatherV2"] if everywhere else []),
        (_slice, ["Slice"]),
        (_strided_slice, ["StridedSlice"]),
        (_pad, ["Pad", "PadV2", "MirrorPad"]),
        (_tile, ["Tile"]),
        (_broadcast_to, ["BroadcastTo"]),
        (_concatenate, ["ConcatV2"]),
        (_stack, ["Pack"]),
        (_unstack, ["Unpack"]),
        (_split, ["SplitV"]),
        (_split_evenly, ["Split"]),
    ]
    return [Decomposition(function, ops, None, is_above) for function, ops in table]


def _axes(x: tf.Tensor, axes: tf.Tensor) -> list[int]:
    return (constant(axes).ravel() % ranked(x).shape.rank).tolist()


def _middle(like: tf.Tensor) -> tf.Tensor:
    """The axis that `on_axis` gives, in the form and the dtype of the node's own."""
    return tf.constant(np.ones([1] * like.shape.rank), like.dtype)


def _reduce(x: tf.Tensor, axes: tf.Tensor, *, keep_dims: bool, remake: Remake) -> tf.Tensor:
    reduced = _axes(x, axes)
    result = ranks.reducing(lambda rows: remake(rows, _middle(axes)), x, reduced)
    return reshape(result, [size for axis, size in enumerate(sizes_of(result)) if keep_dims or axis not in reduced])


def _position(x: tf.Tensor, axis: tf.Tensor, *, remake: Remake) -> tf.Tensor:
    return _reduce(x, axis, keep_dims=False, remake=remake)


def _on_rows(x: tf.Tensor, *others: tf.Tensor, remake: Remake) -> Any:
    *before, length = sizes_of(ranked(x))
    results = remake(reshape(x, [product(before), length]), *others)
    return tf.nest.map_structure(lambda y: reshape(y, [*before, sizes_of(y)[1]]), results)


def _running(x: tf.Tensor, axis: tf.Tensor, *, remake: Remake) -> tf.Tensor:
    return on_axis(lambda rows: remake(rows, _middle(axis)), x, *_axes(x, axis))


def _reverse(x: tf.Tensor, axes: tf.Tensor) -> tf.Tensor:
    return _axis_by_axis(x, dict.fromkeys(_axes(x, axes)), lambda rows, _: tf.reverse(rows, [1]))


def _gather(x: tf.Tensor, index: tf.Tensor, axis: tf.Tensor, *, batch_dims: int) -> tf.Tensor:
    if batch_dims:
        raise NotImplementedError
    (along,), flat = _axes(x, axis), reshape(ranked(index), [product(sizes_of(index))])
    slices = on_axis(lambda rows: tf.gather(rows, flat, axis=1), x, along)
    return reshape(slices, replaced(sizes_of(x), along, *sizes_of(index)))


def _axis_by_axis(x: tf.Tensor, amounts: Mapping[int, Any], step: Callable[[tf.Tensor, Any], tf.Tensor]) -> tf.Tensor:
    for axis, amount in amounts.items():
        x = on_axis(lambda rows: step(rows, amount), x, axis)  # noqa: B023  # It is called at once.
    return x


def _items(vector: tf.Tensor) -> list[Size]:
    if (value := tf.get_static_value(vector)) is not None:
        return np.clip(value, -(2**31) + 1, 2**31 - 1).ravel().tolist()
    if vector.op.type == "Pack":
        return [item for part in vector.op.inputs for item in _items(part)]
    if not vector.shape.is_fully_defined():
        raise NotImplementedError
    return tf.unstack(tf.reshape(tf.cast(vector, tf.int32), [vector.shape.num_elements()]))


def _is(size: Size, *values: Size) -> bool:
    return known(size) and any(known(value) and size == value for value in values)


def _slice(x: tf.Tensor, begin: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    spans = enumerate(zip(_items(begin), _items(size), sizes_of(ranked(x)), strict=True))
    cuts = {
        axis: (start, length)
        for axis, (start, length, whole) in spans
        if not (_is(start, 0) and _is(length, -1, whole))
    }
    return _axis_by_axis(x, cuts, lambda rows, span: tf.slice(rows, [0, span[0], 0], [-1, span[1], -1]))


def _strided_slice(
    x: tf.Tensor,
    begin: tf.Tensor,
    end: tf.Tensor,
    strides: tf.Tensor,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> tf.Tensor:
    items = list(zip(_items(begin), _items(end), _items(strides), strict=True))
    hidden = ranked(x).shape.rank - (len(items) - new_axis_mask.bit_count() - ellipsis_mask.bit_count())
    axis, slices = 0, dict[int, slice]()
    sources: list[int | None] = []  # For each axis of the result, that of the input.
    for number, (start, stop, stride) in enumerate(items):
        bit = 1 << number
        if ellipsis_mask & bit:
            sources += range(axis, axis + hidden)
            axis += hidden
        elif new_axis_mask & bit:
            sources.append(None)
        elif shrink_axis_mask & bit:
            first = select(start < 0, start + sizes_of(x)[axis], start)
            slices[axis], axis = slice(first, first + 1), axis + 1
        else:
            span = slice(None if begin_mask & bit else start, None if end_mask & bit else stop, stride)
            if not (span.start is None and span.stop is None and _is(stride, 1)):
                slices[axis] = span
            sources.append(axis)
            axis += 1
    x = _axis_by_axis(x, slices, lambda rows, span: rows[:, span])
    sizes = sizes_of(x)
    return reshape(x, [*(1 if source is None else sizes[source] for source in sources), *sizes[axis:]])


def _pad(x: tf.Tensor, amounts: tf.Tensor, *value: tf.Tensor, remake: Remake) -> tf.Tensor:
    flat = _items(amounts)
    pairs = enumerate(zip(flat[::2], flat[1::2], strict=True))
    padded = {axis: pair for axis, pair in pairs if not (_is(pair[0], 0) and _is(pair[1], 0))}

    def step(rows: tf.Tensor, pair: tuple[Size, Size]) -> tf.Tensor:
        return remake(rows, tf.cast(tf.convert_to_tensor([[0, 0], pair, [0, 0]]), amounts.dtype), *value)

    return _axis_by_axis(ranked(x), padded, step)


def _tiled(x: tf.Tensor, multiples: Sequence[Size]) -> tf.Tensor:
    counts = {axis: count for axis, count in enumerate(multiples) if not _is(count, 1)}
    return _axis_by_axis(x, counts, lambda rows, count: tf.tile(rows, shape_tensor([1, count, 1])))


def _tile(x: tf.Tensor, multiples: tf.Tensor) -> tf.Tensor:
    return _tiled(ranked(x), _items(multiples))


def _broadcast_to(x: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    sizes = _items(shape)
    x = with_rank(ranked(x), len(sizes))
    multiples = [select(equal(own, 1), size, 1) for own, size in zip(sizes_of(x), sizes, strict=True)]
    return reshape(_tiled(x, multiples), sizes)


def _concatenate(*inputs: tf.Tensor) -> tf.Tensor:
    *parts, axis = inputs
    return joined(list(map(ranked, parts)), *_axes(parts[0], axis), limit=3)


def _stack(*parts: tf.Tensor, axis: int) -> tf.Tensor:
    sizes = sizes_of(ranked(parts[0]))
    axis %= len(sizes) + 1
    return joined([reshape(part, [*sizes[:axis], 1, *sizes[axis:]]) for part in parts], axis, limit=3)


def _unstack(x: tf.Tensor, *, num: int, axis: int) -> list[tf.Tensor]:
    axis %= ranked(x).shape.rank
    parts = on_axis(lambda rows: tf.split(rows, num, 1), x, axis)
    return [reshape(part, replaced(sizes_of(x), axis)) for part in parts]


def _split(x: tf.Tensor, lengths: tf.Tensor, axis: tf.Tensor, *, remake: Remake) -> list[tf.Tensor]:
    return on_axis(lambda rows: remake(rows, lengths, _middle(axis)), x, *_axes(x, axis))


def _split_evenly(axis: tf.Tensor, x: tf.Tensor, *, remake: Remake) -> list[tf.Tensor]:
    return on_axis(lambda rows: remake(_middle(axis), rows), x, *_axes(x, axis))
