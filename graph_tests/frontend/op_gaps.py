"""The entries of PyTorch's `op_db` that need not match. Every other one must, and none may be wrong.

No script writes these lists, so an op that stops converting fails a test until someone adds it here.
"""


def names(text):
    return frozenset(text.split())


# Mostly factorisations and special functions, which have no lowering.
REFUSED = names("""
    _segment_reduce.lengths _segment_reduce.offsets chalf cholesky_inverse frexp geqrf hash_tensor histogram
    histogramdd igamma igammac linalg.cholesky_ex linalg.eig linalg.eigh linalg.eigvals linalg.householder_product
    linalg.inv_ex linalg.ldl_factor linalg.ldl_factor_ex linalg.ldl_solve linalg.lu linalg.lu_factor
    linalg.lu_factor_ex linalg.lu_solve linalg.pinv linalg.pinv.hermitian linalg.pinv.singular linalg.qr
    linalg.solve_ex linalg.svd linalg.tensorinv lu lu_solve lu_unpack mode nn.functional.fractional_max_pool2d
    nn.functional.fractional_max_pool3d nn.functional.rrelu nonzero_static ormqr pinverse polygamma.polygamma_n_0
    polygamma.polygamma_n_1 polygamma.polygamma_n_2 polygamma.polygamma_n_3 polygamma.polygamma_n_4 qr randint_like
    special.airy_ai special.bessel_j0 special.bessel_j1 special.bessel_y0 special.bessel_y1
    special.chebyshev_polynomial_t special.chebyshev_polynomial_u special.chebyshev_polynomial_v
    special.chebyshev_polynomial_w special.erfcx special.hermite_polynomial_h special.hermite_polynomial_he
    special.laguerre_polynomial_l special.legendre_polynomial_p special.log_ndtr special.modified_bessel_k0
    special.modified_bessel_k1 special.polygamma.special_polygamma_n_0 special.scaled_modified_bessel_k0
    special.scaled_modified_bessel_k1 special.shifted_chebyshev_polynomial_t special.shifted_chebyshev_polynomial_u
    special.shifted_chebyshev_polynomial_v special.shifted_chebyshev_polynomial_w special.spherical_bessel_j0
    special.zeta svd triangular_solve
""")

# With some of their arguments.
PARTLY_REFUSED = names("""
    _upsample_bilinear2d_aa linalg.solve nn.functional.embedding nn.functional.embedding_bag
    nn.functional.linear_cross_entropy.chunked nn.functional.linear_cross_entropy.chunked_none unique
    unique_consecutive
""")

# Some integer or bool inputs are refused.
FLOATS_ONLY = names("""
    linspace linspace.tensor_overload logspace logspace.tensor_overload nn.functional.conv1d nn.functional.conv2d
    nn.functional.conv3d nn.functional.conv_transpose1d nn.functional.conv_transpose2d nn.functional.conv_transpose3d
""")

# `torch.export` fails on them.
NOT_CAPTURED = names("""
    allclose corrcoef cov equal linalg.lstsq linalg.lstsq.grad_oriented nn.functional.ctc_loss
    nn.functional.gaussian_nll_loss
""")

# Their samples are random, sparse or without defined values.
NOT_TRIED = names("""
    cauchy empty empty_like empty_permuted empty_strided exponential geometric jiterator_2inputs_2outputs
    jiterator_4inputs_with_extra_args jiterator_binary jiterator_binary_return_by_ref jiterator_unary log_normal
    multinomial new_empty new_empty_strided normal normal.in_place normal.number_mean pca_lowrank randn resize_
    resize_as_ sparse.mm.reduce sparse.sampled_addmm svd_lowrank to_sparse uniform
""")

# What the manual's table says of each list: whether `from_torch` takes the entry, and why not.
NOTES = {
    REFUSED: ("no", "It has no lowering."),
    PARTLY_REFUSED: ("partly", "Some arguments are refused."),
    FLOATS_ONLY: ("partly", "Some integer or bool inputs are refused."),
    NOT_CAPTURED: ("no", "`torch.export` cannot capture it."),
    NOT_TRIED: ("not tried", "Its samples are random, sparse or without defined values."),
}
