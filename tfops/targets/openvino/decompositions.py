"""The stock nodes that OpenVINO lacks or gets wrong."""

import tensorflow as tf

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


DECOMPOSITIONS = [
    reshaped_constant,
    *(one for one in ranks.within(3) if "Tile" in one.ops),  # With more axes it may repeat the wrong elements.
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
