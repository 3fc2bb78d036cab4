"""Find where a hand port leaves its PyTorch module, by looking for each submodule's output inside the graph."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array, Arrays
from tfops.compare.comparison import compare_all
from tfops.compare.tolerance import magnitudes_of, sample_positions
from tfops.graph import Graph
from tfops.graph.dataflow import inside_v1_control_flow, with_outputs
from tfops.graph.frozen import FrozenGraph
from tfops.graph.nodes import make_node
from tfops.noise.meter import NoiseMeter
from tfops.noise.rounding import Tolerances
from tfops.runtimes.protocol import Runtime
from tfops.validation.locate.submodule_calls import SubmoduleCall

# A tensor is fetched only if it has as many values as a submodule's output, and about the same sum of squares.
_ENERGY_WINDOW = 0.1
_MOST_CANDIDATES = 16
_SAMPLE = 256
_MOST_ORDERS = 120
# Some outputs are sure to differ, so the longest measurements of noise would always be asked for, and are left out.
_MEASUREMENTS = 3
# Within this relative distance, a tensor is surely the port's own version of the output, be it right or wrong.
_COUNTERPART = 0.02


@dataclass(frozen=True)
class _Nearest:
    tensor: str
    expected: Array
    """The submodule's output, in the layout and the dtype of `tensor`."""
    distance: float


def first_difference(
    frozen: FrozenGraph, inputs: Arrays, calls: Sequence[SubmoduleCall], session: Runtime, tolerances: Tolerances
) -> tuple[SubmoduleCall | None, SubmoduleCall | None]:
    """The first call whose output is nowhere in the graph, and the last one before it whose output is."""
    candidates = _candidates(frozen, inputs, calls, session)
    tensors = {tensor for names in candidates.values() for tensor in names}
    values = session.load(Graph(with_outputs(frozen, tensors)))(inputs) if tensors else {}
    nearest = {
        call: _nearest(call.output, {name: values[name] for name in names}) for call, names in candidates.items()
    }

    # Two calls may be nearest to one tensor, so each gets a key of its own.
    keyed = {str(number): near for number, near in enumerate(nearest.values())}
    probed = with_outputs(frozen, {near.tensor for near in keyed.values()})
    probed = FrozenGraph(
        probed.graph_def, probed.inputs, {k: probed.outputs[n.tensor] for k, n in keyed.items()}, probed.state
    )
    comparisons = compare_all(
        {key: near.expected for key, near in keyed.items()},
        {key: values[near.tensor] for key, near in keyed.items()},
        {key: tolerances.of_arithmetic(near.tensor) for key, near in keyed.items()},
        noises=itertools.islice(NoiseMeter(lambda: probed, [inputs], session).of_call(0), _MEASUREMENTS),
    )
    found = {call for call, comparison in zip(nearest, comparisons.values(), strict=True) if not comparison.mismatch}
    counterparts = {call for call, near in nearest.items() if near.distance < _COUNTERPART}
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


def _candidates(
    frozen: FrozenGraph, inputs: Arrays, calls: Sequence[SubmoduleCall], session: Runtime
) -> dict[SubmoduleCall, list[str]]:
    """The tensors that may hold each call's output, by two measures that no order of the values changes."""
    index = frozen.flat_index
    hidden = inside_v1_control_flow(index)
    tensors = [
        f"{name}:{port}"
        for name, node in index.nodes.items()
        if name not in hidden and node.op not in ("Identity", "IdentityN")
        for port, dtype in enumerate(index.output_dtypes(node))
        if dtype.is_floating
    ]
    nodes = []
    for number, tensor in enumerate(tensors):
        wide = f"tfops_wide_{number}"
        nodes.append(make_node(wide, "Cast", [tensor], SrcT=index.dtype(tensor), DstT=tf.float64))
        nodes.append(make_node(f"tfops_size_{number}", "Size", [wide], T=tf.float64, out_type=tf.int64))
        nodes.append(make_node(f"tfops_energy_{number}", "L2Loss", [wide], T=tf.float64))
    names = [f"tfops_{measure}_{number}:0" for measure in ("size", "energy") for number in range(len(tensors))]
    measures = session.load(Graph(with_outputs(frozen, names, nodes)))(inputs) if tensors else {}
    sizes, energies = np.array([measures[name] for name in names], np.float64).reshape(2, -1)

    found = {}
    for call in calls:
        with np.errstate(all="ignore"):
            energy = np.square(call.output.astype(np.float64)).sum() / 2
            apart = np.abs(energies - energy) / max(energy, np.finfo(float).tiny)
        if not math.isfinite(energy):
            apart = np.where(np.isfinite(energies), math.inf, 0.0)
        fitting = np.flatnonzero((sizes == call.output.size) & (apart <= _ENERGY_WINDOW))
        if fitting.size:
            found[call] = [tensors[n] for n in fitting[np.argsort(apart[fitting], kind="stable")][:_MOST_CANDIDATES]]
    return found


def _nearest(output: Array, candidates: Mapping[str, Array]) -> _Nearest:
    positions = sample_positions(output.size, _SAMPLE)

    def distance(choice: tuple[str, Array]) -> float:
        name, layout = choice
        expected, actual = (array.flat[positions].astype(np.float64) for array in (layout, candidates[name]))
        with np.errstate(all="ignore"):
            apart = magnitudes_of(expected - actual).sum()
        return float(apart / max(magnitudes_of(expected).sum(), np.finfo(float).tiny))

    choices = ((name, layout) for name, array in candidates.items() for layout in _layouts(output, array.shape))
    name, layout = best = min(choices, key=distance)
    return _Nearest(name, layout.reshape(candidates[name].shape).astype(candidates[name].dtype), distance(best))


def _layouts(output: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """Views of `output` whose flat order may be that of a tensor of `shape`: either has its axes in another order."""
    output = output.squeeze()
    for axes in itertools.islice(itertools.permutations(range(output.ndim)), _MOST_ORDERS):
        yield output.transpose(axes)
    sizes = [size for size in shape if size != 1]
    for axes in itertools.islice(itertools.permutations(range(len(sizes))), 1, _MOST_ORDERS):
        yield output.reshape([sizes[axis] for axis in axes]).transpose(np.argsort(axes))
