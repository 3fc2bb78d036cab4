"""Forms that XLA compiles to faster code."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfops._internals import is_taped
from tfops.core import arguments, primitives, scattering
from tfops.core.checks import current_scope
from tfops.core.dtypes import in_full_precision
from tfops.core.primitives import cut, elements_at, flattened, reshape, transposed
from tfops.core.shortcut import Linear
from tfops.core.sizes import Condition, Size, known, replaced, size_of, sizes_of, surely
from tfops.core.spatial import averages, borders, maxima
from tfops.core.spatial.windows import Window, padded_for
from tfops.core.target import XLA, has_only_cpus
from tfops.core.traps import nan_unless
from tfops.frontend.lowerings import convolution, matrix_products

_MOST_TAPS = 49
"""A larger depthwise window is not written out tap by tap, since each tap takes time to compile."""
_MOST_TAPS_TO_REPEAT = 9
"""Up to this size, a depthwise window gains more from being fused with the next ops than it loses if they repeat it."""
_MOST_WINDOWS_FOR_AN_OUTPUT = 16
"""Up to here, copying the windows of an image costs less than rearranging a kernel for its gradients."""


primitives.tiled.on(XLA)(primitives.stock_tiled)  # It does better without merged axes.


@arguments.all_below.on(XLA)
def all_below(values: tf.Tensor, limit: Size) -> Condition:
    """It fuses these into one pass, and not two reductions."""
    return tf.reduce_all((values >= 0) & (values < limit))


@borders.with_folded_gradient.on(XLA)
def with_stock_gradient(pad: Linear, fold: Linear, x: tf.Tensor) -> tf.Tensor:
    """It fuses that into one pass."""
    return pad(x)


@maxima.strided_slices.on(XLA)
def strided_slices(x: tf.Tensor, axis: int, start: int, count: Size, step: int) -> tf.Tensor:
    """It fuses a strided slice and its gradient."""
    sliced = x[(slice(None),) * axis + (slice(start, start + (count - 1) * step + 1, step),)]
    sliced.set_shape(replaced(x.shape.as_list(), axis, count if known(count) else None))
    return sliced


@averages.whole_window_means.on(XLA)
def means_of_tiles(image: tf.Tensor, windows: Sequence[Window]) -> tf.Tensor:
    """It takes thirty times as long for the gradient of AvgPool as for that of a mean over tiles."""
    if any(window.stride != window.size for window in windows):
        return averages.whole_window_means.default(image, windows)
    padded = padded_for(windows, image)
    batch, *lengths, channels = sizes_of(padded)
    tiles = []
    for axis, (window, length) in enumerate(zip(windows, lengths, strict=True), 1):
        padded = cut(padded, axis, 0, length // window.size * window.size)
        tiles += [length // window.size, window.size]
    return tf.reduce_mean(reshape(padded, [batch, *tiles, channels]), list(range(2, len(tiles) + 1, 2)))


@scattering.written_at.on(XLA)
def written_at(x: tf.Tensor, targets: tf.Tensor, source: tf.Tensor, axis: int) -> tf.Tensor:
    """It scatters in order on a CPU. On other devices, which of two writes to one place wins is open."""
    if source.shape.rank == 0 or not has_only_cpus():
        return scattering.written_at.default(x, targets, source, axis)
    flat, values = flattened(x), flattened(source)
    _, winners = scattering.last_writers(x, targets, source, axis, size_of(flat, 0))
    # Both sides hold the same values, so XLA drops the search for the winners unless it needs the gradient.
    wins = tf.equal(elements_at(winners, targets), tf.range(size_of(values, 0)))
    return _scattered(tf.tensor_scatter_nd_update, flat, targets, tf.where(wins, values, tf.stop_gradient(values)))


@scattering.added_at.on(XLA)
def added_at(x: tf.Tensor, targets: tf.Tensor, source: tf.Tensor) -> tf.Tensor:
    if x.dtype == tf.bool:
        return scattering.added_at.default(x, targets, source)
    return _scattered(tf.tensor_scatter_nd_add, flattened(x), targets, flattened(source))


def _scattered(scatter: Callable[..., tf.Tensor], flat: tf.Tensor, targets: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    # XLA copies the input anyway, so filling that with NaN for a bad index is free. It skips a target of -1.
    ok = current_scope().take_open_values()
    if not surely(ok):
        flat, targets = nan_unless(ok, flat), tf.where(ok, targets, -1)
    return scatter(flat, tf.expand_dims(targets, 1), values)


@convolution.dense.on(XLA)
def dense(image: tf.Tensor, kernel: tf.Tensor, stride: list[int], padding: str) -> tf.Tensor:
    if not (is_taped(kernel) and _has_few_windows(image, kernel, stride)):
        return dense_as_product(image, kernel, stride, padding)
    columns = tf.concat(_taps_of(image, kernel, stride, padding), -1)
    return _product_of_patches(columns, reshape(kernel, [1, 1, columns.shape[-1], kernel.shape[-1]]))


def _has_few_windows(image: tf.Tensor, kernel: tf.Tensor, stride: list[int]) -> bool:
    if not (image.shape.is_fully_defined() and kernel.shape.is_fully_defined() and kernel.shape[:-2] == [3, 3]):
        return False
    windows = math.prod(image.shape[:-1]) // math.prod(stride)
    return min(image.shape[1:3]) >= 3 and 0 < windows <= _MOST_WINDOWS_FOR_AN_OUTPUT * kernel.shape[-1]


def dense_as_product(image: tf.Tensor, kernel: tf.Tensor, stride: list[int], padding: str) -> tf.Tensor:
    """Where it can be one, a product is faster, and so is its gradient."""
    if len(stride) == 2 and kernel.shape[:2] == stride:
        return _product_of_patches(image, kernel)
    if len(stride) == 2 and kernel.shape[:2] == [1, 1]:
        return _product_of_patches(image[:, :: stride[0], :: stride[1]], kernel)
    return convolution.dense.default(image, kernel, stride, padding)


def _product_of_patches(image: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """For windows that lie side by side, such as single pixels or the patches of a vision transformer."""
    batch, height, width, channels = sizes_of(image)
    patch_height, patch_width, _, outputs = sizes_of(kernel)
    rows, columns = height // patch_height, width // patch_width
    if (patch_height, patch_width) != (1, 1):
        whole_patches = cut(cut(image, 1, 0, rows * patch_height), 2, 0, columns * patch_width)
        strips = reshape(whole_patches, [batch * rows, patch_height, columns, patch_width * channels])
        image = transposed(strips, [0, 2, 1, 3])
    features = patch_height * patch_width * channels
    result = matrix_products.matmul(
        reshape(image, [batch * rows * columns, features]), reshape(kernel, [features, outputs])
    )
    return reshape(result, [batch, rows, columns, outputs])


@convolution.depthwise.on(XLA)
def depthwise(image: tf.Tensor, kernel: tf.Tensor, stride: list[int], padding: str) -> tf.Tensor:
    height, width, _, multiplier = kernel.shape
    suits_taps = multiplier == 1 and height * width <= _MOST_TAPS
    if not suits_taps:
        return convolution.depthwise.default(image, kernel, stride, padding)
    if padding == "SAME" and is_taped(image):
        return _with_taps_backward(image, kernel)
    return _sum_of_taps(image, kernel, stride, padding)


def _sum_of_taps(image: tf.Tensor, kernel: tf.Tensor, stride: list[int], padding: str) -> tf.Tensor:
    """XLA makes one loop of this, which is many times as fast as its own depthwise convolution on a CPU."""
    seen, taps = _taps_of(in_full_precision(image), kernel, stride, padding), in_full_precision(kernel)
    places = itertools.product(*map(range, kernel.shape[:2]))
    terms = [pixels * taps[row, column, :, 0] for pixels, (row, column) in zip(seen, places, strict=True)]
    result = tf.cast(tf.add_n(terms), image.dtype)
    return result if len(terms) <= _MOST_TAPS_TO_REPEAT else _computed_once(result)


@tf.custom_gradient
def _with_taps_backward(image: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
    """For a result of the image's size. The image's gradient is then one such loop too, and not a copy for each tap."""

    def backward(gradient: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        gradient = tf.convert_to_tensor(gradient)
        seen = _taps_of(in_full_precision(image), kernel, [1, 1], "SAME")
        of_taps = tf.stack([tf.reduce_sum(pixels * in_full_precision(gradient), [0, 1, 2]) for pixels in seen])
        of_kernel = tf.cast(reshape(of_taps, sizes_of(kernel)), kernel.dtype)
        return _sum_of_taps(gradient, tf.reverse(kernel, [0, 1]), [1, 1], "SAME"), of_kernel

    return _sum_of_taps(image, kernel, [1, 1], "SAME"), backward


def _taps_of(image: tf.Tensor, kernel: tf.Tensor, stride: list[int], padding: str) -> list[tf.Tensor]:
    """What each tap of the kernel sees of the image, row by row."""
    height, width = kernel.shape[:2]
    if padding == "SAME":
        image = tf.pad(image, [[0, 0], [height // 2] * 2, [width // 2] * 2, [0, 0]])
    rows = [slice(row, row + 1 - height or None, stride[0]) for row in range(height)]
    columns = [slice(column, column + 1 - width or None, stride[1]) for column in range(width)]
    return [image[:, row, column] for row, column in itertools.product(rows, columns)]


def _computed_once(image: tf.Tensor) -> tf.Tensor:
    """XLA repeats sums and products in each op that reads their result, but cannot do so across a branch.

    Any condition serves that is unknown while compiling. XLA's own barrier op is no stock node, and has no gradient.
    """
    unknown = tf.reduce_any(image[:1, :1, :1, :1] > 0)
    return tf.cond(unknown, lambda: image, lambda: image)
