"""Max and average pooling to a given size. Where an axis does not divide evenly, windows differ and may overlap."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfops.core.arguments import DataFormat, read_spatial_sizes
from tfops.core.checks import check, size_checks
from tfops.core.dtypes import check_floating, check_real, in_full_precision
from tfops.core.sizes import Size, all_of
from tfops.core.spatial.averages import adaptive_means
from tfops.core.spatial.images import check_not_empty, read_image, spatial_sizes
from tfops.core.spatial.maxima import Pooled, adaptive_maxima, as_results
from tfops.ops.composite import builtin
from tfops.ops.composite.masks import moved
from tfops.ops.composite.roles import Amounts, Data, OptionalAmounts


@builtin(masks=moved(dtype=tf.float32))
def adaptive_avg_pool1d(input: Data, output_size: Amounts, *, data_format: DataFormat = "channels_first") -> tf.Tensor:
    """The means of so many windows over one spatial axis, as `torch.nn.functional.adaptive_avg_pool1d`.

    Args:
        input: `(N, C, L)` or `(C, L)`.
        output_size: The number of windows. It may be a tensor.
        data_format: "channels_last" for `(N, L, C)` or `(L, C)`.

    >>> tfops.adaptive_avg_pool1d([[1.0, 3.0, 7.0]], 2).numpy().tolist()
    [[2.0, 5.0]]
    """
    return _adaptive_avg_pool(input, 1, output_size, data_format)


@builtin(masks=moved(dtype=tf.float32))
def adaptive_avg_pool2d(
    input: Data, output_size: OptionalAmounts, *, data_format: DataFormat = "channels_first"
) -> tf.Tensor:
    """The means of so many windows over two spatial axes, as `torch.nn.functional.adaptive_avg_pool2d`.

    Args:
        input: `(N, C, H, W)` or `(C, H, W)`.
        output_size: The number of windows on each axis, or one for all. It may be a tensor. None keeps an axis.
        data_format: "channels_last" for `(N, H, W, C)` or `(H, W, C)`.

    >>> tfops.adaptive_avg_pool2d([[[1.0, 3.0], [5.0, 9.0]]], (None, 1)).numpy().tolist()
    [[[2.0], [7.0]]]
    """
    return _adaptive_avg_pool(input, 2, output_size, data_format)


@builtin(masks=moved(dtype=tf.float32))
def adaptive_avg_pool3d(
    input: Data, output_size: OptionalAmounts, *, data_format: DataFormat = "channels_first"
) -> tf.Tensor:
    """The means of so many windows over three spatial axes, as `torch.nn.functional.adaptive_avg_pool3d`.

    Args:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`.
        output_size: The number of windows on each axis, or one for all. It may be a tensor. None keeps an axis.
        data_format: "channels_last" for `(N, D, H, W, C)` or `(D, H, W, C)`.

    >>> tfops.adaptive_avg_pool3d([[[[1.0, 2.0]], [[3.0, 6.0]]]], 1).numpy().tolist()
    [[[[3.0]]]]
    """
    return _adaptive_avg_pool(input, 3, output_size, data_format)


@builtin(masks=moved(dtype=tf.float32))
def adaptive_max_pool1d(
    input: Data, output_size: Amounts, return_indices: bool = False, *, data_format: DataFormat = "channels_first"
) -> Pooled:
    """The maxima of so many windows over one spatial axis, as `torch.nn.functional.adaptive_max_pool1d`.

    Args:
        input: `(N, C, L)` or `(C, L)`.
        output_size: The number of windows. It may be a tensor.
        return_indices: Also return each maximum's position along the axis, as int64.
        data_format: "channels_last" for `(N, L, C)` or `(L, C)`.

    >>> tfops.adaptive_max_pool1d([[1, 3, 7]], 2).numpy().tolist()
    [[3, 7]]
    """
    return _adaptive_max_pool(input, 1, output_size, return_indices, data_format)


@builtin(masks=moved(dtype=tf.float32))
def adaptive_max_pool2d(
    input: Data,
    output_size: OptionalAmounts,
    return_indices: bool = False,
    *,
    data_format: DataFormat = "channels_first",
) -> Pooled:
    """The maxima of so many windows over two spatial axes, as `torch.nn.functional.adaptive_max_pool2d`.

    Args:
        input: `(N, C, H, W)` or `(C, H, W)`.
        output_size: The number of windows on each axis, or one for all. It may be a tensor. None keeps an axis.
        return_indices: Also return each maximum's position in the flattened `(H, W)`, as int64.
        data_format: "channels_last" for `(N, H, W, C)` or `(H, W, C)`.

    >>> tfops.adaptive_max_pool2d([[[1, 3], [9, 5]]], (None, 1)).numpy().tolist()
    [[[3], [9]]]
    """
    return _adaptive_max_pool(input, 2, output_size, return_indices, data_format)


@builtin(masks=moved(dtype=tf.float32))
def adaptive_max_pool3d(
    input: Data,
    output_size: OptionalAmounts,
    return_indices: bool = False,
    *,
    data_format: DataFormat = "channels_first",
) -> Pooled:
    """The maxima of so many windows over three spatial axes, as `torch.nn.functional.adaptive_max_pool3d`.

    Args:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`.
        output_size: The number of windows on each axis, or one for all. It may be a tensor. None keeps an axis.
        return_indices: Also return each maximum's position in the flattened `(D, H, W)`, as int64.
        data_format: "channels_last" for `(N, D, H, W, C)` or `(D, H, W, C)`.

    >>> tfops.adaptive_max_pool3d([[[[1, 2]], [[6, 3]]]], 1).numpy().tolist()
    [[[[6]]]]
    """
    return _adaptive_max_pool(input, 3, output_size, return_indices, data_format)


def _adaptive_avg_pool(x: tf.Tensor, axes: int, output_size: Any, data_format: DataFormat) -> tf.Tensor:
    check_floating(x)
    image, form = read_image(in_full_precision(x), axes, data_format)
    check_not_empty(image, channels=axes == 3 and form.batched)
    return form.restored(tf.cast(adaptive_means(image, _read_counts(output_size, image)), x.dtype))


def _adaptive_max_pool(
    x: tf.Tensor, axes: int, output_size: Any, return_indices: bool, data_format: DataFormat
) -> Pooled:
    check_real(x)
    image, form = read_image(x, axes, data_format)
    check_not_empty(image, channels=form.batched)
    return as_results(adaptive_maxima(image, _read_counts(output_size, image), return_indices), form)


def _read_counts(output_size: Any, image: tf.Tensor) -> list[Size]:
    axes = image.shape.rank - 2
    if isinstance(output_size, Sequence) and len(output_size) == axes:
        pairs = zip(output_size, spatial_sizes(image), strict=True)
        output_size = [size if count is None else count for count, size in pairs]
    counts = read_spatial_sizes(output_size, "output_size", axes)
    _check_counts(counts)
    return counts


@size_checks
def _check_counts(counts: list[Size]) -> None:
    check(all_of(*(count >= 0 for count in counts)), "`output_size` must not be negative")
