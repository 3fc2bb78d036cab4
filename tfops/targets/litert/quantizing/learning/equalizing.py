"""Even out the channels of activations, by moving a factor for each channel into the weights before and after them.

The float model computes the same afterwards. Between two convolutions this is known as cross-layer equalisation, and
after a norm as SmoothQuant.
"""

import collections
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType

from tfops.base.arrays import Array
from tfops.graph.nodes import reachable
from tfops.targets.litert.building import FLOAT32, axes_of, constant, multiply
from tfops.targets.litert.editor import options_of
from tfops.targets.litert.quantizing.grids import INT16, Grid
from tfops.targets.litert.quantizing.learning.calibration import Observe, channels_of
from tfops.targets.litert.quantizing.learning.statistics import Channels
from tfops.targets.litert.quantizing.structure import activations, computed, floats, moved_from, norms, value_readers
from tfops.targets.litert.quantizing.weights import Product, identity, is_float_constant, weights_of
from tfops.targets.litert.subgraph import Op, Subgraph, Tensor

_HOMOGENEOUS = (ActivationFunctionType.NONE, ActivationFunctionType.RELU)
_BY_CHANNEL = (
    *("ADD", "SUB", "RELU", "LEAKY_RELU", "PRELU", "AVERAGE_POOL_2D", "MAX_POOL_2D", "PAD", "MIRROR_PAD", "SLICE"),
    *("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "RESHAPE", "EXPAND_DIMS", "SQUEEZE"),
)
# How far the activations are evened out, at the cost of the weights.
_STRENGTHS = (0.3, 0.6, 0.9)
_AFTER_FEEDBACK = 0.1
"""The share of the weights' noise that is left when they are rounded with feedback."""
_WELL_SEEN = 100
"""A channel that was not zero this often has shown its range."""
_GAIN_FOR_A_NEW_OP = 2.0
_WIDEST_RATIO = 4096


@dataclass(frozen=True)
class Group:
    """Tensors whose channels can only be scaled together."""

    tensors: list[Tensor]
    products: list[Product]
    """Those that read them."""
    needs_new_op: bool = False
    """Whether no weights come before the one tensor. Its products then read a scaled copy."""


def equalize(graph: Subgraph, all_graphs: Collection[Subgraph], observe: Observe, *, is_integer_only: bool) -> list[Op]:
    """In place. Returns the `MUL` ops that it has added, which need more than 8 bits."""
    uses = collections.Counter(identity(x) for one in all_graphs for op in one.ops for x in weights_of(op))
    unshared = {op: one for op in graph.ops if (one := Product.of(op)) and uses[identity(one.weights)] == 1}
    in_norms = {op for norm in norms(graph) for op in norm}
    unrounded = {*graph.inputs, *(op.output for op in in_norms)}
    if not is_integer_only:
        unrounded |= {x for op in graph.ops for x in op.outputs} - activations(graph)
    groups = list(_groups(graph, unshared, unrounded))
    in_groups = dict.fromkeys(x for group in groups for x in group.tensors)
    lasts = [one for one in _before_norms(graph, unshared, in_norms) if one.op.output not in in_groups]

    seen = channels_of([*in_groups, *(one.op.output for one in lasts)], observe)
    if not all(channels.has_two_halves for channels in seen.values()):
        return []
    added = [_equalize_group(graph, group, seen) for group in groups]
    added += [_equalize_result(graph, one, seen[one.op.output]) for one in lasts]
    return list(filter(None, added))


def _groups(graph: Subgraph, unshared: Mapping[Op, Product], unrounded: Collection[Tensor]) -> Iterator[Group]:
    """A scaled copy is made only of the `unrounded` tensors, which have more than 8 bits."""
    readers = value_readers(graph)

    def linked(x: Tensor) -> list[Tensor]:
        ops = [op for op in (x.producer, *readers.get(x, ())) if op and _passes_scales(op)]
        return [other for op in ops for other in floats(op.tensors)]

    def can_give(op: Op | None) -> bool:
        is_source = op and op.activation in _HOMOGENEOUS and (unshared.get(op) or _is_scaling(op))
        return bool(op and (is_source or _passes_scales(op)))

    def reading(x: Tensor) -> list[Product]:
        return [one for op in readers.get(x, ()) if (one := unshared.get(op)) and one.input_channels is not None]

    done: set[Tensor] = set()
    for first in floats(computed(graph)):
        if first in done or not reading(first):
            continue
        tensors = list(reachable([first], linked))
        done.update(tensors)
        products = [one for x in tensors for one in reading(x)]
        rest = {op for x in tensors for op in readers.get(x, ())} - {one.op for one in products}
        is_closed = all(can_give(x.producer) and x not in graph.outputs for x in tensors)
        if is_closed and all(_passes_scales(op) or _is_scaling(op) for op in rest):
            yield Group(tensors, products)
        else:
            yield from (Group([x], reading(x), True) for x in tensors if reading(x) and moved_from(x) in unrounded)


def _is_scaling(op: Op) -> bool:
    is_by_constant = op.kind == "MUL" and len(floats(op.inputs)) == 1 and any(map(is_float_constant, op.inputs))
    return is_by_constant and floats(op.inputs)[0].shape[-1:] == op.output.shape[-1:]


def _passes_scales(op: Op) -> bool:
    """Whether scaling a channel of its inputs scales that channel of its result, and changes nothing else."""
    sizes = {x.shape[-1] if x.rank else None for x in floats(op.tensors)}
    if len(sizes) != 1 or None in sizes or op.activation not in _HOMOGENEOUS or not floats(op.inputs[:2]):
        return False
    if op.kind in ("MEAN", "SUM", "REDUCE_MAX") and op.inputs[1].value is not None:
        return op.inputs[0].rank - 1 not in axes_of(*op.inputs)
    if op.kind == "TRANSPOSE" and op.inputs[1].value is not None:
        return bool(op.inputs[1].value[-1] == op.output.rank - 1)
    return op.kind in _BY_CHANNEL and (op.kind != "PRELU" or op.inputs[1].value is not None)


def _equalize_group(graph: Subgraph, group: Group, seen: Mapping[Tensor, Channels]) -> Op | None:
    """Returns the op that it has added, if any."""
    with np.errstate(all="ignore"):
        factors = _best_factors(group, seen)
    if factors is None:
        return None
    if group.needs_new_op:
        factors = 1 / _exact_in_16_bits(1 / factors)
    for product in group.products:
        _replace_constants(product, product.matrix * factors[product.input_channels], product.bias)
    if group.needs_new_op:
        (x,) = group.tensors
        scaled = multiply(x, constant(1 / factors, FLOAT32))
        assert scaled.producer
        scaled.name = f"{group.products[0].weights.name};{group.products[0].op.output.name}/evened"
        graph.ops.insert(min(graph.ops.index(product.op) for product in group.products), scaled.producer)
        for product in group.products:
            product.op.inputs[product.data_place] = scaled
        return scaled.producer
    inside = set(group.tensors)
    for op in graph.ops:
        gives, takes = not inside.isdisjoint(op.outputs), not inside.isdisjoint(op.inputs)
        if gives and (source := Product.of(op)):
            _replace_constants(source, source.matrix / factors[:, None], source.bias / factors)
        elif (op.kind == "MUL" and gives != takes) or (op.kind in ("ADD", "SUB") and gives):
            change = 1 / factors if gives else factors
            op.inputs = [x if x.value is None else constant(x.value * change, FLOAT32) for x in op.inputs]
    return None


def _before_norms(graph: Subgraph, unshared: Mapping[Op, Product], in_norms: Collection[Op]) -> Iterator[Product]:
    """The products whose result is only added to what a norm reads. A transformer has its largest outliers there."""
    readers = value_readers(graph)

    def is_for_a_norm(op: Op) -> bool:
        return op.kind == "ADD" and any(one in in_norms for one in readers.get(op.output, ()))

    for op, product in unshared.items():
        x = op.output
        while len(ops := readers.get(x, [])) == 1 and ops[0].kind == "RESHAPE" and x not in graph.outputs:
            x = ops[0].output
        has_channels = op.output.rank > 1 and op.output.shape[-1] and op.activation in _HOMOGENEOUS
        if has_channels and ops and all(map(is_for_a_norm, ops)) and x not in graph.outputs:
            yield product


def _equalize_result(graph: Subgraph, product: Product, seen: Channels) -> Op | None:
    """Returns the op that it has added to undo that, if any."""
    op, sizes = product.op, _reach_in_one_half(seen)

    def noise(factors: Array) -> float:
        return float(np.square(np.max(seen.reaches / factors) * factors).sum())

    factors = _exact_in_16_bits(min((_bounded(sizes**strength) for strength in _STRENGTHS), key=noise))
    if not noise(factors) * _GAIN_FOR_A_NEW_OP < noise(np.ones_like(factors)):
        return None
    _replace_constants(product, product.matrix / factors[:, None], product.bias / factors)
    result, evened = op.output, replace(op.output)
    op.outputs = [evened]
    undoing = Op("MUL", [evened, constant(factors, FLOAT32)], [result], options_of("MUL"))
    graph.ops.insert(graph.ops.index(op) + 1, undoing)
    return undoing


def _replace_constants(product: Product, matrix: Array, bias: Array) -> None:
    product.op.inputs = product.inputs_with(product.weights_from(matrix), constant(bias.copy(), FLOAT32))


def _best_factors(group: Group, seen: Mapping[Tensor, Channels]) -> Array | None:
    """What each channel is to be divided by, or None if the estimated noise is least as it is."""
    # The factors come from half of the examples, so that the others show how far new ones go beyond those.
    halves = [_reach_in_one_half(seen[x]) for x in group.tensors]
    sizes = np.max([reach / reach.max() for reach in halves], 0)
    reaches = {x: seen[x].reaches.max(0) for x in group.tensors}
    count = len(sizes)
    readers = [(product, _by_channel(product, count)) for product in group.products]
    largest = np.max([(peaks / peaks.max(1, keepdims=True).clip(1e-30)).max(0) for _, (peaks, _) in readers], 0)
    largest = np.maximum(largest, largest.max() * 1e-5)

    def noise(factors: Array) -> float:
        """Of rounding the tensors and the weights, as shares of the products' signals."""
        steps = {x: np.max(reach / factors) / (127 if seen[x].is_signed else 255) for x, reach in reaches.items()}
        of_tensors = sum(step**2 for step in steps.values()) / len(group.products)
        total = 0.0
        for product, (peaks, squares) in readers:
            variance = seen[product.data].variance
            weight_steps = np.max(peaks * factors, 1) / 127
            fan_in = product.weights.count / np.count_nonzero(peaks)
            of_weights = fan_in * np.square(weight_steps) @ ((peaks > 0) @ (variance / np.square(factors)))
            total += (of_tensors * squares @ np.square(factors) + _AFTER_FEEDBACK * of_weights) / (squares @ variance)
        return total

    candidates = [_bounded(sizes**strength / largest ** (1 - strength)) for strength in _STRENGTHS]
    best = min(candidates, key=noise)
    is_better = noise(best) * (_GAIN_FOR_A_NEW_OP if group.needs_new_op else 1.1) < noise(np.ones(count))
    return best if is_better else None


def _bounded(factors: Array) -> Array:
    """A channel that training has all but switched off is not blown up."""
    factors = np.maximum(factors, factors.max() / _WIDEST_RATIO)
    return (factors / np.median(factors)).astype(np.float32)


def _exact_in_16_bits(factors: Array) -> Array:
    """As a new op may have to hold them."""
    grid = Grid.spanning(0, factors.max(), INT16)
    return (grid.integers(factors) * grid.scale).astype(np.float32)


def _reach_in_one_half(channels: Channels) -> Array:
    """The largest size in each channel. One that was seldom on may reach as far as any usual one."""
    reach = channels.reaches[0]
    usual = np.median(reach[reach > 0]) if reach.any() else 1.0
    is_well_seen = (channels.nonzero >= min(_WELL_SEEN, channels.nonzero.max())) & (reach > 0)
    return np.where(is_well_seen, reach, np.maximum(reach, usual))


def _by_channel(product: Product, count: int) -> tuple[Array, Array]:
    """The largest weight for each output and input channel, and the sum of squares for each input channel."""
    matrix, channels = product.matrix, product.input_channels
    assert channels is not None
    in_a_group = int(channels[0].max()) + 1
    parts = matrix.reshape(len(matrix), -1, in_a_group)
    peaks, squares = np.zeros((2, len(matrix), count), np.float32)
    places = np.broadcast_to(channels[:, :in_a_group], (len(matrix), in_a_group))
    np.put_along_axis(peaks, places, np.abs(parts).max(1), 1)
    np.put_along_axis(squares, places, np.square(parts).sum(1), 1)
    return peaks, squares.sum(0, dtype=np.float64)
