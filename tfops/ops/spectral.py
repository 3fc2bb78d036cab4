"""The short-time Fourier transform and its inverse."""

import math

import tensorflow as tf

from tfops.core.arguments import read_int, read_size
from tfops.core.checks import check, checked
from tfops.core.dtypes import promoted
from tfops.core.primitives import broadcast, cut, reshape, transposed
from tfops.core.sizes import Size, all_of, equal, known, maximum, minimum, size_of, sizes_of
from tfops.core.spatial import borders
from tfops.core.spatial.framing import frames_of, overlap_add
from tfops.ops.complex_views import view_as_real
from tfops.ops.composite import builtin
from tfops.ops.composite.masks import dropped
from tfops.ops.composite.roles import Data, Fill, OptionalAmount
from tfops.ops.padding import pad

_DTYPES = (tf.float32, tf.float64, tf.complex64, tf.complex128)
_PAD_MODES = ("constant", "reflect", "replicate", "circular")
_LEAST_ENVELOPE = 1e-11
"""PyTorch refuses to divide by less."""


@builtin(masks=dropped)
def stft(
    input: Data,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Fill = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> tf.Tensor:
    """The short-time Fourier transform as `torch.stft` gives it: `(frequencies, frames)`, after any batch axis.

    Args:
        input: A signal, or a batch of them, real or complex.
        n_fft: The length of a frame and of its transform.
        hop_length: The distance between frames; `n_fft // 4` by default.
        win_length: The length of the window, which lies in the middle of a frame; `n_fft` by default.
        window: A vector of `win_length` factors; ones by default.
        center: Whether to pad the signal, so that frame `t` has its middle at `t * hop_length`.
        pad_mode: How to pad it: "reflect", "constant", "replicate" or "circular".
        normalized: Whether to divide by the square root of `n_fft`.
        onesided: Whether to give only the first `n_fft // 2 + 1` frequencies. The default where all is real.
        return_complex: False gives the real and imaginary parts along a last axis. Required where all is real.
        align_to_window: Without `center`, whether the first window starts with the signal, and not the first frame.

    >>> tfops.stft([1.0, 2.0, 3.0, 4.0], 2, 2, center=False, return_complex=True).numpy().real.tolist()
    [[3.0, 7.0], [-1.0, -1.0]]
    """
    check(input.dtype in _DTYPES, "`input` must be float32, float64 or complex", TypeError)
    check(input.shape.rank in (1, 2), "`input` must have one or two axes")
    width, hop, window_length = _read_lengths(n_fft, hop_length, win_length)
    is_complex = input.dtype.is_complex or (window is not None and window.dtype.is_complex)
    check(return_complex is not None or is_complex, "`return_complex` must be given for a real input")
    check(not (onesided and is_complex), "`onesided` needs a real input and a real window")
    check(not center or align_to_window is None, "`align_to_window` may only be given without `center`")
    check(not center or pad_mode in _PAD_MODES, f"`pad_mode` must be one of {', '.join(_PAD_MODES)}")
    check(all_of(*(size > 0 for size in sizes_of(input)[:-1])), "`input` must hold at least one signal")

    signal = pad(input, [width // 2] * 2, pad_mode) if center else input
    check(size_of(signal, -1) >= width, "`n_fft` must not exceed the length of the signal")
    if align_to_window:
        signal = _centered(signal, width - window_length)
    frames = frames_of(signal, width, hop)
    if window is not None or window_length < width:
        frames = tf.multiply(*promoted([frames, _full_window(window, window_length, width, input.dtype)]))
    if normalized:
        frames *= width**-0.5
    if is_complex or not (onesided is None or onesided):
        spectra = tf.signal.fft(tf.cast(frames, _complex_dtype(frames.dtype)))
    else:
        spectra = tf.signal.rfft(frames, [width])
    spectra = _last_axes_swapped(spectra)
    return spectra if return_complex is None or return_complex else view_as_real(spectra)


@builtin(masks=dropped)
def istft(
    input: Data,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Fill = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: OptionalAmount = None,
    return_complex: bool = False,
) -> tf.Tensor:
    """The signal whose `stft` is nearest to the input, as `torch.istft` gives it.

    Args:
        input: Complex `(frequencies, frames)`, or a batch of them.
        n_fft: The length of a frame and of its transform.
        hop_length: The distance between frames; `n_fft // 4` by default.
        win_length: The length of the window, which lies in the middle of a frame; `n_fft` by default.
        window: A vector of `win_length` factors; ones by default. Together the windows must cover every sample.
        center: Whether the signal was padded, so that frame `t` has its middle at `t * hop_length`.
        normalized: Whether the transform was divided by the square root of `n_fft`.
        onesided: Whether the input has only the first `n_fft // 2 + 1` frequencies. By default its shape tells.
        length: The length to cut the signal to, or to fill it up to with zeros.
        return_complex: Whether the signal is complex.

    >>> tfops.istft([[3 + 0j, 7], [-1, -1]], 2, 2, center=False).numpy().tolist()
    [1.0, 2.0, 3.0, 4.0]
    """
    check(input.dtype.is_complex, "`input` must be complex", TypeError)
    check(input.shape.rank in (2, 3), "`input` must have two or three axes")
    width, hop, window_length = _read_lengths(n_fft, hop_length, win_length)
    check(hop <= window_length, "`hop_length` must not exceed the length of the window")
    *batch, frequencies, count = sizes_of(input)
    check(all_of(*(size > 0 for size in (*batch, count))), "`input` must not be empty")
    _check_frequencies(frequencies, width, onesided, return_complex)
    is_window_real = window is None or not window.dtype.is_complex
    check(return_complex or is_window_real, "a complex `window` needs `return_complex`", TypeError)

    spectra = _last_axes_swapped(input)
    if return_complex:
        frames = tf.signal.ifft(reshape(spectra, [*batch, count, width]))
    else:
        frames = tf.signal.irfft(cut(spectra, len(batch) + 1, 0, width // 2 + 1), [width])
    frames, weights = promoted([frames, _full_window(window, window_length, width, frames.dtype)])
    sums = overlap_add(frames * (weights * width**0.5 if normalized else weights), hop)
    envelope = overlap_add(broadcast(weights * weights, [count, width]), hop)

    start = width // 2 if center else 0
    covered = width + hop * (count - 1) - start
    wanted = covered - start if length is None else read_size(length, "length")
    check(wanted > 0, "`length` must be positive" if length is not None else "`input` has too few frames")
    kept = wanted if length is None else minimum(wanted, covered)
    signal = cut(sums, len(batch), start, kept) / _as_divisor(cut(envelope, 0, start, kept))
    if length is None:
        return signal
    padded = borders.pad_with_value(signal, {len(batch): (0, maximum(wanted - covered, 0))})
    return reshape(padded, [*batch, wanted])


def _read_lengths(n_fft: int, hop_length: int | None, win_length: int | None) -> tuple[int, int, int]:
    width = read_int(n_fft, "n_fft")
    hop = width // 4 if hop_length is None else read_int(hop_length, "hop_length")
    window_length = width if win_length is None else read_int(win_length, "win_length")
    check(width > 0, "`n_fft` must be positive")
    check(hop > 0, "`hop_length` must be positive")
    check(0 < window_length <= width, "`win_length` must lie between 1 and `n_fft`")
    return width, hop, window_length


def _check_frequencies(count: Size, width: int, onesided: bool | None, return_complex: bool) -> None:
    check(not (onesided and return_complex), "`onesided` gives a real signal, and so excludes `return_complex`")
    has_half, has_all = equal(count, width // 2 + 1), equal(count, width)
    if onesided:
        check(has_half, "with `onesided`, `input` must have `n_fft` // 2 + 1 frequencies")
    elif onesided is not None or return_complex:
        check(has_all, "for a transform with both sides, `input` must have `n_fft` frequencies")
    else:
        check(has_half | has_all, "`input` must have `n_fft` frequencies, or `n_fft` // 2 + 1")


def _full_window(window: tf.Tensor | None, length: int, width: int, dtype: tf.DType) -> tf.Tensor:
    if window is None:
        return _centered(tf.ones([length], dtype), width - length)
    check(window.shape.rank == 1 and equal(size_of(window, 0), length), "`window` must be a vector of `win_length`")
    return _centered(reshape(window, [length]), width - length)


def _centered(x: tf.Tensor, zeros: int) -> tf.Tensor:
    return borders.pad_with_value(x, {x.shape.rank - 1: (zeros // 2, math.ceil(zeros / 2))})


def _as_divisor(envelope: tf.Tensor) -> tf.Tensor:
    has_gap = tf.reduce_min(tf.abs(envelope)) < _LEAST_ENVELOPE
    zero = checked(0, tf.logical_not(has_gap), "the copies of `window` must cover every sample with more than zero")
    return envelope if known(zero) else envelope + tf.cast(tf.cast(zero, tf.float32), envelope.dtype)


def _last_axes_swapped(x: tf.Tensor) -> tf.Tensor:
    return transposed(x, [0, 2, 1] if x.shape.rank == 3 else [1, 0])


def _complex_dtype(dtype: tf.DType) -> tf.DType:
    return tf.complex128 if dtype.real_dtype == tf.float64 else tf.complex64
