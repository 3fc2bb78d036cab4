"""Ops that trade elements between the channel axis and others, in PyTorch's channel order."""

import tensorflow as tf

from tfops.core.arguments import DataFormat, is_channels_last, read_size
from tfops.core.checks import check, check_length
from tfops.core.primitives import around, reshape, transposed
from tfops.core.sizes import Size, all_of, equal, product, sizes_of, wide
from tfops.ops.composite import builtin
from tfops.ops.composite.roles import Amount, Data


@builtin()
def pixel_shuffle(input: Data, upscale_factor: Amount, *, data_format: DataFormat = "channels_first") -> tf.Tensor:
    """Turn `(..., C * r * r, H, W)` into `(..., C, H * r, W * r)`, as `torch.pixel_shuffle` does.

    Args:
        input: An image, with any number of batch axes.
        upscale_factor: The factor `r`.
        data_format: "channels_last" if the channels are the last axis, of the input and of the result.

    >>> tfops.pixel_shuffle([[[1]], [[2]], [[3]], [[4]]], 2).numpy().tolist()
    [[[1, 2], [3, 4]]]
    """
    channels_last = is_channels_last(data_format)
    batch, channels, height, width = _image_sizes(input, channels_last)
    r = _read_factor(upscale_factor, "upscale_factor")
    c = channels // r // r
    check(equal(c * r * r, channels), "the channels must be a multiple of `upscale_factor` squared")
    if channels_last:
        x = _permuted(input, [product([*batch, height]), width, c, r, r], [0, 3, 1, 4, 2])
        return reshape(x, [*batch, height * r, width * r, c])
    x = _permuted(input, [product([*batch, c]), r, r, height, width], [0, 3, 1, 4, 2])
    return reshape(x, [*batch, c, height * r, width * r])


@builtin()
def pixel_unshuffle(input: Data, downscale_factor: Amount, *, data_format: DataFormat = "channels_first") -> tf.Tensor:
    """Turn `(..., C, H * r, W * r)` into `(..., C * r * r, H, W)`, as `torch.pixel_unshuffle` does.

    Args:
        input: An image, with any number of batch axes.
        downscale_factor: The factor `r`.
        data_format: "channels_last" if the channels are the last axis, of the input and of the result.

    >>> tfops.pixel_unshuffle([[[1, 2], [3, 4]]], 2).numpy().tolist()
    [[[1]], [[2]], [[3]], [[4]]]
    """
    channels_last = is_channels_last(data_format)
    batch, channels, height, width = _image_sizes(input, channels_last)
    r = _read_factor(downscale_factor, "downscale_factor")
    h, w = height // r, width // r
    check(all_of(equal(h * r, height), equal(w * r, width)), "height and width must be multiples of `downscale_factor`")
    if channels_last:
        x = _permuted(input, [product([*batch, h]), r, w, r, channels], [0, 2, 4, 1, 3])
        return reshape(x, [*batch, h, w, channels * r * r])
    x = _permuted(input, [product([*batch, channels]), h, r, w, r], [0, 2, 4, 1, 3])
    return reshape(x, [*batch, channels * r * r, h, w])


@builtin()
def channel_shuffle(input: Data, groups: Amount, *, data_format: DataFormat = "channels_first") -> tf.Tensor:
    """Deal the channels of `(N, C, ...)` out across `groups` groups, as `torch.channel_shuffle` does.

    Args:
        input: A batch with channels and at least one more axis.
        groups: The number of groups. It must divide the number of channels.
        data_format: "channels_last" if the channels are the last axis, of the input and of the result.

    >>> tfops.channel_shuffle([[[1], [2], [3], [4]]], 2).numpy().tolist()
    [[[1], [3], [2], [4]]]
    """
    sizes = sizes_of(input)
    check(len(sizes) >= 3, "`input` needs a batch axis, a channel axis and at least one more")
    outer, channels, inner = around(sizes, len(sizes) - 1 if is_channels_last(data_format) else 1)
    count = read_size(groups, "groups")
    check(count > 0, "`groups` must be positive")
    size = channels // count
    check(equal(size * count, channels), "the channels must be a multiple of `groups`")
    return reshape(_permuted(input, [outer, count, size, inner], [0, 2, 1, 3]), sizes)


def _image_sizes(x: tf.Tensor, channels_last: bool) -> tuple[list[Size], Size, Size, Size]:
    """The batch sizes, then channels, height and width."""
    check(x.shape.rank >= 3, "`input` needs a channel axis and two spatial axes")
    *batch, a, b, c = sizes_of(x)
    return (batch, c, a, b) if channels_last else (batch, a, b, c)


def _read_factor(factor: Amount, name: str) -> Size:
    r = read_size(factor, name)
    check(r > 0, f"`{name}` must be positive")
    check_length(wide(r) * wide(r))
    return r


def _permuted(x: tf.Tensor, sizes: list[Size], order: list[int]) -> tf.Tensor:
    return transposed(reshape(x, sizes), order)
