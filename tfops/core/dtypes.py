"""PyTorch's rules for mixing dtypes."""

import functools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfops.core.checks import check, fail


def promoted(tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    dtype = functools.reduce(common_dtype, (tensor.dtype for tensor in tensors))
    return [tensor if tensor.dtype == dtype else converted(tensor, dtype) for tensor in tensors]


def converted(tensor: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    # PyTorch rounds to half precision by way of float32, and tf.cast lacks some direct pairs.
    by_way_of = tf.float32 if dtype.is_floating and dtype.size == 2 else dtype.real_dtype
    return tf.cast(tensor if tensor.dtype.is_complex else tf.cast(tensor, by_way_of), dtype)


def common_dtype(a: tf.DType, b: tf.DType) -> tf.DType:
    """PyTorch's rule. It is NumPy's, but that integers never widen a float."""
    if a == b:
        return a
    if all(dtype.is_bool or dtype.is_integer or dtype.is_floating or dtype.is_complex for dtype in (a, b)):
        inexact = [dtype for dtype in (a, b) if dtype.is_floating or dtype.is_complex]
        if len(inexact) == 1:
            return inexact[0]
        operands = (np.float32 if dtype == tf.bfloat16 else dtype.as_numpy_dtype for dtype in (a, b))
        common = tf.as_dtype(np.promote_types(*operands))
        if inexact or common.is_integer:
            return common
    fail(f"`tensors` mix {a.name} and {b.name}, which have no common dtype", TypeError)


def in_full_precision(tensor: tf.Tensor) -> tf.Tensor:
    """Half precision as float32, in which PyTorch does the arithmetic on it too."""
    return tf.cast(tensor, tf.float32) if tensor.dtype in (tf.float16, tf.bfloat16) else tensor


def check_floating(tensor: tf.Tensor, name: str = "input") -> None:
    check(tensor.dtype.is_floating, f"`{name}` must hold floating-point numbers", TypeError)


def check_real(tensor: tf.Tensor, name: str = "input") -> None:
    check(tensor.dtype.is_floating or tensor.dtype.is_integer, f"`{name}` must hold real numbers", TypeError)
