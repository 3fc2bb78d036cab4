"""Learn a grid for each tensor of a float graph from examples, and what each matrix of weights gets multiplied with."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType

from tfops.base.arrays import Array
from tfops.targets.litert.quantizing import structure
from tfops.targets.litert.quantizing.grids import INT8, INT16, LARGEST, UINT8, Grid
from tfops.targets.litert.quantizing.learning.rounding import MOST_COLUMNS
from tfops.targets.litert.quantizing.learning.statistics import FILL, Channels, Histogram
from tfops.targets.litert.quantizing.structure import REARRANGING, floats
from tfops.targets.litert.quantizing.weights import Product
from tfops.targets.litert.subgraph import Op, Subgraph, Tensor

Observe: TypeAlias = Callable[[Sequence[Tensor]], Iterator[dict[Tensor, Array]]]
"""Gives the values of these tensors for each example in turn."""
Range: TypeAlias = tuple[float, float]

# Beyond these, the results are constant to five digits.
_VARYING = {
    **{"GELU": (-5, math.inf), "HARD_SWISH": (-3, math.inf), "LOGISTIC": (-12, 12), "TANH": (-6, 6)},
    **{"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_0_TO_1": (0, 1), "RELU_N1_TO_1": (-1, 1)},
}
# Clipping would make the largest values equal for the first, and its errors do not cancel in an average.
_NEEDING_ALL = ("ARG_MAX", "ARG_MIN", "LOG_SOFTMAX", "SOFTMAX", "TOPK_V2", "AVERAGE_POOL_2D", "MEAN", "SUM")
_NO_WEIGHT = 14.0
"""So far below a row's largest score, a score gets a weight of less than a millionth."""
_ROOM_IN_16_BITS = 1.5
_ROWS_FOR_A_COLUMN, _FEWEST_ROWS, _MOST_SAMPLED = 8, 4096, 2**28


@dataclass
class Calibration:
    grids: dict[Tensor, dict[np.dtype, Grid]] = field(default_factory=dict)
    """None for a tensor that was always 0, or not always finite."""
    masks: set[Tensor] = field(default_factory=set)
    """The tensors that may hold a mask's fill. The least number of their grid stands for it."""
    means: dict[Op, Array] = field(default_factory=dict)
    """For a product, those of the numbers that its matrix gets multiplied with."""
    inputs: dict[Op, Array] = field(default_factory=dict)
    """For a dense product, some rows of those."""

    def add(self, other: "Calibration") -> None:
        """That of another graph."""
        self.grids |= other.grids
        self.masks |= other.masks
        self.means |= other.means
        self.inputs |= other.inputs

    def set_range(self, x: Tensor, low: float, high: float) -> None:
        self.grids[x] = {dtype: Grid.spanning(low, high, dtype) for dtype in (INT8, INT16)}


def channels_of(tensors: Sequence[Tensor], observe: Observe) -> dict[Tensor, Channels]:
    found = {x: Channels(x.size(-1)) for x in tensors}
    for values in observe(list(found)) if found else ():
        for x, channels in found.items():
            channels.add(values[x])
    return found


def calibrate(graph: Subgraph, observe: Observe, count: int, *, with_ranges: bool) -> Calibration:
    """`count` is that of the examples."""
    products = [product for op in graph.ops if (product := Product.of(op))]
    samples = _Samples(products, count)
    ends = structure.before_softmax(graph)
    measured = [*graph.inputs, *(x for op in graph.ops if op.kind not in REARRANGING for x in op.outputs)]
    histograms = {x: Histogram(ignores_fills=x in ends) for x in floats(measured) if with_ranges}
    least_peaks = {op.inputs[0]: math.inf for op in graph.ops if op.kind == "SOFTMAX" and op.inputs[0] in ends}
    wanted = list(dict.fromkeys([*histograms, *least_peaks, *(product.data for product in products)]))
    for values in observe(wanted) if wanted else ():
        for x, histogram in histograms.items():
            histogram.add(values[x])
        for x, least in least_peaks.items():
            peaks = values[x].max(-1, initial=-np.inf)
            least_peaks[x] = float(peaks.min(initial=least, where=peaks > FILL))
        samples.add(values)

    calibration = Calibration(means=samples.means(), inputs=samples.rows())
    _choose_ranges(calibration, graph, histograms)
    if with_ranges:
        _make_room_for_fills(calibration, graph, ends, histograms, least_peaks)
    return calibration


def _choose_ranges(calibration: Calibration, graph: Subgraph, histograms: dict[Tensor, Histogram]) -> None:
    readers = structure.value_readers(graph)
    unclipped = {*graph.inputs, *graph.outputs}
    varying: dict[Tensor, Range] = {}
    for histogram in histograms.values():
        histogram.flush()

    def varying_range(x: Tensor, reader: Op) -> Range:
        """Outside it, nothing that depends on this reader changes."""
        everything = -math.inf, math.inf
        if reader.kind == "ADD" and reader.activation in (ActivationFunctionType.RELU, ActivationFunctionType.RELU6):
            other = reader.inputs[reader.inputs[0] is x]
            return (-histograms[other].high, math.inf) if other in histograms and other is not x else everything
        if reader.kind in REARRANGING:
            return varying.get(reader.output, everything)
        return _VARYING.get(reader.kind, everything)

    for op in reversed(graph.ops):
        if op.kind in _NEEDING_ALL or (structure.follows(op) and unclipped.intersection(op.outputs)):
            unclipped.update(op.inputs)
        for x in floats(op.inputs):
            if x not in graph.outputs:
                lows, highs = zip(*(varying_range(x, one) for one in readers.get(x) or [op]), strict=True)
                varying[x] = min(lows), max(highs)

    for x, histogram in histograms.items():
        if not 0 < histogram.high - histogram.low < LARGEST:
            continue
        least, most = varying.get(x, (-math.inf, math.inf))
        coarse = histogram.within(least, most).best_range(255, may_clip=x not in unclipped)
        fine = np.multiply(histogram.best_range(65535, may_clip=False), _ROOM_IN_16_BITS)
        calibration.grids[x] = {
            dtype: Grid.spanning(max(low, least), min(high, most), dtype)
            for dtype, (low, high) in [(INT8, coarse), (INT16, fine)]
            if max(low, least) < min(high, most)
        } or {dtype: Grid.spanning(*coarse, dtype) for dtype in (INT8, INT16)}
    for op in graph.ops:
        if op.kind in REARRANGING and op.inputs[0] in calibration.grids:
            calibration.grids[op.output] = calibration.grids[op.inputs[0]]


def _make_room_for_fills(
    calibration: Calibration,
    graph: Subgraph,
    ends: dict[Tensor, list[Tensor]],
    histograms: dict[Tensor, Histogram],
    least_peaks: dict[Tensor, float],
) -> None:
    """The examples need not be padded at all, so a fill is followed from the constant that holds it."""
    masks = {x for x, histogram in histograms.items() if histogram.has_fills}
    for op in graph.ops:
        if any(x in masks or structure.holds_fill(x) for x in op.inputs):
            masks.update(x for x in op.outputs if x in ends)

    def seen(x: Tensor) -> Range:
        return calibration.grids[x][INT8].limits if x in calibration.grids else (0, 0)

    floors = {x: min(least, 0) - _NO_WEIGHT for x, least in least_peaks.items() if x in calibration.grids}
    for x, floor in floors.items():
        if x in masks or seen(x)[0] < floor:
            calibration.set_range(x, floor, seen(x)[1])
    for x in masks - floors.keys():
        if floors.keys() >= set(ends[x]):
            # Added to any score, it takes the sum below the floor. The scores that it hides were not measured.
            fill = min(2 * (floors[end] - seen(end)[1]) for end in ends[x])
            calibration.set_range(x, fill + seen(x)[0], seen(x)[1])
        else:
            calibration.grids.pop(x, None)
    calibration.masks = masks


def keep_exact_grids(calibration: Calibration, graph: Subgraph) -> None:
    """Pixels have a grid by nature, and so has what training has rounded. The ops beside those get the same."""
    readers = structure.value_readers(graph)

    def keep(x: Tensor, grid: Grid | None) -> None:
        if grid and grid.dtype == INT8:
            calibration.grids[x] = {INT8: grid, INT16: Grid(INT16, grid.scale / 128, 0)}
            exact.add(x)

    exact: set[Tensor] = set()
    for op in reversed(graph.ops):
        if op.kind == "QUANTIZE" or (structure.follows(op) and op.output in exact):
            for x in floats(op.inputs):
                if len(readers[x]) == 1 and x not in graph.outputs:
                    keep(x, Grid.of(op.output) or calibration.grids[op.output][INT8])
    for op in graph.ops:
        if op.kind == "DEQUANTIZE":
            keep(op.output, Grid.of(op.inputs[0]))
        elif op.kind == "CAST" and op.inputs[0].dtype == UINT8 and floats(op.outputs):
            keep(op.output, Grid(INT8, 1.0, -128))
        elif structure.follows(op) and (source := floats(op.inputs)[0]) in exact:
            for x in floats(op.outputs):
                keep(x, calibration.grids[source][INT8])


class _Samples:
    """Of the inputs of the products."""

    def __init__(self, products: Sequence[Product], count: int) -> None:
        self._rng = np.random.default_rng(0)
        self._channels = {one: Channels(one.data.size(-1)) for one in products if one.input_channels is not None}
        columns = {one: one.weights.count // one.weights.size(0) for one in products if one.is_dense}
        wanted = {one: max(_ROWS_FOR_A_COLUMN * n, _FEWEST_ROWS) for one, n in columns.items() if n <= MOST_COLUMNS}
        share = min(1, _MOST_SAMPLED / max(sum(rows * columns[one] for one, rows in wanted.items()), 1))
        self._of_an_example = {one: rows * share / count for one, rows in wanted.items()}
        self._rows: dict[Product, list[Array]] = {one: [] for one in wanted}
        self._examples = 0

    def add(self, values: dict[Tensor, Array]) -> None:
        for product, channels in self._channels.items():
            channels.add(values[product.data], only_mean=True)
        for product, rate in self._of_an_example.items():
            most = math.ceil(rate * (self._examples + 1)) - math.ceil(rate * self._examples)
            if most and values[product.data].size:
                self._rows[product].append(product.some_inputs(values[product.data], most, self._rng))
        self._examples += 1

    def rows(self) -> dict[Op, Array]:
        joined = ((one.op, np.concatenate(parts)) for one in list(self._rows) if (parts := self._rows.pop(one)))
        return {op: rows for op, rows in joined if np.isfinite(rows).all()}

    def means(self) -> dict[Op, Array]:
        found = {one.op: channels.mean[one.input_channels] for one, channels in self._channels.items()}
        return {op: means for op, means in found.items() if np.isfinite(means).all()}
