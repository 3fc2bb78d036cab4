"""deform_conv2d, as torchvision does it."""

from typing import Any

import tensorflow as tf

from tfops.core.arguments import DataFormat, Ints, read_ints, read_tensor
from tfops.core.checks import check, check_length, size_checks
from tfops.core.dtypes import check_floating, in_full_precision
from tfops.core.primitives import flattened, reshape, transposed
from tfops.core.sizes import Size, all_of, equal, maximum, product, size_of, sizes_of, surely, wide
from tfops.core.spatial.images import check_not_empty, read_image
from tfops.core.spatial.taps import Axis, Tap, sum_of_taps
from tfops.ops.composite import builtin
from tfops.ops.composite.masks import dropped
from tfops.ops.composite.roles import Data, Unread


@builtin(
    masks=dropped,
    traced=lambda arguments: not any(isinstance(arguments[name], list | tuple) for name in ("bias", "mask")),
)
def deform_conv2d(
    input: Data,
    offset: Data,
    weight: Data,
    bias: Unread = None,
    stride: Ints = (1, 1),
    padding: Ints = (0, 0),
    dilation: Ints = (1, 1),
    mask: Unread = None,
    *,
    data_format: DataFormat = "channels_first",
) -> tf.Tensor:
    """A convolution that reads its input at shifted places, as `torchvision.ops.deform_conv2d` does.

    Args:
        input: `(N, C, H, W)`. The other tensors have its dtype, but half precision and float32 may be mixed.
        offset: `(N, 2 * offset_groups * kh * kw, H', W')`: for each group of channels and each place in the kernel, a
            shift down and a shift to the right, in pixels.
        weight: `(out_channels, C / groups, kh, kw)`.
        bias: `(out_channels,)`.
        stride: One integer, or one for each axis.
        padding: Zeros on both sides, likewise.
        dilation: The distance between the kernel's places, likewise.
        mask: `(N, offset_groups * kh * kw, H', W')`: a factor on what is read.
        data_format: "channels_last" if the input, the offset, the mask and the result have their channels last.

    >>> tfops.deform_conv2d([[[[2.0, 6.0]]]], [[[[0.0, 0.0]], [[0.5, -1.0]]]], [[[[10.0]]]]).numpy().tolist()
    [[[[40.0, 20.0]]]]
    """
    check_floating(input)
    dtype = in_full_precision(input).dtype

    def read(value: Any, name: str, rank: int = 4) -> tf.Tensor:
        tensor = in_full_precision(read_tensor(value, name))
        check(tensor.dtype == dtype, f"`{name}` must have the dtype of the input", TypeError)
        check(tensor.shape.rank == rank, f"`{name}` must have rank {rank}")
        return tensor

    image, form = read_image(read(input, "input"), 2, data_format)
    offset, _ = read_image(read(offset, "offset"), 2, data_format)
    mask = None if mask is None else read_image(read(mask, "mask"), 2, data_format)[0]
    weight, bias = read(weight, "weight"), None if bias is None else read(bias, "bias", 1)
    steps = [
        read_ints(stride, "stride", 2, least=1),
        read_ints(padding, "padding", 2, least=0),
        read_ints(dilation, "dilation", 2, least=1),
    ]
    check_not_empty(image)
    _check_weight(image, weight, bias)
    _check_offset(image, offset, mask, sizes_of(weight)[2:], steps)

    result = _product(_columns(image, offset, mask, sizes_of(weight)[2:], steps), weight)
    result = reshape(result, [size_of(image, 0), *sizes_of(offset)[1:3], size_of(weight, 0)])
    return form.restored(tf.cast(result if bias is None else result + bias, input.dtype))


@size_checks
def _check_weight(image: tf.Tensor, weight: tf.Tensor, bias: tf.Tensor | None) -> None:
    channels, (outputs, per_group, *window) = size_of(image, 3), sizes_of(weight)
    check(all_of(*(size > 0 for size in (per_group, *window))), "`weight` must not be empty")
    groups = maximum(channels // per_group, 1)
    is_divided = all_of(equal(groups * per_group, channels), equal(outputs % groups, 0))
    check(is_divided, "`weight` must divide the input's channels and its own into equally many groups")
    if bias is not None:
        check(equal(size_of(bias, 0), outputs), "`bias` must have one number for each channel of the result")


@size_checks
def _check_offset(
    image: tf.Tensor, offset: tf.Tensor, mask: tf.Tensor | None, window: list[Size], steps: list[list[int]]
) -> None:
    batch, *sizes, channels = sizes_of(image)
    *leading, shifts = sizes_of(offset)
    expected = [batch]
    for size, width, stride, padding, dilation in zip(sizes, window, *steps, strict=True):
        room = size + 2 * padding - dilation * (width - 1) - 1
        # torchvision's division rounds towards zero, so a kernel may overhang by less than a stride.
        check(room > -stride, "`weight` must fit into the padded input")
        expected.append(maximum(room, 0) // stride + 1)
    check(
        all_of(*map(equal, leading, expected)), "`offset` must have the batch size and the spatial sizes of the result"
    )
    groups = maximum(shifts // (2 * product(window)), 1)
    is_divided = all_of(equal(groups * 2 * product(window), shifts), equal(channels % groups, 0))
    check(is_divided, "`offset` must have two channels for each place in the kernel, for equal groups of the input's")
    if mask is not None:
        is_alike = all_of(*map(equal, sizes_of(mask), [*leading, shifts // 2]))
        check(is_alike, "`mask` must have the shape of `offset`, with half its channels")
    check_length(product([wide(batch), *(wide(size) + 1 for size in (*sizes, groups))]))


def _columns(
    image: tf.Tensor, offset: tf.Tensor, mask: tf.Tensor | None, window: list[Size], steps: list[list[int]]
) -> tf.Tensor:
    """What the kernel sees, as `(pixels of the result, places in the kernel, channels)`."""
    batch, *sizes, channels = sizes_of(image)
    _, *new_sizes, shifts = sizes_of(offset)
    pixels, places = product(new_sizes), product(window)
    groups = shifts // (2 * places)
    points = [batch, pixels, places, groups]

    def by_place(x: tf.Tensor, first: int, step: int) -> tf.Tensor:
        """Channels that are listed group by group, as `points`. LiteRT's converter gets a transpose wrong here."""
        order = tf.expand_dims(tf.range(places), 1) + tf.range(groups) * places
        return reshape(tf.gather(x, flattened(order) * step + first, axis=3), points)

    taps = []
    for number, (size, resting) in enumerate(zip(sizes, _resting_places(new_sizes, window, steps), strict=True)):
        axis = Axis(size, "zeros", False, image.dtype)
        wanted = reshape(tf.cast(resting, image.dtype), [pixels, places, 1]) + by_place(offset, number, 2)
        # Far outside, all is zero. An infinite position would still make NaN of the weights.
        wanted = tf.minimum(tf.maximum(wanted, -2), axis.size + 1)
        taps.append(axis.taps(reshape(wanted, [batch, product(points[1:])]), "bilinear"))
    if not surely(equal(groups, 1)):  # The group is a third axis, along which each point reads its own.
        image = reshape(image, [batch, *sizes, groups, channels // groups])
        taps.append([Tap(tf.tile(tf.range(groups), [product([pixels, places])]), None)])
    columns = sum_of_taps(image, taps)
    if mask is not None:
        columns *= reshape(by_place(mask, 0, 1), [product(points), 1])
    return reshape(columns, [product([batch, pixels]), places, channels])


def _resting_places(new_sizes: list[Size], window: list[Size], steps: list[list[int]]) -> list[tf.Tensor]:
    """The rows and the columns that a plain convolution reads, for each pixel of the result and place in the kernel."""
    rows, columns = (
        tf.expand_dims(tf.range(size) * stride - padding, 1) + tf.range(width) * dilation
        for size, width, stride, padding, dilation in zip(new_sizes, window, *steps, strict=True)
    )
    rows = tf.tile(reshape(rows, [new_sizes[0], 1, window[0], 1]), [1, new_sizes[1], 1, window[1]])
    columns = tf.tile(reshape(columns, [1, new_sizes[1], 1, window[1]]), [new_sizes[0], 1, window[0], 1])
    return [rows, columns]


def _product(columns: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """As `(pixels, groups, channels of a group)`."""
    pixels, places, channels = sizes_of(columns)
    outputs, per_group, *_ = sizes_of(weight)
    groups, depth = channels // per_group, product([places, per_group])
    columns = transposed(reshape(columns, [pixels, places, groups, per_group]), [2, 0, 1, 3])
    kernels = transposed(reshape(weight, [groups, outputs // groups, per_group, places]), [0, 3, 2, 1])
    products = tf.matmul(
        reshape(columns, [groups, pixels, depth]), reshape(kernels, [groups, depth, outputs // groups])
    )
    return transposed(products, [1, 0, 2])
