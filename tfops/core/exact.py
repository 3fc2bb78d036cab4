"""Arithmetic to the last bit, for results that are rounded to whole numbers or compared.

Optimisers multiply by a constant's reciprocal, merge constants and fuse a product with a sum, and each runtime has its
own logarithm. So 82 / 41 may come out just below 2. All here is written in the float32 that every runtime has.
"""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfops.core.primitives import around, cut, reshape
from tfops.core.sizes import ceil_divide, known, sizes_of
from tfops.core.target import current_target

_BLOCK = 1024
"""The error of a running sum grows with its length, so a longer one is taken in blocks."""


def rounded_here(x: tf.Tensor) -> tf.Tensor:
    """`x` behind a node that no optimiser looks through, so that the op before it is not merged with the next."""
    return tf.where(tf.equal(x, x), x, tf.constant(math.nan, x.dtype)) if x.dtype.is_floating else x


def divide(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """`x / y` as one true division. Each operand is made to depend on the other where it could be a constant."""
    if not x.dtype.is_floating:
        return x / y
    if tf.is_symbolic_tensor(x) and x.op.type == "Const":
        return rounded_here(tf.where(tf.equal(y, y), x, y) / y)
    return rounded_here(x / tf.where(tf.equal(x, x), y, x))


def square_root(x: tf.Tensor) -> tf.Tensor:
    """Counted from the nearest whole number, by `root - whole = (x - whole**2) / (root + whole)`."""
    root = tf.sqrt(x)
    whole = tf.maximum(tf.round(root), 1)
    return _with_value(root, root > 0.75, whole + rounded_here((x - rounded_here(whole * whole)) / (root + whole)))


def whole_if_near(x: tf.Tensor, where: tf.Tensor | bool = True) -> tf.Tensor:
    """For a kernel that is a few units in the last place off, where the right result may be a whole number."""
    whole = tf.round(x)
    margin = 4 * float(np.finfo(x.dtype.as_numpy_dtype).eps)
    return _with_value(x, (tf.abs(x - whole) <= margin * tf.abs(x)) & where, whole)


def _with_value(x: tf.Tensor, where: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """`value` there, which lies next to `x`, with the gradient of `x`."""
    if not current_target().needs_gradients:
        return tf.where(where & (tf.abs(value) < math.inf), value, x)
    return x - tf.stop_gradient(tf.where(where & (tf.abs(value) < math.inf), x - value, tf.zeros([], x.dtype)))


def logarithm(x: tf.Tensor, base: float) -> tf.Tensor:
    """That of the nearest power of 2 or 10 is looked up. What the runtime adds to it is too small to spoil it."""
    limits, radix = np.finfo(x.dtype.as_numpy_dtype), 10 if base == 10 else 2
    most = int(-math.log(limits.tiny, radix))
    exponents = np.arange(-most, most + 1)
    powers = np.array([float(f"1e{n}") if radix == 10 else 2.0**n for n in exponents.tolist()], limits.dtype)
    logarithms = exponents * (np.log(np.longdouble(2)) if base == math.e else np.longdouble(1))
    leading = logarithms.astype(limits.dtype)
    trailing = (logarithms - leading).astype(limits.dtype)

    rough = tf.stop_gradient(tf.math.log(x)) / math.log(radix)
    nearest = tf.where(tf.abs(rough) < math.inf, tf.round(rough), tf.zeros([], x.dtype))
    position = tf.cast(tf.minimum(tf.maximum(nearest, -most), most), tf.int32) + most
    rest = tf.math.log(divide(x, tf.gather(powers, position))) / math.log(base)
    if base == math.e:
        rest = rounded_here(rest + tf.gather(trailing, position))
    return tf.gather(leading, position) + rest


def running_sum(x: tf.Tensor, axis: int) -> tf.Tensor:
    """As accurate as PyTorch's, which adds in float64.

    Two neighbouring sums differ by the term between them, less what rounding lost. Those losses are added up too.
    """
    sizes = sizes_of(x)
    rows = reshape(x, around(sizes, axis))
    outer, length, inner = sizes_of(rows)
    add_up: Callable[[tf.Tensor], tf.Tensor] = _in_blocks
    if known(length) and length <= _BLOCK:
        add_up = _plainly
    sums = add_up(rows)
    before = cut(tf.concat([tf.zeros([outer, 1, inner], x.dtype), sums], 1), 1, 0, length)
    # Knuth's two-sum: `step + error` is `sums - before` exactly.
    step = sums - before
    taken = sums - step
    error = (sums - (step + taken)) + (taken - before)
    lost = (rows - step) - error
    lost = tf.where(tf.abs(lost) < math.inf, lost, tf.zeros([], x.dtype))
    return reshape(sums + tf.stop_gradient(add_up(lost)), sizes)


def _plainly(rows: tf.Tensor) -> tf.Tensor:
    return tf.cumsum(rows, 1)


def _in_blocks(rows: tf.Tensor) -> tf.Tensor:
    outer, length, inner = sizes_of(rows)
    count = ceil_divide(length, _BLOCK)
    width = ceil_divide(length, count if known(count) else tf.maximum(count, 1))
    padded = tf.concat([rows, tf.zeros([outer, count * width - length, inner], rows.dtype)], 1)
    blocks = reshape(padded, [outer, count, width, inner])
    starts = tf.cumsum(tf.reduce_sum(blocks, 2, keepdims=True), 1, exclusive=True)
    return cut(reshape(tf.cumsum(blocks, 2) + starts, [outer, count * width, inner]), 1, 0, length)
