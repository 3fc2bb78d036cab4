"""Reductions and running totals along axes."""

import math
from collections.abc import Callable

import tensorflow as tf

from tfops.core import exact
from tfops.core.primitives import at_least_1d, cut, flattened, reshape
from tfops.core.sizes import known, product, replaced, size_of, sizes_of
from tfops.core.target import replaceable
from tfops.frontend.execute.axis_order import along
from tfops.frontend.execute.promotion import Compared, Operand, as_dtype
from tfops.frontend.execute.registry import Need, lowering
from tfops.frontend.lowerings.arithmetic import root
from tfops.frontend.lowerings.axes import Dims, axes_of, axis_of, on_last_axis, without_axis
from tfops.frontend.lowerings.indexing import gather_own

# Up to this many terms, the rounding of a sum in float32 is as small as that of any other op.
_SHORT_SUM = 64


def _may_be_long(x: tf.Tensor, axes: list[int]) -> bool:
    count = product(size_of(x, axis) for axis in axes)
    return x.dtype == tf.float32 and not (known(count) and count <= _SHORT_SUM)


@lowering("aten.sum.default", "aten.sum.dim_IntList", order=along("dim"), asks=["needed"])
def total(x: Operand, dim: Dims = None, keepdim: bool = False, *, needed: Need = Need.NOTHING) -> tf.Tensor:
    axes = axes_of(x, dim)
    if Need.LONG_SUMS in needed and _may_be_long(x, axes):
        for axis in axes:  # The zero is for a sum of no terms.
            terms = tf.concat([tf.zeros(replaced(sizes_of(x), axis, 1), x.dtype), x], axis)
            x = cut(exact.running_sum(terms, axis), axis, size_of(x, axis), 1)
    return tf.reduce_sum(x, axes, keepdim)


@lowering("aten.mean.default", "aten.mean.dim", order=along("dim"), asks=["needed"])
def mean(x: Operand, dim: Dims = None, keepdim: bool = False, *, needed: Need = Need.NOTHING) -> tf.Tensor:
    if not needed:
        return tf.reduce_mean(x, axes_of(x, dim), keepdim)
    count = product(size_of(x, axis) for axis in axes_of(x, dim))
    return exact.divide(total(x, dim, keepdim, needed=needed), as_dtype(count, x.dtype))


@lowering("aten.prod.default", "aten.prod.dim_int", order=along("dim"))
def multiplied(x: Operand, dim: Dims = None, keepdim: bool = False) -> tf.Tensor:
    return tf.reduce_prod(x, axes_of(x, dim), keepdim)


@lowering("aten.max.default", "aten.amax.default", order=along("dim"))
def largest(x: Operand, dim: Dims = None, keepdim: bool = False) -> tf.Tensor:
    return extreme(tf.reduce_max, x, axes_of(x, dim), keepdim)


@lowering("aten.min.default", "aten.amin.default", order=along("dim"))
def smallest(x: Operand, dim: Dims = None, keepdim: bool = False) -> tf.Tensor:
    return extreme(tf.reduce_min, x, axes_of(x, dim), keepdim)


@replaceable
def extreme(reduce: Callable[..., tf.Tensor], x: tf.Tensor, axes: list[int], keepdim: bool) -> tf.Tensor:
    """By `tf.reduce_max` or `tf.reduce_min`. Any NaN gives NaN."""
    return reduce(x, axes, keepdim)


@lowering("aten.any.default", "aten.any.dim", "aten.any.dims")
def any_true(x: tf.Tensor, dim: Dims = None, keepdim: bool = False) -> tf.Tensor:
    return tf.reduce_any(as_dtype(x, tf.bool), [] if dim == [] else axes_of(x, dim), keepdim)


@lowering("aten.all.default", "aten.all.dim", "aten.all.dims")
def all_true(x: tf.Tensor, dim: Dims = None, keepdim: bool = False) -> tf.Tensor:
    return tf.reduce_all(as_dtype(x, tf.bool), [] if dim == [] else axes_of(x, dim), keepdim)


@lowering("aten.argmax.default")
def argmax(x: Compared, dim: int | None = None, keepdim: bool = False) -> tf.Tensor:
    return _position(tf.argmax, x, dim, keepdim)


@lowering("aten.argmin.default")
def argmin(x: Compared, dim: int | None = None, keepdim: bool = False) -> tf.Tensor:
    return _position(tf.argmin, x, dim, keepdim)


def _position(find: Callable[..., tf.Tensor], x: tf.Tensor, dim: int | None, keepdim: bool) -> tf.Tensor:
    """That of the first NaN, if there is one."""
    if dim is None or not x.shape.rank:
        return reshape(_position(find, flattened(x), 0, False), [1] * x.shape.rank if keepdim else [])
    position = find(x, dim)
    if x.dtype.is_floating:
        is_nan = tf.math.is_nan(x)
        position = tf.where(tf.reduce_any(is_nan, dim), tf.argmax(tf.cast(is_nan, tf.float32), dim), position)
    return tf.expand_dims(position, dim) if keepdim else position


@lowering("aten.max.dim", order=along("dim"))
def largest_with_position(x: Compared, dim: int, keepdim: bool) -> list[tf.Tensor]:
    return with_values(x, dim, argmax(x, dim, keepdim=True), keepdim)


@lowering("aten.min.dim", order=along("dim"))
def smallest_with_position(x: Compared, dim: int, keepdim: bool) -> list[tf.Tensor]:
    return with_values(x, dim, argmin(x, dim, keepdim=True), keepdim)


def with_values(x: tf.Tensor, dim: int, positions: tf.Tensor, keepdim: bool) -> list[tf.Tensor]:
    """Of equal values, only the one at the position gets the gradient."""
    return [without_axis(y, dim, keepdim) for y in (gather_own(x, dim, positions), positions)]


@lowering("aten.var.correction", order=along("dim"))
def variance(x: Compared, dim: Dims = None, *, correction: float | None = None, keepdim: bool = False) -> tf.Tensor:
    axes = axes_of(x, dim)
    deviations = x - tf.reduce_mean(x, axes, keepdims=True)
    squares = tf.math.real(deviations * tf.math.conj(deviations))
    count = tf.cast(product(sizes_of(x)[axis] for axis in axes), squares.dtype)
    return tf.reduce_sum(squares, axes, keepdim) / tf.maximum(count - (1 if correction is None else correction), 0)


@lowering("aten.std.correction", order=along("dim"))
def deviation(x: Compared, dim: Dims = None, *, correction: float | None = None, keepdim: bool = False) -> tf.Tensor:
    return root(tf.sqrt, variance(x, dim, correction=correction, keepdim=keepdim))


@lowering("aten.var_mean.correction", order=along("dim"))
def variance_and_mean(
    x: Compared, dim: Dims = None, *, correction: float | None = None, keepdim: bool = False
) -> list[tf.Tensor]:
    return [variance(x, dim, correction=correction, keepdim=keepdim), mean(x, dim, keepdim)]


@lowering("aten.linalg_vector_norm.default", order=along("dim"), asks=["dtype", "needed"])
def vector_norm(
    x: Compared, order: float, dim: Dims, keepdim: bool, *, dtype: tf.DType, needed: Need = Need.NOTHING
) -> tf.Tensor:
    magnitudes = tf.abs(x)
    if dtype == tf.float64:
        magnitudes = tf.cast(magnitudes, dtype)
    if math.isinf(order):
        return (largest if order > 0 else smallest)(magnitudes, dim, keepdim)
    if order in (0, 1):
        return total(magnitudes if order else tf.cast(tf.not_equal(magnitudes, 0), magnitudes.dtype), dim, keepdim)
    powers = total(tf.square(magnitudes) if order == 2 else magnitudes**order, dim, keepdim)
    if order < 0:
        return powers ** (1 / order)
    square_root = exact.square_root if Need.LAST_BIT in needed else tf.sqrt
    return root(square_root if order == 2 else lambda y: y ** (1 / order), powers)


@lowering("aten.cumsum.default", order=along("dim"), asks=["needed"])
def running_sum(x: Operand, dim: int, *, needed: Need) -> tf.Tensor:
    if x.dtype == tf.float32 and x.shape.rank and (needed or _may_be_long(x, [axis_of(x, dim)])):
        return exact.running_sum(x, axis_of(x, dim))
    return reshape(tf.cumsum(at_least_1d(x), axis_of(x, dim)), sizes_of(x))


@lowering("aten.cumprod.default", order=along("dim"))
def running_product(x: Operand, dim: int) -> tf.Tensor:
    return reshape(tf.math.cumprod(at_least_1d(x), axis_of(x, dim)), sizes_of(x))


@lowering("aten.logcumsumexp.default", order=along("dim"))
def running_log_sum_exp(x: Operand, dim: int) -> tf.Tensor:
    def along_rows(rows: tf.Tensor) -> tf.Tensor:
        """The stock op passes over NaN."""
        nans = tf.where(tf.math.is_nan(rows), tf.stop_gradient(rows), tf.zeros([], rows.dtype))
        return tf.math.cumulative_logsumexp(rows, -1) + tf.cumsum(nans, -1)

    return on_last_axis(along_rows, x, dim)
