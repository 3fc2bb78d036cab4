"""Keep randomness, state and meaningless outputs from passing for a runtime's fault."""

import contextlib
import functools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import tensorflow as tf

from tfops.base.arrays import Arrays
from tfops.compare.comparison import are_identical
from tfops.graph import Graph
from tfops.graph.dataflow import downstream_of, results_of
from tfops.graph.effects import is_random
from tfops.graph.frozen import FrozenGraph
from tfops.graph.functions import rewind
from tfops.graph.nodes import Index, NodeDef, describe, holds_values, node_name, port, reachable
from tfops.graph.stock_ops import CHANGES_STATE, listed_effect
from tfops.runtimes.forward import changes_stored_state
from tfops.runtimes.protocol import Runtime
from tfops.savedmodel.tracing import Traced

# Many values show randomness at the second run, but a single coin needs more.
_FEWEST_RUNS, _MOST_RUNS = 4, 24
_MANY_VALUES = 10_000

# Ops whose later ports hold nothing when this attribute is false.
_OPTIONAL_PORTS = {"Svd": "compute_uv", "SelfAdjointEigV2": "compute_v", "Eig": "compute_v"}


@dataclass(frozen=True)
class Randomness:
    """Why an output changes from run to run."""

    node: NodeDef
    changes_shape: bool


@contextlib.contextmanager
def rewinding(graph: Graph) -> Iterator[None]:
    """Undo whatever running the user's own function does to the user's own variables."""
    try:
        yield
    finally:
        if isinstance(graph.origin, Traced) and changes_stored_state(graph):
            rewind(graph.origin, graph.frozen)


def random_outputs(frozen: FrozenGraph, calls: Sequence[Arrays], session: Runtime) -> list[dict[str, Randomness]]:
    """For each call, the outputs that depend on a random node and do change from run to run.

    Dependence alone is not enough: frozen models often hold a dropout that is switched off.
    """
    found: list[dict[str, Randomness]] = [{} for _ in calls]
    index = frozen.flat_index
    if not any(map(is_random, index.with_bodies(index.nodes.values()))):
        return found
    sources = [name for name, node in index.nodes.items() if any(map(is_random, index.with_bodies([node])))]
    tainted = index.descendants(sources)
    suspects = {key: spec.name for key, spec in frozen.outputs.items() if node_name(spec.name) in tainted}

    @functools.cache
    def cause(key: str) -> NodeDef:
        return next(filter(is_random, index.with_bodies(index.ancestors([suspects[key]]))))

    with contextlib.suppress(Exception):  # The session's own row in the report says why it cannot run.
        run = session.load(Graph(frozen))
        for of_call, inputs in zip(found, calls, strict=True):
            for key, changes_shape in varying(functools.partial(run, inputs), suspects).items():
                of_call[key] = Randomness(cause(key), changes_shape)
    return found


def carried_variable(frozen: FrozenGraph) -> NodeDef | None:
    """A variable through which one call changes the outputs of the next, if there is one."""
    if not frozen.is_stateful:
        return None
    index, outputs = frozen.flat_index, {spec.name for spec in frozen.outputs.values()}

    def same_variable(tensor: str) -> Iterator[str]:
        for node, position in index.uses(tensor):
            if node.op in ("Identity", "IdentityN", "Enter", "Switch") and index.dtype(tensor) == tf.resource:
                yield from results_of(index, node, position)

    for variable in (index.nodes[name] for name in frozen.state if name in index.nodes):
        users = [node for tensor in reachable([f"{variable.name}:0"], same_variable) for node, _ in index.uses(tensor)]
        if not any(listed_effect(node.op) == CHANGES_STATE for node in index.with_bodies(users)):
            continue
        # What is read after a plain assignment is this call's own.
        overwritten = index.descendants(node.name for node in users if node.op in ("AssignVariableOp", "Assign"))
        readers = [node for node in users if node.name not in overwritten]
        read = [
            f"{node.name}:{n}"
            for node in readers
            for n, dtype in enumerate(index.output_dtypes(node))
            if holds_values(dtype)
        ]
        if outputs & downstream_of(index, read):
            return variable
    return None


def varying(call: Callable[[], Arrays], keys: Collection[str]) -> dict[str, bool]:
    """Those of `keys` whose arrays change when `call` is repeated, each with whether its shape does."""
    first = call()
    found: dict[str, bool] = {}
    for count in range(1, _MOST_RUNS + 1):
        again = call()
        for key in keys:
            if not are_identical(first[key], again[key]):
                found[key] = found.get(key, False) or first[key].shape != again[key].shape
        if count >= _FEWEST_RUNS and all(key in found or first[key].size > _MANY_VALUES for key in keys):
            break
    return found


def meaningless_outputs(frozen: FrozenGraph) -> dict[str, str]:
    """The outputs for which a node promises no value, each with the reason."""
    found = {}
    for key, spec in frozen.outputs.items():
        tensor = _without_identities(frozen.flat_index, spec.name)
        node = frozen.flat_index.producer(tensor)
        if port(tensor) >= _meaningful_ports(node):
            found[key] = f"node {describe(node)} leaves it undefined"
    return found


def _without_identities(index: Index, tensor: str) -> str:
    while (node := index.producer(tensor)).op in ("Identity", "IdentityN"):
        tensor = node.input[port(tensor)]
    return tensor


def _meaningful_ports(node: NodeDef) -> float:
    def is_off(attribute: str) -> bool:
        return attribute in node.attr and not node.attr[attribute].b

    if node.op in _OPTIONAL_PORTS and is_off(_OPTIONAL_PORTS[node.op]):
        return 1
    if re.fullmatch(r"FusedBatchNorm(V\d)?", node.op):  # The batch's statistics, then scratch space for the gradient.
        return 1 if is_off("is_training") else 3
    return float("inf")
