"""How a padded tensor is built, once its amounts are known to be valid."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import tensorflow as tf

from tfops.ops.primitives import around, cut, has_wide_rows, joined, repeated, reshape, take
from tfops.ops.sizes import PORTABLE_RANK, Size, known, maximum, minimum, replaced, sizes_of, surely

Widths: TypeAlias = dict[int, tuple[Size, Size]]
"""The amounts before and after, by axis."""

MIRROR_PAD_ELEMENTS = 2**14
"""MirrorPad is one node but moves element by element, so beyond this size joining slices is faster."""


class Mode(NamedTuple):
    source: Callable[[tf.Tensor, Size], tf.Tensor]
    """For positions around an axis of this size, the positions that their values come from."""
    border: Callable[[tf.Tensor, int, Size, Size, bool], tf.Tensor]
    """The border itself, from the tensor, the axis, its size, the width, and whether it goes before."""


def _replicate_source(position: tf.Tensor, size: Size) -> tf.Tensor:
    return tf.minimum(tf.maximum(position, 0), size - 1)


def _replicate_border(x: tf.Tensor, axis: int, size: Size, width: Size, before: bool) -> tf.Tensor:
    return repeated(cut(x, axis, 0 if before else size - 1, 1), axis, width)


def _reflect_source(position: tf.Tensor, size: Size) -> tf.Tensor:
    return (size - 1) - tf.abs((size - 1) - tf.abs(position))


def _reflect_border(x: tf.Tensor, axis: int, size: Size, width: Size, before: bool) -> tf.Tensor:
    window = cut(x, axis, 1 if before else size - 1 - width, width)
    sizes = sizes_of(window)
    return reshape(tf.reverse(reshape(window, around(sizes, axis)), [1]), sizes)


def _circular_source(position: tf.Tensor, size: Size) -> tf.Tensor:
    return tf.where(position < 0, position + size, tf.where(position < size, position, position - size))


def _circular_border(x: tf.Tensor, axis: int, size: Size, width: Size, before: bool) -> tf.Tensor:
    return cut(x, axis, size - width if before else 0, width)


def _symmetric_source(position: tf.Tensor, size: Size) -> tf.Tensor:
    period = 2 * maximum(size, 1)
    phase = tf.maximum(position, -1 - position) % period  # Converters disagree on the remainder of a negative number.
    return tf.minimum(phase, period - 1 - phase)


def _symmetric_border(x: tf.Tensor, axis: int, size: Size, width: Size, before: bool) -> tf.Tensor:
    span = minimum(width, size)
    start = 0 if before else size - span
    positions = tf.range(width) + (-width if before else size)
    return take(cut(x, axis, start, span), {axis: _symmetric_source(positions, size) - start})


MODES = {
    "replicate": Mode(_replicate_source, _replicate_border),
    "reflect": Mode(_reflect_source, _reflect_border),
    "circular": Mode(_circular_source, _circular_border),
    "symmetric": Mode(_symmetric_source, _symmetric_border),
}


def pad_with_value(x: tf.Tensor, widths: Widths, value: tf.Tensor) -> tf.Tensor:
    x, widths = _cropped(x, widths), _grown(widths)
    if not widths:
        return x
    sizes = sizes_of(x)
    if len(sizes) < PORTABLE_RANK:
        # tf.pad would turn a fill of -0.0 into +0.0.
        result = tf.raw_ops.PadV2(input=x, paddings=_paddings(x, widths), constant_values=value)
        result.set_shape([size if known(size) else None for size in _padded_sizes(sizes, widths)])
        return result
    for axis, amounts in widths.items():
        sizes = sizes_of(x)
        x = pad_with_value(reshape(x, around(sizes, axis)), {1: amounts}, value)
        x = reshape(x, _padded_sizes(sizes, {axis: amounts}))
    return x


def pad_from_input(x: tf.Tensor, widths: Widths, mode: str) -> tf.Tensor:
    if mode == "circular":
        return _grow(_cropped(x, widths), _grown(widths), mode)
    return _cropped(_grow(x, _grown(widths), mode), widths)


def _grow(x: tf.Tensor, widths: Widths, mode: str) -> tf.Tensor:
    if not widths:
        return x
    if _suits_mirror_pad(x, widths, mode):
        return tf.pad(x, _paddings(x, widths), "REFLECT" if mode == "reflect" else "SYMMETRIC")
    sizes = sizes_of(x)
    # Joining takes one pass over memory for each axis, and a gather of whole rows takes one for all of them.
    gathered = [axis for axis in widths if has_wide_rows(x, axis)] if len(widths) > 1 and x.dtype.size != 2 else []
    if gathered:
        positions = {axis: tf.range(-widths[axis][0], sizes[axis] + widths[axis][1]) for axis in gathered}
        x = take(x, {axis: MODES[mode].source(positions[axis], sizes[axis]) for axis in gathered})
    for axis in sorted(widths.keys() - gathered):
        before, after = (
            [] if surely(width <= 0) else [MODES[mode].border(x, axis, sizes[axis], width, side == 0)]
            for side, width in enumerate(widths[axis])
        )
        x = joined([*before, x, *after], axis)
    return x


def _suits_mirror_pad(x: tf.Tensor, widths: Widths, mode: str) -> bool:
    """MirrorPad's gradient fails on an empty tensor, LiteRT lacks it for bool, and `tf.vectorized_map` has no rule."""
    if mode == "circular" or not x.shape.is_fully_defined() or x.dtype == tf.bool:
        return False
    widest = {axis: 1 if mode == "replicate" else x.shape[axis] for axis in widths}
    return (
        x.shape.rank <= PORTABLE_RANK
        and 0 < x.shape.num_elements() <= MIRROR_PAD_ELEMENTS
        and all(surely(width <= widest[axis]) for axis in widths for width in widths[axis])
        and "loop_body" not in tf.get_current_name_scope()  # The scope in which vectorized_map traces its function.
    )


def _cropped(x: tf.Tensor, widths: Widths) -> tf.Tensor:
    """The tensor less what the negative amounts take away."""
    for axis, (before, after) in widths.items():
        if not (surely(before >= 0) and surely(after >= 0)):
            start = maximum(-before, 0)
            x = cut(x, axis, start, sizes_of(x)[axis] - start + minimum(after, 0))
    return x


def _grown(widths: Widths) -> Widths:
    """The positive part of the amounts, for the axes that may have one."""
    return {
        axis: (maximum(before, 0), maximum(after, 0))
        for axis, (before, after) in widths.items()
        if not (surely(before <= 0) and surely(after <= 0))
    }


def _paddings(x: tf.Tensor, widths: Widths) -> tf.Tensor:
    return tf.convert_to_tensor([widths.get(axis, (0, 0)) for axis in range(x.shape.rank)], tf.int32)


def _padded_sizes(sizes: list[Size], widths: Widths) -> list[Size]:
    for axis, (before, after) in widths.items():
        sizes = replaced(sizes, axis, sizes[axis] + before + after)
    return sizes
