"""Max and average pooling with windows of a fixed size."""

import tensorflow as tf

from tfops.core.arguments import DataFormat, Ints, read_int
from tfops.core.checks import check, size_checks
from tfops.core.dtypes import check_floating, check_real, in_full_precision
from tfops.core.sizes import all_of
from tfops.core.spatial.averages import integer_means, sliding_means
from tfops.core.spatial.images import ImageForm, check_not_empty, read_image, spatial_sizes
from tfops.core.spatial.maxima import Pooled, as_results, sliding_maxima
from tfops.core.spatial.windows import Window, check_windows_fit, read_pooling_windows
from tfops.ops.composite import builtin
from tfops.ops.composite.masks import moved
from tfops.ops.composite.roles import Data


@builtin(masks=moved(dtype=tf.float32))
def max_pool1d(
    input: Data,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    data_format: DataFormat = "channels_first",
) -> Pooled:
    """The largest element of each window over one spatial axis, as `torch.nn.functional.max_pool1d`.

    Args:
        input: `(N, C, L)` or `(C, L)`.
        kernel_size: The size of a window.
        stride: The distance between windows; by default their size.
        padding: On both sides, at most half of `kernel_size`. It never wins.
        dilation: The distance between the elements of a window.
        ceil_mode: Keep a last window that hangs over the end.
        return_indices: Also return each maximum's position along the axis, as int64.
        data_format: "channels_last" for `(N, L, C)` or `(L, C)`.

    >>> tfops.max_pool1d([[1, 5, 2, 4, 3]], 2, ceil_mode=True).numpy().tolist()
    [[5, 4, 3]]
    """
    windows = read_pooling_windows(1, kernel_size, stride, padding, dilation, ceil_mode)
    return _max_pool(input, windows, return_indices, data_format)


@builtin(masks=moved(dtype=tf.float32))
def max_pool2d(
    input: Data,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    data_format: DataFormat = "channels_first",
) -> Pooled:
    """The largest element of each window over two spatial axes, as `torch.nn.functional.max_pool2d`.

    Args:
        input: `(N, C, H, W)` or `(C, H, W)`.
        kernel_size: The size of a window. Here and below, give one integer for all axes or one for each.
        stride: The distance between windows; by default their size.
        padding: On both sides, at most half of `kernel_size`. It never wins.
        dilation: The distance between the elements of a window.
        ceil_mode: Keep a last window that hangs over the end.
        return_indices: Also return each maximum's position in the flattened `(H, W)`, as int64.
        data_format: "channels_last" for `(N, H, W, C)` or `(H, W, C)`.

    >>> [y.numpy().tolist() for y in tfops.max_pool2d([[[1, 7], [7, 2]]], 2, return_indices=True)]
    [[[[7]]], [[[1]]]]
    """
    windows = read_pooling_windows(2, kernel_size, stride, padding, dilation, ceil_mode)
    return _max_pool(input, windows, return_indices, data_format)


@builtin(masks=moved(dtype=tf.float32))
def max_pool3d(
    input: Data,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    data_format: DataFormat = "channels_first",
) -> Pooled:
    """The largest element of each window over three spatial axes, as `torch.nn.functional.max_pool3d`.

    Args:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`.
        kernel_size: The size of a window. Here and below, give one integer for all axes or one for each.
        stride: The distance between windows; by default their size.
        padding: On both sides, at most half of `kernel_size`. It never wins.
        dilation: The distance between the elements of a window.
        ceil_mode: Keep a last window that hangs over the end.
        return_indices: Also return each maximum's position in the flattened `(D, H, W)`, as int64.
        data_format: "channels_last" for `(N, D, H, W, C)` or `(D, H, W, C)`.

    >>> tfops.max_pool3d([[[[1, 2]], [[4, 3]]]], (2, 1, 1)).numpy().tolist()
    [[[[4, 3]]]]
    """
    windows = read_pooling_windows(3, kernel_size, stride, padding, dilation, ceil_mode)
    return _max_pool(input, windows, return_indices, data_format)


@builtin(masks=moved(dtype=tf.float32))
def avg_pool1d(
    input: Data,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    data_format: DataFormat = "channels_first",
) -> tf.Tensor:
    """The mean of each window over one spatial axis, as `torch.nn.functional.avg_pool1d`.

    Args:
        input: `(N, C, L)` or `(C, L)`.
        kernel_size: The size of a window.
        stride: The distance between windows; by default their size.
        padding: Zeros on both sides, at most half of `kernel_size`.
        ceil_mode: Keep a last window that hangs over the end. What lies beyond the padding does not count.
        count_include_pad: Whether the padding counts as elements of a window.
        data_format: "channels_last" for `(N, L, C)` or `(L, C)`.

    >>> tfops.avg_pool1d([[2.0, 4.0, 6.0]], 2, padding=1).numpy().tolist()
    [[1.0, 5.0]]
    """
    windows = read_pooling_windows(1, kernel_size, stride, padding, 1, ceil_mode)
    return _avg_pool(input, windows, count_include_pad, None, data_format)


@builtin(masks=moved(dtype=tf.float32))
def avg_pool2d(
    input: Data,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    data_format: DataFormat = "channels_first",
) -> tf.Tensor:
    """The mean of each window over two spatial axes, as `torch.nn.functional.avg_pool2d`.

    Args:
        input: `(N, C, H, W)` or `(C, H, W)`.
        kernel_size: The size of a window. Here and below, give one integer for all axes or one for each.
        stride: The distance between windows; by default their size.
        padding: Zeros on both sides, at most half of `kernel_size`.
        ceil_mode: Keep a last window that hangs over the end. What lies beyond the padding does not count.
        count_include_pad: Whether the padding counts as elements of a window.
        divisor_override: What to divide each sum by, in place of the number of elements.
        data_format: "channels_last" for `(N, H, W, C)` or `(H, W, C)`.

    >>> tfops.avg_pool2d([[[1.0, 2.0], [3.0, 4.0]]], 2, divisor_override=1).numpy().tolist()
    [[[10.0]]]
    """
    windows = read_pooling_windows(2, kernel_size, stride, padding, 1, ceil_mode)
    return _avg_pool(input, windows, count_include_pad, divisor_override, data_format)


@builtin(masks=moved(dtype=tf.float32))
def avg_pool3d(
    input: Data,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    data_format: DataFormat = "channels_first",
) -> tf.Tensor:
    """The mean of each window over three spatial axes, as `torch.nn.functional.avg_pool3d`.

    Args:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`.
        kernel_size: The size of a window. Here and below, give one integer for all axes or one for each.
        stride: The distance between windows; by default their size.
        padding: Zeros on both sides, at most half of `kernel_size`.
        ceil_mode: Keep a last window that hangs over the end. What lies beyond the padding does not count.
        count_include_pad: Whether the padding counts as elements of a window.
        divisor_override: What to divide each sum by, in place of the number of elements.
        data_format: "channels_last" for `(N, D, H, W, C)` or `(D, H, W, C)`.

    >>> tfops.avg_pool3d([[[[1.0, 2.0]], [[3.0, 6.0]]]], (2, 1, 1)).numpy().tolist()
    [[[[2.0, 4.0]]]]
    """
    windows = read_pooling_windows(3, kernel_size, stride, padding, 1, ceil_mode)
    return _avg_pool(input, windows, count_include_pad, divisor_override, data_format)


def _max_pool(x: tf.Tensor, windows: list[Window], return_indices: bool, data_format: DataFormat) -> Pooled:
    check_real(x)
    image, form = _read_pooled_image(x, windows, data_format)
    return as_results(sliding_maxima(image, windows, return_indices), form)


def _avg_pool(
    x: tf.Tensor, windows: list[Window], count_include_pad: bool, divisor_override: int | None, data_format: DataFormat
) -> tf.Tensor:
    divisor = None if divisor_override is None else read_int(divisor_override, "divisor_override")
    check(divisor != 0, "`divisor_override` must not be 0")
    image, form = _read_pooled_image(x, windows, data_format)
    if len(windows) == 3:
        _check_unpadded_fit(image, windows)
    if x.dtype == tf.int64:
        return form.restored(integer_means(image, windows, count_include_pad, divisor))
    check_floating(x)
    means = sliding_means(in_full_precision(image), windows, count_include_pad, divisor)
    return form.restored(tf.cast(means, x.dtype))


def _read_pooled_image(x: tf.Tensor, windows: list[Window], data_format: DataFormat) -> tuple[tf.Tensor, ImageForm]:
    image, form = read_image(x, len(windows), data_format)
    check_not_empty(image)
    check_windows_fit(spatial_sizes(image), windows)
    return image, form


@size_checks
def _check_unpadded_fit(image: tf.Tensor, windows: list[Window]) -> None:
    """PyTorch asks this of `avg_pool3d` alone."""
    fits = (size >= window.size for size, window in zip(spatial_sizes(image), windows, strict=True))
    check(all_of(*fits), "`kernel_size` must fit into the image without its padding")
