"""Why a file is wrong on the GPU, and right on a CPU. Imported in the worker only."""

import contextlib
from collections.abc import Callable, Hashable, Iterator

import numpy as np

from tfops.base.arrays import Array
from tfops.base.errors import CrashError, UnsupportedError
from tfops.targets.litert.building import COMPARISONS, LARGEST_FLOAT16
from tfops.targets.litert.devices.runtimes import DeviceRuntime, can_stand_alone, form_of
from tfops.targets.litert.subgraph import Op, Subgraph, Tensor

Values = Callable[[Tensor], Array]
"""Those of a tensor on the CPU, in the call that went wrong."""

_COMPARING = (*COMPARISONS, "MAXIMUM", "MINIMUM")
_TOLERANCE = 1e-3


def overflows(graph: Subgraph, values: Values) -> Iterator[tuple[Op, float]]:
    """Each op at which values leave float16's range, with their largest size. Not those that only pass them on."""

    def peak(x: Tensor) -> float:
        if x.dtype != np.float32:
            return 0.0
        sizes = np.abs(values(x))
        return float(sizes.max(initial=0, where=np.isfinite(sizes)))

    beyond: set[Tensor] = set()
    for op in graph.ops:
        given = [x for x in op.inputs if x.producer is None and op.kind not in _COMPARING]
        is_first = beyond.isdisjoint(op.inputs)
        peaks = {x: peak(x) for x in (*op.outputs, *(given if is_first else ()))}
        beyond.update(x for x in op.outputs if peaks[x] > LARGEST_FLOAT16)
        if is_first and max(peaks.values(), default=0) > LARGEST_FLOAT16:
            yield op, max(peaks.values())


def miscomputed(graph: Subgraph, values: Values, accelerator: DeviceRuntime) -> Iterator[Op]:
    """Each op that the accelerator gets wrong by itself, even in float32."""
    is_wrong: dict[Hashable, bool] = {}
    for op in filter(can_stand_alone, graph.ops):
        if (form := form_of(op)) not in is_wrong:
            is_wrong[form] = False
            with contextlib.suppress(UnsupportedError, RuntimeError, CrashError):
                arrays = [values(x) for x in dict.fromkeys(op.inputs) if x.value is None]
                results = accelerator.run_alone(op, arrays, float32=True)
                pairs = zip(results, op.outputs, strict=True)
                is_wrong[form] = not all(are_near(found, values(x), 2 * bool(x.quantization)) for found, x in pairs)
        if is_wrong[form]:
            yield op


def are_near(found: Array, right: Array, steps: int = 0) -> bool:
    """As two results in float32 are. Integers may differ by so many steps."""
    size = np.abs(right[np.isfinite(right)].astype(float)).max(initial=0)
    allowed = _TOLERANCE * size if right.dtype.kind == "f" else steps
    return found.size == right.size and np.allclose(found.ravel(), right.ravel(), 0, allowed, equal_nan=True)
