"""grid_sample, and affine_grid to make its grids."""

from collections.abc import Sequence

import tensorflow as tf

from tfops.core.arguments import DataFormat, is_channels_last, read_sizes
from tfops.core.checks import check, check_length, size_checks
from tfops.core.dtypes import check_floating, in_full_precision
from tfops.core.primitives import reshape
from tfops.core.sizes import Size, all_of, equal, maximum, product, size_of, sizes_of, wide
from tfops.core.spatial.images import check_not_empty, read_image
from tfops.core.spatial.taps import Axis, sum_of_taps
from tfops.ops.composite import builtin
from tfops.ops.composite.masks import dropped
from tfops.ops.composite.roles import Data, OptionalAmounts

MODES = ("bilinear", "nearest", "bicubic")
PADDING_MODES = ("zeros", "border", "reflection")


@builtin(masks=dropped)
def grid_sample(
    input: Data,
    grid: Data,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    *,
    data_format: DataFormat = "channels_first",
) -> tf.Tensor:
    """Read a batch of images at the points of a grid, as `torch.nn.functional.grid_sample` does.

    Args:
        input: `(N, C, H, W)` or `(N, C, D, H, W)`.
        grid: `(N, H', W', 2)` or `(N, D', H', W', 3)`: x, y and perhaps z, where -1 and 1 are the image's edges. It has
            the input's dtype, but half precision and float32 may be mixed.
        mode: "bilinear", "nearest", or for two spatial axes "bicubic".
        padding_mode: What lies outside the image: "zeros", "border" or "reflection".
        align_corners: Put -1 and 1 at the centres of the corner pixels, and not at their outer edges.
        data_format: "channels_last" for an input and a result with their channels last. The grid is the same.

    >>> tfops.grid_sample([[[[2.0, 6.0]]]], [[[[0.0, 0.0], [1.0, 0.0]]]]).numpy().tolist()
    [[[[4.0, 3.0]]]]
    """
    check(mode in MODES, f"`mode` must be one of {', '.join(MODES)}")
    check(padding_mode in PADDING_MODES, f"`padding_mode` must be one of {', '.join(PADDING_MODES)}")
    check(input.shape.rank in (4, 5), "`input` must have a batch axis, a channel axis and two or three spatial axes")
    check(grid.shape.rank == input.shape.rank, "`grid` must have the rank of the input")
    count = input.shape.rank - 2
    check(mode != "bicubic" or count == 2, "`mode` bicubic needs an input of rank 4")
    check_floating(input)
    image, form = read_image(in_full_precision(input), count, data_format)
    grid = in_full_precision(grid)
    check(grid.dtype == image.dtype, "`grid` must have the dtype of the input", TypeError)
    check_not_empty(image, channels=False)
    _check_grid(grid, image)

    batch, *sizes, channels = sizes_of(image)
    new_sizes = sizes_of(grid)[1:-1]
    coordinates = tf.unstack(reshape(grid, [batch, product(new_sizes), count]), count, 2)[::-1]
    axes = [Axis(size, padding_mode, bool(align_corners), image.dtype) for size in sizes]
    # PyTorch's kernel for two axes rounds a position once, and the one for three twice.
    taps = [axis.taps(axis.in_pixels(at, fused=count == 2), mode) for axis, at in zip(axes, coordinates, strict=True)]
    sampled = reshape(sum_of_taps(image, taps), [batch, *new_sizes, channels])
    return form.restored(tf.cast(sampled, input.dtype))


@builtin(masks=dropped)
def affine_grid(
    theta: Data, size: OptionalAmounts, align_corners: bool | None = None, *, data_format: DataFormat = "channels_first"
) -> tf.Tensor:
    """The grid with which `grid_sample` applies affine maps, as `torch.nn.functional.affine_grid` makes it.

    Args:
        theta: `(N, 2, 3)` or `(N, 3, 4)`. Each matrix takes a point of the result to one of the input.
        size: The shape of the images to be made: `(N, C, H, W)` or `(N, C, D, H, W)`. It may be a tensor, and `N` and
            `C` may be None.
        align_corners: As it is given to `grid_sample`.
        data_format: "channels_last" if `size` lists the channels last. The grid is the same.

    >>> tfops.affine_grid([[[1.0, 0.0, 0.25], [0.0, 1.0, 0.0]]], (1, 1, 1, 2)).numpy().tolist()
    [[[[-0.25, 0.0], [0.75, 0.0]]]]
    """
    check_floating(theta, "theta")
    check(theta.shape.rank == 3, "`theta` must be a batch of matrices")
    channels_last = is_channels_last(data_format)
    # The shape of a KerasTensor has None for what is unknown.
    if isinstance(size, Sequence | tf.TensorShape) and len(size) > 2:
        size = list(size)
        if size[0] is None:
            size[0] = size_of(theta, 0)
        channel_axis = -1 if channels_last else 1
        if size[channel_axis] is None:
            size[channel_axis] = 1
    shape = read_sizes(size, "size")
    check(len(shape) in (4, 5), "`size` must list a batch, channels and two or three spatial sizes")
    _check_theta(theta, shape)
    batch = shape[0] if theta.shape[0] is None else theta.shape[0]
    sizes = shape[1:-1] if channels_last else shape[2:]

    # Column by column, so that each step is as large as the axes so far, and only the last one as large as the grid.
    count = len(sizes)
    *columns, grid = tf.unstack(reshape(in_full_precision(theta), [batch, 1, count, count + 1]), count + 1, 3)
    for length, column in zip(sizes, reversed(columns), strict=True):
        steps = maximum(length - 1, 1) if align_corners else length
        points = tf.cast(tf.range(length) * 2 + (1 - length), grid.dtype) / tf.cast(steps, grid.dtype)
        grown = tf.expand_dims(grid, 2) + tf.expand_dims(tf.expand_dims(points, 1) * column, 1)
        grid = reshape(grown, [batch, product([size_of(grid, 1), length]), count])
    return tf.cast(reshape(grid, [batch, *sizes, count]), theta.dtype)


@size_checks
def _check_grid(grid: tf.Tensor, image: tf.Tensor) -> None:
    batch, *_, coordinates = sizes_of(grid)
    images, *sizes, _ = sizes_of(image)
    check(equal(batch, images), "`grid` must have the batch size of the input")
    check(equal(coordinates, len(sizes)), f"the last axis of `grid` must have size {len(sizes)}")
    check_length(product([wide(images), *(wide(size) + 1 for size in sizes)]))


@size_checks
def _check_theta(theta: tf.Tensor, shape: list[Size]) -> None:
    batch, rows, columns = sizes_of(theta)
    count = len(shape) - 2
    check(all_of(equal(rows, count), equal(columns, count + 1)), f"`theta` must hold {count}x{count + 1} matrices")
    check(all_of(*(size > 0 for size in shape)), "`size` must be positive")
    check(equal(batch, shape[0]), "`size` must begin with the batch size of `theta`")
