"""Channel order: a value keeps its axes in whatever order they last had, until an op needs another.

Each lowering is registered with a rule. The rule arranges its arguments, and says in which order its results are.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import tensorflow as tf

from tfops.core import ranks
from tfops.core.primitives import transposed, with_rank
from tfops.core.target import current_target

Order: TypeAlias = tuple[int, ...]
Arguments: TypeAlias = dict[str, Any]
Lower: TypeAlias = Callable[[Arguments], Any]
"""A lowering, which takes plain tensors by the names of its parameters."""


@dataclass(frozen=True)
class Rule:
    apply: Callable[[Lower, Arguments], Any]
    """Calls the lowering. Among the arguments, and among the results, some tensors may be `Permuted`."""
    parameters: tuple[str, ...] = ()
    """Those of the lowering that the rule reads by name."""
    kernel: str | None = None
    """The parameter that is best given a weight in `kernel_order`. Such a weight is stored so."""


@dataclass(frozen=True, eq=False)
class Permuted:
    """A tensor whose axis `i` is what PyTorch calls axis `order[i]`."""

    tensor: tf.Tensor
    order: Order

    @functools.cached_property
    def plain(self) -> tf.Tensor:
        return transposed(self.tensor, [self.order.index(axis) for axis in range(len(self.order))])


def permuted(tensor: tf.Tensor, order: Sequence[int]) -> tf.Tensor | Permuted:
    return tensor if list(order) == sorted(order) else Permuted(tensor, tuple(order))


def stored(value: tf.Tensor | Permuted) -> tuple[tf.Tensor, Order]:
    return (value.tensor, value.order) if isinstance(value, Permuted) else (value, tuple(range(value.shape.rank)))


def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {name: map_tensors(function, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_tensors(function, item) for item in value]
    return function(value) if isinstance(value, Permuted) or tf.is_tensor(value) else value


def plain(value: Any) -> Any:
    """The argument or result with every tensor in PyTorch's order."""
    return map_tensors(lambda x: x.plain if isinstance(x, Permuted) else x, value)


def arranged(value: tf.Tensor | Permuted, order: Order) -> tf.Tensor:
    """The tensor with PyTorch's axes in this order. One of a lower rank gets leading axes first, as in broadcasting."""
    tensor, present = stored(value)
    if present == order or not present:
        return tensor
    if len(present) < len(order) or list(order) == sorted(order):
        return transposed(with_rank(plain(value), len(order)), order)
    return transposed(tensor, [present.index(axis) for axis in order])


def channels_last_order(rank: int, spatial_axes: int) -> Order:
    channels = rank - spatial_axes - 1
    return (*range(channels), *range(channels + 1, rank), channels)


def kernel_order(rank: int) -> Order:
    """TensorFlow's kernels have their spatial axes first."""
    return (*range(2, rank), 1, 0)


@Rule
def pytorch_order(lowering: Lower, arguments: Arguments) -> Any:
    return lowering(plain(arguments))


@Rule
def elementwise(lowering: Lower, arguments: Arguments) -> Any:
    """Any order will do, so the largest operand stays as it is."""
    order = _order_of_largest(arguments)
    if list(order) == sorted(order):
        return _within_rank(lowering, plain(arguments))
    results = _within_rank(lowering, map_tensors(lambda x: arranged(x, order), arguments))
    return map_tensors(lambda x: permuted(x, order), results)


def _within_rank(lowering: Lower, arguments: Arguments) -> Any:
    """Kernels broadcast only so many axes."""
    operands = {name: x for name, x in arguments.items() if tf.is_tensor(x) and x.shape.rank}
    limit = current_target().max_rank
    if len(operands) < 2 or all(x.shape.rank <= limit for x in operands.values()):
        return lowering(arguments)

    def on_merged(*merged: tf.Tensor) -> Any:
        return lowering(arguments | dict(zip(operands, merged, strict=True)))

    return ranks.broadcasting(on_merged, list(operands.values()), limit)


def along(parameter: str) -> Rule:
    """Any order will do once that parameter, an axis or a list of them, is renumbered. Results may lack those axes."""

    def apply(lowering: Lower, arguments: Arguments) -> Any:
        order, dim = _order_of_largest(arguments), arguments[parameter]
        their_ranks = {len(stored(x)[1]) for x in _tensors(arguments)} - {0}
        if list(order) == sorted(order) or dim in (None, []) or len(their_ranks) > 1:
            return lowering(plain(arguments))
        axes = [axis % len(order) for axis in (dim if isinstance(dim, list) else [dim])]
        renumbered = [order.index(axis) for axis in axes]
        moved = map_tensors(lambda x: arranged(x, order), arguments)
        results = lowering(moved | {parameter: renumbered if isinstance(dim, list) else renumbered[0]})
        kept = [axis for axis in order if axis not in axes]
        reduced_order = [sorted(kept).index(axis) for axis in kept]
        return map_tensors(lambda x: permuted(x, order if x.shape.rank == len(order) else reduced_order), results)

    return Rule(apply, (parameter,))


def channels_last(spatial_axes: int | None = None, *, kernel: str | None = None) -> Rule:
    """The first argument is an image, and so is each result of its rank. `kernel` names a convolution's.

    By default the image has a batch axis, so that all axes but two are spatial.
    """

    def apply(lowering: Lower, arguments: Arguments) -> Any:
        name, image = next(iter(arguments.items()))
        rank = len(stored(image)[1])
        order = channels_last_order(rank, rank - 2 if spatial_axes is None else spatial_axes)
        moved = {name: arranged(image, order)}
        if kernel:
            moved[kernel] = arranged(arguments[kernel], kernel_order(rank))
        results = lowering(plain(arguments | moved))
        return map_tensors(lambda x: permuted(x, order) if x.shape.rank == rank else x, results)

    return Rule(apply, kernel=kernel)


@Rule
def reordering(lowering: Lower, arguments: Arguments) -> Any:
    """The lowering only says which axes of its first argument the result has, and no data moves."""
    name, first = next(iter(arguments.items()))
    tensor, order = stored(first)
    axes = lowering(arguments | {name: tensor})
    return permuted(tensor, [axes.index(axis) for axis in order])


def _tensors(arguments: Arguments) -> list[Any]:
    found: list[Any] = []
    map_tensors(found.append, arguments)
    return found


def _order_of_largest(arguments: Arguments) -> Order:
    def extent(operand: tuple[tf.Tensor, Order]) -> tuple[int, int]:
        tensor, order = operand
        return len(order), sum(size != 1 for size in tensor.shape)

    return max(map(stored, _tensors(arguments)), key=extent, default=(None, ()))[1]
