"""Find where a hand port leaves its PyTorch module, by looking for each submodule's output inside the graph."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tfops.base.arrays import Array, Arrays
from tfops.compare.comparison import compare_all
from tfops.graph import Graph
from tfops.graph.dataflow import with_outputs
from tfops.graph.frozen import FrozenGraph
from tfops.noise.meter import NoiseMeter
from tfops.noise.rounding import Tolerances
from tfops.runtimes.protocol import Runtime
from tfops.targets.samples import SAMPLE_OFFSETS
from tfops.validation.locate.search import Match, TensorSearch
from tfops.validation.locate.submodule_calls import SubmoduleCall

# So many samples are enough to tell one order of axes from another.
_FEW_SAMPLES = 256
_MOST_ORDERS = 120
# Some outputs are sure to differ, so the longest measurements of noise would always be asked for, and are left out.
_MEASUREMENTS = 3
# In decibels. From the first on, a tensor is worth comparing with an output. From the second on, it is surely the
# port's own version of that output, be it right or wrong.
_NEAR, _COUNTERPART = 20, 34


@dataclass(frozen=True)
class _Nearest:
    tensor: str
    expected: Array
    """The submodule's output, in the shape and the order of `tensor`."""
    decibels: float


def first_difference(
    frozen: FrozenGraph, inputs: Arrays, calls: Sequence[SubmoduleCall], session: Runtime, tolerances: Tolerances
) -> tuple[SubmoduleCall | None, SubmoduleCall | None]:
    """The first call whose output is nowhere in the graph, and the last one before it whose output is."""
    search = TensorSearch(frozen, [inputs], session, with_constants=True)
    nearest = {call: near for call in calls if (near := _nearest(call.output, search))}
    tensors = {near.tensor for near in nearest.values()}
    probed = with_outputs(frozen, tensors)
    values = session.load(Graph(probed))(inputs) if tensors else {}

    # Two calls may be nearest to one tensor, so each gets a key of its own.
    keyed = {str(number): near for number, near in enumerate(nearest.values())}
    by_call = FrozenGraph(
        probed.graph_def, probed.inputs, {k: probed.outputs[n.tensor] for k, n in keyed.items()}, probed.state
    )
    comparisons = compare_all(
        {key: near.expected.astype(values[near.tensor].dtype) for key, near in keyed.items()},
        {key: values[near.tensor] for key, near in keyed.items()},
        {key: tolerances.of_arithmetic(near.tensor) for key, near in keyed.items()},
        noises=itertools.islice(NoiseMeter(lambda: by_call, [inputs], session).of_call(0), _MEASUREMENTS),
    )
    found = {call for call, comparison in zip(nearest, comparisons.values(), strict=True) if not comparison.mismatch}
    counterparts = {call for call, near in nearest.items() if near.decibels >= _COUNTERPART}
    harmless = _harmless(calls, found, counterparts)

    last = None
    for call in calls:
        if call not in harmless:
            return call, last
        if call in found:
            last = call
    return None, last


def _harmless(
    calls: Sequence[SubmoduleCall], found: set[SubmoduleCall], counterparts: set[SubmoduleCall]
) -> set[SubmoduleCall]:
    """A port may merge two steps, such as a convolution and its batch norm. Then what follows them is still found."""
    harmless = set(found)
    latest: dict[str, SubmoduleCall] = {}
    for call in reversed(calls):
        parts = call.name.split(".")
        enclosing = (latest.get(".".join(parts[:length])) for length in range(1, len(parts)))
        if call not in counterparts and not found.isdisjoint(enclosing):
            harmless.add(call)
        if call in harmless:
            harmless.update(call.sources)
        latest[call.name] = call
    return harmless


def _nearest(output: Array, search: TensorSearch) -> _Nearest | None:
    def match(view: Array, count: int) -> Match:
        found = search.nearest(view.size, view.flat[SAMPLE_OFFSETS[:count] % view.size][None].astype(np.float32))
        assert found
        return found

    if not (shapes := search.shapes(output.size)):
        return None
    view = max(_orders(output, shapes), key=lambda view: match(view, _FEW_SAMPLES).decibels)
    best = match(view, len(SAMPLE_OFFSETS))
    return _Nearest(best.tensor, view.reshape(best.shape), best.decibels) if best.decibels >= _NEAR else None


def _orders(output: Array, shapes: Sequence[tuple[int, ...]]) -> Iterator[Array]:
    """Views of `output` whose flat order may be that of a tensor of such a shape: either has its axes permuted."""
    output = output.squeeze()
    for axes in itertools.islice(itertools.permutations(range(output.ndim)), _MOST_ORDERS):
        yield output.transpose(axes)
    for sizes in dict.fromkeys(tuple(size for size in shape if size != 1) for shape in shapes):
        for axes in itertools.islice(itertools.permutations(range(len(sizes))), 1, _MOST_ORDERS):
            yield output.reshape([sizes[axis] for axis in axes]).transpose(np.argsort(axes))
