"""Find the node at fault by bisection: cut the graph short after a node, and run only that much."""

import math
import re
from collections.abc import Callable

from tfops.base.arrays import Arrays, as_array
from tfops.base.errors import UnsupportedError
from tfops.compare.comparison import compare_all
from tfops.graph import Graph
from tfops.graph.dataflow import inside_v1_control_flow
from tfops.graph.frozen import FrozenGraph
from tfops.graph.nodes import CALL_OPS, NodeDef, data_inputs, holds_values, node_name
from tfops.graph.state import HOLDERS
from tfops.noise.meter import NoiseMeter
from tfops.noise.rounding import Tolerances
from tfops.runtimes.protocol import Runtime

_SOURCES = HOLDERS | {"Const", "Placeholder", "ReadVariableOp"}
_PLUMBING = _SOURCES | CALL_OPS | {"Identity", "IdentityN", "NoOp"}


def first_wrong_node(
    frozen: FrozenGraph, output: str, inputs: Arrays, runtime: Runtime, session: Runtime, tolerances: Tolerances
) -> NodeDef | None:
    """The first node before `output` whose inputs agree in `runtime` and `session`, and whose output does not."""

    def disagrees(part: Graph) -> bool:
        expected, actual = _run(session, part, inputs), _run(runtime, part, inputs)
        # OpenVINO leaves out the outputs that are constants.
        expected = {name: expected[name] for name in actual}
        noise = NoiseMeter(lambda: part.frozen, [inputs], session).of_call(0)
        found = compare_all(expected, actual, {name: tolerances.of(name) for name in actual}, noises=noise)
        return any(comparison.mismatch for comparison in found.values())

    return _bisect(frozen, [output], disagrees)


def unsupported_node(frozen: FrozenGraph, reason: str, inputs: Arrays, runtime: Runtime) -> NodeDef | None:
    """A node with the op that `reason` names. If it names none, the first node with which the runtime gives up."""
    index = frozen.flat_index
    nodes = [node for node in index.with_bodies(index.nodes.values()) if node.op not in _PLUMBING]
    by_op = {node.op: node for node in reversed(nodes)}
    for word in re.findall(r"\w+", reason):
        if word in by_op:
            # The converter's name for a node may have more scopes in front of it, or fewer.
            quoted = re.findall(r"[\w./-]+", reason)
            same_op = sorted((node for node in nodes if node.op == word), key=lambda node: -len(node.name))
            named = (node for node in same_op if any(_is_same_name(node.name, name) for name in quoted if name != word))
            return next(named, by_op[word])

    def is_refused(part: Graph) -> bool:
        try:
            _run(runtime, part, inputs)
        except UnsupportedError:
            return True
        return False

    return _bisect(frozen, [spec.name for spec in frozen.outputs.values()], is_refused)


def _is_same_name(ours: str, theirs: str) -> bool:
    return f"/{ours}".endswith(f"/{theirs}") or f"/{theirs}".endswith(f"/{ours}")


def _run(runtime: Runtime, part: Graph, inputs: Arrays) -> Arrays:
    outputs = runtime.load(part)({key: inputs[key].copy() for key in part.inputs})
    return {name: as_array(value) for name, value in outputs.items()}


def _bisect(frozen: FrozenGraph, outputs: list[str], fails: Callable[[Graph], bool]) -> NodeDef | None:
    """The first node such that the graph, cut just after it, fails. Each cut returns all that later nodes need."""
    index = frozen.flat_index
    order = index.ancestors(outputs)
    hidden = inside_v1_control_flow(index)
    position = {node.name: number for number, node in enumerate(order)}
    last_use = {tensor: number for number, node in enumerate(order) for tensor in data_inputs(node)}
    last_use |= dict.fromkeys(outputs, len(order))
    spans = {
        tensor: range(position[node_name(tensor)], end)
        for tensor, end in last_use.items()
        if node_name(tensor) not in hidden
        and index.producer(tensor).op not in _SOURCES
        and holds_values(index.dtype(tensor))
    }
    cuts = sorted({span.start for span in spans.values() if span})

    def fails_after(cut: int) -> bool | None:
        try:
            return fails(Graph(frozen.cut([tensor for tensor, span in spans.items() if cut in span])))
        except TimeoutError:
            raise
        except Exception:  # A cut can expose a tensor that the runtime cannot return. Another cut may do.
            return None

    try:
        if not cuts or not fails_after(cuts[-1]):
            return None
        # Throughout, `cuts` runs from the first suspect to one that is known to fail.
        for _ in range(2 * math.ceil(math.log2(len(cuts))) + 2):
            if len(cuts) == 1:
                break
            middle = (len(cuts) - 1) // 2
            outcome = fails_after(cuts[middle])
            if outcome is None:
                del cuts[middle]
            else:
                cuts = cuts[: middle + 1] if outcome else cuts[middle + 1 :]
    except TimeoutError:
        return None
    return order[cuts[0]] if len(cuts) == 1 else None
