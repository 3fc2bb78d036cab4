"""The stock nodes that tf2onnx or ONNX Runtime lacks or gets wrong."""

from tfops.targets.decompositions import arrays, floats, integers, linear_algebra, special

DECOMPOSITIONS = [
    arrays.mean_or_nan,
    arrays.running_log_sum_exp,
    arrays.running_product,
    arrays.search_sorted,
    arrays.split_with_rest,
    floats.atan2,
    floats.expm1,
    floats.log1p,
    floats.multiply_unless_by_zero,
    floats.unless_first_is_zero,
    integers.shift_left,
    integers.shift_right,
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
    special.erfc,
    special.erfc_in_gelu,
]
