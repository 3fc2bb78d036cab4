"""Fourier transforms."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from tfops.core.sizes import Size, product, size_of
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


@lowering("aten._fft_r2c.default")
def real_fft(x: Compared, dims: Sequence[int], normalization: int, onesided: bool) -> tf.Tensor:
    if not onesided:
        return complex_fft(tf.complex(x, tf.zeros_like(x)), dims, normalization, True)
    spectrum = _along_each(tf.signal.fft, on_last_axis(tf.signal.rfft, x, dims[-1]), dims[:-1])
    return _normalized(spectrum, product(size_of(x, dim) for dim in dims), _EXPONENTS[normalization])


@lowering("aten._fft_c2r.default")
def inverse_real_fft(x: Compared, dims: Sequence[int], normalization: int, length: Size) -> tf.Tensor:
    spectrum = _along_each(tf.signal.ifft, x, dims[:-1])
    signal = on_last_axis(lambda rows: tf.signal.irfft(rows, [length]), spectrum, dims[-1])
    return _normalized(signal, product(size_of(signal, dim) for dim in dims), _EXPONENTS[normalization] - 1)


@lowering("aten.unfold_backward.default")
def overlap_add(frames: Operand, sizes: Sequence[Size], dim: int, width: Size, step: Size) -> tf.Tensor:
    """What `istft` joins its frames with."""
    if not sizes:
        return tf.reduce_sum(frames)
    axis = dim % len(sizes)
    rows = moved(moved(frames, -1, 0), axis + 1, 0)
    positions = tf.expand_dims(tf.range(size_of(rows, 0)) * step, 1) + tf.range(width)
    return moved(tf.math.unsorted_segment_sum(rows, positions, sizes[axis]), 0, axis)
