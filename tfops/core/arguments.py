"""Reading the arguments of an op: tensors, axes, sizes and indices, each checked as it is read."""

import numbers
import operator
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfops.core import ranges
from tfops.core.checks import MAX_SIZE, check, fail, trusts_sizes
from tfops.core.sizes import Condition, Size, all_of, known
from tfops.core.target import replaceable

TensorLike: TypeAlias = Any
"""A tensor, a `KerasTensor`, or whatever `tf.convert_to_tensor` takes."""
Integer: TypeAlias = int | np.integer[Any] | tf.Tensor
Integers: TypeAlias = Integer | Sequence[Integer] | npt.NDArray[np.integer[Any]]

Ints: TypeAlias = int | Sequence[int]
"""One plain integer for all spatial axes, or one for each."""
DataFormat: TypeAlias = Literal["channels_first", "channels_last"]


def as_array(value: Any) -> npt.NDArray[Any]:
    """`np.asarray`, which by itself would cut the zeros off the end of a string."""
    return np.asarray(value, object if isinstance(value, str | bytes) else None)


def read_tensor(value: Any, name: str) -> tf.Tensor:
    try:
        tensor = tf.convert_to_tensor(value)
    except (TypeError, ValueError) as error:
        fail(f"`{name}` is not a dense tensor ({error})", TypeError)
    if tensor.shape.rank is None:
        fail(f"the rank of `{name}` must be known; state it with set_shape([None, ...])")
    return tensor


def read_tensors(values: Any, name: str) -> list[tf.Tensor]:
    if not isinstance(values, Sequence):
        fail(f"`{name}` must be a list or tuple of tensors", TypeError)
    check(len(values) > 0, f"`{name}` must hold at least one tensor")
    return [read_tensor(value, name) for value in values]


def read_fill(value: Any, name: str, dtype: tf.DType) -> tf.Tensor:
    """A scalar in `dtype`. As in PyTorch, a fraction is cut off and a value out of range is refused."""
    if tf.is_tensor(value) or np.ndim(value) > 0:
        return read_tensor(value, name)
    value = as_array(value).item()
    if isinstance(value, complex) and not dtype.is_complex and value.imag == 0:
        value = value.real
    check(_can_hold(dtype, value), f"`{name}` cannot be stored as {dtype.name}", TypeError)
    if dtype.is_integer:
        check(dtype.min <= value <= dtype.max, f"`{name}` is out of range for {dtype.name}")
        return tf.constant(int(value), dtype)
    if dtype.is_floating or dtype.is_complex:
        overflows = (float(dtype.real_dtype.max) < abs(part) < np.inf for part in (value.real, value.imag))
        check(not any(overflows), f"`{name}` is out of range for {dtype.name}")
    # PyTorch rounds to half precision by way of float32.
    return tf.constant(np.array(np.float32(value) if dtype.size == 2 else value, dtype.as_numpy_dtype), dtype)


def read_int(value: Any, name: str) -> int:
    """An integer that shapes the graph itself."""
    static = tf.get_static_value(value)
    if static is None and tf.is_tensor(value):
        fail(f"`{name}` must be known while tracing", TypeError)
    if not _is_integer(static) or np.ndim(static) > 0:
        fail(f"`{name}` must be an integer", TypeError)
    return operator.index(static)


def read_float(value: Any, name: str) -> float:
    """A real number that shapes the graph itself."""
    static = tf.get_static_value(value)
    if static is None and tf.is_tensor(value):
        fail(f"`{name}` must be known while tracing", TypeError)
    check(np.ndim(static) == 0 and np.asarray(static).dtype.kind in "iuf", f"`{name}` must be a number", TypeError)
    return float(static)


def read_ints(values: Any, name: str, count: int, *, least: int) -> list[int]:
    """One integer for each of `count` axes, or one for all. They shape the graph itself."""
    if tf.is_tensor(values):
        values = tf.get_static_value(values)
        check(values is not None, f"`{name}` must be known while tracing", TypeError)
    ints = [read_int(values, name)] * count if is_scalar(values) else [read_int(value, name) for value in values]
    check(len(ints) == count, f"`{name}` must be one integer or {count} of them")
    check(all(least <= number <= MAX_SIZE for number in ints), f"`{name}` must lie between {least} and {MAX_SIZE}")
    return ints


def read_axis(dim: Any, rank: int, name: str = "dim") -> int:
    axis = read_int(dim, name)
    allowed = f"from {-rank} to {rank - 1}" if rank else "an axis, and a scalar has none"
    check(-rank <= axis < rank, f"`{name}` must be {allowed}", IndexError)
    return axis % rank


def read_size(value: Any, name: str, *, is_data: bool = False) -> Size:
    """One integer. If it `is_data` and not a size, its range is checked under any policy."""
    check(is_scalar(value), f"`{name}` must be one integer", TypeError)
    if tf.is_tensor(value) and tf.get_static_value(value) is None:
        return _narrowed(read_tensor(value, name), name, is_data)
    size = read_int(value, name)
    check(abs(size) <= MAX_SIZE, f"`{name}` must not exceed {MAX_SIZE}")
    return size


def read_sizes(values: Any, name: str) -> list[Size]:
    if is_scalar(values) or isinstance(values, str):
        fail(f"`{name}` must be a list of integers", TypeError)
    if not tf.is_tensor(values):
        return [read_size(value, name) for value in values]
    vector = read_tensor(values, name)
    check(vector.shape.rank == 1, f"`{name}` must be a list of integers", TypeError)
    check(vector.shape[0] is not None, f"the length of `{name}` must be known while tracing")
    static = tf.get_static_value(vector, partial=True)
    static = [None] * vector.shape[0] if static is None else list(static)
    if all(size is not None for size in static):
        return read_sizes(static, name)
    dynamic = tf.unstack(_narrowed(vector, name))
    return [fed if size is None else read_size(size, name) for size, fed in zip(static, dynamic, strict=True)]


def read_spatial_sizes(values: Any, name: str, count: int) -> list[Size]:
    """One size for each of `count` axes, or one for all."""
    sizes = [read_size(values, name)] * count if is_scalar(values) else read_sizes(values, name)
    check(len(sizes) == count, f"`{name}` must be one integer or {count} of them")
    return sizes


def read_index(values: Any, name: str) -> tf.Tensor:
    """An int32 or int64 tensor. Python integers become int64, as in PyTorch."""
    if isinstance(values, Sequence) and any(map(tf.is_tensor, tf.nest.flatten(values))):
        values = tf.stack([tf.cast(read_index(value, name), tf.int64) for value in values])
    elif not tf.is_tensor(values):
        is_empty_list = np.size(values) == 0 and not hasattr(values, "dtype")  # NumPy would make floats of it.
        values = np.asarray(values, np.int64 if is_empty_list else None)
    index = read_tensor(values, name)
    check(index.dtype in (tf.int32, tf.int64), f"`{name}` must be int32 or int64", TypeError)
    return index


def within(values: tf.Tensor, low: int, high: Size) -> Condition:
    """Whether every one of the integers lies in `[low, high]`."""
    static = tf.get_static_value(values)
    if values.shape.num_elements() == 0:
        return True
    if static is not None:
        least, most = int(static.min()), int(static.max())
        return all_of(least >= low, most <= MAX_SIZE, min(most, MAX_SIZE) <= high)
    return all_of(tf.reduce_min(values) >= low, tf.reduce_max(values) <= tf.cast(high, values.dtype))


def are_indices(values: tf.Tensor, size: Size) -> Condition:
    """Whether every one of the integers addresses an axis of this size."""
    if tf.get_static_value(values) is not None or values.shape.num_elements() == 0:
        return within(values, 0, size - 1)
    if known(size) and ranges.is_within(values, 0, size - 1):
        return True
    return all_below(values, size if known(size) else tf.cast(size, values.dtype))


@replaceable
def all_below(values: tf.Tensor, limit: Size) -> Condition:
    """Whether all lie in `[0, limit)`."""
    return all_of(tf.reduce_min(values) >= 0, tf.reduce_max(values) < limit)


def is_channels_last(data_format: Any) -> bool:
    check(data_format in ("channels_first", "channels_last"), "`data_format` must be channels_first or channels_last")
    return bool(data_format == "channels_last")


def is_scalar(value: Any) -> bool:
    shape = getattr(value, "shape", None)
    if shape is None:
        return not isinstance(value, Sequence | tf.TensorShape)
    return not tf.TensorShape(shape).rank


def _can_hold(dtype: tf.DType, value: Any) -> bool:
    if dtype == tf.string:
        return isinstance(value, str | bytes)
    return isinstance(value, numbers.Complex if dtype.is_complex else numbers.Real)


def _is_integer(value: Any) -> bool:
    return not isinstance(value, bool) and (isinstance(value, int) or np.asarray(value).dtype.kind in "iu")


def _narrowed(values: tf.Tensor, name: str, is_data: bool = False) -> tf.Tensor:
    check(values.dtype.is_integer, f"`{name}` must hold integers", TypeError)
    if values.dtype.max > MAX_SIZE and (is_data or not trusts_sizes()):
        low = 0 if values.dtype.is_unsigned else -MAX_SIZE
        check(within(values, low, MAX_SIZE), f"`{name}` must not exceed {MAX_SIZE}", always=True)
    return tf.cast(values, tf.int32)
