"""How much noise a model has in its outputs, beside the float model."""

from collections.abc import Callable, Sequence

import numpy as np

from tfops.base.arrays import Array
from tfops.compare.tolerance import MASK_FILL
from tfops.graph.nodes import reachable
from tfops.targets.litert.building import FLOAT32
from tfops.targets.litert.quantizing.learning.statistics import FILL
from tfops.targets.litert.subgraph import Subgraph, Tensor

RUINED = 100.0
"""For a result that is not finite, or has another shape."""
_WEIGHT_OF_CHANNELS = 0.2


def last_floats(graph: Subgraph) -> list[Tensor]:
    """The float outputs, and what the others are computed from. A label seldom changes, and so shows no harm."""

    def sources(x: Tensor) -> list[Tensor]:
        return x.producer.inputs if x.producer and x.dtype != FLOAT32 and x.producer.kind != "SHAPE" else []

    return [x for x in reachable(graph.outputs, sources) if x.dtype == FLOAT32 and x.value is None]


def noise_share(right: Sequence[Array], found: Sequence[Array], *, by_channel: bool) -> float:
    """The noise in one tensor as a share of its signal, with an array for each call. Each call counts the same."""
    if any(one.shape != other.shape for one, other in zip(right, found, strict=True)):
        return RUINED
    pairs = [_numbers(one, other) for one, other in zip(right, found, strict=True) if one.size]
    if not pairs:
        return 0.0
    share = float(np.sum(_by_channel(pairs, -1, _noise)) / max(np.sum(_by_channel(pairs, -1, _signal)), 1e-30))
    if by_channel:
        for axis in {-1, 1 if pairs[0][0].ndim > 2 else -1}:
            noise, signal = _by_channel(pairs, axis, _noise), _by_channel(pairs, axis, _signal)
            share += _WEIGHT_OF_CHANNELS * float(np.mean(np.minimum(noise / np.maximum(signal, 1e-30), 10)))
    return share if share < RUINED else RUINED


def _numbers(right: Array, found: Array) -> tuple[Array, Array]:
    """In float64, and without the places where a mask's fill or a NaN is right."""
    is_fill = (right <= -MASK_FILL) & (found <= FILL)
    is_number = np.isfinite(right) & ~is_fill
    right, found = (np.atleast_1d(np.where(is_number, x, 0).astype(np.float64)) for x in (right, found))
    return right, found


def _by_channel(pairs: Sequence[tuple[Array, Array]], axis: int, measure: Callable[..., Array]) -> Array:
    is_length = len({right.shape[axis] for right, _ in pairs}) > 1

    def rows(x: Array) -> Array:
        return x.reshape(-1, 1) if is_length else np.moveaxis(x, axis, -1).reshape(-1, x.shape[axis])

    return measure([(rows(right), rows(found)) for right, found in pairs])


def _noise(pairs: Sequence[tuple[Array, Array]]) -> Array:
    return np.mean([np.square(right - found).mean(0) for right, found in pairs], 0)


def _signal(pairs: Sequence[tuple[Array, Array]]) -> Array:
    """What varies; but with a single row, or rows that are all alike, nothing does."""
    rows = np.concatenate([right for right, _ in pairs])
    variance = rows.var(0)
    return variance if variance.any() else np.square(rows).mean(0)
