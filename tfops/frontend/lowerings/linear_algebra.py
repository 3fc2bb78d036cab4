"""Distances, inverses and factorisations. Those whose signs are open, such as singular vectors, have no lowering."""

import tensorflow as tf

from tfops.core.primitives import broadcast, flattened, slices_at
from tfops.core.ranks import broadcast_sizes
from tfops.core.sizes import size_of, sizes_of
from tfops.frontend.execute.promotion import Compared, Operand
from tfops.frontend.execute.registry import lowering
from tfops.frontend.lowerings.creation import diagonal_numbers
from tfops.frontend.lowerings.reductions import vector_norm


@lowering("aten._cdist_forward.default")
def distances(x: Operand, y: Operand, order: float, _compute_mode: int | None = None) -> tf.Tensor:
    return vector_norm(tf.expand_dims(x, -2) - tf.expand_dims(y, -3), order, -1, False, dtype=x.dtype)


@lowering("aten._pdist_forward.default")
def pairwise_distances(x: Operand, order: float) -> tf.Tensor:
    count = size_of(x, 0)
    pairs = tf.where(flattened(diagonal_numbers(count, count)) > 0)
    return slices_at(flattened(distances(x, x, order)), 0, tf.cast(flattened(pairs), tf.int32))


@lowering("aten.linalg_inv.default")
def inverse(x: Operand) -> tf.Tensor:
    return tf.linalg.inv(x)


@lowering("aten.linalg_det.default")
def determinant(x: Operand) -> tf.Tensor:
    return tf.linalg.det(x)


@lowering("aten.linalg_slogdet.default")
def signed_log_determinant(x: Operand) -> list[tf.Tensor]:
    return list(tf.linalg.slogdet(x))


@lowering("aten.linalg_cholesky.default", "aten.cholesky.default")
def cholesky(x: Operand, upper: bool = False) -> tf.Tensor:
    return tf.linalg.adjoint(tf.linalg.cholesky(tf.linalg.adjoint(x))) if upper else tf.linalg.cholesky(x)


@lowering("aten.linalg_solve.default")
def solve(matrix: Operand, right: Operand, *, left: bool = True) -> tf.Tensor:
    is_vector = right.shape.rank == 1 or right.shape.is_compatible_with(matrix.shape[:-1])
    if is_vector and right.shape.rank > 1 and not (matrix.shape + right.shape).is_fully_defined():
        raise NotImplementedError("with unknown sizes it is open whether B holds vectors: give it the rank of A")
    if is_vector:
        return tf.squeeze(solve(matrix, tf.expand_dims(right, -1) + tf.zeros_like(matrix[..., :1])), -1)
    if not left:
        return tf.linalg.adjoint(_solve_matrices(tf.linalg.adjoint(matrix), tf.linalg.adjoint(right)))
    return _solve_matrices(matrix, right)


def _solve_matrices(matrix: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    """`tf.linalg.solve` does not broadcast the batch axes."""
    batch = broadcast_sizes([sizes_of(x)[:-2] for x in (matrix, right)])
    return tf.linalg.solve(*(broadcast(x, [*batch, *sizes_of(x)[-2:]]) for x in (matrix, right)))


@lowering("aten.linalg_solve_triangular.default")
def solve_triangular(
    matrix: Operand, right: Operand, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> tf.Tensor:
    if unitriangular:
        is_diagonal = tf.equal(diagonal_numbers(*sizes_of(matrix)[-2:]), 0)
        matrix = tf.where(is_diagonal, tf.ones([], matrix.dtype), matrix)
    if left:
        return tf.linalg.triangular_solve(matrix, right, lower=not upper)
    solution = tf.linalg.triangular_solve(matrix, tf.linalg.adjoint(right), lower=not upper, adjoint=True)
    return tf.linalg.adjoint(solution)


@lowering("aten.cholesky_solve.default")
def cholesky_solve(right: Operand, factor: Operand, upper: bool) -> tf.Tensor:
    halfway = tf.linalg.triangular_solve(factor, right, lower=not upper, adjoint=upper)
    return tf.linalg.triangular_solve(factor, halfway, lower=not upper, adjoint=not upper)


@lowering("aten.linalg_svdvals.default")
def singular_values(x: Compared) -> tf.Tensor:
    return tf.linalg.svd(x, compute_uv=False)


@lowering("aten.linalg_eigvalsh.default")
def eigenvalues(x: Compared, triangle: str) -> tf.Tensor:
    return tf.linalg.eigvalsh(tf.linalg.adjoint(x) if triangle.upper() == "U" else x)


@lowering("aten.linalg_matrix_exp.default")
def matrix_exponential(x: Operand) -> tf.Tensor:
    return tf.linalg.expm(x)
