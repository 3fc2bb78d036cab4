"""Batch, layer and group normalisation."""

from collections.abc import Sequence

import tensorflow as tf

from tfops.core.primitives import reshape
from tfops.core.sizes import Size, product, sizes_of
from tfops.frontend.execute.axis_order import channels_last
from tfops.frontend.execute.promotion import Operand
from tfops.frontend.execute.registry import lowering


def _standardized(x: tf.Tensor, axes: Sequence[int], eps: float, keepdims: bool = True) -> list[tf.Tensor]:
    """`x` with mean 0 and variance 1 over the axes; and its mean, inverse standard deviation and variance."""
    # tf.nn.moments stops the gradient of the mean, which spoils second derivatives.
    mean = tf.reduce_mean(x, axes, keepdims)
    centered = x - mean
    variance = tf.reduce_mean(tf.square(centered), axes, keepdims)
    inverse_deviation = tf.math.rsqrt(variance + eps)
    return [centered * inverse_deviation, mean, inverse_deviation, variance]


def _affine(x: tf.Tensor, weight: tf.Tensor | None, bias: tf.Tensor | None) -> tf.Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


@lowering("aten._native_batch_norm_legit_no_training.default", order=channels_last())
def batch_norm(
    image: Operand,
    weight: Operand | None,
    bias: Operand | None,
    mean: Operand,
    variance: Operand,
    momentum: float,
    eps: float,
) -> list[tf.Tensor]:
    scale = _affine(tf.math.rsqrt(variance + eps), weight, None)
    no_statistics = tf.zeros([0], image.dtype)
    return [image * scale + _affine(-mean, scale, bias), no_statistics, no_statistics]


@lowering("aten._native_batch_norm_legit.no_stats", order=channels_last())
def batch_norm_by_batch(
    image: Operand, weight: Operand | None, bias: Operand | None, training: bool, momentum: float, eps: float
) -> list[tf.Tensor]:
    result, *statistics = _standardized(image, list(range(image.shape.rank - 1)), eps, keepdims=False)
    return [_affine(result, weight, bias), *statistics]


@lowering("aten._native_batch_norm_legit_functional.default", order=channels_last())
def batch_norm_with_update(
    image: Operand,
    weight: Operand | None,
    bias: Operand | None,
    mean: Operand,
    variance: Operand,
    training: bool,
    momentum: float,
    eps: float,
) -> list[tf.Tensor]:
    if not training:
        return [*batch_norm(image, weight, bias, mean, variance, momentum, eps), mean, variance]
    result, batch_mean, inverse_deviation, biased = batch_norm_by_batch(image, weight, bias, True, momentum, eps)
    count = tf.cast(product(sizes_of(image)[:-1]), image.dtype)
    new_mean = (1 - momentum) * mean + momentum * batch_mean
    new_variance = (1 - momentum) * variance + momentum * biased * count / (count - 1)
    return [result, batch_mean, inverse_deviation, new_mean, new_variance]


@lowering("aten.native_layer_norm.default")
def layer_norm(
    x: Operand, normalized_sizes: Sequence[Size], weight: Operand | None, bias: Operand | None, eps: float
) -> list[tf.Tensor]:
    result, mean, inverse_deviation, _ = _standardized(x, list(range(-len(normalized_sizes), 0)), eps)
    return [_affine(result, weight, bias), mean, inverse_deviation]


@lowering("aten.group_norm.default", order=channels_last())
def group_norm(
    image: Operand, groups: int, weight: Operand | None, bias: Operand | None, eps: float, _cudnn: bool = True
) -> tf.Tensor:
    return _group_norm(image, groups, weight, bias, eps)[0]


@lowering("aten.native_group_norm.default", order=channels_last())
def group_norm_with_statistics(
    image: Operand,
    weight: Operand | None,
    bias: Operand | None,
    batch: Size,
    channels: Size,
    pixels: Size,
    groups: int,
    eps: float,
) -> list[tf.Tensor]:
    result, mean, inverse_deviation = _group_norm(image, groups, weight, bias, eps)
    return [result, reshape(mean, [batch, groups]), reshape(inverse_deviation, [batch, groups])]


def _group_norm(
    image: tf.Tensor, groups: int, weight: tf.Tensor | None, bias: tf.Tensor | None, eps: float
) -> list[tf.Tensor]:
    batch, *spatial, channels = sizes = sizes_of(image)
    grouped = reshape(image, [batch, product(spatial), groups, channels // groups])
    result, mean, inverse_deviation, _ = _standardized(grouped, [1, 3], eps)
    return [_affine(reshape(result, sizes), weight, bias), mean, inverse_deviation]
