"""What takes the place of each stock node that reads or gives a complex tensor."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from tfops.core.primitives import broadcast, with_rank
from tfops.core.sizes import Size, equal, select, sizes_of
from tfops.targets.complex_numbers import fourier, functions
from tfops.targets.complex_numbers.pairs import Pair, bilinear, packed_shape

Value: TypeAlias = Pair | tf.Tensor
Rule: TypeAlias = Callable[..., Value | Sequence[Value]]
"""From a node and its inputs, to its outputs. A complex tensor is a `Pair` on both sides."""

_LINEAR = """
    Identity IdentityN Snapshot StopGradient PreventGradient EnsureShape Shape ShapeN Size Rank ZerosLike Fill OneHot
    Reshape ExpandDims Squeeze Transpose Slice StridedSlice StridedSliceGrad ConcatV2 Pack Unpack Split SplitV Tile
    BroadcastTo Pad PadV2 MirrorPad ReverseV2 ReverseSequence Roll Select SelectV2 Gather GatherV2 GatherNd ScatterNd
    TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorStridedSliceUpdate DynamicPartition DynamicStitch
    SpaceToBatchND BatchToSpaceND SpaceToDepth DepthToSpace ExtractImagePatches Diag DiagPart MatrixBandPart
    MatrixDiagV3 MatrixDiagPartV3 MatrixSetDiagV3 Add AddV2 AddN BiasAdd Sub Neg Sum Mean Cumsum SegmentSum
    UnsortedSegmentSum
"""
_PASSING_ON = """
    If StatelessIf Case StatelessCase While StatelessWhile PartitionedCall StatefulPartitionedCall
    VarHandleOp ReadVariableOp AssignVariableOp AssignAddVariableOp AssignSubVariableOp ResourceGather
"""


def _real_copy(node: tf.Operation, inputs: Sequence[tf.Tensor], **changes: Any) -> list[tf.Tensor]:
    """The outputs of a node like this one, with real dtypes in the place of complex ones."""
    attributes = dict(node.node_def.attr) | changes
    for name in ("_output_shapes", "_class"):
        attributes.pop(name, None)
    for value in attributes.values():
        if value.HasField("type"):
            value.type = _real_type(value.type)
        elif value.list.type:
            value.list.type[:] = map(_real_type, list(value.list.type))
    return node.graph.create_op(node.type, list(inputs), attrs=attributes).outputs


def _real_type(code: int) -> int:
    return tf.as_dtype(code).real_dtype.as_datatype_enum


def _on_each_part(node: tf.Operation, *inputs: Value) -> list[Value]:
    """For a node that only moves and adds."""
    reals = _real_copy(node, [x.real if isinstance(x, Pair) else x for x in inputs])
    imags = _real_copy(node, [x.imag if isinstance(x, Pair) else x for x in inputs])
    is_real = all(x.is_real for x in inputs if isinstance(x, Pair))
    results = zip(node.outputs, reals, imags, strict=True)
    return [Pair(real, imag, is_real) if old.dtype.is_complex else real for old, real, imag in results]


def _on_packed(node: tf.Operation, *inputs: Value) -> list[Value]:
    """In a variable, and on its way into or out of a function, a pair is one tensor."""
    attributes = node.node_def.attr
    if node.type == "VarHandleOp":
        shapes = {"shape": [attributes["shape"].shape]}
    else:
        listed = zip(attributes["output_shapes"].list.shape, node.outputs, strict=False)
        shapes = {"output_shapes": [shape for shape, output in listed if output.dtype.is_complex]}
    changes = {name: attributes[name] for name, found in shapes.items() if found}
    for shape in (shape for found in shapes.values() for shape in found):
        shape.CopyFrom(packed_shape(tf.TensorShape(shape)).as_proto())
    results = _real_copy(node, [x.packed() if isinstance(x, Pair) else x for x in inputs], **changes)
    return [Pair.unpacked(new) if old.dtype.is_complex else new for old, new in zip(node.outputs, results, strict=True)]


def _product(node: tf.Operation, *factors: Pair) -> Value:
    if len(factors) == 1:  # An Einsum may have just one.
        return _on_each_part(node, *factors)[0]
    attributes = node.node_def.attr
    a, b = (z.conjugate() if attributes[name].b else z for z, name in zip(factors, ("adj_x", "adj_y"), strict=True))
    return bilinear(lambda x, y: _real_copy(node, [x, y])[0], a, b)


def _complex(real: tf.Tensor, imag: tf.Tensor) -> Pair:
    if real.shape.rank is None or imag.shape.rank is None:
        shape = tf.broadcast_dynamic_shape(tf.shape(real), tf.shape(imag))
        return Pair(tf.broadcast_to(real, shape), tf.broadcast_to(imag, shape))
    rank = max(real.shape.rank, imag.shape.rank)
    both = zip(*(sizes_of(with_rank(part, rank)) for part in (real, imag)), strict=True)
    sizes = [select(equal(first, 1), second, first) for first, second in both]
    return Pair(broadcast(real, sizes), broadcast(imag, sizes))


def _cast(node: tf.Operation, x: Value) -> Value:
    dtype = node.outputs[0].dtype
    if not isinstance(x, Pair):
        return Pair.of_real(tf.cast(x, dtype.real_dtype))
    if dtype.is_bool:
        return tf.not_equal(x.real, 0) | tf.not_equal(x.imag, 0)
    return x.map(lambda part: tf.cast(part, dtype.real_dtype)) if dtype.is_complex else tf.cast(x.real, dtype)


def _bitcast(node: tf.Operation, x: Value) -> Value:
    source, result = node.inputs[0].dtype, node.outputs[0].dtype
    if source.real_dtype != result.real_dtype:
        raise NotImplementedError("must lead to or from the dtype of their parts")
    if source == result:
        return x
    return x.packed() if isinstance(x, Pair) else Pair.unpacked(x)


def _equal(a: Pair, b: Pair) -> tf.Tensor:
    return tf.equal(a.real, b.real) & tf.equal(a.imag, b.imag)


def _divide_or_zero(a: Pair, b: Pair) -> Pair:
    is_zero = _equal(b, Pair.constant(0, b.dtype))
    return (a / b).map(lambda part: tf.where(is_zero, tf.zeros([], part.dtype), part))


def _last_axes(node: tf.Operation, z: Pair) -> range:
    """Those that a transform works on. Its name says how many."""
    if (rank := z.real.shape.rank) is None:
        raise NotImplementedError("needs a known rank")
    return range(rank - (int(node.type[-2]) if node.type.endswith("D") else 1), rank)


def _lengths(vector: tf.Tensor, count: int) -> list[Size]:
    static = tf.get_static_value(vector, partial=True)
    values = [None] * count if static is None else static
    return [vector[n] if value is None else int(value) for n, value in enumerate(values)]


def _complex_transform(node: tf.Operation, z: Pair) -> Pair:
    transform = fourier.inverse if node.type.startswith("I") else fourier.forward
    for axis in _last_axes(node, z):
        z = transform(z, axis)
    return z


def _real_transform(node: tf.Operation, x: tf.Tensor, fft_length: tf.Tensor) -> Pair:
    z = Pair.of_real(x)
    axes = _last_axes(node, z)
    *others, (last, length) = zip(axes, _lengths(fft_length, len(axes)), strict=True)
    z = fourier.forward(z, last, length, is_halved=True)
    for axis, length in others:
        z = fourier.forward(z, axis, length)
    return z


def _real_inverse(node: tf.Operation, z: Pair, fft_length: tf.Tensor) -> tf.Tensor:
    axes = _last_axes(node, z)
    *lengths, last = _lengths(fft_length, len(axes))
    for axis, length in zip(axes, lengths, strict=False):
        z = fourier.inverse(z, axis, length)
    return fourier.real_inverse(z, last)


def _of_values(function: Callable[..., Value]) -> Rule:
    return lambda node, *inputs: function(*inputs)


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "Complex": _complex,
    "Real": lambda z: z.real,
    "Imag": lambda z: z.imag,
    "Conj": Pair.conjugate,
    "ComplexAbs": functions.modulus,
    "Angle": functions.angle,
    "Sign": functions.sign,
    "OnesLike": lambda z: Pair.of_real(tf.ones_like(z.real)),
    "Equal": _equal,
    "NotEqual": lambda a, b: ~_equal(a, b),
    "Mul": operator.mul,
    "Square": lambda z: z * z,
    "Div": operator.truediv,
    "RealDiv": operator.truediv,
    "DivNoNan": _divide_or_zero,
    "Reciprocal": functions.reciprocal,
    "Sqrt": functions.sqrt,
    "Rsqrt": lambda z: functions.reciprocal(functions.sqrt(z)),
    "Pow": functions.power,
    "Exp": functions.exp,
    "Log": functions.log,
    "Sin": functions.sin,
    "Cos": functions.cos,
    "Tan": functions.tan,
    "Sinh": functions.sinh,
    "Cosh": functions.cosh,
    "Tanh": functions.tanh,
}

RULES: dict[str, Rule] = {
    **dict.fromkeys(_LINEAR.split(), _on_each_part),
    **dict.fromkeys(_PASSING_ON.split(), _on_packed),
    **dict.fromkeys(["MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum"], _product),
    **dict.fromkeys(["FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D"], _complex_transform),
    **dict.fromkeys(["RFFT", "RFFT2D", "RFFT3D"], _real_transform),
    **dict.fromkeys(["IRFFT", "IRFFT2D", "IRFFT3D"], _real_inverse),
    **{op: _of_values(function) for op, function in _FUNCTIONS.items()},
    "Const": lambda node: Pair.constant(tf.get_static_value(node.outputs[0]), node.outputs[0].dtype.real_dtype),
    "Cast": _cast,
    "Bitcast": _bitcast,
    "ConjugateTranspose": lambda node, z, order: z.conjugate().map(lambda part: tf.transpose(part, order)),
}
