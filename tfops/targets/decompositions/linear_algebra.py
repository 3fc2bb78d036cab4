"""Inverses, determinants and factors of batches of matrices, by elimination: one step for each row."""

import tensorflow as tf

from tfops.core.primitives import broadcast, reshape
from tfops.core.ranks import broadcast_sizes
from tfops.core.sizes import Size, product, size_of, sizes_of
from tfops.targets.decompositions.loops import repeat
from tfops.targets.decompositions.rewriting import constant, decomposes, ranked


def _as_batch(x: tf.Tensor) -> tf.Tensor:
    *batch, rows, columns = sizes_of(ranked(x))
    return reshape(x, [product(batch), rows, columns])


def _at(x: tf.Tensor, position: tf.Tensor, axis: int) -> tf.Tensor:
    """One row or column of each matrix, which keeps its axis."""
    return tf.gather(x, tf.reshape(position, [1]), axis=axis)


def _row_numbers(matrices: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tf.range(size_of(matrices, 1)), [1, size_of(matrices, 1), 1])


def _is_diagonal(size: Size) -> tf.Tensor:
    numbers = tf.range(size)
    return tf.equal(tf.expand_dims(numbers, 1), numbers)


def _eliminated(matrices: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Gauss and Jordan's steps, with the largest pivot of each column, which turn the square on the left to identity.

    Returns the matrices, and the pivots as a column. A pivot is negated where two rows were exchanged for it.
    """
    count, rows, columns = sizes_of(matrices)
    numbers = _row_numbers(matrices)

    def step(x: tf.Tensor, pivots: tf.Tensor, k: tf.Tensor) -> tuple[tf.Tensor, ...]:
        candidates = reshape(tf.where(numbers >= k, tf.abs(_at(x, k, 2)), -1.0), [count, rows])
        best = tf.argmax(candidates, 1, tf.int32)
        row = tf.expand_dims(tf.gather(reshape(x, [count * rows, columns]), tf.range(count) * rows + best), 1)
        best, pivot = reshape(best, [count, 1, 1]), _at(row, k, 2)
        x = tf.where(tf.equal(numbers, best), _at(x, k, 1), x)
        row /= tf.where(tf.equal(pivot, 0), 1.0, pivot)  # The determinant is then 0, and must not become NaN.
        is_current = tf.equal(numbers, k)
        pivots = tf.where(is_current, tf.where(tf.equal(best, k), pivot, -pivot), pivots)
        return tf.where(is_current, row, x - _at(x, k, 2) * row), pivots, k + 1

    result, pivots, _ = repeat(rows, step, (matrices, tf.ones([count, rows, 1]), tf.constant(0)))
    return result, pivots


@decomposes("MatrixDiagV3", dtypes=None)
def diagonal_matrix(
    diagonal: tf.Tensor, offset: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor, padding: tf.Tensor
) -> tf.Tensor:
    """The square one that `tf.eye` makes."""
    if constant(offset).any() or max(constant(rows), constant(columns)) >= 0:
        raise NotImplementedError
    return tf.where(_is_diagonal(size_of(ranked(diagonal), -1)), tf.expand_dims(diagonal, -1), padding)


@decomposes("MatrixSolve")
def solve(matrix: tf.Tensor, right: tf.Tensor, *, adjoint: bool) -> tf.Tensor:
    """For a singular matrix, where TensorFlow raises, the result is NaN."""
    square = tf.transpose(_as_batch(matrix), [0, 2, 1]) if adjoint else _as_batch(matrix)
    result, pivots = _eliminated(tf.concat([square, _as_batch(right)], 2))
    is_singular = tf.reduce_sum(tf.cast(tf.equal(pivots, 0), tf.float32), 1, keepdims=True) > 0
    return reshape(tf.where(is_singular, float("nan"), result[:, :, size_of(square, 2) :]), sizes_of(right))


@decomposes("MatrixInverse")
def inverse(matrix: tf.Tensor, *, adjoint: bool) -> tf.Tensor:
    identity = tf.cast(_is_diagonal(size_of(ranked(matrix), -1)), tf.float32)
    return tf.linalg.solve(matrix, broadcast(identity, sizes_of(matrix)), adjoint)


@decomposes("MatrixDeterminant")
def determinant(matrix: tf.Tensor) -> tf.Tensor:
    return reshape(tf.reduce_prod(_eliminated(_as_batch(matrix))[1], 1), sizes_of(matrix)[:-2])


@decomposes("LogMatrixDeterminant")
def signed_log_determinant(matrix: tf.Tensor) -> list[tf.Tensor]:
    _, pivots = _eliminated(_as_batch(matrix))
    results = tf.reduce_prod(tf.sign(pivots), 1), tf.reduce_sum(tf.math.log(tf.abs(pivots)), 1)
    return [reshape(result, sizes_of(matrix)[:-2]) for result in results]


@decomposes("Cholesky")
def cholesky(matrix: tf.Tensor) -> tf.Tensor:
    """Column by column. It reads the lower triangle alone."""
    matrices = _as_batch(matrix)
    count, rows, _ = sizes_of(matrices)
    numbers = _row_numbers(matrices)

    def step(x: tf.Tensor, k: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        column = _at(x, k, 2)
        column = tf.where(numbers >= k, column / tf.sqrt(_at(column, k, 1)), 0.0)
        rest = x - column * reshape(column, [count, 1, rows])
        return tf.where(tf.equal(tf.range(rows), k), column, rest), k + 1

    return reshape(repeat(rows, step, (matrices, tf.constant(0)))[0], sizes_of(matrix))


@decomposes("MatrixTriangularSolve")
def solve_triangular(matrix: tf.Tensor, right: tf.Tensor, *, lower: bool, adjoint: bool) -> tf.Tensor:
    """By substitution, from the row that has one unknown. The batch axes broadcast."""
    batch = broadcast_sizes([sizes_of(ranked(x))[:-2] for x in (matrix, right)])
    matrix, right = (broadcast(x, [*batch, *sizes_of(x)[-2:]]) for x in (matrix, right))
    triangles = tf.transpose(_as_batch(matrix), [0, 2, 1]) if adjoint else _as_batch(matrix)
    rows, numbers, is_downwards = size_of(triangles, 1), _row_numbers(triangles), lower != adjoint

    def step(x: tf.Tensor, k: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        column = _at(triangles, k, 2)
        solved = _at(x, k, 1) / _at(column, k, 1)
        x = tf.where(numbers > k if is_downwards else numbers < k, x - column * solved, x)
        return tf.where(tf.equal(numbers, k), solved, x), k + (1 if is_downwards else -1)

    first = tf.convert_to_tensor(0 if is_downwards else rows - 1)
    return reshape(repeat(rows, step, (_as_batch(right), first))[0], sizes_of(right))
