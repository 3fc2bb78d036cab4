"""The stock nodes that LiteRT lacks or gets wrong."""

import tensorflow as tf

from tfops.core.primitives import reshape
from tfops.core.sizes import equal, sizes_of, surely
from tfops.frontend.lowerings.indexing import broadcast_together
from tfops.graph.nodes import NodeDef
from tfops.targets.decompositions import arrays, einsum, floats, integers, linear_algebra, ranks, special
from tfops.targets.decompositions.bodies import Body
from tfops.targets.decompositions.rewriting import decomposes, ranked
from tfops.targets.litert import transposes


def _has_zero_factor(body: Body, node: NodeDef) -> bool:
    return any(_is_zero(body, tensor) for tensor in body.inputs(node))


def _is_zero(body: Body, tensor: str) -> bool:
    source = body.producer(tensor)
    if source and source.op in ("Fill", "BroadcastTo", "Cast", "ExpandDims", "Identity", "Reshape"):
        return _is_zero(body, source.input[1 if source.op == "Fill" else 0])
    value = body.constant(tensor)
    return bool(source and source.op == "ZerosLike") or (value is not None and not value.any())


@decomposes("Mul", dtypes=[tf.float32, tf.int32, tf.int64], where=_has_zero_factor)
def multiply_by_zero(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """The converter makes a constant of it, which has no NaN, and no elements where a size is unknown."""
    return (x - x) + (y - y)


def _has_six(body: Body, node: NodeDef) -> bool:
    return any(value is not None and (value == 6).all() for value in map(body.constant, body.inputs(node)))


@decomposes("Minimum", dtypes=[tf.int32, tf.int64], where=_has_six)
def minimum_by_selecting(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """Beside a maximum with 0 it would become a Relu6, which takes no such integers."""
    return tf.where(x < y, x, y)


def _may_broadcast(body: Body, node: NodeDef) -> bool:
    first, second = (body.spec(tensor).shape for tensor in body.inputs(node))
    return not (first.is_fully_defined() and first == second)


@decomposes("Atan2", where=_may_broadcast)
def atan2_of_equal_shapes(y: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """The builtin does not broadcast."""
    return tf.atan2(*broadcast_together(ranked(y), ranked(x)))


def _is_vector_times_computed_matrix(body: Body, node: NodeDef) -> bool:
    row = body.producer(node.input[0])
    is_vector = row is not None and row.op in ("ExpandDims", "Reshape") and body.spec(row.input[0]).shape.rank == 1
    return is_vector and not body.is_stored(node.input[1])


@decomposes("MatMul", where=_is_vector_times_computed_matrix)
def transposed_product(x: tf.Tensor, y: tf.Tensor, *, transpose_a: bool, transpose_b: bool) -> tf.Tensor:
    """The converter would drop the reshapes around it, and then refuse the vector."""
    product = tf.matmul(y, x, transpose_a=not transpose_b, transpose_b=not transpose_a)
    rows, columns = sizes_of(product)
    return reshape(product, [columns, rows]) if surely(equal(columns, 1)) else tf.transpose(product)


_FOUR_AXES = (
    *ranks.COMPARISONS,
    "FloorDiv",
    "FloorMod",
    "Pow",
    "SquaredDifference",
    "Atan2",
    "BitwiseXor",
    "RightShift",
)
_SIX_AXES = ("Transpose", "Add", "AddV2", "Sub", "Mul")

DECOMPOSITIONS = [
    *ranks.within(5, dict.fromkeys(_FOUR_AXES, 4) | dict.fromkeys(_SIX_AXES, 6)),
    atan2_of_equal_shapes,
    minimum_by_selecting,
    multiply_by_zero,
    transposed_product,
    arrays.invert_permutation,
    arrays.reduce_segments.only(dtypes=[tf.int64]),
    arrays.reverse,
    arrays.roll,
    arrays.running_log_sum_exp,
    arrays.running_product,
    arrays.search_sorted,
    arrays.split,
    arrays.split_evenly,
    arrays.unpack,
    einsum.einsum,
    floats.acos,
    floats.acosh,
    floats.add_all,
    floats.asin,
    floats.asinh,
    floats.atan,
    floats.atanh,
    floats.cosh,
    floats.expm1,
    floats.floor_divide,
    floats.log1p,
    floats.sinh,
    floats.softplus,
    floats.tan,
    integers.absolute,
    integers.batched_product,
    integers.both,
    integers.either,
    integers.exclusive_or,
    integers.floor_divide,
    integers.invert,
    integers.matrix_product,
    integers.position,
    integers.power,
    integers.relu,
    integers.shift_left,
    integers.shift_right.only(dtypes=[tf.int64]),
    integers.sign,
    integers.square,
    integers.truncate_divide,
    integers.truncate_remainder,
    linear_algebra.cholesky,
    linear_algebra.determinant,
    linear_algebra.inverse,
    linear_algebra.signed_log_determinant,
    linear_algebra.solve,
    linear_algebra.solve_triangular,
    special.bessel,
    special.digamma,
    special.inverse_erf,
    special.log_gamma,
    special.normal_quantile,
    special.scaled_bessel,
    special.erf,
    special.erfc,
    transposes.after_a_slice,
    transposes.of_unequal_ranks,
    transposes.product_of_slices,
    transposes.reciprocal,
]
