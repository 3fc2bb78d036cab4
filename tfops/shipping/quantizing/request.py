"""The arguments of `convert` that say how to quantise. Wrong ones raise here, rather than after minutes."""

import math
import numbers
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from tfops.base.torch_modules import is_torch_module
from tfops.compare.snr import MIN_SNR_OF_OWN_FILE
from tfops.targets.formats import Format
from tfops.targets.litert.converter import LiteRT
from tfops.targets.litert.quantizing.plans import Recipe
from tfops.targets.open_file import CALIBRATED_KINDS

Metric: TypeAlias = Callable[[Callable[..., Any]], float]


@dataclass(frozen=True)
class Request:
    converter: LiteRT
    recipe: Recipe
    metric: Metric | None
    max_drop: float
    keep_float: tuple[str, ...]

    def demand(self, min_snr: float | None = None) -> float:
        """In decibels. Beside a metric there is none, unless the user states one."""
        if min_snr is not None:
            return min_snr
        return -math.inf if self.metric else MIN_SNR_OF_OWN_FILE[self.converter.quantize or ""]


def read(
    format: Format,
    metric: Metric | None,
    max_drop: float | None,
    keep_float: str | Iterable[str],
    *,
    integer_only: bool,
    is_calibrated: bool,
    check: bool,
) -> Request | None:
    """None if the format writes its file without a search."""
    names = (keep_float,) if isinstance(keep_float, str) or not isinstance(keep_float, Iterable) else tuple(keep_float)
    if wrong := [type(name).__name__ for name in names if not isinstance(name, str)]:
        raise TypeError(f"keep_float takes the names of submodules or layers, got a {wrong[0]}")
    if integer_only and format.quantize not in CALIBRATED_KINDS:
        raise ValueError('integer_only is for quantize="int8" or "int16"')
    if integer_only and names:
        raise ValueError("integer_only allows no float, so it cannot go with keep_float")
    if (metric is None) != (max_drop is None):
        raise ValueError("metric and max_drop go together: the file may score so much less than the original")
    if metric is not None and not callable(metric):
        raise TypeError(f"metric must be a function of `run`, got {type(metric).__name__}")
    if max_drop is not None and not (isinstance(max_drop, numbers.Real) and 0 <= max_drop < math.inf):
        raise ValueError(f"max_drop must be a finite number, 0 or more, got {max_drop!r}")
    if metric is not None and not check:
        raise ValueError("a metric has to run the file, which check=False forbids")
    if isinstance(format, LiteRT) and format.is_searched:
        return Request(format, format.recipe(integer_only=integer_only), metric, max_drop or 0.0, names)
    for name, is_given in {"calibration": is_calibrated, "metric": metric is not None, "keep_float": names}.items():
        if is_given and format.quantize:
            raise ValueError(f'{name} does not go with quantize="float16" on a device')
        if is_given:
            raise ValueError(f'{name} is only for quantize="int8" (--quantize int8), or another kind of quantisation')
    return None


def require_trained_ranges(format: Format, subject: object, op_types: Iterable[str] | None) -> None:
    """Without calibration, only fake quantisation has them. In a graph, that shows once it has been read."""
    if is_torch_module(subject):
        has_ranges = any(hasattr(one, "fake_quant_enabled") for one in subject.modules())  # type: ignore[attr-defined]
    else:
        has_ranges = op_types is None or any(op.startswith(("FakeQuant", "QuantizeAndDequantize")) for op in op_types)
    if not has_ranges:
        raise ValueError(
            f'"{format.quantize}" needs calibration (--calibration): a hundred or so real inputs. "dynamic" needs none'
        )
