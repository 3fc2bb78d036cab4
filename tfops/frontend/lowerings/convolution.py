"""Convolutions of one to three spatial axes, on channels-last images and kernels of `(*spatial, inputs, outputs)`."""

import functools
import math

import numpy as np
import tensorflow as tf

from tfops.core.primitives import reshape, slices_at, transposed
from tfops.core.sizes import Size, product, replaced, shape_tensor, size_of, sizes_of
from tfops.core.target import replaceable
from tfops.frontend.execute.axis_order import channels_last
from tfops.frontend.execute.promotion import Factor
from tfops.frontend.execute.registry import lowering


@lowering("aten.convolution.default", order=channels_last(kernel="kernel"))
def convolution(
    image: Factor,
    kernel: Factor,
    bias: Factor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    is_transposed: bool,
    output_padding: list[int],
    groups: int,
) -> tf.Tensor:
    if not image.dtype.is_floating:
        raise NotImplementedError(f"TensorFlow has no convolution of {image.dtype.name}")
    if not isinstance(groups, int) or not kernel.shape[:-2].is_fully_defined():
        raise NotImplementedError("the number of groups and the kernel's window must not depend on unknown sizes")
    axes = image.shape.rank - 2
    stride, padding, dilation, output_padding = (
        each * (axes // len(each)) for each in (stride, padding, dilation, output_padding)
    )
    if axes == 1:  # As an image of one row. A depthwise convolution needs equal strides.
        image, kernel = tf.expand_dims(image, 1), tf.expand_dims(kernel, 0)
        stride, padding, dilation, output_padding = stride * 2, [0, *padding], [1, *dilation], [0, *output_padding]
    if is_transposed:
        result = _transposed(image, kernel, stride, padding, dilation, output_padding, groups)
    else:
        result = _forward(image, kernel, stride, padding, dilation, groups)
    result = result if bias is None else result + bias
    if not is_transposed:
        result = with_shape_checked(result, image, kernel, stride, padding, dilation)
    return tf.squeeze(result, 1) if axes == 1 else result


@replaceable
def with_shape_checked(
    result: tf.Tensor, image: tf.Tensor, kernel: tf.Tensor, stride: list[int], padding: list[int], dilation: list[int]
) -> tf.Tensor:
    """For a target whose kernels can get the shape wrong."""
    return result


def _forward(
    image: tf.Tensor, kernel: tf.Tensor, stride: list[int], padding: list[int], dilation: list[int], groups: int
) -> tf.Tensor:
    is_dilated = max(dilation) > 1
    if len(stride) == 3 and (is_dilated or groups > 1):
        return _plane_by_plane(image, kernel, stride, padding, dilation, groups)
    if is_dilated:
        return dilated(_padded(image, padding), kernel, stride, dilation, groups)
    if any(padding) and max(stride) == 1 and [2 * each + 1 for each in padding] == kernel.shape[:-2]:
        return _undilated(image, kernel, stride, "SAME", groups)
    return _undilated(_padded(image, padding), kernel, stride, "VALID", groups)


def _spans(kernel: tf.Tensor, dilation: list[int]) -> list[int]:
    """Along each axis, from the first tap to the last."""
    return [(width - 1) * gap + 1 for width, gap in zip(kernel.shape[:-2], dilation, strict=True)]


def _padded(image: tf.Tensor, padding: list[int]) -> tf.Tensor:
    return tf.pad(image, [[0, 0], *([each, each] for each in padding), [0, 0]]) if any(padding) else image


def _counts(lengths: list[Size], spans: list[int], stride: list[int], padding: list[int]) -> list[Size]:
    """How many windows each axis has."""
    axes = zip(lengths, spans, stride, padding, strict=True)
    return [(length + (2 * pad - span + step)) // step for length, span, step, pad in axes]


def _plane_by_plane(
    image: tf.Tensor, kernel: tf.Tensor, stride: list[int], padding: list[int], dilation: list[int], groups: int
) -> tf.Tensor:
    """Only the kernels for two axes take groups and a dilation, so each plane of the kernel gets one of those."""
    batch, *lengths, channels = sizes_of(image)
    spans = _spans(kernel, dilation)
    counts = _counts(lengths, spans, stride, padding)
    image = _padded(image, [padding[0], 0, 0])
    terms = []
    for tap in range(kernel.shape[0]):
        start = tap * dilation[0]
        planes = image[:, start : start + 1 - spans[0] or None : stride[0]]
        planes = reshape(planes, [product([batch, counts[0]]), *lengths[1:], channels])
        terms.append(_forward(planes, kernel[tap], stride[1:], padding[1:], dilation[1:], groups))
    return reshape(functools.reduce(tf.add, terms), [batch, *counts, size_of(kernel, -1)])


@replaceable
def dilated(image: tf.Tensor, kernel: tf.Tensor, stride: list[int], dilation: list[int], groups: int) -> tf.Tensor:
    """Not every kernel and gradient takes a dilation on a CPU, but each takes the image's phases as a larger batch."""
    result = tf.nn.with_space_to_batch(
        image, dilation, "VALID", lambda x, *_: _undilated(x, kernel, [1, 1], "VALID", groups)
    )
    return _subsampled(result, stride)


def _subsampled(image: tf.Tensor, steps: list[int]) -> tf.Tensor:
    return image if max(steps) == 1 else image[:, :: steps[0], :: steps[1]]


def _undilated(image: tf.Tensor, kernel: tf.Tensor, stride: list[int], padding: str, groups: int) -> tf.Tensor:
    if groups == 1:
        return dense(image, kernel, stride, padding)
    if kernel.shape[-2] != 1:
        return grouped(image, kernel, stride, padding, groups)
    common = math.gcd(*stride)  # The kernel needs equal strides.
    by_channel = reshape(kernel, [*kernel.shape[:2], groups, size_of(kernel, -1) // groups])
    return _subsampled(depthwise(image, by_channel, [common, common], padding), [step // common for step in stride])


@replaceable
def grouped(image: tf.Tensor, kernel: tf.Tensor, stride: list[int], padding: str, groups: int) -> tf.Tensor:
    """TensorFlow's own grouped convolution has no gradient on a CPU."""
    pairs = zip(tf.split(image, groups, -1), tf.split(kernel, groups, -1), strict=True)
    return tf.concat([dense(x, part, stride, padding) for x, part in pairs], -1)


@replaceable
def dense(image: tf.Tensor, kernel: tf.Tensor, stride: list[int], padding: str) -> tf.Tensor:
    convolve = tf.nn.conv3d if len(stride) == 3 else tf.nn.conv2d
    return convolve(image, kernel, [1, *stride, 1], padding)


@replaceable
def depthwise(image: tf.Tensor, kernel: tf.Tensor, stride: list[int], padding: str) -> tf.Tensor:
    return tf.raw_ops.DepthwiseConv2dNative(input=image, filter=kernel, strides=[1, *stride, 1], padding=padding)


def _transposed(
    image: tf.Tensor,
    kernel: tf.Tensor,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    extra: list[int],
    groups: int,
) -> tf.Tensor:
    batch, *lengths, _ = sizes_of(image)
    if groups == 1 and max(dilation) == 1:
        full = [(length - 1) * step + width for length, step, width in zip(lengths, stride, kernel.shape, strict=False)]
        spread = tf.nn.conv2d_transpose if len(stride) == 2 else tf.nn.conv3d_transpose
        result = spread(image, kernel, shape_tensor([batch, *full, size_of(kernel, -2)]), [1, *stride, 1], "VALID")
    else:
        result = _as_forward(image, kernel, stride, dilation, groups)
    # Padding crops the result, and the output padding gives some of that back at the far end.
    if any(beyond := [max(more - crop, 0) for crop, more in zip(padding, extra, strict=True)]):
        result = tf.pad(result, [[0, 0], *([0, each] for each in beyond), [0, 0]])
    kept = [slice(crop, min(more - crop, 0) or None) for crop, more in zip(padding, extra, strict=True)]
    return result[:, *kept] if any(padding) else result


def _as_forward(image: tf.Tensor, kernel: tf.Tensor, stride: list[int], dilation: list[int], groups: int) -> tf.Tensor:
    """A transposed convolution as a plain one, since only that takes groups and a dilation.

    As far as a stride divides the kernel's width, neighbouring results come out as channels, which are its phases. For
    the rest of the stride, zeros go between the pixels. Zeros in the kernel would turn an infinite pixel into NaN.
    """
    phases = [
        math.gcd(step, width) if gap == 1 else 1
        for step, width, gap in zip(stride, kernel.shape[:-2], dilation, strict=True)
    ]
    kernel = _turned(kernel, phases, groups)
    spans, ones = _spans(kernel, dilation), [1] * len(stride)
    borders = []
    for axis, (step, count, span) in enumerate(zip(stride, phases, spans, strict=True), 1):
        image = _spaced(image, axis, step // count)
        borders.append([span - 1, span - step // count])
    image = tf.pad(image, [[0, 0], *([before, max(after, 0)] for before, after in borders), [0, 0]])
    if min(after for _, after in borders) < 0:
        image = image[:, *(slice(min(after, 0) or None) for _, after in borders)]
    batch, *lengths, _ = sizes_of(image)
    sizes = [batch, *(length + (1 - span) for length, span in zip(lengths, spans, strict=True)), size_of(kernel, -1)]
    # For an empty batch, oneDNN's kernels return the shape of the image.
    result = tf.reshape(_forward(image, kernel, ones, [0] * len(ones), dilation, groups), shape_tensor(sizes))
    for axis in range(len(phases), 0, -1):
        if (count := phases[axis - 1]) > 1:
            outer, inner = product(sizes[: axis + 1]), product([*sizes[axis + 1 : -1], sizes[-1] // count])
            sizes = [*replaced(sizes, axis, sizes[axis] * count)[:-1], sizes[-1] // count]
            result = reshape(transposed(reshape(result, [outer, inner, count]), [0, 2, 1]), sizes)
    return result


def _turned(kernel: tf.Tensor, phases: list[int], groups: int) -> tf.Tensor:
    """With its taps reversed, and its inputs and outputs exchanged. Each output has a channel for each phase."""
    *widths, outputs, inputs = sizes_of(kernel)
    taps = [width // count for width, count in zip(widths, phases, strict=True)]
    positions = np.arange(math.prod(widths)).reshape([size for pair in zip(taps, phases, strict=True) for size in pair])
    of_taps, of_phases = range(0, positions.ndim, 2), range(1, positions.ndim, 2)
    order = np.flip(positions, tuple(of_taps)).transpose(*of_taps, *of_phases).ravel().astype(np.int32)
    rows = slices_at(reshape(kernel, [len(order), outputs * inputs]), 0, tf.constant(order))
    by_group = reshape(rows, [math.prod(taps), math.prod(phases), outputs, groups, inputs // groups])
    return reshape(
        transposed(by_group, [0, 4, 3, 2, 1]), [*taps, inputs // groups, groups * outputs * math.prod(phases)]
    )


def _spaced(image: tf.Tensor, axis: int, step: int) -> tf.Tensor:
    """With `step - 1` zeros after each pixel."""
    if step == 1:
        return image
    sizes = sizes_of(image)
    rows = reshape(image, [product(sizes[: axis + 1]), 1, product(sizes[axis + 1 :])])
    return reshape(tf.pad(rows, [[0, 0], [0, step - 1], [0, 0]]), replaced(sizes, axis, sizes[axis] * step))
