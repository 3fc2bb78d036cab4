"""The geometry of windows along an axis: those that slide, and those of adaptive pooling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import tensorflow as tf

from tfops.core.arguments import read_ints
from tfops.core.checks import check, size_checks
from tfops.core.primitives import reshape
from tfops.core.scaling import multiply_divide
from tfops.core.sizes import Size, all_of, ceil_divide, known, minimum, product, sizes_of
from tfops.core.spatial.borders import Widths, pad_with_value
from tfops.core.spatial.images import spatial_sizes

StockPool: TypeAlias = Callable[[tf.Tensor, list[int], list[int], Any], tf.Tensor]
"""`tf.nn.max_pool2d` or `tf.nn.avg_pool2d`."""


@dataclass(frozen=True)
class Window:
    """A window that slides along one axis."""

    size: int
    stride: int
    padding: int = 0
    dilation: int = 1
    ceil_mode: bool = False

    @property
    def span(self) -> int:
        """From its first element to its last."""
        return (self.size - 1) * self.dilation + 1

    @property
    def overhang(self) -> int:
        """How far a window may reach past the end. In `ceil_mode` it goes beyond the padding, if it starts inside."""
        return min(self.padding + self.stride - 1, self.span - 1) if self.ceil_mode else self.padding

    def count(self, length: Size) -> Size:
        return (length + (self.padding + self.overhang - self.span)) // self.stride + 1

    def borders(self, length: Size) -> tuple[int, int]:
        """The padding before and after the axis that holds all windows, and no further one."""
        if not known(length):
            return self.padding, self.overhang
        end = (self.count(length) - 1) * self.stride + self.span - self.padding
        return self.padding, max(end - length, 0)

    def is_same_padding(self, length: Size) -> bool:
        """Whether TensorFlow's SAME padding gives these very windows."""
        if not known(length):
            return self.stride == 1 and self.span == 2 * self.padding + 1
        before, after = self.borders(length)
        return self.count(length) == ceil_divide(length, self.stride) and before == (before + after) // 2

    def starts(self, length: Size) -> tf.Tensor:
        """Where each window begins on the padded axis."""
        return tf.range(self.count(length)) * self.stride


def read_windows(axes: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any) -> list[Window]:
    """A window for each spatial axis, from PyTorch's arguments."""
    sizes = read_ints(kernel_size, "kernel_size", axes, least=1)
    strides = read_ints(stride, "stride", axes, least=1)
    paddings = read_ints(padding, "padding", axes, least=0)
    dilations = read_ints(dilation, "dilation", axes, least=1)
    return [Window(*numbers) for numbers in zip(sizes, strides, paddings, dilations, strict=True)]


def read_pooling_windows(
    axes: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> list[Window]:
    """As `read_windows`, but the stride is the window's size by default, and a list of one serves all axes."""
    if stride is None or (isinstance(stride, Sequence) and not stride):
        stride = kernel_size

    def unwrapped(value: Any) -> Any:
        return value[0] if isinstance(value, Sequence) and len(value) == 1 else value

    windows = read_windows(axes, unwrapped(kernel_size), unwrapped(stride), unwrapped(padding), unwrapped(dilation))
    check(all(w.padding <= w.size // 2 for w in windows), "`padding` must be at most half of `kernel_size`")
    return [replace(window, ceil_mode=bool(ceil_mode)) for window in windows]


@size_checks
def check_windows_fit(lengths: Sequence[Size], windows: Sequence[Window]) -> None:
    fits = (length >= w.span - w.padding - w.overhang for length, w in zip(lengths, windows, strict=True))
    check(all_of(*fits), "`kernel_size` must fit into the padded image")


def borders_for(windows: Sequence[Window], image: tf.Tensor) -> Widths:
    """By axis of the image, the padding that holds all windows."""
    pairs = zip(windows, spatial_sizes(image), strict=True)
    return {axis: window.borders(length) for axis, (window, length) in enumerate(pairs, 1)}


def padded_for(windows: Sequence[Window], image: tf.Tensor, value: float | None = None) -> tf.Tensor:
    """The image with those borders: of `value`, or else of zeros."""
    fill = None if value is None else tf.constant(value, image.dtype)
    return pad_with_value(image, borders_for(windows, image), fill)


def is_same_padding(windows: Sequence[Window], image: tf.Tensor) -> bool:
    """Whether there is padding, and a stock kernel can do it without a pass of its own."""
    pairs = list(zip(windows, spatial_sizes(image), strict=True))
    return any(any(w.borders(length)) for w, length in pairs) and all(w.is_same_padding(length) for w, length in pairs)


def pooled_by(pool: StockPool, image: tf.Tensor, windows: Sequence[Window], padding: str) -> tf.Tensor:
    """Pool one to three axes with the two-dimensional kernel, the only one that LiteRT has.

    With "EXPLICIT" padding, the kernel gets the windows' own borders.
    """
    if len(windows) == 1:
        return tf.squeeze(pooled_by(pool, tf.expand_dims(image, 1), [Window(1, 1), *windows], padding), 1)
    if len(windows) == 2:
        sizes, strides = [window.size for window in windows], [window.stride for window in windows]
        if padding != "EXPLICIT":
            return pool(image, sizes, strides, padding)
        return pool(image, sizes, strides, [(0, 0), *borders_for(windows, image).values(), (0, 0)])

    batch, depth, *plane, channels = sizes_of(image)
    planes = pooled_by(pool, reshape(image, [product([batch, depth]), *plane, channels]), windows[1:], padding)
    plane = spatial_sizes(planes)
    stacked = reshape(planes, [batch, depth, product(plane), channels])
    pooled = pooled_by(pool, stacked, [windows[0], Window(1, 1)], padding)
    return reshape(pooled, [batch, spatial_sizes(pooled)[0], *plane, channels])


def equal_windows(lengths: Sequence[Size], counts: Sequence[Size]) -> list[Window] | None:
    """Sliding windows in place of adaptive ones, if each axis is known to divide evenly."""
    pairs = list(zip(lengths, counts, strict=True))
    if known(*lengths, *counts) and all(count > 0 and length % count == 0 for length, count in pairs):
        return [Window(length // count, length // count) for length, count in pairs]
    return None


def adaptive_windows(length: Size, count: Size) -> tuple[tf.Tensor, tf.Tensor]:
    """For each of `count` adaptive windows, a row of positions from its start on, and the position that ends it.

    All rows are as long as the longest window can be, so some reach past the end of theirs.
    """
    divisor = count if known(count) and count > 0 else tf.maximum(count, 1)
    starts, _ = multiply_divide(tf.range(count), length, divisor)
    stops, rest = multiply_divide(tf.range(count) + 1, length, divisor)
    longest = minimum(ceil_divide(length, divisor) + 1, length)
    return tf.expand_dims(starts, 1) + tf.range(longest), tf.expand_dims(stops + tf.minimum(rest, 1), 1)
