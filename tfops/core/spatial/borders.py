"""How a padded tensor is built, once the widths of its borders are known to be valid."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import tensorflow as tf

from tfops._internals import in_vectorized_map
from tfops.core.primitives import around, cut, has_wide_rows, joined, reshape, take, tiled
from tfops.core.shortcut import Linear, with_transpose
from tfops.core.sizes import Size, known, maximum, minimum, replaced, sizes_of, surely
from tfops.core.spatial.unpadding import fold_edges, fold_mirror, fold_rows
from tfops.core.target import current_target, replaceable

Widths: TypeAlias = dict[int, tuple[Size, Size]]
"""By axis, the widths of the borders before and after it. A negative width crops."""

MIRROR_PAD_ELEMENTS = 2**14
"""MirrorPad is one node but copies element by element, so beyond this size joining slices is faster."""


class Mode(NamedTuple):
    source: Callable[[tf.Tensor, Size], tf.Tensor]
    """For positions around an axis of this size, the positions that their values come from."""
    border: Callable[[tf.Tensor, Size, Size, bool], tf.Tensor]
    """The border itself for axis 1: from the tensor, the size of that axis, the width, and whether it goes before."""


def _replicate_source(position: tf.Tensor, size: Size) -> tf.Tensor:
    return tf.minimum(tf.maximum(position, 0), size - 1)


def _replicate_border(x: tf.Tensor, size: Size, width: Size, before: bool) -> tf.Tensor:
    edge = x[:, :1] if before else x[:, -1:]  # XLA fuses the gradient of a strided slice, but not that of tf.slice.
    return tiled(edge, replaced([1] * x.shape.rank, 1, width))


def _reflect_source(position: tf.Tensor, size: Size) -> tf.Tensor:
    return (size - 1) - tf.abs((size - 1) - tf.abs(position))


def _reflect_border(x: tf.Tensor, size: Size, width: Size, before: bool) -> tf.Tensor:
    return tf.reverse(cut(x, 1, 1 if before else size - 1 - width, width), [1])


def _circular_source(position: tf.Tensor, size: Size) -> tf.Tensor:
    return tf.where(position < 0, position + size, tf.where(position < size, position, position - size))


def _circular_border(x: tf.Tensor, size: Size, width: Size, before: bool) -> tf.Tensor:
    return cut(x, 1, size - width if before else 0, width)


def _symmetric_source(position: tf.Tensor, size: Size) -> tf.Tensor:
    period = 2 * maximum(size, 1)
    phase = tf.maximum(position, -1 - position) % period  # Converters disagree on the remainder of a negative number.
    return tf.minimum(phase, period - 1 - phase)


def _symmetric_border(x: tf.Tensor, size: Size, width: Size, before: bool) -> tf.Tensor:
    span = minimum(width, size)
    start = 0 if before else size - span
    positions = tf.range(width) + (-width if before else size)
    return take(cut(x, 1, start, span), {1: _symmetric_source(positions, size) - start})


MODES = {
    "replicate": Mode(_replicate_source, _replicate_border),
    "reflect": Mode(_reflect_source, _reflect_border),
    "circular": Mode(_circular_source, _circular_border),
    "symmetric": Mode(_symmetric_source, _symmetric_border),
}


def pad_with_value(x: tf.Tensor, widths: Widths, value: tf.Tensor | None = None) -> tf.Tensor:
    """With zeros by default."""
    value = tf.zeros([], x.dtype) if value is None else value
    x, widths = _cropped(x, widths), _grown(widths)
    if not widths:
        return x
    sizes = sizes_of(x)
    if in_vectorized_map():  # Its rule for PadV2 loses the fill in older TensorFlow, 2.16 among them.
        for axis, pair in widths.items():
            before, after = (tf.fill(replaced(sizes_of(x), axis, width), value) for width in pair)
            x = joined([before, x, after], axis)
        return x
    if len(sizes) < current_target().max_rank:
        # tf.pad would turn a fill of -0.0 into +0.0.
        result = tf.raw_ops.PadV2(input=x, paddings=_paddings(x, widths), constant_values=value)
        result.set_shape([size if known(size) else None for size in _padded_sizes(sizes, widths)])
        return result
    for axis, pair in widths.items():
        sizes = sizes_of(x)
        x = pad_with_value(reshape(x, around(sizes, axis)), {1: pair}, value)
        x = reshape(x, _padded_sizes(sizes, {axis: pair}))
    return x


def pad_from_input(x: tf.Tensor, widths: Widths, mode: str) -> tf.Tensor:
    if mode == "circular":
        return _grow(_cropped(x, widths), _grown(widths), mode)
    return _cropped(_grow(x, _grown(widths), mode), widths)


def _grow(x: tf.Tensor, widths: Widths, mode: str) -> tf.Tensor:
    if not widths:
        return x
    sizes = sizes_of(x)
    if mirror_mode := _mirror_mode(sizes, widths, mode):
        if suits_mirror_pad(x):
            return tf.pad(x, _paddings(x, widths), mirror_mode)
        if len(widths) > 1 and not has_wide_rows(x, max(widths)):
            return with_folded_gradient(
                lambda x: _assemble(x, widths, mode),
                lambda gradient: fold_mirror(gradient, sizes, _paddings(x, widths), mirror_mode),
                x,
            )
    return _assemble(x, widths, mode)


@replaceable
def suits_mirror_pad(x: tf.Tensor) -> bool:
    """Its gradient fails on an empty tensor."""
    return x.shape.is_fully_defined() and 0 < x.shape.num_elements() <= MIRROR_PAD_ELEMENTS


@replaceable
def with_folded_gradient(pad: Linear, fold: Linear, x: tf.Tensor) -> tf.Tensor:
    """`pad(x)`. To add the borders' gradient back by `fold` is faster than the gradient of each slice."""
    return with_transpose(pad, fold, x)


def _mirror_mode(sizes: list[Size], widths: Widths, mode: str) -> str | None:
    """The mode in which MirrorPad gives these borders, if there is one."""
    # `tf.vectorized_map` has no rule for MirrorPad.
    if mode == "circular" or len(sizes) > current_target().max_rank or in_vectorized_map():
        return None
    if mode == "reflect":
        return "REFLECT"
    if not all(known(*pair) for pair in widths.values()):
        return None
    for axis, pair in widths.items():
        # A mirrored border of width 1 is a copy of the edge.
        widest = 1 if mode == "replicate" else sizes[axis]
        if not surely(max(pair) <= widest):
            return None
    return "SYMMETRIC"


def _assemble(x: tf.Tensor, widths: Widths, mode: str) -> tf.Tensor:
    """Joining slices takes one pass over memory for each axis. A gather of whole rows takes one for all of them."""
    # In half precision a gather would take two more passes, for its casts.
    may_gather = len(widths) > 1 and x.dtype not in (tf.float16, tf.bfloat16)
    gathered = {axis: pair for axis, pair in widths.items() if may_gather and has_wide_rows(x, axis)}
    for axis in sorted(widths.keys() - gathered.keys(), reverse=True):
        x = _join_borders(x, axis, widths[axis], mode)
    return _gather_borders(x, gathered, mode) if gathered else x


def _gather_borders(x: tf.Tensor, widths: Widths, mode: str) -> tf.Tensor:
    sizes = sizes_of(x)
    sources = {
        axis: MODES[mode].source(tf.range(-before, sizes[axis] + after), sizes[axis])
        for axis, (before, after) in widths.items()
    }
    starts = {axis: before for axis, (before, _) in widths.items()}
    return with_transpose(lambda x: take(x, sources), lambda gradient: fold_rows(gradient, sizes, starts, sources), x)


def _join_borders(x: tf.Tensor, axis: int, pair: tuple[Size, Size], mode: str) -> tf.Tensor:
    sizes = sizes_of(x)
    outer, length, inner = around(sizes, axis)
    is_last = axis == len(sizes) - 1
    merged = reshape(x, [outer, length] if is_last else [outer, length, inner])
    before, after = pair

    def join(x: tf.Tensor) -> tf.Tensor:
        parts = [x]
        if not surely(before <= 0):
            parts.insert(0, MODES[mode].border(x, length, before, True))
        if not surely(after <= 0):
            parts.append(MODES[mode].border(x, length, after, False))
        return tf.concat(parts, 1)

    if mode == "replicate":
        result = with_folded_gradient(join, lambda gradient: fold_edges(gradient, length, before), merged)
    else:
        result = join(merged)
    return reshape(result, _padded_sizes(sizes, {axis: pair}))


def _cropped(x: tf.Tensor, widths: Widths) -> tf.Tensor:
    """The tensor less what the negative widths take away."""
    for axis, (before, after) in widths.items():
        if not (surely(before >= 0) and surely(after >= 0)):
            start = maximum(-before, 0)
            x = cut(x, axis, start, sizes_of(x)[axis] - start + minimum(after, 0))
    return x


def _grown(widths: Widths) -> Widths:
    """The positive part of the widths, for the axes that may have one."""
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
