"""Fourier transforms of any length, by products with small matrices.

A length is split into factors, as Cooley and Tukey did, and each factor is one matrix product. A large prime, or a
length that is unknown until the file runs, becomes a convolution of a length that can be split, as Bluestein did.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfops.core import traps
from tfops.core.primitives import around
from tfops.core.sizes import (
    Size,
    ceil_divide,
    equal,
    known,
    maximum,
    product,
    replaced,
    shape_tensor,
    size_of,
    sizes_of,
    surely,
)
from tfops.targets.complex_numbers.pairs import Pair, bilinear

LONGEST_UNKNOWN = 2**23
"""Beyond this length, the arithmetic on positions would not fit in int32."""
_LARGEST_FACTOR = 31
"""LiteRT's quantiser leaves matrices of fewer than 1024 numbers alone."""
_LARGEST_PRIME = 127
"""Up to here one matrix is cheaper than a convolution."""


class _Stage(NamedTuple):
    factor: Size
    rest: Size
    """The product of the later factors."""
    matrix: Pair | None
    """None for a large prime."""
    twiddles: Pair | None
    """What the results are multiplied by, unless it is the last stage."""


def forward(z: Pair, axis: int, length: Size | None = None, *, is_halved: bool = False) -> Pair:
    """The transform of the axis, once that is cut or padded to `length`. The second half of it may be left out."""

    def transform(rows: Pair) -> Pair:
        points = size_of(rows.real, 1) if length is None else length
        return _spectra(
            rows if length is None else _resized(rows, length), points, points // 2 + 1 if is_halved else points
        )

    return _along(axis, z, transform)


def inverse(z: Pair, axis: int, length: Size | None = None) -> Pair:
    sums = forward(z.swapped(), axis, length).swapped()
    divisor = tf.cast(size_of(sums.real, axis), z.dtype)
    return sums.map(lambda part: part / divisor)


def real_inverse(z: Pair, length: Size) -> tf.Tensor:
    """Along the last axis, from the first half of the frequencies. Each also stands for its mirror image."""
    count = length // 2 + 1
    is_own_image = _is_own_image(count, length)
    weights = (2 - tf.cast(is_own_image, z.dtype)) / tf.cast(length, z.dtype)
    half = _resized(z, count)
    weighted = Pair(half.real * weights, tf.where(is_own_image, tf.zeros([], z.dtype), half.imag * -weights))
    return forward(weighted, z.real.shape.rank - 1, length).real


def _along(axis: int, z: Pair, transform: Callable[[Pair], Pair]) -> Pair:
    """Apply a function of a matrix's rows."""
    sizes = sizes_of(z.real)
    outer, length, inner = around(sizes, axis)
    rows = transform(_rearranged(z, [outer, length, inner], [0, 2, 1], [product([outer, inner]), length]))
    count = size_of(rows.real, 1)
    return _rearranged(rows, [outer, inner, count], [0, 2, 1], replaced(sizes, axis, count))


def _rearranged(z: Pair, before: Sequence[Size], order: Sequence[int], after: Sequence[Size]) -> Pair:
    """Reshape, transpose, and reshape again."""
    axes = [axis for axis, size in enumerate(before) if not surely(equal(size, 1))]
    order = [axes.index(axis) for axis in order if axis in axes]
    if order != sorted(order):
        z = _reshaped(z, [before[axis] for axis in axes]).map(lambda part: tf.transpose(part, order))
    return _reshaped(z, after)


def _reshaped(z: Pair, sizes: Sequence[Size]) -> Pair:
    shape = shape_tensor(sizes)
    return z.map(lambda part: tf.reshape(part, shape))


def _first(z: Pair, count: Size) -> Pair:
    """Along the last axis."""
    if surely(equal(size_of(z.real, -1), count)):
        return z
    sizes = shape_tensor([*sizes_of(z.real)[:-1], count])
    return z.map(lambda part: tf.slice(part, [0] * part.shape.rank, sizes))


def _resized(z: Pair, length: Size) -> Pair:
    return _first(_padded(z, maximum(length - size_of(z.real, -1), 0)), length)


def _padded(z: Pair, zeros: Size) -> Pair:
    if surely(equal(zeros, 0)):
        return z
    widths = tf.convert_to_tensor([*[(0, 0)] * (z.real.shape.rank - 1), (0, zeros)])
    return z.map(lambda part: tf.pad(part, widths))


def _spectra(rows: Pair, length: Size, count: Size) -> Pair:
    if known(length):
        spectra = _by_stages(rows, _stages(_factors(length), rows.dtype), count)
    else:
        spectra = _by_convolution(rows, length, count)
    if not rows.is_real:
        return spectra
    # Rounding, or just -0.0, would turn an angle of pi into -pi.
    return Pair(spectra.real, tf.where(_is_own_image(count, length), tf.zeros([], rows.dtype), spectra.imag))


def _is_own_image(count: Size, length: Size) -> tf.Tensor:
    """Which of the first frequencies are real for a real signal: zero, and half of the length."""
    twice = _positions(count) * 2
    return tf.equal(twice, 0) | tf.equal(twice, length)


def _factors(length: int) -> list[int]:
    """As few and as even as may be. Only primes exceed the largest factor."""
    divisors = [n for n in range(2, math.isqrt(length) + 1) if length % n == 0]
    if length <= _LARGEST_FACTOR or not divisors:
        return [length]
    even_share = length ** (1 / math.ceil(math.log(length, _LARGEST_FACTOR)))
    first = min([n for n in divisors if n <= _LARGEST_FACTOR] or divisors[:1], key=lambda n: abs(n - even_share))
    return [first, *_factors(length // first)]


def _stages(factors: Sequence[Size], dtype: tf.DType) -> list[_Stage]:
    matrices = {id(factor): _matrix(factor, dtype) for factor in factors}  # Unknown factors are all one tensor.
    stages = []
    for number, factor in enumerate(factors):
        rest = product(factors[number + 1 :])
        twiddles = None if surely(equal(rest, 1)) else _roots(_products(rest, factor), rest * factor, dtype)
        stages.append(_Stage(factor, rest, matrices[id(factor)], twiddles and _reshaped(twiddles, [rest, 1, factor])))
    return stages


def _matrix(length: Size, dtype: tf.DType) -> Pair | None:
    if known(length) and length > _LARGEST_PRIME:
        return None
    return _roots(_products(length, length) % length, length, dtype)


def _by_stages(z: Pair, stages: Sequence[_Stage], count: Size) -> Pair:
    """Positions are numbers with one digit for each factor. A stage turns the highest into a digit of the frequency."""
    batch = size_of(z.real, 0)
    older: Size = 1
    newest: Size = 1
    for factor, rest, matrix, twiddles in stages:
        lower = product([newest, older])
        z = _rearranged(
            z, [batch, factor, rest, older, newest], [0, 2, 4, 3, 1], [product([batch, rest, lower]), factor]
        )
        older, newest = lower, ceil_divide(count, lower) if twiddles is None and known(count, lower) else factor
        z = bilinear(tf.matmul, z, _first(matrix, newest)) if matrix else _by_convolution(z, factor, newest)
        if twiddles:
            z = _reshaped(z, [batch, rest, older, factor]) * twiddles
    return _first(_rearranged(z, [batch, older, newest], [0, 2, 1], [batch, product([newest, older])]), count)


def _by_convolution(rows: Pair, length: Size, count: Size) -> Pair:
    """As `2jk = j**2 + k**2 - (k - j)**2`, a transform is a convolution with a chirp, between two products with one."""
    if not known(length):
        is_in_range = (length > 0) & (length <= LONGEST_UNKNOWN)
        length += traps.value_trap(is_in_range, f"a Fourier transform takes 1 to {LONGEST_UNKNOWN} points")
    stages = _stages(_convenient_factors(2 * length - 1), rows.dtype)
    period = stages[0].factor * stages[0].rest
    chirp, response = _chirp(length, period, stages, rows.dtype)
    spectra = _by_stages(_padded(rows * chirp, period - length), stages, period) * response
    return _by_stages(spectra.swapped(), stages, count).swapped() * _first(chirp, count)


def _convenient_factors(least: Size) -> Sequence[Size]:
    """Those of a length that is at least this long, and not much longer."""
    if known(least):
        return next(factors for factors in map(_factors, itertools.count(least)) if max(factors) <= _LARGEST_FACTOR)
    cube_root = tf.exp(tf.math.log(tf.cast(least, tf.float32)) / 3)
    return [tf.cast(cube_root + 1.01, tf.int32)] * 3  # The hundredth is for rounding.


def _chirp(length: Size, period: Size, stages: Sequence[_Stage], dtype: tf.DType) -> tuple[Pair, Pair]:
    """The chirp, and the spectrum of its conjugate, divided as the inverse transform has to divide."""
    positions = _positions(period)
    if known(length):
        chirp = _exact_roots(np.minimum(positions, period - positions).astype(np.int64) ** 2, 2 * length)
        return Pair.constant(chirp[:length], dtype), Pair.constant(np.fft.fft(chirp.conj()) / period, dtype)
    roots = _roots(_squares(tf.minimum(positions, period - positions), 2 * length), 2 * length, dtype)
    row = _reshaped(roots.conjugate(), [1, period]).map(lambda part: part / tf.cast(period, dtype))
    return _first(roots, length), _by_stages(row, stages, period)


def _squares(numbers: tf.Tensor, modulus: tf.Tensor) -> tf.Tensor:
    """`numbers**2 % modulus`. One factor is taken six bits at a time, so that no product overflows."""
    heads = [numbers // 64**3, numbers // 64**2, numbers // 64, numbers]
    total = numbers * heads[0] % modulus
    for higher, head in itertools.pairwise(heads):
        total = (total * 64 + numbers * (head - higher * 64)) % modulus
    return total


def _roots(powers: Any, order: Size, dtype: tf.DType) -> Pair:
    """Powers, below `order`, of the first root of one that goes clockwise."""
    if known(order):
        return Pair.constant(_exact_roots(powers, order), dtype)
    nearest_to_zero = tf.where(powers * 2 > order, powers - order, powers)  # A smaller angle is rounded less.
    angles = tf.cast(nearest_to_zero, dtype) / tf.cast(order, dtype) * (-2 * math.pi)
    return Pair(tf.cos(angles), tf.sin(angles))


def _exact_roots(powers: Any, order: int) -> Any:
    """In double precision, and with true zeros on the axes."""
    return np.exp(-2j * np.pi * (powers % order) / order).round(15)


def _products(rows: Size, columns: Size) -> Any:
    if known(rows, columns):
        return np.outer(np.arange(rows), np.arange(columns))
    return tf.expand_dims(tf.range(rows), 1) * tf.range(columns)


def _positions(count: Size) -> Any:
    return np.arange(count, dtype=np.int32) if known(count) else tf.range(count)
