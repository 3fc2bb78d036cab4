"""Padding, pooling, resizing and sampling, each by its public op."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfops import ops
from tfops.core import exact
from tfops.core.sizes import Size
from tfops.frontend.execute import axis_order
from tfops.frontend.execute.axis_order import channels_last
from tfops.frontend.execute.promotion import Stored
from tfops.frontend.execute.registry import Need, lowering

FIRST = "channels_first"
LAST: Any = {"data_format": "channels_last"}


def _where_the_channels_are(lower: axis_order.Lower, arguments: axis_order.Arguments) -> Any:
    """Padding leaves an image channels-last if it is, unless its channels are padded too."""
    tensor, order = axis_order.stored(arguments["x"])
    spatial_axes = len(order) - 2
    if 0 < len(arguments["amounts"]) <= 2 * spatial_axes and order == axis_order.channels_last_order(
        len(order), spatial_axes
    ):
        return axis_order.permuted(lower(axis_order.plain(arguments | {"x": tensor} | LAST)), order)
    return lower(axis_order.plain(arguments))


_PADDING = axis_order.Rule(_where_the_channels_are, ("x", "amounts", "data_format"))


@lowering("aten.pad.default", order=_PADDING)
def pad(
    x: tf.Tensor, amounts: Sequence[Size], mode: str, value: Stored | None, *, data_format: Any = FIRST
) -> tf.Tensor:
    return ops.pad(x, amounts, mode, value if mode == "constant" else None, data_format=data_format)


@lowering("aten.constant_pad_nd.default", order=_PADDING)
def pad_with_constant(x: tf.Tensor, amounts: Sequence[Size], value: Stored, *, data_format: Any = FIRST) -> tf.Tensor:
    return ops.pad(x, amounts, "constant", value, data_format=data_format)


@lowering(*(f"aten.reflection_pad{axes}d.default" for axes in (1, 2, 3)), order=_PADDING)
def pad_by_reflection(x: tf.Tensor, amounts: Sequence[Size], *, data_format: Any = FIRST) -> tf.Tensor:
    return ops.pad(x, amounts, "reflect", data_format=data_format)


@lowering(*(f"aten.replication_pad{axes}d.default" for axes in (1, 2, 3)), order=_PADDING)
def pad_by_replication(x: tf.Tensor, amounts: Sequence[Size], *, data_format: Any = FIRST) -> tf.Tensor:
    return ops.pad(x, amounts, "replicate", data_format=data_format)


def _for_each_axis(numbers: Sequence[Size]) -> Any:
    """PyTorch's schemas have a list of one for all axes, and an empty one for the default."""
    return numbers[0] if len(numbers) == 1 else numbers or None


def _as_needed(means: tf.Tensor, needed: Need) -> tf.Tensor:
    """A pool may multiply by the reciprocal of its count, by which the mean of 49 ones is below 1."""
    return exact.whole_if_near(means) if Need.LAST_BIT in needed and means.dtype.size >= 4 else means


def _register_pools(axes: int) -> None:
    rule = channels_last(axes)
    max_pool, avg_pool = getattr(ops, f"max_pool{axes}d"), getattr(ops, f"avg_pool{axes}d")
    adaptive_max, adaptive_avg = getattr(ops, f"adaptive_max_pool{axes}d"), getattr(ops, f"adaptive_avg_pool{axes}d")

    @lowering(
        f"aten.max_pool{axes}d.default", f"aten.max_pool{axes}d_with_indices.default", order=rule, asks=["result_count"]
    )
    def maximum(
        image: tf.Tensor, window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool, *, result_count: int
    ) -> Any:
        sizes = map(_for_each_axis, (window, stride, padding, dilation))
        return max_pool(image, *sizes, ceil_mode, return_indices=result_count == 2, **LAST)

    @lowering(f"aten.avg_pool{axes}d.default", order=rule, asks=["needed"])
    def average(image: tf.Tensor, window: Any, stride: Any, padding: Any, *options: Any, needed: Need) -> tf.Tensor:
        return _as_needed(avg_pool(image, *map(_for_each_axis, (window, stride, padding)), *options, **LAST), needed)

    @lowering(f"aten.adaptive_max_pool{axes}d.default", order=rule, asks=["result_count"])
    def adaptive_maximum(image: tf.Tensor, sizes: Sequence[Size], *, result_count: int) -> Any:
        return adaptive_max(image, sizes, return_indices=result_count == 2, **LAST)

    inner_names = [f"aten._adaptive_avg_pool{axes}d.default"] if axes > 1 else []

    @lowering(f"aten.adaptive_avg_pool{axes}d.default", *inner_names, order=rule, asks=["needed"])
    def adaptive_average(image: tf.Tensor, sizes: Sequence[Size], *, needed: Need) -> tf.Tensor:
        return _as_needed(adaptive_avg(image, sizes, **LAST), needed)


def _register_nearest(name: str, mode: str) -> None:
    @lowering(f"aten.{name}.vec", f"aten.{name}.default", order=channels_last())
    def resize(image: tf.Tensor, sizes: Sequence[Size] | None, factors: Sequence[float] | None = None) -> tf.Tensor:
        return ops.interpolate(image, sizes, factors, mode, **LAST)


def _register_interpolation(name: str, mode: str) -> None:
    @lowering(f"aten.{name}.vec", f"aten.{name}.default", order=channels_last())
    def resize(
        image: tf.Tensor, sizes: Sequence[Size] | None, align_corners: bool, factors: Sequence[float] | None = None
    ) -> tf.Tensor:
        return ops.interpolate(image, sizes, factors, mode, align_corners, antialias=name.endswith("_aa"), **LAST)


for _axes, _mode in {1: "linear", 2: "bilinear", 3: "trilinear"}.items():
    _register_pools(_axes)
    _register_nearest(f"upsample_nearest{_axes}d", "nearest")
    _register_nearest(f"_upsample_nearest_exact{_axes}d", "nearest-exact")
    _register_interpolation(f"upsample_{_mode}{_axes}d", _mode)
_register_interpolation("upsample_bicubic2d", "bicubic")
for _mode in ("bilinear", "bicubic", "lanczos"):
    _register_interpolation(f"_upsample_{_mode}2d_aa", _mode)


@lowering("aten.grid_sampler_2d.default", "aten.grid_sampler_3d.default", order=channels_last())
def grid_sample(image: tf.Tensor, grid: tf.Tensor, mode: int, padding_mode: int, align_corners: bool) -> tf.Tensor:
    modes = ("bilinear", "nearest", "bicubic")[mode], ("zeros", "border", "reflection")[padding_mode]
    return ops.grid_sample(image, grid, *modes, align_corners, **LAST)


@lowering("aten.affine_grid_generator.default")
def affine_grid(theta: tf.Tensor, sizes: Sequence[Size], align_corners: bool) -> tf.Tensor:
    return ops.affine_grid(theta, sizes, align_corners)


@lowering("aten.im2col.default")
def im2col(image: tf.Tensor, window: Any, dilation: Any, padding: Any, stride: Any) -> tf.Tensor:
    return ops.im2col(image, *map(_for_each_axis, (window, dilation, padding, stride)))


@lowering("aten.col2im.default")
def col2im(columns: tf.Tensor, sizes: Any, window: Any, dilation: Any, padding: Any, stride: Any) -> tf.Tensor:
    return ops.col2im(columns, *map(_for_each_axis, (sizes, window, dilation, padding, stride)))
