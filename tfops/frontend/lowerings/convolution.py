"""Convolutions of one to three spatial axes, on channels-last images and kernels of `(*spatial, inputs, outputs)`."""

import tensorflow as tf

from tfops import ops
from tfops.core.primitives import cut, reshape
from tfops.core.sizes import replaced, shape_tensor, size_of, sizes_of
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
        result = _transposed(image, _dilated(kernel, dilation), stride, padding, output_padding, groups)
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
    is_same = max(stride) == 1 and [2 * each + 1 for each in padding] == kernel.shape[:-2]
    if any(padding) and is_same and not is_dilated:
        return _grouped(image, kernel, stride, "SAME", groups)
    if any(padding):
        image = tf.pad(image, [[0, 0], *([each, each] for each in padding), [0, 0]])
    if not is_dilated:
        return _grouped(image, kernel, stride, "VALID", groups)
    # Not every kernel and gradient takes a dilation on a CPU, but each takes the image's phases as a larger batch.
    ones = [1] * len(stride)
    result = tf.nn.with_space_to_batch(
        image, dilation, "VALID", lambda x, *_: _grouped(x, kernel, ones, "VALID", groups)
    )
    return result if max(stride) == 1 else result[(slice(None), *(slice(None, None, each) for each in stride))]


def _grouped(image: tf.Tensor, kernel: tf.Tensor, stride: list[int], padding: str, groups: int) -> tf.Tensor:
    window = kernel.shape.as_list()[:-2]
    if groups == 1:
        return dense(image, kernel, stride, padding)
    if kernel.shape[-2] == 1 and len(window) == 2 and stride[0] == stride[1]:
        return depthwise(image, reshape(kernel, [*window, groups, size_of(kernel, -1) // groups]), stride, padding)
    # TensorFlow's own grouped convolution has no gradient on a CPU.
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
    image: tf.Tensor, kernel: tf.Tensor, stride: list[int], padding: list[int], extra: list[int], groups: int
) -> tf.Tensor:
    batch, *lengths, _ = sizes_of(image)
    full = [(length - 1) * step + width for length, step, width in zip(lengths, stride, kernel.shape, strict=False)]
    shape = shape_tensor([batch, *full, size_of(kernel, -2)])
    spread = tf.nn.conv2d_transpose if len(stride) == 2 else tf.nn.conv3d_transpose
    pairs = zip(tf.split(image, groups, -1), tf.split(kernel, groups, -1), strict=True)
    result = tf.concat([spread(x, part, shape, [1, *stride, 1], "VALID") for x, part in pairs], -1)
    # Padding crops the result, and the output padding gives some of that back at the far end.
    amounts = [amount for crop, more in zip(padding[::-1], extra[::-1], strict=True) for amount in (-crop, more - crop)]
    return ops.pad(result, [0, 0, *amounts]) if any(amounts) else result


def _dilated(kernel: tf.Tensor, dilation: list[int]) -> tf.Tensor:
    """With zeros between its taps."""
    for axis, step in enumerate(dilation):
        if step > 1:
            sizes = sizes_of(kernel)
            spaced = tf.stack([kernel, *[tf.zeros_like(kernel)] * (step - 1)], axis + 1)
            merged = reshape(spaced, replaced(sizes, axis, sizes[axis] * step))
            kernel = cut(merged, axis, 0, (sizes[axis] - 1) * step + 1)
    return kernel
