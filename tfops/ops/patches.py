"""im2col and col2im: PyTorch's `F.unfold` and `F.fold`."""

from collections.abc import Sequence

import tensorflow as tf

from tfops.core.arguments import DataFormat, Ints, is_channels_last, read_spatial_sizes
from tfops.core.checks import check, check_length, size_checks
from tfops.core.dtypes import in_full_precision
from tfops.core.primitives import cut, flattened, reshape, slices_at, transposed
from tfops.core.sizes import Size, all_of, equal, product, sizes_of, wide
from tfops.core.spatial.images import ImageForm, check_not_empty, read_image
from tfops.core.spatial.windows import Window, check_windows_fit, padded_for, read_windows
from tfops.ops.composite import builtin
from tfops.ops.composite.masks import dropped
from tfops.ops.composite.roles import Amounts, Data


@builtin(masks=dropped)
def im2col(
    input: Data,
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Ints = 0,
    stride: Ints = 1,
    *,
    data_format: DataFormat = "channels_first",
) -> tf.Tensor:
    """Each patch of an image as a column, as `torch.nn.functional.unfold` gives it: `(N, C * kh * kw, patches)`.

    Args:
        input: `(N, C, H, W)` or `(C, H, W)`.
        kernel_size: The height and width of a patch. Here and below, one integer serves both axes.
        dilation: The distance between the elements of a patch.
        padding: Zeros on both sides of each axis.
        stride: The distance between patches.
        data_format: "channels_last" for an input with its channels last. The columns are the same.

    >>> tfops.im2col([[[1, 2, 3], [4, 5, 6]]], 2).numpy().tolist()
    [[1, 2], [2, 3], [4, 5], [5, 6]]
    """
    windows = read_windows(2, kernel_size, stride, padding, dilation)
    image, form = read_image(input, 2, data_format)
    batch, *sizes, channels = sizes_of(image)
    check_not_empty(image)
    check_windows_fit(sizes, windows)
    _check_positions(sizes, windows)

    padded = padded_for(windows, image)
    pixels = reshape(padded, [batch, product(_padded_sizes(sizes, windows)), channels])
    columns = transposed(slices_at(pixels, 1, _positions(sizes, windows)), [0, 2, 1])
    shape = [product([channels, _area(windows)]), _patch_count(sizes, windows)]
    return reshape(columns, [batch, *shape] if form.batched else shape)


@builtin(masks=dropped)
def col2im(
    input: Data,
    output_size: Amounts,
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Ints = 0,
    stride: Ints = 1,
    *,
    data_format: DataFormat = "channels_first",
) -> tf.Tensor:
    """Put columns back as the patches of an image, adding where they overlap, as `torch.nn.functional.fold` does.

    Args:
        input: `(N, C * kh * kw, patches)`, or the same without `N`.
        output_size: The height and width of the image. They may be tensors.
        kernel_size: As for `im2col`.
        dilation: As for `im2col`.
        padding: As for `im2col`. What falls on it is dropped.
        stride: As for `im2col`.
        data_format: "channels_last" for a result with its channels last. The columns are the same.

    >>> tfops.col2im([[1, 2], [2, 3], [4, 5], [5, 6]], (2, 3), 2).numpy().tolist()
    [[[1, 4, 3], [4, 10, 6]]]
    """
    check(input.dtype != tf.string, "`input` must hold numbers", TypeError)
    check(input.shape.rank in (2, 3), "`input` must have rank 3, or 2 without a batch axis")
    form = ImageForm(batched=input.shape.rank == 3, channels_last=is_channels_last(data_format))
    windows = read_windows(2, kernel_size, stride, padding, dilation)
    sizes = read_spatial_sizes(output_size, "output_size", 2)
    batch, length, patches = sizes_of(input) if form.batched else [1, *sizes_of(input)]
    _check_columns(length, patches, sizes, windows)

    channels, padded = length // _area(windows), _padded_sizes(sizes, windows)
    columns = tf.cast(input, tf.int32) if input.dtype == tf.bool else in_full_precision(input)
    terms = transposed(reshape(columns, [product([batch, channels]), product([_area(windows), patches])]), [1, 0])
    sums = tf.math.unsorted_segment_sum(terms, _positions(sizes, windows), product(padded))
    image = reshape(sums, [*padded, batch, channels])
    for axis, (size, window) in enumerate(zip(sizes, windows, strict=True)):
        image = cut(image, axis, window.padding, size)
    return form.restored(tf.cast(transposed(image, [2, 0, 1, 3]), input.dtype))


@size_checks
def _check_columns(length: Size, patches: Size, sizes: list[Size], windows: Sequence[Window]) -> None:
    check(all_of(*(size > 0 for size in sizes)), "`output_size` must be positive")
    check_windows_fit(sizes, windows)
    _check_positions(sizes, windows)
    area = _area(windows)
    whole = all_of(length > 0, equal(length // area * area, length))
    check(whole, "the columns must hold a positive multiple of as many elements as `kernel_size` covers")
    problem = "`input` must have a column for each patch of an image of `output_size`"
    check(equal(patches, _patch_count(sizes, windows)), problem)


@size_checks
def _check_positions(sizes: list[Size], windows: Sequence[Window]) -> None:
    check_length(product(wide(size) + 2 * w.padding for size, w in zip(sizes, windows, strict=True)))
    check_length(product(wide(w.count(size)) * w.size for size, w in zip(sizes, windows, strict=True)))


def _area(windows: Sequence[Window]) -> int:
    return windows[0].size * windows[1].size


def _patch_count(sizes: list[Size], windows: Sequence[Window]) -> Size:
    return product(window.count(size) for size, window in zip(sizes, windows, strict=True))


def _padded_sizes(sizes: list[Size], windows: Sequence[Window]) -> list[Size]:
    return [size + sum(window.borders(size)) for size, window in zip(sizes, windows, strict=True)]


def _positions(sizes: list[Size], windows: Sequence[Window]) -> tf.Tensor:
    """For each element of a patch and then each patch, where it lies in the flattened, padded image."""
    width = _padded_sizes(sizes, windows)[1]

    def flat(rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
        return flattened(tf.expand_dims(rows * width, 1) + columns)

    within_a_patch = flat(*(tf.range(window.size) * window.dilation for window in windows))
    corners = flat(*(window.starts(size) for size, window in zip(sizes, windows, strict=True)))
    return flattened(tf.expand_dims(within_a_patch, 1) + corners)
