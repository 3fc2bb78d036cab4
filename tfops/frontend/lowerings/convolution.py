"""Convolutions of one to three spatial axes, on channels-last images and kernels of `(*spatial, inputs, outputs)`."""

import itertools

import tensorflow as tf

from tfops import ops
from tfops._internals import is_taped, under_xla
from tfops.core.checks import current_scope
from tfops.core.dtypes import in_full_precision
from tfops.core.primitives import cut, reshape, transposed
from tfops.core.sizes import known, replaced, shape_tensor, size_of, sizes_of
from tfops.destination import is_for_converter
from tfops.frontend.execute.axis_order import channels_last
from tfops.frontend.execute.promotion import Factor
from tfops.frontend.execute.registry import lowering
from tfops.frontend.lowerings.matrix_products import matmul

_MOST_TAPS = 49
"""A larger depthwise window is not written out tap by tap, since each tap takes time to compile."""
_MOST_TAPS_TO_REPEAT = 9
"""Up to this size, a depthwise window gains more from being fused with the next ops than it loses if they repeat it."""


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
        result = _unless_misshapen(result, image, kernel, stride, padding, dilation)
    return tf.squeeze(result, 1) if axes == 1 else result


def _unless_misshapen(
    result: tf.Tensor, image: tf.Tensor, kernel: tf.Tensor, stride: list[int], padding: list[int], dilation: list[int]
) -> tf.Tensor:
    """For an empty batch, oneDNN's kernels return the shape of the image.

    A reshape would mend that, but would keep a converter from fusing the convolution with what follows it.
    """
    batch, *lengths, _ = sizes_of(image)
    if under_xla() or is_for_converter() or (known(batch) and batch > 0):
        return result
    axes = zip(lengths, kernel.shape, stride, padding, dilation, strict=False)
    counts = [(length + (2 * pad - gap * (width - 1) - 1)) // step + 1 for length, width, step, pad, gap in axes]
    is_right = tf.reduce_all(tf.raw_ops.Shape(input=result) == shape_tensor([batch, *counts, size_of(kernel, -1)]))
    problem = "oneDNN cannot convolve an empty batch: set TF_ENABLE_ONEDNN_OPTS=0 before TensorFlow is imported"
    with tf.control_dependencies([current_scope().assertion(is_right, problem)]):
        return tf.identity(result)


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
        return _dense(image, kernel, stride, padding)
    if kernel.shape[-2] == 1 and len(window) == 2 and stride[0] == stride[1]:
        return _depthwise(image, reshape(kernel, [*window, groups, size_of(kernel, -1) // groups]), stride, padding)
    # TensorFlow's own grouped convolution has no gradient on a CPU.
    pairs = zip(tf.split(image, groups, -1), tf.split(kernel, groups, -1), strict=True)
    return tf.concat([_dense(x, part, stride, padding) for x, part in pairs], -1)


def _dense(image: tf.Tensor, kernel: tf.Tensor, stride: list[int], padding: str) -> tf.Tensor:
    if len(stride) == 3:
        return tf.nn.conv3d(image, kernel, [1, *stride, 1], padding)
    # A product is faster under XLA, and so is its gradient. Converters and their accelerators want a convolution.
    if under_xla() or is_taped(kernel):
        if kernel.shape[:2] == stride:
            return _product_of_patches(image, kernel)
        if kernel.shape[:2] == [1, 1]:
            return _product_of_patches(image[:, :: stride[0], :: stride[1]], kernel)
    return tf.nn.conv2d(image, kernel, [1, *stride, 1], padding)


def _product_of_patches(image: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """For windows that lie side by side, such as single pixels or the patches of a vision transformer."""
    batch, height, width, channels = sizes_of(image)
    patch_height, patch_width, _, outputs = sizes_of(kernel)
    rows, columns = height // patch_height, width // patch_width
    if (patch_height, patch_width) != (1, 1):
        whole_patches = cut(cut(image, 1, 0, rows * patch_height), 2, 0, columns * patch_width)
        strips = reshape(whole_patches, [batch * rows, patch_height, columns, patch_width * channels])
        image = transposed(strips, [0, 2, 1, 3])
    features = patch_height * patch_width * channels
    result = matmul(reshape(image, [batch * rows * columns, features]), reshape(kernel, [features, outputs]))
    return reshape(result, [batch, rows, columns, outputs])


def _depthwise(image: tf.Tensor, kernel: tf.Tensor, stride: list[int], padding: str) -> tf.Tensor:
    height, width, _, multiplier = kernel.shape
    if under_xla() and multiplier == 1 and height * width <= _MOST_TAPS:
        return _sum_of_taps(image, kernel, stride, padding)
    return tf.raw_ops.DepthwiseConv2dNative(input=image, filter=kernel, strides=[1, *stride, 1], padding=padding)


def _sum_of_taps(image: tf.Tensor, kernel: tf.Tensor, stride: list[int], padding: str) -> tf.Tensor:
    """XLA makes one loop of this, which is many times as fast as its own depthwise convolution on a CPU."""
    height, width = kernel.shape[:2]
    if padding == "SAME":
        image = tf.pad(image, [[0, 0], [height // 2] * 2, [width // 2] * 2, [0, 0]])
    pixels, taps = in_full_precision(image), in_full_precision(kernel)
    terms = []
    for row, column in itertools.product(range(height), range(width)):
        rows = slice(row, row + 1 - height or None, stride[0])
        columns = slice(column, column + 1 - width or None, stride[1])
        terms.append(pixels[:, rows, columns] * taps[row, column, :, 0])
    result = tf.cast(tf.add_n(terms), image.dtype)
    return result if len(terms) <= _MOST_TAPS_TO_REPEAT else _computed_once(result)


def _computed_once(image: tf.Tensor) -> tf.Tensor:
    """XLA repeats sums and products in each op that reads their result, but cannot do so across a branch.

    Any condition serves that is unknown while compiling. XLA's own barrier op is no stock node, and has no gradient.
    """
    unknown = tf.reduce_any(image[:1, :1, :1, :1] > 0)
    return tf.cond(unknown, lambda: image, lambda: image)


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
