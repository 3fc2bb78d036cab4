"""A complex tensor as two real ones, and its arithmetic."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf


@dataclass(frozen=True)
class Pair:
    """The parts have the same shape. Nodes that turn out to be unused are dropped, so a part may be made in vain."""

    real: tf.Tensor
    imag: tf.Tensor
    is_real: bool = False
    """Whether the imaginary part is known to be zero."""

    @classmethod
    def of_real(cls, real: tf.Tensor) -> "Pair":
        return cls(real, tf.raw_ops.ZerosLike(x=real), is_real=True)

    @classmethod
    def constant(cls, values: Any, dtype: tf.DType) -> "Pair":
        """`dtype` is that of a part."""
        return cls(
            tf.constant(np.real(values), dtype), tf.constant(np.imag(values), dtype), not np.any(np.imag(values))
        )

    @classmethod
    def unpacked(cls, packed: tf.Tensor) -> "Pair":
        return cls(*tf.unstack(packed, 2, _axis(packed.shape.rank, -1)))

    def packed(self) -> tf.Tensor:
        """One tensor, with the parts along a last axis of size 2."""
        return tf.stack([self.real, self.imag], _axis(self.real.shape.rank, 0))

    @property
    def dtype(self) -> tf.DType:
        return self.real.dtype

    def map(self, linear: Callable[[tf.Tensor], tf.Tensor]) -> "Pair":
        return Pair(linear(self.real), linear(self.imag), self.is_real)

    def conjugate(self) -> "Pair":
        return Pair(self.real, -self.imag, self.is_real)

    def swapped(self) -> "Pair":
        return Pair(self.imag, self.real)

    def __mul__(self, other: "Pair") -> "Pair":
        """With no shortcut for a real factor, since the sign of a zero decides between the angles pi and -pi."""
        return Pair(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)

    def __truediv__(self, other: "Pair") -> "Pair":
        """By Smith's method, which squares nothing and so does not overflow."""
        if other.is_real:
            return self.map(lambda part: part / other.real)
        is_flat, one = tf.abs(other.real) >= tf.abs(other.imag), tf.ones([], self.dtype)
        larger, smaller = tf.where(is_flat, other.real, other.imag), tf.where(is_flat, other.imag, other.real)
        ratio = smaller / nonzero(larger)
        direction = Pair(tf.where(is_flat, one, ratio), -tf.where(is_flat, ratio, one))
        divisor = larger + smaller * ratio
        return (self * direction).map(lambda part: part / divisor)


def packed_shape(shape: tf.TensorShape) -> tf.TensorShape:
    return shape.concatenate([2])


def bilinear(product: Callable[[tf.Tensor, tf.Tensor], tf.Tensor], a: Pair, b: Pair) -> Pair:
    """A costly product of real tensors, such as that of matrices, for complex ones."""
    if a.is_real:
        return b.map(lambda part: product(a.real, part))
    if b.is_real:
        return a.map(lambda part: product(part, b.real))
    return Pair(product(a.real, b.real) - product(a.imag, b.imag), product(a.real, b.imag) + product(a.imag, b.real))


def nonzero(x: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.equal(x, 0), tf.ones([], x.dtype), x)


def _axis(rank: int | None, offset: int) -> int:
    """Converters are surer of an axis that counts from the front."""
    return -1 if rank is None else rank + offset
