"""The stock nodes that OpenVINO lacks or gets wrong."""

import itertools

import tensorflow as tf

from tfops.core.primitives import broadcast
from tfops.core.ranks import broadcast_sizes
from tfops.core.sizes import sizes_of
from tfops.graph.nodes import NodeDef
from tfops.targets.decompositions import arrays, floats, linear_algebra, ranks, special
from tfops.targets.decompositions.bodies import Body
from tfops.targets.decompositions.rewriting import decomposes


def _returns_a_constant(body: Body, node: NodeDef) -> bool:
    is_returned = body.function and body.outputs(node)[0] in body.function.ret.values()
    return bool(is_returned) and body.is_stored(node.input[0])


@decomposes("Identity", dtypes=None, where=_returns_a_constant)
def reshaped_constant(x: tf.Tensor) -> tf.Tensor:
    """OpenVINO drops an output that reads a constant directly."""
    return tf.reshape(x, tf.shape(x))


def _stretches_its_condition(body: Body, node: NodeDef) -> bool:
    condition, *sides = (body.spec(tensor).shape for tensor in body.inputs(node))
    if not all(shape.rank for shape in (condition, *sides)) or all(side.is_fully_defined() for side in sides):
        return False
    by_axis = itertools.zip_longest(*(shape.as_list()[::-1] for shape in (condition, *sides)), fillvalue=1)
    return any(own == 1 and others != [1, 1] for own, *others in by_axis)


@decomposes("SelectV2", dtypes=None, where=_stretches_its_condition)
def select_by_whole_condition(condition: tf.Tensor, chosen: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    """Where OpenVINO cannot tell that both sides have the same sizes, it takes the condition's for the result's."""
    sizes = broadcast_sizes([sizes_of(x) for x in (condition, chosen, other)])
    return tf.where(broadcast(condition, sizes), chosen, other)


DECOMPOSITIONS = [
    select_by_whole_condition,
    reshaped_constant,
    *(one for one in ranks.within(3) if "Tile" in one.ops),  # With more axes it may repeat the wrong elements.
    arrays.mean_or_nan,
    arrays.reduce_segments.only("UnsortedSegmentProd", "UnsortedSegmentMax", "UnsortedSegmentMin"),
    arrays.running_log_sum_exp,
    arrays.running_product,
    arrays.search_sorted,
    floats.atan2,
    floats.expm1,
    floats.floor_divide,
    floats.log1p,
    floats.softplus,
    linear_algebra.cholesky,
    linear_algebra.determinant,
    linear_algebra.diagonal_matrix,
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
    special.erf,  # Its own is 0 for a small number.
    special.erfc,
    special.erfc_in_gelu,
]
