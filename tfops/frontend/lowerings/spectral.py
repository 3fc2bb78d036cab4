"""Fourier transforms."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfops import ops
from tfops.core.sizes import Size, product, size_of
from tfops.core.spatial import framing
from tfops.core.spatial.borders import pad_with_value
from tfops.frontend.execute.promotion import Compared, Operand
from tfops.frontend.execute.registry import lowering
from tfops.frontend.lowerings.axes import moved, on_last_axis

# The result is divided by the number of points to this power, for each of PyTorch's kinds of normalisation.
_EXPONENTS = (0, 0.5, 1)


def _normalized(x: tf.Tensor, points: Size, exponent: float) -> tf.Tensor:
    return x * tf.cast(tf.cast(points, x.dtype.real_dtype) ** -exponent, x.dtype) if exponent else x


def _along_each(transform: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor, dims: Sequence[int]) -> tf.Tensor:
    for dim in dims:
        x = on_last_axis(transform, x, dim)
    return x


@lowering("aten._fft_c2c.default")
def complex_fft(x: Operand, dims: Sequence[int], normalization: int, forward: bool) -> tf.Tensor:
    points = product(size_of(x, dim) for dim in dims)
    # TensorFlow's inverse has divided by the number of points already.
    exponent = _EXPONENTS[normalization] - (0 if forward else 1)
    return _normalized(_along_each(tf.signal.fft if forward else tf.signal.ifft, x, dims), points, exponent)


@lowering("aten._fft_r2c.default", asks=["dtype"])
def real_fft(x: Compared, dims: Sequence[int], normalization: int, onesided: bool, *, dtype: tf.DType) -> tf.Tensor:
    transform = tf.signal.rfft if onesided else lambda rows: tf.signal.fft(tf.cast(rows, dtype))
    spectrum = _along_each(tf.signal.fft, on_last_axis(transform, x, dims[-1]), dims[:-1])
    return _normalized(spectrum, product(size_of(x, dim) for dim in dims), _EXPONENTS[normalization])


@lowering("aten._fft_c2r.default")
def inverse_real_fft(x: Compared, dims: Sequence[int], normalization: int, length: Size) -> tf.Tensor:
    spectrum = _along_each(tf.signal.ifft, x, dims[:-1])
    signal = on_last_axis(lambda rows: tf.signal.irfft(rows, [length]), spectrum, dims[-1])
    return _normalized(signal, product(size_of(signal, dim) for dim in dims), _EXPONENTS[normalization] - 1)


@lowering("aten.stft.default")
def stft(
    x: tf.Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: tf.Tensor | None = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> tf.Tensor:
    """`torch.stft` has padded the signal already."""
    return ops.stft(
        x,
        n_fft,
        hop_length,
        win_length,
        window,
        False,
        "constant",
        normalized,
        onesided,
        return_complex,
        align_to_window,
    )


@lowering("aten.istft.default")
def istft(*arguments: Any) -> tf.Tensor:
    return ops.istft(*arguments)


@lowering("aten.unfold_backward.default")
def overlap_add(frames: Operand, sizes: Sequence[Size], dim: int, _width: Size, step: Size) -> tf.Tensor:
    if not sizes:
        return tf.reduce_sum(frames)
    axis = dim % len(sizes)
    sums = framing.overlap_add(moved(frames, axis, -2), step)
    uncovered = {len(sizes) - 1: (0, sizes[axis] - size_of(sums, -1))}
    return moved(pad_with_value(sums, uncovered), -1, axis)
