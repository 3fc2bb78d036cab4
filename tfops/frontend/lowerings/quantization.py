"""Fake quantisation, and the pairs of ops that quantise and dequantise. Each rounds half to even, as PyTorch does."""

import functools
from typing import Any

import tensorflow as tf

from tfops.core import exact
from tfops.core.observing import moving_range, scale_and_zero_point
from tfops.core.primitives import reshape
from tfops.core.sizes import product, sizes_of
from tfops.core.target import current_target, replaceable
from tfops.frontend.execute import axis_order
from tfops.frontend.execute.promotion import Operand, as_dtype, widened
from tfops.frontend.execute.registry import Need, lowering
from tfops.frontend.lowerings.axes import axis_of


def _in_any_order(lower: axis_order.Lower, arguments: axis_order.Arguments) -> Any:
    """The first argument stays as it is, and the axis of its channels is renumbered."""
    tensor, order = axis_order.stored(arguments["x"])
    renumbered = {"axis": order.index(axis_of(tensor, arguments["axis"]))} if "axis" in arguments else {}
    return axis_order.permuted(lower(axis_order.plain(arguments | {"x": tensor} | renumbered)), order)


_ANY_ORDER = axis_order.Rule(_in_any_order, ("x",))
_rounding = functools.partial(lowering, order=_ANY_ORDER, needs=Need.LAST_BIT)


def _spread(numbers: Any, x: tf.Tensor, axis: int | None = None) -> tf.Tensor:
    """One number for all of `x`, or one for each slice along the axis, in its dtype."""
    numbers = as_dtype(numbers, x.dtype)
    if axis is None:
        return reshape(numbers, [])
    return reshape(numbers, [product(sizes_of(numbers)), *[1] * (x.shape.rank - 1 - axis)])


def _inverse(scale: tf.Tensor) -> tf.Tensor:
    return exact.divide(tf.ones([], scale.dtype), scale)


def _clamped(x: tf.Tensor, low: Any, high: Any) -> tf.Tensor:
    """NaN becomes the lower limit, as in PyTorch's kernels."""
    return tf.minimum(tf.where(x > low, x, as_dtype(low, x.dtype)), high)


def _on_grid(x: tf.Tensor, scale: tf.Tensor, zero: tf.Tensor, low: int, high: int, needed: Need) -> tf.Tensor:
    """For a whole `zero`."""
    steps = _clamped(tf.round(x * _inverse(scale)), low - zero, high - zero)
    return exact.rounded_here(steps * scale) if Need.LAST_BIT in needed or shows_scales() else steps * scale


@replaceable
def shows_scales() -> bool:
    """Whether the converter is to be kept from fusing a scale into the next op."""
    return False


def _with_slopes(result: tf.Tensor, *pairs: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
    """The result, whose derivative by each source is the slope that it is paired with."""
    result = tf.stop_gradient(result)
    for source, slope in pairs:
        counted = tf.where(tf.not_equal(slope, 0), source, tf.zeros([], source.dtype))  # It may be infinite elsewhere.
        result += (counted - tf.stop_gradient(counted)) * tf.stop_gradient(slope)
    return result


def _is_within(levels: tf.Tensor, low: int, high: int) -> tf.Tensor:
    return tf.cast((levels >= low) & (levels <= high), levels.dtype)


def _fake_quantized(x: tf.Tensor, scale: tf.Tensor, zero: tf.Tensor, low: int, high: int, needed: Need) -> tf.Tensor:
    result = _on_grid(x, scale, zero, low, high, needed)
    if not current_target().needs_gradients:
        return result
    return _with_slopes(result, (x, _is_within(tf.round(x * _inverse(scale)) + zero, low, high)))


def _levels(x: tf.Tensor, scale: tf.Tensor, zero: tf.Tensor) -> tf.Tensor:
    """With the zero point added before the rounding, by which some ties go the other way."""
    return tf.round(exact.rounded_here(x * _inverse(scale)) + zero)


@_rounding(*(f"aten.fake_quantize_per_tensor_affine.{each}" for each in ("default", "tensor_qparams")), asks=["needed"])
def fake_quantize(x: Operand, scale: Any, zero_point: Any, low: int, high: int, *, needed: Need) -> tf.Tensor:
    whole = _spread(as_dtype(zero_point, tf.int32), x)
    return _fake_quantized(x, _spread(as_dtype(scale, tf.float32), x), whole, low, high, needed)


@_rounding("aten.fake_quantize_per_channel_affine.default", asks=["needed"])
def fake_quantize_channels(
    x: Operand, scales: tf.Tensor, zero_points: tf.Tensor, axis: int, low: int, high: int, *, needed: Need
) -> tf.Tensor:
    scale, zero = _spread(scales, x, axis), _spread(zero_points, x, axis)
    if zero_points.dtype.is_integer:
        return _fake_quantized(x, scale, zero, low, high, needed)
    levels = _levels(x, scale, zero)
    result = exact.rounded_here(exact.rounded_here(_clamped(levels, low, high) - zero) * scale)
    return _with_slopes(result, (x, _is_within(levels, low, high))) if current_target().needs_gradients else result


@_rounding("aten._fake_quantize_learnable_per_tensor_affine.default", asks=["needed"])
def fake_quantize_learnably(
    x: Operand, scale: tf.Tensor, zero_point: tf.Tensor, low: int, high: int, factor: Any, *, needed: Need
) -> tf.Tensor:
    return fake_quantize_channels_learnably(x, scale, zero_point, None, low, high, factor, needed=needed)


@_rounding("aten._fake_quantize_learnable_per_channel_affine.default", asks=["needed"])
def fake_quantize_channels_learnably(
    x: Operand,
    scales: tf.Tensor,
    zero_points: tf.Tensor,
    axis: int | None,
    low: int,
    high: int,
    factor: Any,
    *,
    needed: Need,
) -> tf.Tensor:
    """`factor` scales the gradients of the scales and the zero points."""
    scale, learnt_zero = _spread(scales, x, axis), _spread(zero_points, x, axis)
    zero = tf.minimum(tf.maximum(tf.round(learnt_zero), low), high)
    result = _on_grid(x, scale, zero, low, high, needed)
    if not current_target().needs_gradients:
        return result
    levels, factor = _levels(x, scale, zero), as_dtype(factor, x.dtype)
    within, steps = _is_within(levels, low, high), _clamped(levels, low, high) - zero
    by_scale = tf.where(within > 0, (steps * scale - x) / scale, steps)
    return _with_slopes(result, (x, within), (scale, by_scale * factor), (learnt_zero, (within - 1) * scale * factor))


@lowering("aten._fused_moving_avg_obs_fq_helper_functional.default", needs=Need.LAST_BIT, asks=["needed"])
def observe_and_fake_quantize(
    x: Operand,
    observer_flag: tf.Tensor,
    quantizer_flag: tf.Tensor,
    least: tf.Tensor,
    most: tf.Tensor,
    scales: tf.Tensor,
    zero_points: tf.Tensor,
    averaging: float,
    low: int,
    high: int,
    channel_axis: int,
    is_per_channel: bool,
    is_symmetric: bool,
    *,
    needed: Need,
) -> list[tf.Tensor]:
    """The result, where it has a gradient, and the new values of the four buffers."""
    observes, quantizes = (reshape(as_dtype(flag, tf.bool), []) for flag in (observer_flag, quantizer_flag))
    axis = axis_of(x, channel_axis) if is_per_channel else None
    if axis is not None and least.shape != [x.shape[axis]]:
        raise NotImplementedError("its ranges have no value for each channel yet: call the module once first")
    moved = moving_range(tf.stop_gradient(x), axis, least, most, averaging)
    least, most = (tf.where(observes, new, old) for new, old in zip(moved, (least, most), strict=True))
    scale, zero = (_spread(each, x, axis) for each in scale_and_zero_point(least, most, low, high, is_symmetric))
    # Before the first observation the range is infinite, and its scale must not reach the gradient.
    scale = tf.where(quantizes, scale, tf.ones([], scale.dtype))
    is_within = _is_within(tf.round(x * _inverse(scale)) + zero, low, high) > 0
    pairs = (scale, scales), (zero, zero_points)
    return [
        tf.where(quantizes, _fake_quantized(x, scale, zero, low, high, needed), x),
        is_within | ~quantizes,
        least,
        most,
        *(tf.where(quantizes, tf.cast(reshape(new, sizes_of(old)), old.dtype), old) for new, old in pairs),
    ]


def _quantized(x: tf.Tensor, inverse: tf.Tensor, zero: tf.Tensor, low: Any, high: Any) -> tf.Tensor:
    levels = tf.round(x * inverse) + zero
    return tf.minimum(tf.maximum(levels, _spread(low, x)), _spread(high, x))


_PER_TENSOR = ("default", "tensor", "tensor2")


@_rounding(*(f"quantized_decomposed.quantize_per_tensor.{overload}" for overload in _PER_TENSOR))
def quantize(x: tf.Tensor, scale: Any, zero_point: Any, low: Any, high: Any, dtype: tf.DType) -> tf.Tensor:
    x = as_dtype(x, tf.float32)
    inverse = _inverse(scale) if tf.is_tensor(scale) else 1 / scale  # In the scale's own precision.
    return _quantized(x, _spread(inverse, x), _spread(zero_point, x), low, high)


@_rounding("quantized_decomposed.quantize_per_channel.default")
def quantize_channels(
    x: tf.Tensor, scales: tf.Tensor, zero_points: tf.Tensor, axis: int, low: int, high: int, dtype: tf.DType
) -> tf.Tensor:
    x = as_dtype(x, widened(scales.dtype))
    return _quantized(x, _spread(_inverse(scales), x, axis), _spread(zero_points, x, axis), low, high)


def _dequantized(x: tf.Tensor, scale: tf.Tensor, zero: tf.Tensor, needed: Need) -> tf.Tensor:
    if Need.LAST_BIT in needed or shows_scales():
        return exact.rounded_here(exact.rounded_here(x - zero) * scale)
    return from_zero(x, zero) * scale


@replaceable
def from_zero(levels: tf.Tensor, zero: tf.Tensor) -> tf.Tensor:
    return levels - zero


@lowering(
    *(f"quantized_decomposed.dequantize_per_tensor.{overload}" for overload in _PER_TENSOR),
    order=_ANY_ORDER,
    asks=["needed"],
)
def dequantize(x: Operand, scale: Any, zero_point: Any, *_: Any, out_dtype: Any = None, needed: Need) -> tf.Tensor:
    return _dequantized(x, _spread(scale, x), _spread(zero_point, x), needed)


@lowering("quantized_decomposed.dequantize_per_channel.default", order=_ANY_ORDER, asks=["needed"])
def dequantize_channels(
    x: Operand,
    scales: tf.Tensor,
    zero_points: tf.Tensor | None,
    axis: int,
    *_: Any,
    out_dtype: Any = None,
    needed: Need,
) -> tf.Tensor:
    zero = _spread(0, x) if zero_points is None else _spread(zero_points, x, axis)
    return _dequantized(x, _spread(scales, x, axis), zero, needed)
