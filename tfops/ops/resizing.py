"""interpolate: what is allowed, and which way of resizing each mode takes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfops.core.arguments import DataFormat, read_spatial_sizes
from tfops.core.checks import MAX_SIZE, check, size_checks
from tfops.core.dtypes import check_floating, in_full_precision
from tfops.core.scaling import scaled_size
from tfops.core.sizes import Size, all_of
from tfops.core.spatial import byte_resizing, resizing
from tfops.core.spatial.averages import adaptive_means
from tfops.core.spatial.images import check_not_empty, read_image, spatial_sizes
from tfops.ops.composite import builtin
from tfops.ops.composite.masks import moved
from tfops.ops.composite.op import Arguments
from tfops.ops.composite.roles import Data, OptionalAmounts

_AXES_OF_MODE = {"linear": 1, "bilinear": 2, "bicubic": 2, "lanczos": 2, "trilinear": 3}
"""The modes that interpolate. The others take any number of spatial axes, and no `align_corners`."""
MODES = ("nearest", "nearest-exact", "area", *_AXES_OF_MODE)


def _is_worth_tracing(arguments: Arguments) -> bool:
    """Plain linear resizing is mostly one stock kernel, which an eager call does best to run directly."""
    return arguments.get("mode") not in ("linear", "bilinear") or bool(arguments.get("antialias"))


@builtin(masks=moved(dtype=tf.float32), traced=_is_worth_tracing)
def interpolate(
    input: Data,
    size: OptionalAmounts = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    data_format: DataFormat = "channels_first",
) -> tf.Tensor:
    """Resize a batch of images of one to three spatial axes, as `torch.nn.functional.interpolate` does.

    Args:
        input: `(N, C, *spatial)`. Floating-point; or uint8 for two spatial axes; or anything for the nearest modes.
        size: The new spatial sizes, or one for all axes. They may be tensors.
        scale_factor: In place of `size`, what to multiply each size by before it is rounded down.
        mode: "nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic", "lanczos" or "trilinear".
        align_corners: Line up the centres of the corner pixels, and not their outer edges.
        recompute_scale_factor: Read at the ratio of the rounded sizes, and not at `scale_factor` itself.
        antialias: Widen the filter when shrinking, as Pillow does. For "bilinear" and "bicubic"; "lanczos" needs it.
        data_format: "channels_last" for `(N, *spatial, C)`.

    >>> tfops.interpolate([[[0.0, 4.0]]], scale_factor=2, mode="linear").numpy().tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    """
    count = input.shape.rank - 2
    _check_mode(mode, count, align_corners, antialias)
    check((size is None) != (scale_factor is None), "give either `size` or `scale_factor`")
    check(size is None or not recompute_scale_factor, "`recompute_scale_factor` has no meaning beside `size`")
    image, form = read_image(input, count, data_format)
    check_not_empty(image, channels=mode != "area")

    sizes = spatial_sizes(image)
    factors: Sequence[float | None] = [None] * count
    if size is not None:
        new_sizes = read_spatial_sizes(size, "size", count)
    else:
        given = _read_factors(scale_factor, sizes)
        new_sizes = [scaled_size(length, factor) for length, factor in zip(sizes, given, strict=True)]
        # A whole factor is its own recomputed one, and tells more about sizes that are unknown.
        factors = [factor if factor.is_integer() or not recompute_scale_factor else None for factor in given]
    _check_new_sizes(new_sizes, "scale_factor" if size is None else "size", least=0 if mode == "area" else 1)

    axes = [resizing.Resize(*axis, bool(align_corners)) for axis in zip(sizes, new_sizes, factors, strict=True)]
    return form.restored(_resized(image, axes, mode, antialias))


def _resized(image: tf.Tensor, axes: list[resizing.Resize], mode: str, antialias: bool) -> tf.Tensor:
    if mode in ("nearest", "nearest-exact"):
        return resizing.nearest(image, axes, exact=mode == "nearest-exact")

    if image.dtype == tf.uint8 and _AXES_OF_MODE.get(mode) == 2:
        return byte_resizing.resized(image, axes, mode, antialias=antialias)

    check_floating(image)
    x = in_full_precision(image)
    if mode == "area":
        x = adaptive_means(x, [axis.new_size for axis in axes])
    elif antialias:
        x = resizing.antialiased(x, axes, mode)
    elif mode == "bicubic":
        x = resizing.cubic(x, axes)
    else:
        x = resizing.linear(x, axes)
    return tf.cast(x, image.dtype)


def _check_mode(mode: str, axes: int, align_corners: bool | None, antialias: bool) -> None:
    check(mode in MODES, f"`mode` must be one of {', '.join(MODES)}")
    check(1 <= axes <= 3, "`input` must have a batch axis, a channel axis and one to three spatial axes")
    if mode in _AXES_OF_MODE:
        check(axes == _AXES_OF_MODE[mode], f"`mode` {mode} needs an input of rank {_AXES_OF_MODE[mode] + 2}")
    else:
        check(align_corners is None, f"`align_corners` must be None in mode {mode}")
    filters = resizing.ANTIALIAS_FILTERS
    check(not antialias or mode in filters, f"`antialias` is for the modes {', '.join(filters)}")
    if mode == "lanczos":
        check(bool(antialias) and not align_corners, "mode lanczos needs `antialias`, and no `align_corners`")


def _read_factors(scale_factor: Any, sizes: list[Size]) -> list[float]:
    given = tf.nest.map_structure(tf.get_static_value, scale_factor)
    is_known = all(factor is not None for factor in tf.nest.flatten(given))
    check(is_known, "`scale_factor` must be known while tracing; `size` may be a tensor", TypeError)
    array = np.asarray(given)
    check(array.dtype.kind in "iuf", "`scale_factor` must hold numbers", TypeError)
    check(array.shape in ((), (len(sizes),)), f"`scale_factor` must be one number or {len(sizes)} of them")
    factors = [float(factor) for factor in np.broadcast_to(array, len(sizes))]
    check(all(0 < factor <= 2**30 for factor in factors), f"`scale_factor` must be positive and at most {2**30}")
    for size, factor in zip(sizes, factors, strict=True):
        if factor > 1:
            check(size <= math.floor(MAX_SIZE / factor), f"`scale_factor` makes an axis longer than {MAX_SIZE}")
    return factors


@size_checks
def _check_new_sizes(new_sizes: list[Size], name: str, least: int) -> None:
    check(all_of(*(size >= least for size in new_sizes)), f"`{name}` must give each axis a size of at least {least}")
