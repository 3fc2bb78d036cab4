"""The numbers that a quantised tensor can hold."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfops.base.arrays import Array
from tfops.targets.litert.editor import TYPES
from tfops.targets.litert.quantizing.plans import Precision
from tfops.targets.litert.subgraph import Tensor
from tfops.targets.open_file import integer_limits

INT8: np.dtype[Any] = np.dtype(np.int8)
INT16: np.dtype[Any] = np.dtype(np.int16)
UINT8: np.dtype[Any] = np.dtype(np.uint8)
DTYPES = {Precision.INT8: INT8, Precision.INT16: INT16}
LARGEST = 1e30
"""No grid reaches further, since its scale would overflow in a product with another."""
_SMALLEST_SCALE = 1e-20


class Grid(NamedTuple):
    """An integer stands for `scale * (integer - zero_point)`."""

    dtype: np.dtype[Any]
    scale: float
    zero_point: int

    @classmethod
    def spanning(cls, low: float, high: float, dtype: np.dtype[Any]) -> "Grid":
        """It holds 0 exactly. LiteRT's 16-bit kernels need a zero point of 0."""
        low, high = min(low, 0), max(high, 0)
        scale = max(-low, high) / 32767 if dtype == INT16 else (high - low) / 255
        scale = float(np.float32(max(scale, _SMALLEST_SCALE)))
        return cls(dtype, scale, 0 if dtype == INT16 else round(-128 - low / scale))

    @classmethod
    def of(cls, x: Tensor) -> "Grid | None":
        return x.quantization and cls(x.dtype, float(x.quantization.scale[0]), int(x.quantization.zeroPoint[0]))

    @property
    def limits(self) -> tuple[float, float]:
        return integer_limits(self.dtype, self.scale, self.zero_point)

    def is_near(self, other: "Grid") -> bool:
        is_alike = (self.dtype, self.zero_point) == (other.dtype, other.zero_point)
        return is_alike and math.isclose(self.scale, other.scale, rel_tol=1e-5)

    def integers(self, values: Array) -> Array:
        steps = np.round(np.clip(values.astype(np.float64), *self.limits) / self.scale)
        return np.asarray(steps + self.zero_point).astype(self.dtype)

    def tensor_like(self, x: Tensor, name: str) -> Tensor:
        """A constant keeps its values, as far as the grid holds them."""
        result = retyped(x, name, self.dtype, scales([self.scale], self.zero_point))
        result.value = None if x.value is None else self.integers(x.value)
        return result


def scales(values: Any, zero_point: int = 0, axis: int = 0) -> Any:
    """A tensor's quantisation, with one scale or with one for each slice along the axis."""
    parameters = schema.QuantizationParametersT()
    parameters.scale, parameters.quantizedDimension = np.asarray(values, np.float32), axis
    parameters.zeroPoint = np.full(len(values), zero_point, np.int64)
    return parameters


def retyped(x: Tensor, name: str, dtype: np.dtype[Any], quantization: Any = None) -> Tensor:
    """A new tensor with the shape of that one."""
    stored = copy.copy(x.stored)
    if stored:
        stored.type, stored.quantization = TYPES[dtype], quantization
    return Tensor(dtype, x.shape, None, name, quantization, stored=stored)
