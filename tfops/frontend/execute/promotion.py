"""PyTorch's type promotion. A lowering declares it in the annotations of its parameters, and never casts for it."""

import enum
import functools
import inspect
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfops.core.dtypes import common_dtype, converted
from tfops.core.target import replaceable


class Promotion(enum.Enum):
    OPERAND = enum.auto()
    STORED = enum.auto()
    COMPARED = enum.auto()
    FACTOR = enum.auto()


Operand: TypeAlias = Annotated[tf.Tensor, Promotion.OPERAND]
"""In the result's dtype, widened for arithmetic: half precision to float32, and bool and small integers to int32."""
Stored: TypeAlias = Annotated[tf.Tensor, Promotion.STORED]
"""In exactly the result's dtype."""
Compared: TypeAlias = Annotated[tf.Tensor, Promotion.COMPARED]
"""In the dtype that all such parameters have in common, widened likewise. The result has another."""
Factor: TypeAlias = Annotated[tf.Tensor, Promotion.FACTOR]
"""An `Operand` of a matrix product or a convolution, which mixed precision computes in half precision."""


@dataclass(frozen=True)
class Scalar:
    """A Python number of the module's that is a tensor here, because it depends on a size or on data."""

    tensor: tf.Tensor


def read_promotions(function: Callable[..., Any]) -> dict[str, Promotion]:
    def find(annotation: Any) -> Promotion | None:
        if isinstance(annotation, Promotion):
            return annotation
        return next(filter(None, map(find, typing.get_args(annotation))), None)

    found = {name: find(parameter.annotation) for name, parameter in inspect.signature(function).parameters.items()}
    return {name: promotion for name, promotion in found.items() if promotion}


def promote(
    arguments: dict[str, Any], promotions: dict[str, Promotion], result: tf.DType, half: tf.DType | None
) -> dict[str, Any]:
    """The arguments as the lowering takes them. `half` is the compute dtype of mixed precision."""
    compared = [arguments.get(name) for name, promotion in promotions.items() if promotion is Promotion.COMPARED]

    def prepared(promotion: Promotion | None, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [prepared(promotion, item) for item in value]
        if promotion is None or value is None:
            return value.tensor if isinstance(value, Scalar) else value
        if promotion is Promotion.STORED:
            return as_dtype(value, result)
        if promotion is Promotion.FACTOR and half and result == tf.float32:
            return as_dtype(value, half)
        dtype = _result_type(compared) if promotion is Promotion.COMPARED else result
        # In arithmetic on half precision, PyTorch does not round a Python number first.
        keeps_precision = promotion is Promotion.OPERAND and dtype.is_floating and not tf.is_tensor(value)
        return as_dtype(value if keeps_precision else as_dtype(value, dtype), widened(dtype))

    return {name: prepared(promotions.get(name), value) for name, value in arguments.items()}


def widened(dtype: tf.DType) -> tf.DType:
    if dtype.size >= 4:
        return dtype
    return tf.float32 if dtype.is_floating else tf.int32


def as_dtype(value: Any, dtype: tf.DType) -> tf.Tensor:
    if isinstance(value, Scalar):
        value = value.tensor
    if not tf.is_tensor(value):
        with np.errstate(all="ignore"):
            return tf.constant(np.array(value).astype(dtype.as_numpy_dtype))
    if value.dtype == dtype:
        return value
    if dtype.is_bool:
        return tf.not_equal(value, tf.zeros([], value.dtype))
    if value.dtype.is_complex and not dtype.is_complex:
        value = tf.math.real(value)
    if value.dtype.is_floating and dtype.is_integer and dtype.size < 4:
        value = tf.cast(value, tf.int32)  # From here every runtime wraps around, as PyTorch does.
    return mask_as_floats(value, dtype) if value.dtype.is_bool and dtype.is_floating else converted(value, dtype)


@replaceable
def mask_as_floats(mask: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return converted(mask, dtype)


def _result_type(operands: Sequence[Any]) -> tf.DType:
    """`torch.result_type`: tensors with axes count first, then scalar tensors, then Python numbers.

    One that counts later matters only if it is of a higher kind, such as a float beside integers.
    """
    tensors = list(filter(tf.is_tensor, operands))
    groups = (
        [x.dtype for x in tensors if x.shape.rank],
        [x.dtype for x in tensors if not x.shape.rank],
        [_default_dtype(x) for x in operands if x is not None and not tf.is_tensor(x)],
    )
    dtype, *later = (functools.reduce(common_dtype, group) for group in groups if group)
    for other in later:
        if _kind(other) > _kind(dtype):
            dtype = common_dtype(dtype, other)
    return dtype


def _kind(dtype: tf.DType) -> int:
    """0 for bool, 1 for integers, 2 for floats and 3 for complex numbers."""
    return [dtype.is_bool, dtype.is_integer, dtype.is_floating, dtype.is_complex].index(True)


def _default_dtype(number: Any) -> tf.DType:
    dtype = number.tensor.dtype if isinstance(number, Scalar) else tf.as_dtype(np.array(number).dtype)
    return (tf.bool, tf.int64, tf.float32, tf.complex64)[_kind(dtype)]
