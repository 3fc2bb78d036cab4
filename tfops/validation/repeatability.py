"""Keep randomness and state from passing for a runtime's fault."""

import contextlib
from collections.abc import Iterator, Sequence

from tfops.graph import Graph
from tfops.graph.effects import is_random, state_writer
from tfops.graph.functions import rewind
from tfops.graph.nodes import NodeDef, node_name, reachable
from tfops.runtimes.protocol import Arrays, Runtime
from tfops.savedmodel.tracing import Traced
from tfops.validation.compare import are_equal
from tfops.validation.tolerance import Tolerance

# Many values show randomness at the second run, but a single coin needs more.
_RUNS = 24
_MANY_VALUES = 10_000


@contextlib.contextmanager
def rewinding(graph: Graph) -> Iterator[None]:
    """Undo whatever running the user's own function does to the user's own variables."""
    try:
        yield
    finally:
        index = graph.program.index
        if isinstance(graph.origin, Traced) and graph.program.state and state_writer(index, index.nodes):
            rewind(graph.origin, graph.program)


def random_outputs(graph: Graph, feeds: Sequence[Arrays], session: Runtime) -> dict[str, NodeDef]:
    """The outputs that depend on a random node and do change from run to run, each with such a node.

    Dependence alone is not enough: frozen models often hold a dropout that is switched off.
    """
    index = graph.program.flat_index
    if not any(map(is_random, index.with_bodies(index.nodes.values()))):
        return {}
    sources = [name for name, node in index.nodes.items() if any(map(is_random, index.with_bodies([node])))]
    tainted = set(reachable(sources, lambda name: (node.name for node in index.consumers(name))))
    suspects = {key: spec.name for key, spec in graph.outputs.items() if node_name(spec.name) in tainted}
    varying: set[str] = set()
    with contextlib.suppress(Exception):  # The session's own row in the report says why it cannot run.
        run = session.load(graph)
        for inputs in feeds:
            first = run(inputs)
            for _ in range(_RUNS):
                again = run(inputs)
                varying |= {key for key in suspects if not are_equal(first[key], again[key], Tolerance())}
                if all(key in varying or first[key].size > _MANY_VALUES for key in suspects):
                    break
    return {
        key: next(filter(is_random, index.with_bodies(index.ancestors([tensor]))))
        for key, tensor in suspects.items()
        if key in varying
    }
