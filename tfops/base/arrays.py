"""NumPy arrays, which is how values pass between TensorFlow, PyTorch and the runtimes."""

import sys
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfops.base.errors import UnsupportedError
from tfops.base.graph_mode import evaluate, is_symbolic

Array: TypeAlias = npt.NDArray[Any]


def as_array(value: Any) -> Array:
    """A tensor, array or scalar as an array. Strings become objects that hold bytes, as in TensorFlow."""
    if is_symbolic(value):
        value = evaluate(value)
    if isinstance(value, tf.Tensor) and value.dtype == tf.bfloat16:  # NumPy cannot ask a scalar one for an array.
        value = value.numpy()
    array = np.asarray(value, dtype=object if isinstance(value, bytes | str) else None)
    if array.dtype.kind not in "OSU":
        return array
    items = [item.encode() if isinstance(item, str) else item for item in array.ravel().tolist()]
    return np.array(items, dtype=object).reshape(array.shape)


def as_text(array: Array) -> Array:
    """Strings as `str` objects, for runtimes that take no bytes. Other arrays stay as they are."""
    if array.dtype != object:
        return array
    try:
        return np.array([item.decode() for item in array.flat], dtype=object).reshape(array.shape)
    except UnicodeDecodeError:
        raise UnsupportedError("it takes only strings that are valid UTF-8") from None


Arrays: TypeAlias = Mapping[str, Array]


def is_inexact(array: Array) -> bool:
    return array.dtype.kind not in "biuO" and "int" not in array.dtype.name


def widened(array: Array) -> Array:
    """Half-precision floats as float32, in which NumPy is fast and their differences are exact."""
    return array if array.dtype.itemsize >= 4 else array.astype(np.float32)


def has_nan_or_overflow(array: Array) -> bool:
    """Minus infinity does not count: it is how masked scores are written."""
    if not is_inexact(array):
        return False
    values = widened(array)
    return bool(np.any(np.isnan(values) | (values.real == np.inf)))


def to_torch(array: Array) -> Any:
    """A copy, so that a module that works in place cannot change what the runtimes are fed."""
    torch = sys.modules["torch"]
    if array.dtype == tf.bfloat16.as_numpy_dtype:
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(array.copy())


def to_numpy(value: Any) -> Array:
    """A copy, since the value may be a buffer that the reference's next call changes."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return as_array(value).copy()
    if value.dtype == torch.bfloat16:
        return value.detach().view(torch.int16).numpy(force=True).view(tf.bfloat16.as_numpy_dtype).copy()
    return value.numpy(force=True).copy()
