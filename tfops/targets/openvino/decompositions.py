"""The stock nodes that OpenVINO lacks or gets wrong."""

import tensorflow as tf

from tfops.graph.nodes import NodeDef
from tfops.targets.decompositions import arrays, floats, linear_algebra, special
from tfops.targets.decompositions.bodies import Body
from tfops.targets.decompositions.rewriting import decomposes, ranked


def _is_image_of_unknown_size(body: Body, node: NodeDef) -> bool:
    shape = body.spec(body.outputs(node)[0]).shape
    return shape.rank in (4, 5) and not shape.is_fully_defined()


@decomposes("Tile", dtypes=None, where=_is_image_of_unknown_size)
def tile_six_axes(x: tf.Tensor, multiples: tf.Tensor) -> tf.Tensor:
    """OpenVINO may lay four or five axes out channels-last, and then repeats the wrong ones."""
    added = 6 - ranked(x).shape.rank
    for _ in range(added):
        x = tf.expand_dims(x, 0)
    return tf.squeeze(tf.tile(x, tf.concat([tf.ones([added], multiples.dtype), multiples], 0)), list(range(added)))


DECOMPOSITIONS = [
    tile_six_axes,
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
