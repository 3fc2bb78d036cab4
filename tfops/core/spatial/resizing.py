"""Resizing a channels-last image, with the positions and weights of PyTorch's CPU kernels."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfops._internals import in_vectorized_map, register_gradient
from tfops.core.primitives import copying, take
from tfops.core.scaling import exact_quotient, product_less_half, quotient
from tfops.core.shortcut import with_opaque_transpose
from tfops.core.sizes import Condition, Size, ceil_divide, equal, known, maximum, minimum, product, select, surely
from tfops.core.spatial import resampling
from tfops.core.target import replaceable


@dataclass(frozen=True)
class Resize:
    """What happens to one spatial axis."""

    size: Size
    new_size: Size
    factor: float | None
    """The scale factor, if it and not the ratio of the sizes decides where to read."""
    align_corners: bool

    @property
    def follows_sizes(self) -> bool:
        """Whether the two sizes alone tell where to read, as they do in TensorFlow's kernels."""
        if self.factor is None or self.align_corners or self.factor.is_integer():
            return True
        return known(self.size) and self.size * self.factor == self.new_size

    @property
    def keeps_size(self) -> Condition:
        return self.factor == 1 or equal(self.size, self.new_size)

    @property
    def whole_factor(self) -> int | None:
        """The whole number by which the axis grows, if there is one and it is known."""
        if self.factor is not None and self.factor.is_integer():
            return int(self.factor)
        if self.follows_sizes and known(self.size, self.new_size) and self.new_size % self.size == 0:
            return self.new_size // self.size
        return None

    def step(self, dtype: tf.DType) -> tf.Tensor:
        """The distance in the input between two neighbours in the result."""
        if self.align_corners:
            return quotient(select(self.new_size > 1, self.size - 1, 0), maximum(self.new_size - 1, 1), dtype)
        if self.factor is None:
            return exact_quotient(self.size, self.new_size, dtype)
        return _float(1 / self.factor, dtype)

    def step_or_one(self, dtype: tf.DType) -> tf.Tensor:
        """For the kernels that copy an axis whose size stays, whatever the factor."""
        return select(self.keeps_size, _float(1, dtype), self.step(dtype))

    def centres(self, step: tf.Tensor) -> tf.Tensor:
        """Where the middle of each new pixel lies, counted from the edge of the input."""
        return tf.cast(tf.range(self.new_size) * 2 + 1, step.dtype) * (step / 2)

    def corners(self, step: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.range(self.new_size), step.dtype) * step


def nearest(image: tf.Tensor, axes: Sequence[Resize], *, exact: bool) -> tf.Tensor:
    """`exact` reads at the middle of each new pixel. Otherwise it reads at its corner."""
    has_kernel = len(axes) == 2 and (image.dtype.is_floating or image.dtype == tf.uint8)
    if has_kernel and stock_kernels_serve() and all(_only_repeats(axis, exact) for axis in axes):
        copies = product(axis.whole_factor for axis in axes)
        return copying(lambda image: _stock_nearest(image, axes), image, copies)

    # PyTorch has a kernel for small two-dimensional results, which rounds otherwise than the general one.
    is_small = len(axes) == 2 and axes[0].new_size + axes[1].new_size <= 128
    dtype = tf.float64 if image.dtype == tf.float64 else tf.float32
    sources = {}
    for number, axis in enumerate(axes, 1):
        if is_small is False:
            source = _nearest_in_general(axis, exact, dtype)
        elif is_small is True:
            source = _nearest_if_small(axis, exact)
        else:
            source = tf.where(is_small, _nearest_if_small(axis, exact), _nearest_in_general(axis, exact, dtype))
        sources[number] = tf.minimum(source, axis.size - 1)
    return take(image, sources)


def linear(image: tf.Tensor, axes: Sequence[Resize]) -> tf.Tensor:
    if len(axes) <= 2 and image.dtype == tf.float32 and stock_kernels_serve() and all(a.follows_sizes for a in axes):
        return stock_bilinear(image, axes)
    for number, axis in changing(axes):
        positions, weights = neighbours(axis, axis.step_or_one(image.dtype), resampling.triangle, radius=1)
        image = resampling.weighted_sum(image, number, positions, weights)
    return image


def cubic(image: tf.Tensor, axes: Sequence[Resize]) -> tf.Tensor:
    for number, axis in reversed(list(enumerate(axes, 1))):
        if not (surely(axis.keeps_size) and axis.follows_sizes):
            positions, weights = neighbours(axis, axis.step(image.dtype), resampling.cubic, radius=2)
            image = resampling.weighted_sum(image, number, positions, weights)
    return image


ANTIALIAS_FILTERS: dict[str, tuple[Callable[[tf.Tensor], tf.Tensor], int]] = {
    "bilinear": (resampling.triangle, 1),
    "bicubic": (functools.partial(resampling.cubic, slope=-0.5), 2),
    "lanczos": (resampling.lanczos, 3),
}
"""By mode, the filter and its radius."""


def antialiased(image: tf.Tensor, axes: Sequence[Resize], mode: str) -> tf.Tensor:
    """What falls outside the image is left out of the filter's sum."""
    for number, axis in changing(axes):
        image = resampling.weighted_mean(image, number, *widened_filter(axis, mode, image.dtype))
    return image


def widened_filter(axis: Resize, mode: str, dtype: tf.DType) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """For each new pixel some positions, whether they count, and their weights. It widens as the image shrinks."""
    weigh, radius = ANTIALIAS_FILTERS[mode]
    step = axis.step_or_one(dtype)
    widening = tf.maximum(step, 1)
    centres = tf.expand_dims(axis.centres(step), 1)
    reach = select(axis.keeps_size, _float(0.5, dtype), radius * widening)
    starts = tf.maximum(_rounded(centres - reach), 0)
    positions = starts + tf.range(minimum(_filter_width(axis, radius), axis.size))
    inside = positions < tf.minimum(_rounded(centres + reach), axis.size)
    return positions, inside, weigh(tf.abs(tf.cast(positions, dtype) - centres + 0.5) / widening)


def _filter_width(axis: Resize, radius: int) -> Size:
    """The most pixels that a widened filter covers."""
    if axis.factor is not None and not axis.align_corners:
        return math.ceil(2 * radius * max(1 / axis.factor, 1))
    ends = 1 if axis.align_corners else 0
    return maximum(ceil_divide(2 * radius * (axis.size - ends), maximum(axis.new_size - ends, 1)), 2 * radius)


def changing(axes: Sequence[Resize]) -> list[tuple[int, Resize]]:
    """The axes whose size may change, with their numbers in the image, in PyTorch's order: the last one first."""
    return [(number, axis) for number, axis in enumerate(axes, 1) if not surely(axis.keeps_size)][::-1]


def neighbours(
    axis: Resize, step: tf.Tensor, weigh: Callable[[tf.Tensor], tf.Tensor], radius: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """For each new pixel the positions that it reads, and their weights. Past the edge, the outermost pixels go on."""
    wanted = tf.expand_dims(axis.corners(step) if axis.align_corners else axis.centres(step) - 0.5, 1)
    nearby = tf.floor(wanted) + _float(np.arange(1 - radius, 1 + radius), step.dtype)
    positions = tf.minimum(tf.maximum(tf.cast(nearby, tf.int32), 0), axis.size - 1)
    return positions, weigh(tf.abs(nearby - wanted))


def _only_repeats(axis: Resize, exact: bool) -> bool:
    """Whether each pixel is known to be copied equally often."""
    factor = axis.whole_factor
    # PyTorch multiplies by the reciprocal. Where float32 rounds that down, as for 41, some copies begin a pixel late.
    return factor is not None and (exact or float(np.float32(1 / factor)) >= 1 / factor)


def _nearest_in_general(axis: Resize, exact: bool, dtype: tf.DType) -> tf.Tensor:
    step = axis.step(dtype)
    source = _rounded_down(axis.centres(step) if exact else axis.corners(step))
    if not exact or dtype == tf.float64:
        return source
    # It takes half a pixel off and adds it again, which carries a position just short of 1 up to it.
    carried = product_less_half(step, axis.centres(_float(1, dtype))) >= 0.5 - 2.0**-25
    return tf.maximum(source, tf.cast(carried, tf.int32))


def _nearest_if_small(axis: Resize, exact: bool) -> tf.Tensor:
    step = axis.step(tf.float32)
    if exact:
        return _rounded_down(axis.centres(step))
    if not axis.follows_sizes:  # It ignores the factor where the size stays or doubles.
        step = select(axis.keeps_size, _float(1, tf.float32), step)
        step = select(equal(axis.new_size, 2 * axis.size), _float(0.5, tf.float32), step)
    return _rounded_down(axis.corners(step))


def _rounded(positions: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.floor(positions + 0.5), tf.int32)


def _rounded_down(positions: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.floor(tf.cast(positions, tf.float32)), tf.int32)


@replaceable
def stock_kernels_serve() -> bool:
    """`tf.vectorized_map` has no rule for either."""
    return not in_vectorized_map()


def _stock_nearest(image: tf.Tensor, axes: Sequence[Resize]) -> tf.Tensor:
    # With half-pixel centres no position falls between two pixels, so all runtimes agree.
    def resize(x: tf.Tensor) -> tf.Tensor:
        size = tf.stack([axis.new_size for axis in axes])
        return _sized(tf.raw_ops.ResizeNearestNeighbor(images=x, size=size, half_pixel_centers=True), axes)

    def back(gradient: tf.Tensor) -> tf.Tensor:
        size = tf.stack([axis.size for axis in axes])
        return tf.raw_ops.ResizeNearestNeighborGrad(grads=gradient, size=size, half_pixel_centers=True)

    return with_opaque_transpose(resize, back, image)


@replaceable
def stock_bilinear(image: tf.Tensor, axes: Sequence[Resize]) -> tf.Tensor:
    corners = axes[0].align_corners
    if len(axes) == 1:
        return tf.squeeze(stock_bilinear.default(tf.expand_dims(image, 1), [Resize(1, 1, None, corners), *axes]), 1)
    options = {"align_corners": corners, "half_pixel_centers": not corners}

    def resize(x: tf.Tensor) -> tf.Tensor:
        size = tf.stack([axis.new_size for axis in axes])
        return _sized(tf.raw_ops.ResizeBilinear(images=x, size=size, **options), axes)

    def back(gradient: tf.Tensor) -> tf.Tensor:
        return tf.raw_ops.ResizeBilinearGrad(grads=gradient, original_image=image, **options)

    return with_opaque_transpose(resize, back, image)


def _gradient_of_bilinear_gradient(op: tf.Operation, gradient: tf.Tensor) -> list[tf.Tensor | None]:
    """TensorFlow takes the gradient of its kernel for a constant, so that a gradient penalty would come out wrong."""
    options = {name: op.get_attr(name) for name in ("align_corners", "half_pixel_centers")}
    return [tf.raw_ops.ResizeBilinear(images=gradient, size=tf.shape(op.inputs[0])[1:3], **options), None]


register_gradient("ResizeBilinearGrad", _gradient_of_bilinear_gradient)


def _sized(resized: tf.Tensor, axes: Sequence[Resize]) -> tf.Tensor:
    """The kernels forget a known size beside an unknown one."""
    resized.set_shape([None, *(axis.new_size if known(axis.new_size) else None for axis in axes), None])
    return resized


def _float(value: float | np.ndarray, dtype: tf.DType) -> tf.Tensor:
    return tf.constant(np.asarray(value, dtype.as_numpy_dtype))
