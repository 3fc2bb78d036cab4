"""pad and replication_pad1d/2d/3d: what is allowed. `borders` builds the result."""

import tensorflow as tf

from tfops.core.arguments import DataFormat, is_channels_last, read_sizes, read_spatial_sizes
from tfops.core.checks import check, check_length
from tfops.core.sizes import Size, all_of, any_of, known, minimum, sizes_of, wide
from tfops.core.spatial import borders
from tfops.ops.composite import builtin
from tfops.ops.composite.roles import Amounts, Data, Fill

MODES = ("constant", *borders.MODES)


@builtin()
def pad(
    input: Data, pad: Amounts, mode: str = "constant", value: Fill = None, *, data_format: DataFormat = "channels_first"
) -> tf.Tensor:
    """Pad or crop the last axes, as `torch.nn.functional.pad` does.

    Args:
        input: The tensor to pad.
        pad: `(before, after)` for the last axis, then for the one before it, and so on. Negative padding crops.
        mode: "constant", "replicate", "reflect", "circular", or "symmetric" as in NumPy.
        value: The fill of mode "constant"; zero or the empty string by default.
        data_format: "channels_last" leaves the last axis alone and starts at the one before it.

    >>> tfops.pad([1, 2, 3], (2, -1), "replicate").numpy().tolist()
    [1, 1, 1, 2]
    """
    check(mode in MODES, f"`mode` must be one of {', '.join(MODES)}")
    if value is not None:
        check(value.shape.rank == 0, "`value` must be a scalar")
        value = tf.cast(value, input.dtype)
        if mode != "constant":
            static = tf.get_static_value(value)
            is_zero = tf.equal(value, tf.zeros([], input.dtype)) if static is None else not static
            check(is_zero, "only mode constant takes a `value`", always=True)
    return _pad(input, read_sizes(pad, "pad"), "pad", mode, value, data_format)


@builtin()
def replication_pad1d(input: Data, padding: Amounts, *, data_format: DataFormat = "channels_first") -> tf.Tensor:
    """Repeat the ends of one spatial axis, as `torch.nn.ReplicationPad1d` does.

    Args:
        input: The tensor to pad.
        padding: One integer for all sides, or `(left, right)`. Negative padding crops.
        data_format: "channels_last" leaves the last axis alone and pads those before it.

    >>> tfops.replication_pad1d([[1, 2]], (2, 1)).numpy().tolist()
    [[1, 1, 1, 2, 2]]
    """
    return _replication_pad(input, padding, 1, data_format)


@builtin()
def replication_pad2d(input: Data, padding: Amounts, *, data_format: DataFormat = "channels_first") -> tf.Tensor:
    """Repeat the edges of two spatial axes, as `torch.nn.ReplicationPad2d` does.

    Args:
        input: The tensor to pad.
        padding: One integer for all sides, or `(left, right, top, bottom)`. Negative padding crops.
        data_format: "channels_last" leaves the last axis alone and pads those before it.

    >>> tfops.replication_pad2d([[[1, 2]]], (1, 0, 0, 1)).numpy().tolist()
    [[[1, 1, 2], [1, 1, 2]]]
    """
    return _replication_pad(input, padding, 2, data_format)


@builtin()
def replication_pad3d(input: Data, padding: Amounts, *, data_format: DataFormat = "channels_first") -> tf.Tensor:
    """Repeat the faces of three spatial axes, as `torch.nn.ReplicationPad3d` does.

    Args:
        input: The tensor to pad.
        padding: One integer for all sides, or `(left, right, top, bottom, front, back)`. Negative padding crops.
        data_format: "channels_last" leaves the last axis alone and pads those before it.

    >>> tfops.replication_pad3d([[[[1, 2]]]], (0, 1, 0, 0, 1, 0)).numpy().tolist()
    [[[[1, 2, 2]], [[1, 2, 2]]]]
    """
    return _replication_pad(input, padding, 3, data_format)


def _replication_pad(x: tf.Tensor, padding: Amounts, axes: int, data_format: DataFormat) -> tf.Tensor:
    paddings = read_spatial_sizes(padding, "padding", 2 * axes)
    return _pad(x, paddings, "padding", "replicate", None, data_format)


def _pad(
    x: tf.Tensor, paddings: list[Size], name: str, mode: str, value: tf.Tensor | None, data_format: DataFormat
) -> tf.Tensor:
    sizes = sizes_of(x)
    channels_last = is_channels_last(data_format)
    last = len(sizes) - 2 if channels_last else len(sizes) - 1
    check(len(paddings) % 2 == 0, f"`{name}` must hold two integers for each axis")
    check(len(paddings) // 2 <= max(last + 1, 0), f"`{name}` covers more axes than the input has")
    widths = {last - i // 2: (paddings[i], paddings[i + 1]) for i in range(0, len(paddings), 2)}
    if not widths:
        return x

    if mode in ("replicate", "reflect"):
        channels = sizes[-1:] if channels_last else sizes[: min(widths)][-1:]
        filled = [size > 0 for size in [*channels, *(sizes[axis] for axis in widths)]]
        check(all_of(*filled), f"in mode {mode} only batch axes may be empty")
    lengths = [_checked_length(sizes[axis], *widths[axis], name, mode) for axis in widths]
    if mode in ("replicate", "reflect") and not all(known(a) and a >= 0 for a in paddings):
        check(any_of(*(length > 0 for length in lengths)), f"`{name}` crops every padded axis to nothing")

    if mode == "constant":
        return borders.pad_with_value(x, widths, value)
    return borders.pad_from_input(x, widths, mode)


def _checked_length(size: Size, before: Size, after: Size, name: str, mode: str) -> Size:
    """The length of a padded axis, once the mode is known to allow this padding."""
    length = wide(size) + (wide(before) + wide(after))
    grows_by_known = known(before, after) and min(before, after) >= 0
    if known(size) or not grows_by_known:  # Otherwise no index is computed that could wrap unnoticed.
        check_length(length)
    kept = size
    if not grows_by_known:
        if mode in ("constant", "circular"):  # These two crop first; the others pad first.
            kept = size + minimum(before, 0) + minimum(after, 0)
            check(all_of(kept >= 0, length >= 0), f"`{name}` crops more than an axis holds")
        else:
            check(length >= 0, f"`{name}` crops more than an axis holds")
    if mode == "reflect":
        check(all_of(before < size, after < size), f"in mode reflect `{name}` must be smaller than its axis")
    elif mode == "circular":
        check(all_of(before <= kept, after <= kept), f"in mode circular `{name}` may wrap around its axis only once")
    elif mode == "symmetric":
        check(any_of(size > 0, all_of(before <= 0, after <= 0)), "in mode symmetric an empty axis cannot be padded")
    return length
