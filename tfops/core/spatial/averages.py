"""The mean of each window of an image."""

from collections.abc import Sequence

import tensorflow as tf

from tfops.core.sizes import Size, equal, known, product, surely
from tfops.core.spatial.images import along, spatial_sizes
from tfops.core.spatial.resampling import weighted_mean
from tfops.core.spatial.windows import Window, adaptive_windows, equal_windows, is_same_padding, padded_for, pooled_by
from tfops.core.target import replaceable


def sliding_means(
    image: tf.Tensor, windows: Sequence[Window], count_include_pad: bool = True, divisor: int | None = None
) -> tf.Tensor:
    """Each window's sum, divided by `divisor` or else by the number of its elements."""
    if divisor is None and not count_include_pad and is_same_padding(windows, image):
        return pooled_by(tf.nn.avg_pool2d, image, windows, "SAME")

    means, divisors = whole_window_means(image, windows), _divisors(image, windows, count_include_pad, divisor)
    area = product(window.size for window in windows)
    return means if known(divisors) and divisors == area else means * (area / divisors)


def integer_means(
    image: tf.Tensor, windows: Sequence[Window], count_include_pad: bool, divisor: int | None
) -> tf.Tensor:
    """As `sliding_means`, with the fraction cut off. It is exact while the sums stay below 2**50."""
    floats = tf.cast(image, tf.float64)
    sums = tf.round(whole_window_means(floats, windows) * product(window.size for window in windows))
    return tf.truncatediv(
        tf.cast(sums, image.dtype), tf.cast(_divisors(floats, windows, count_include_pad, divisor), image.dtype)
    )


def adaptive_means(image: tf.Tensor, counts: Sequence[Size]) -> tf.Tensor:
    lengths = spatial_sizes(image)
    if all(known(count) and count == 1 for count in counts):
        return tf.reduce_mean(image, list(range(1, len(counts) + 1)), keepdims=True)
    if windows := equal_windows(lengths, counts):
        return sliding_means(image, windows)

    for axis, (length, count) in enumerate(zip(lengths, counts, strict=True), 1):
        if surely(equal(count, 1)):
            image = tf.reduce_mean(image, axis, keepdims=True)
        elif not surely(equal(count, length)):
            positions, stops = adaptive_windows(length, count)
            image = weighted_mean(image, axis, positions, positions < stops, 1.0)
    return image


@replaceable
def whole_window_means(image: tf.Tensor, windows: Sequence[Window]) -> tf.Tensor:
    return pooled_by(tf.nn.avg_pool2d, padded_for(windows, image), windows, "VALID")


def _divisors(
    image: tf.Tensor, windows: Sequence[Window], count_include_pad: bool, divisor: int | None
) -> int | tf.Tensor:
    """What each window's sum is divided by: one integer for all, or floats that broadcast over the result."""
    if divisor is not None:
        return divisor
    counts = []
    for axis, (window, length) in enumerate(zip(windows, spatial_sizes(image), strict=True), 1):
        margin = window.padding if count_include_pad else 0
        if max(window.borders(length)) <= margin:
            counts.append(window.size)
        else:
            starts = window.starts(length) - window.padding
            inside = tf.minimum(starts + window.size, length + margin) - tf.maximum(starts, -margin)
            counts.append(along(tf.cast(inside, image.dtype), axis, image.shape.rank))
    return product(counts)
