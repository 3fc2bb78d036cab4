"""The one rule for an input of another dtype: it is cast if that changes no value. Only floats may ever round."""

import warnings
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array, as_array, to_numpy


def cast_array(value: Any, dtype: tf.DType) -> Array | None:
    """`value` as an array of `dtype`, or None if that would change it. Python numbers may round, as in TensorFlow."""
    array, target = as_array(value), np.dtype(dtype.as_numpy_dtype)
    if not array.size and not hasattr(value, "dtype"):
        return array.astype(target)
    if "O" in (array.dtype.kind, target.kind):
        is_text = array.dtype == target and all(isinstance(item, bytes) for item in array.flat)
        return array if is_text else None
    if array.dtype == target:
        return array
    if array.dtype == f"V{target.itemsize}" and dtype == tf.bfloat16:  # How NumPy saves bfloat16.
        return array.view(target)
    if array.dtype.kind in "Mm" or array.dtype.type is np.void:
        return None
    with warnings.catch_warnings(action="ignore"):
        converted = array.astype(target)
        # Both ways, since a negative number survives the round trip through an unsigned type.
        same = (converted.astype(array.dtype) == array) & (converted.astype(complex) == array.astype(complex))
    may_round = not hasattr(value, "dtype") and (dtype.is_floating or dtype.is_complex) and array.dtype.kind in "fiu"
    if may_round:
        return converted
    both_nan = (array != array) & (converted != converted)
    return converted if np.all(same | both_nan) else None


def round_array(value: Any, dtype: tf.DType) -> Array | None:
    """Floats as the coarser floats of `dtype`. None if they are no floats, or if one would overflow."""
    array = as_array(value)
    if not ((array.dtype.kind == "f" and dtype.is_floating) or (array.dtype.kind in "fc" and dtype.is_complex)):
        return None
    with np.errstate(over="ignore"):
        coarser = array.astype(dtype.as_numpy_dtype)
    return coarser if np.array_equal(np.isfinite(coarser), np.isfinite(array)) else None


def cast_tensor(value: Any, dtype: tf.DType, *, may_round: bool) -> tf.Tensor:
    """An input of a model, in `dtype` if the rule allows it, and else in its own.

    A traced model never sees its inputs' values. So all but Python's own numbers are judged by their dtype alone.
    """
    if not hasattr(value, "dtype") and (array := cast_array(value, dtype)) is not None:
        return tf.constant(array, dtype)
    is_native = tf.is_tensor(value) or isinstance(value, keras.Variable | np.ndarray)
    tensor = tf.convert_to_tensor(value if is_native else to_numpy(value))
    own = tensor.dtype
    are_floats = (own.is_floating and dtype.is_floating) or (own.is_complex and dtype.is_complex)
    is_wider = (
        (own.is_integer or own.is_bool) and dtype.is_integer and np.can_cast(own.as_numpy_dtype, dtype.as_numpy_dtype)
    )
    return tf.cast(tensor, dtype) if is_wider or (are_floats and (may_round or own.size < dtype.size)) else tensor
