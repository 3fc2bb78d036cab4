"""roi_align, as torchvision does it."""

from typing import Any

import tensorflow as tf

from tfops.core import exact
from tfops.core.arguments import DataFormat, read_float, read_int, read_spatial_sizes, read_tensor
from tfops.core.checks import check, check_length, checked
from tfops.core.dtypes import check_floating, in_full_precision
from tfops.core.primitives import reshape
from tfops.core.sizes import Size, all_of, equal, product, size_of, sizes_of, wide
from tfops.core.spatial.images import check_not_empty, read_image
from tfops.core.spatial.regions import Regions, Span, bin_means
from tfops.ops.composite import builtin
from tfops.ops.composite.masks import dropped
from tfops.ops.composite.roles import Amounts, Data, Unread


@builtin(masks=dropped, traced=lambda arguments: hasattr(arguments["boxes"], "dtype"))
def roi_align(
    input: Data,
    boxes: Unread,
    output_size: Amounts,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    data_format: DataFormat = "channels_first",
) -> tf.Tensor:
    """Pool each box to a fixed size by bilinear samples, as `torchvision.ops.roi_align` does.

    Args:
        input: `(N, C, H, W)`.
        boxes: `(K, 5)`, each the number of an image and `x1, y1, x2, y2`; or a list with `(L, 4)` for each image. They
            have the input's dtype, but half precision and float32 may be mixed. They get no gradient.
        output_size: The number of bins, as height and width or one for both. The result is `(K, C, height, width)`.
        spatial_scale: Takes the boxes' coordinates to the input's pixels.
        sampling_ratio: The samples along each side of a bin. With 0 or less, a bin's size rounded up.
        aligned: Put a pixel's centre at a coordinate of 0.5 and not 0, and let a box be smaller than a pixel.
        data_format: "channels_last" for an input and a result with their channels last.

    >>> tfops.roi_align([[[[0.0, 2.0], [4.0, 6.0]]]], [[0.0, 0, 0, 2, 2]], (1, 2), aligned=True).numpy().tolist()
    [[[[2.0, 4.0]]]]
    """
    check(input.shape.rank == 4, "`input` must have a batch axis, a channel axis and two spatial axes")
    check_floating(input)
    image, form = read_image(in_full_precision(input), 2, data_format)
    check_not_empty(image, channels=False)
    rois = tf.stop_gradient(_read_boxes(boxes, image.dtype))
    bins = read_spatial_sizes(output_size, "output_size", 2)
    check(all_of(*(size >= 0 for size in bins)), "`output_size` must not be negative")
    scale, ratio = read_float(spatial_scale, "spatial_scale"), read_int(sampling_ratio, "sampling_ratio")
    batch, height, width, channels = sizes_of(image)
    check_length(product(map(wide, (batch, height, width))))

    def span(column: int, count: Size, pixels: Size) -> Span:
        start, end = (exact.rounded_here(rois[:, at] * scale) for at in (column, column + 2))
        if aligned:
            start, end = exact.rounded_here(start - 0.5), exact.rounded_here(end - 0.5)
        return Span.of(start, end - start if aligned else tf.maximum(end - start, 1), count, pixels, ratio)

    first_pixels = _image_numbers(rois[:, 0], batch) * (height * width)
    regions = Regions(first_pixels, span(2, bins[0], height), span(1, bins[1], width))
    means = bin_means(tf.reshape(image, [product([batch, height, width]), channels]), regions, ratio)
    return form.restored(tf.cast(reshape(means, [size_of(rois, 0), *bins, channels]), input.dtype))


def _read_boxes(boxes: Any, dtype: tf.DType) -> tf.Tensor:
    def read(values: Any, columns: int) -> tf.Tensor:
        tensor = in_full_precision(read_tensor(values, "boxes"))
        check(tensor.dtype == dtype, "`boxes` must have the dtype of the input", TypeError)
        is_right = tensor.shape.rank == 2 and equal(size_of(tensor, 1), columns)
        check(is_right, "`boxes` must have the shape (K, 5), or be a list with (L, 4) for each image")
        return tensor

    if not (isinstance(boxes, list | tuple) and boxes and read_tensor(boxes[0], "boxes").shape.rank == 2):
        return read(boxes, 5)
    numbered = [tf.pad(read(own, 4), [[0, 0], [1, 0]], constant_values=number) for number, own in enumerate(boxes)]
    return tf.concat(numbered, 0)


def _image_numbers(numbers: tf.Tensor, batch: Size) -> tf.Tensor:
    """torchvision does not check them, and reads other memory."""
    is_valid = (numbers > -1) & (numbers < tf.cast(batch, numbers.dtype))
    ok = tf.reduce_sum(tf.cast(~is_valid, numbers.dtype)) < 1
    return checked(tf.cast(numbers, tf.int32), ok, "`boxes` must name images of the batch", IndexError)
