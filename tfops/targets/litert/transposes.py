"""Keep the converter from changing results as it moves and drops transposes."""

import itertools

import tensorflow as tf

from tfops.core.sizes import shape_tensor, sizes_of
from tfops.graph.nodes import NodeDef
from tfops.targets.decompositions.bodies import Body
from tfops.targets.decompositions.rewriting import Remake, decomposes, ranked


def _seems_to_undo_another(body: Body, node: NodeDef) -> bool:
    return _swapped_sizes(body, node) is not None and _seems_swapped(body, node.input[0])


def _seems_swapped(body: Body, tensor: str) -> bool:
    """Whether a swap of the last two axes made it, and then a reshape that seems to keep their unknown sizes."""
    shape, source, is_reshaped = body.spec(tensor).shape, body.producer(tensor), False
    if not shape.rank or shape[-2:].is_fully_defined():
        return False
    while source is not None and source.op in ("Reshape", "Identity"):
        is_reshaped |= source.op == "Reshape"
        source = body.producer(source.input[0])
    return is_reshaped and source is not None and _swapped_sizes(body, source) == shape[-2:].as_list()[::-1]


def _swapped_sizes(body: Body, node: NodeDef) -> list[int | None] | None:
    """The last two sizes of the input, if the node swaps those axes and no others."""
    order = body.constant(node.input[1]) if node.op == "Transpose" else None
    if order is None or len(order) < 2 or order.tolist() != [*range(len(order) - 2), len(order) - 1, len(order) - 2]:
        return None
    return body.spec(node.input[0]).shape.with_rank(len(order))[-2:].as_list()


@decomposes("Transpose", dtypes=None, where=_seems_to_undo_another)
def after_a_slice(x: tf.Tensor, order: tf.Tensor) -> tf.Tensor:
    """Where a reshape between two swaps of the last axes leaves those sizes as they are, the converter drops both.

    But it takes any two unknown sizes for equal.
    """
    return tf.transpose(_sliced(x), order)


def _has_swapped_factor(body: Body, node: NodeDef) -> bool:
    is_transposed = (body.attribute(node, "transpose_a"), not body.attribute(node, "transpose_b"))
    return any(_seems_swapped(body, tensor) for tensor in itertools.compress(node.input, is_transposed))


@decomposes("MatMul", where=_has_swapped_factor)
def product_of_slices(x: tf.Tensor, y: tf.Tensor, *, remake: Remake) -> tf.Tensor:
    """There the converter makes the second swap itself."""
    return remake(_sliced(ranked(x)), _sliced(ranked(y)))


def _sliced(x: tf.Tensor) -> tf.Tensor:
    """The slice takes everything, which the converter cannot tell."""
    return tf.slice(x, [0] * x.shape.rank, shape_tensor(sizes_of(x)))


def _may_be_swapped(body: Body, node: NodeDef) -> bool:
    first, second = (body.spec(tensor).shape.rank for tensor in body.inputs(node))
    return second is not None and second > 1 and first in (0, second) and body.may_be_folded(node.input[0])


@decomposes("Sub", "RealDiv", "Div", dtypes=None, where=_may_be_swapped)
def of_unequal_ranks(constant: tf.Tensor, x: tf.Tensor, *, remake: Remake) -> tf.Tensor:
    """The converter turns `c - transpose(x)` into `transpose(x - c)`, if `c` is a scalar or has the rank of `x`.

    It makes and moves transposes itself, so any `x` may become one.
    """
    if constant.shape.rank and constant.shape[0] == 1:
        return remake(tf.squeeze(constant, 0), x)
    result = remake(tf.expand_dims(constant, 0), x)
    return tf.squeeze(result, 0) if constant.shape.rank else result


@decomposes("Reciprocal", "Inv")
def reciprocal(x: tf.Tensor) -> tf.Tensor:
    """Or the converter would make that division itself, with a scalar."""
    return 1 / x
