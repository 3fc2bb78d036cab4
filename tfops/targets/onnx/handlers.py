"""Replacements for those of tf2onnx's handlers that change what a node means. Imported in the worker only.

A handler turns one TensorFlow node of a tf2onnx graph into ONNX nodes.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto, helper
from tf2onnx import constants, onnx_opset, utils
from tf2onnx.handler import tf_op

Handler: TypeAlias = Callable[..., None]

_FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
_SIGNED = (TensorProto.INT8, TensorProto.INT16, TensorProto.INT32, TensorProto.INT64)
# A float32 cannot hold every value of these.
_LONG = (TensorProto.INT32, TensorProto.INT64)
_MOVING = ("Identity", "Transpose", "Reshape", "Squeeze", "Unsqueeze", "Slice", "Gather", "Cast", "MaxPool")
_NEVER_INFINITE = ("Relu", "Sigmoid", "Tanh")


class _Rewrite:
    """Builds the nodes that take the place of one. Tensors are given by name."""

    def __init__(self, graph: Any, node: Any, stock: Callable[[Any], None]) -> None:
        self.graph, self.node, self._stock = graph, node, stock
        self.inputs: list[str] = list(node.input)
        self.dtype: int = graph.get_dtype(node.input[0])

    def stock(self, node: Any = None) -> None:
        """Leave the node, or another of its kind, to tf2onnx's own handler."""
        self._stock(node or self.node)

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.graph.make_node(kind, list(inputs), attr=attributes, op_name_scope=self.node.name).output[0]

    def reshape(self, x: str, shape: str) -> str:
        """As in TensorFlow, a size of 0 means 0."""
        node = self.graph.make_node("Reshape", [x, shape], op_name_scope=self.node.name)
        _mark_as_tensorflows(node)
        return node.output[0]

    def constant(self, value: Any, dtype: int | None = None) -> str:
        array = np.array(value, helper.tensor_dtype_to_np_dtype(dtype or self.dtype))
        return self.graph.make_const(utils.make_name(f"{self.node.name}_constant"), array).output[0]

    def stock_on(self, first: str, dtype: int) -> str:
        """The result of tf2onnx's own handler for a copy of the node, with another first input of the same shape."""
        graph, node = self.graph, self.node
        graph.copy_shape(self.inputs[0], first)
        graph.set_dtype(first, dtype)
        inputs = [first, *self.inputs[1:]]
        copy = graph.make_node(node.type, inputs, dict(node.attr), shapes=node.output_shapes, dtypes=[dtype])
        reader = graph.make_node("Identity", copy.output)  # The handler may put further nodes before this.
        self.stock(copy)
        return reader.output[0]

    def origin(self) -> Any:
        """The node whose values are in the first input, whatever moved or picked them since."""
        source = self.node.inputs[0]
        while source.type in _MOVING and source.inputs[0] is not None:
            source = source.inputs[0]
        return source

    def finish(self, *results: str) -> None:
        node = self.node
        outputs = list(zip(node.output, node.output_shapes, node.output_dtypes, strict=True))
        self.graph.remove_node(node.name)
        for result, (name, shape, dtype) in zip(results, outputs, strict=True):
            self.graph.make_node("Identity", [result], outputs=[name], shapes=[shape], dtypes=[dtype])


def _replaces(
    *ops: str, dtypes: tuple[int, ...], opset: int, position: int = 0
) -> Callable[[Callable[[_Rewrite], None]], None]:
    """Use a function for these ops where the input at `position` has one of `dtypes`. Refuse them below `opset`."""

    def handle(function: Callable[[_Rewrite], None], stock: Handler, graph: Any, node: Any, **options: Any) -> None:
        if graph.get_dtype(node.input[position]) not in dtypes:
            return stock(graph, node, **options)
        if graph.opset < opset:
            raise ValueError(f"{node.type} keeps its meaning only from opset={opset} on (--opset {opset})")
        return function(_Rewrite(graph, node, functools.partial(stock, graph, **options)))

    def register(function: Callable[[_Rewrite], None]) -> None:
        for handlers in tf_op.get_opsets()[constants.ONNX_DOMAIN]:
            for op in handlers.keys() & ops:
                stock, options = handlers[op]
                handlers[op] = functools.partial(handle, function, stock), options

    return register


# A converted model that has no gradient ends in this node, which passes its values on as `StopGradient` does.
tf_op("PreventGradient")(onnx_opset.misc.MoveToIdent)


@_replaces("Select", "SelectV2", dtypes=_FLOATS, opset=9, position=1)
def _select(rewrite: _Rewrite) -> None:
    """Otherwise it becomes a sum of products, through which a NaN or an infinity on the other side comes as NaN."""
    rewrite.node.set_attr("handles_nan", True)
    rewrite.stock()
    rewrite.node.attr.pop("handles_nan", None)


@_replaces("Sigmoid", dtypes=(TensorProto.FLOAT,), opset=1)
def _sigmoid(rewrite: _Rewrite) -> None:
    """ONNX Runtime's is a multiple of 6e-8, which spoils its logarithm or a share. In a SiLU that does no harm."""
    op, (x,) = rewrite.op, rewrite.inputs
    source = rewrite.node.inputs[0]
    own = {x, *(source.input if source.type == "Mul" else ())}  # CLIP scales it first.
    readers = rewrite.graph.find_output_consumers(rewrite.node.output[0])
    if readers and all(reader.type == "Mul" and not own.isdisjoint(reader.input) for reader in readers):
        rewrite.stock()
    else:
        rewrite.finish(op("Reciprocal", op("Add", op("Exp", op("Neg", x)), rewrite.constant(1))))


@_replaces("MatrixBandPart", dtypes=_FLOATS, opset=11)
def _band_part(rewrite: _Rewrite) -> None:
    """The same for the band of a matrix, which tf2onnx multiplies by a mask."""

    class Selecting(onnx_opset.nn.MatrixBandPart):
        @classmethod
        def _apply_mask_and_transform(cls, graph: Any, node: Any, mask: Any) -> None:
            is_inside = rewrite.op("Cast", mask.output[0], to=TensorProto.BOOL)
            rewrite.finish(rewrite.op("Where", is_inside, rewrite.inputs[0], rewrite.constant(0)))

    Selecting.version_11(rewrite.graph, rewrite.node)


@_replaces("FloorDiv", dtypes=_SIGNED, opset=11)
def _floor_divide(rewrite: _Rewrite) -> None:
    """ONNX's Div truncates. That is one too many just where it leaves another remainder than Python's."""
    op, (dividend, divisor) = rewrite.op, rewrite.inputs
    truncated = op("Div", dividend, divisor)
    left_over = op("Sub", dividend, op("Mul", truncated, divisor))
    is_too_large = op("Not", op("Equal", left_over, op("Mod", dividend, divisor)))
    rewrite.finish(op("Sub", truncated, op("Cast", is_too_large, to=rewrite.dtype)))


@_replaces("FloorMod", dtypes=_SIGNED, opset=10)
def _integer_remainder(rewrite: _Rewrite) -> None:
    rewrite.finish(rewrite.op("Mod", *rewrite.inputs))


@_replaces("FloorMod", dtypes=_FLOATS, opset=11)
def _float_remainder(rewrite: _Rewrite) -> None:
    """`x - floor(x / y) * y` rounds twice. The remainder of C is exact, but has the sign of the dividend."""
    op, (dividend, divisor), zero = rewrite.op, rewrite.inputs, rewrite.constant(0)
    remainder = op("Mod", dividend, divisor, fmod=1)
    has_wrong_sign = op("Less", op("Mul", op("Sign", remainder), divisor), zero)
    rewrite.finish(op("Where", has_wrong_sign, op("Add", remainder, divisor), remainder))


@_replaces("Less", "Greater", dtypes=_LONG, opset=9)
def _compare(rewrite: _Rewrite) -> None:
    """tf2onnx would compare in float32. Both are cast, since it widens the counter of a loop later."""
    wide = (rewrite.op("Cast", source, to=TensorProto.INT64) for source in rewrite.inputs)
    rewrite.finish(rewrite.op(rewrite.node.type, *wide))


@_replaces("LessEqual", "GreaterEqual", dtypes=_LONG, opset=9)
def _compare_or_equal(rewrite: _Rewrite) -> None:
    if rewrite.graph.opset >= 12:
        rewrite.stock()
    else:
        opposite = "Greater" if rewrite.node.type == "LessEqual" else "Less"
        rewrite.finish(rewrite.op("Not", rewrite.op(opposite, *rewrite.inputs)))


@_replaces("Minimum", "Maximum", dtypes=_LONG, opset=9)
def _extreme(rewrite: _Rewrite) -> None:
    if rewrite.graph.opset >= 12:
        rewrite.stock()
    else:
        first_wins = rewrite.op("Less" if rewrite.node.type in ("Min", "Minimum") else "Greater", *rewrite.inputs)
        rewrite.finish(rewrite.op("Where", first_wins, *rewrite.inputs))


@_replaces("Equal", "NotEqual", dtypes=_FLOATS, opset=11)
def _equal(rewrite: _Rewrite) -> None:
    """In an older opset, tf2onnx would compare them as integers."""
    rewrite.stock()


@_replaces("TopKV2", dtypes=(*_LONG, TensorProto.DOUBLE), opset=11)
def _top_k(rewrite: _Rewrite) -> None:
    """tf2onnx would rank them in float32."""
    op, (values, count) = rewrite.op, rewrite.inputs
    counts = op("Reshape", op("Cast", count, to=TensorProto.INT64), rewrite.constant([1], TensorProto.INT64))
    dtypes, shapes = [rewrite.dtype, TensorProto.INT64], rewrite.node.output_shapes
    best = rewrite.graph.make_node("TopK", [values, counts], output_count=2, dtypes=dtypes, shapes=shapes)
    rewrite.finish(best.output[0], op("Cast", best.output[1], to=rewrite.node.output_dtypes[1]))


@_replaces("OneHot", dtypes=_LONG, opset=9)
def _one_hot(rewrite: _Rewrite) -> None:
    """In ONNX a negative index counts from the end. In TensorFlow it sets nothing, as one past the end does."""
    op, (index, depth, *_) = rewrite.op, rewrite.inputs
    moved = op("Where", op("Less", index, rewrite.constant(0)), op("Cast", depth, to=rewrite.dtype), index)
    rewrite.graph.copy_shape(index, moved)
    rewrite.graph.set_dtype(moved, rewrite.dtype)
    rewrite.graph.replace_input(rewrite.node, index, moved, 0)
    rewrite.stock()


@_replaces("MaxPool", "MaxPoolV2", "MaxPool3D", dtypes=(TensorProto.FLOAT,), opset=1)
def _max_pool(rewrite: _Rewrite) -> None:
    """A maximum starts from the lowest finite number. Of halved values only -inf leaves it so, and twice it is -inf."""
    if rewrite.origin().type in _NEVER_INFINITE:
        rewrite.stock()
    else:
        halved = rewrite.op("Mul", rewrite.inputs[0], rewrite.constant(0.5))
        rewrite.finish(rewrite.op("Mul", rewrite.stock_on(halved, rewrite.dtype), rewrite.constant(2)))


@_replaces("Sum", "SegmentSum", "UnsortedSegmentSum", dtypes=_LONG, opset=1)
def _long_sum(rewrite: _Rewrite) -> None:
    """ONNX Runtime adds in float64 and never wraps, so the upper and the lower half of 64 bits are added apart."""
    op, terms, source = rewrite.op, rewrite.inputs[0], rewrite.node.inputs[0]
    if source.type == "Cast" and rewrite.graph.get_dtype(source.input[0]) == TensorProto.BOOL:
        rewrite.stock()
    elif rewrite.dtype == TensorProto.INT32:
        total = rewrite.stock_on(op("Cast", terms, to=TensorProto.INT64), TensorProto.INT64)
        rewrite.finish(op("Cast", total, to=rewrite.dtype))
    else:
        unit = rewrite.constant(2**32)
        upper = op("Div", terms, unit)
        lower = op("Sub", terms, op("Mul", upper, unit))
        upper, lower = (rewrite.stock_on(half, rewrite.dtype) for half in (upper, lower))
        rewrite.finish(op("Add", op("Mul", upper, unit), lower))


@_replaces("Prod", "SegmentProd", "UnsortedSegmentProd", dtypes=_LONG, opset=1)
def _long_product(rewrite: _Rewrite) -> None:
    if rewrite.origin().type == "Shape":
        rewrite.stock()
    else:
        product = rewrite.stock_on(rewrite.inputs[0], rewrite.dtype)
        _finish_if_exact(rewrite, product, rewrite.op("Abs", rewrite.op("Cast", product, to=TensorProto.DOUBLE)))


_SEGMENT_REDUCTIONS = {
    "UnsortedSegmentSum": "add",
    "UnsortedSegmentProd": "mul",
    "UnsortedSegmentMax": "max",
    "UnsortedSegmentMin": "min",
}


@_replaces(*_SEGMENT_REDUCTIONS, dtypes=(TensorProto.FLOAT, TensorProto.DOUBLE, *_LONG), opset=1)
def _reduce_segments(rewrite: _Rewrite) -> None:
    """tf2onnx pads every segment to the length of the longest, and fails if there are no values."""
    if rewrite.graph.opset < 18:
        return rewrite.stock()
    op, (values, segments, count) = rewrite.op, rewrite.inputs
    reduction, dtype = _SEGMENT_REDUCTIONS[rewrite.node.type], helper.tensor_dtype_to_np_dtype(rewrite.dtype)
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    start = rewrite.constant({"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[reduction])
    zero, one, rest, end = (rewrite.constant([size], TensorProto.INT64) for size in (0, 1, -1, 2**62))

    def vector(integers: str) -> str:
        return op("Reshape", op("Cast", integers, to=TensorProto.INT64), rest)

    # A first row takes the values of negative segments, which TensorFlow drops.
    targets, count = op("Max", op("Add", vector(segments), one), zero), vector(count)
    behind = op("Slice", op("Shape", values), op("Shape", op("Shape", segments)), end)
    width = op("ReduceProd", op("Concat", one, behind, axis=0))
    shape = op("Concat", op("Shape", targets), width, axis=0)
    table = op("Expand", start, op("Concat", op("Add", count, one), width, axis=0))
    places = op("Expand", op("Unsqueeze", targets, one), shape)
    table = op("ScatterElements", table, places, rewrite.reshape(values, shape), reduction=reduction)
    return rewrite.finish(rewrite.reshape(op("Slice", table, one, end), op("Concat", count, behind, axis=0)))


@_replaces("Mean", dtypes=(TensorProto.INT64,), opset=1)
def _long_mean(rewrite: _Rewrite) -> None:
    op, (terms, _) = rewrite.op, rewrite.inputs
    largest_sum = op("ReduceSum", op("Abs", op("Cast", terms, to=TensorProto.DOUBLE)), keepdims=0)
    _finish_if_exact(rewrite, rewrite.stock_on(terms, rewrite.dtype), largest_sum)


def _finish_if_exact(rewrite: _Rewrite, result: str, size: str) -> None:
    """ONNX Runtime works in float64. Where `size` is too large for that, the call fails by a read past a table."""
    op, limit = rewrite.op, 2**31 - 1 if rewrite.dtype == TensorProto.INT32 else 2**53
    index = op("Cast", op("Not", op("Less", size, rewrite.constant(limit, TensorProto.DOUBLE))), to=TensorProto.INT64)
    name = utils.make_name(f"{rewrite.node.name}/an_integer_is_too_large_for_ONNX_Runtime")
    zero = rewrite.graph.make_node("Gather", [rewrite.constant([0]), index], name=name).output[0]
    rewrite.finish(op("Add", result, zero))


@_replaces("Reshape", dtypes=_LONG, opset=1, position=1)
def _reshape(rewrite: _Rewrite) -> None:
    rewrite.stock()
    _mark_as_tensorflows(rewrite.node)


def _mark_as_tensorflows(reshape: Any) -> None:
    """By stating the default. Of a node in a branch, tf2onnx keeps only the attributes that ONNX knows."""
    if reshape.type == "Reshape" and reshape.graph.opset >= 14:
        reshape.set_attr("allowzero", 0)


def allow_empty_axes(graphs: Sequence[Any]) -> None:
    """Make a size of 0 in a Reshape of these ONNX graphs mean 0, and not "as in the input".

    It is done last and for computed sizes only, since tf2onnx's optimiser writes constants with the other meaning.
    """
    stored = {tensor.name for graph in graphs for tensor in graph.initializer}
    for node in (node for graph in graphs for node in graph.node):
        if node.op_type == "Reshape" and node.input[1] not in stored:
            for allow_zero in node.attribute:
                allow_zero.i = 1
