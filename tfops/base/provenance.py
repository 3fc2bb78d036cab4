"""Which call of PyTorch's each node of a trace was made for. The interpreter says so, and the trace keeps it."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

import tensorflow as tf


@dataclass(frozen=True)
class Provenance:
    op: str
    submodule: str
    source: str
    """The user's file, line and code. It is for messages alone, and so never goes into a node."""


_spans: ContextVar[dict[tf.Graph, list[tuple[slice, Provenance]]] | None] = ContextVar("tfops_spans", default=None)
"""For each graph, runs of its operations, each with what it was made for."""


@contextlib.contextmanager
def recording() -> Iterator[dict[str, Provenance]]:
    """Once the block has ended, the dict has the provenance of each node by the node's name."""
    by_node: dict[str, Provenance] = {}
    spans: dict[tf.Graph, list[tuple[slice, Provenance]]] = {}
    token = _spans.set(spans)
    try:
        yield by_node
    finally:
        _spans.reset(token)
    for graph, of_graph in spans.items():
        operations = graph.get_operations()
        by_node.update({one.name: provenance for span, provenance in of_graph for one in operations[span]})


@contextlib.contextmanager
def made_for(op: str, submodule: str, source: str) -> Iterator[None]:
    spans = _spans.get()
    if spans is None or tf.executing_eagerly():
        yield
        return
    graph = tf.compat.v1.get_default_graph()
    start = graph.version  # It counts the graph's operations.
    yield
    spans.setdefault(graph, []).append((slice(start, graph.version), Provenance(op, submodule, source)))
