"""`Image`, and what to say of a picture in the wrong form."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfops.base.arrays import Array, to_numpy

_USUAL_SCALE = 1 / 255
_MOST_CHANNELS = 4


class Image:
    """Marks an input of `from_torch` or `convert` as a picture, so that the result takes a camera's frame as it is.

    The result resizes the pixels to `size`, computes `(pixels * scale - mean) / std`, and hands that to the module
    channels-first. Further examples and calibration examples are plain arrays of pixels.

    Args:
        example: Pixels as `[batch, height, width, channels]`, usually uint8.
        mean: One number, or one for each channel.
        std: Likewise.
        scale: What a pixel is multiplied by first.
        size: The `(height, width)` that the module is to get, or one number for both. The resizing is bilinear, as by
            `interpolate` with `align_corners=False` and `antialias=False`.

    >>> frame = np.full((1, 4, 6, 3), 255, np.uint8)
    >>> model = tfops.from_torch(lambda x: x.mean((2, 3)), tfops.Image(frame, mean=0.5, std=0.25))
    >>> model(frame).numpy().tolist()
    [[2.0, 2.0, 2.0]]
    """

    __module__ = "tfops"

    def __init__(
        self,
        example: Any,
        mean: float | Sequence[float] = 0.0,
        std: float | Sequence[float] = 1.0,
        scale: float = _USUAL_SCALE,
        size: int | Sequence[int] | None = None,
    ) -> None:
        if not (isinstance(scale, numbers.Real) and math.isfinite(scale) and scale):
            raise ValueError(f"Image: scale must be a finite number other than 0, got {scale!r}")
        self.scale: float = float(scale)
        self.size: tuple[int, int] | None = _read_size(size)
        self.given: Any = example
        self.example: Array = self.read(example, "Image: the example")
        self.mean: Array = self._by_channel("mean", mean)
        self.std: Array = self._by_channel("std", std)
        if not self.std.all():
            raise ValueError(f"Image: std must not be 0, got {std!r}")

    def read(self, pixels: Any, name: str) -> Array:
        """As an array. It raises for one that is plainly not what a camera gives."""
        array = to_numpy(pixels)
        shape = list(array.shape)
        if array.dtype.kind not in "iuf":
            raise TypeError(f"{name} must be an array of pixels, got {type(pixels).__name__} of {array.dtype}")
        if array.ndim != 4:
            advice = {3: "; add a batch axis, as in frame[None]", 2: "; add axes, as in frame[None, :, :, None]"}
            problem = f"{name} must be [batch, height, width, channels], got shape {shape}"
            is_first = array.ndim == 3 and shape[0] <= _MOST_CHANNELS < shape[2]
            raise ValueError(problem + (", which looks channels-first" * is_first) + advice.get(array.ndim, ""))
        if shape[1] <= _MOST_CHANNELS < shape[3]:
            raise ValueError(f"{name} has shape {shape}, {_LOOKS_CHANNELS_FIRST}")
        is_float = array.dtype.kind == "f" and array.size
        if is_float and self.scale == _USUAL_SCALE and (array.min() < 0 or array.max() <= 1):
            raise ValueError(
                f"{name} is a float image from {array.min():.3g} to {array.max():.3g}, which looks scaled or "
                "normalised already. Give the uint8 pixels, or say what to multiply these by, such as scale=1"
            )
        return array.astype(np.float32) if array.dtype == np.float64 else array

    def _by_channel(self, name: str, given: Any) -> Array:
        values, channels = to_numpy(given).astype(np.float64).ravel(), self.example.shape[-1]
        if values.size not in (1, channels) or not np.isfinite(values).all():
            problem = f"one finite number, or one for each of the example's {channels} channels"
            hint = f"; it has shape {list(self.example.shape)}, {_LOOKS_CHANNELS_FIRST}"
            raise ValueError(
                f"Image: {name} must be {problem}, got {given!r}{hint * (values.size == self.example.shape[1])}"
            )
        return values


_LOOKS_CHANNELS_FIRST = (
    "which looks channels-first. Pixels are [batch, height, width, channels]: transpose them by (0, 2, 3, 1)"
)


def _read_size(size: Any) -> tuple[int, int] | None:
    if size is None:
        return None
    sizes = tuple(size) if isinstance(size, Sequence) else (size, size)
    if len(sizes) != 2 or not all(isinstance(one, int | np.integer) and one > 0 for one in sizes):
        raise ValueError(f"Image: size must be (height, width) or one whole number above 0, got {size!r}")
    return int(sizes[0]), int(sizes[1])


def hint_for_pixels(dtype: str, shape: Sequence[int | None], given_dtype: str, given: Sequence[int | None]) -> str:
    """The end of a message about an input that does not fit, if that seems to be a picture in the module's form."""
    if len(shape) != 4 or len(given) != 4:
        return ""
    hints = []
    if dtype == "uint8" and "float" in given_dtype:
        hints.append("It takes pixels from 0 to 255 and prepares them itself, so do not give it a float image")
    if shape[3] is not None and given[1] == shape[3] != given[3]:
        hints.append(f"It got shape {list(given)}, {_LOOKS_CHANNELS_FIRST}")
    return "".join(f". {hint}" for hint in hints)
