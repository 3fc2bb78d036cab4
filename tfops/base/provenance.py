"""Which PyTorch submodule each node of a trace was made for. The interpreter says so, and the trace keeps it."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import tensorflow as tf

_spans: ContextVar[dict[tf.Graph, list[tuple[slice, str]]] | None] = ContextVar("tfops_spans", default=None)
"""For each graph, runs of its operations, each with a submodule's path."""


@contextlib.contextmanager
def recording() -> Iterator[dict[str, str]]:
    """Once the block has ended, the dict has the submodule of each node by the node's name."""
    submodules: dict[str, str] = {}
    spans: dict[tf.Graph, list[tuple[slice, str]]] = {}
    token = _spans.set(spans)
    try:
        yield submodules
    finally:
        _spans.reset(token)
    for graph, of_graph in spans.items():
        operations = graph.get_operations()
        submodules.update({one.name: submodule for span, submodule in of_graph for one in operations[span]})


@contextlib.contextmanager
def made_for(submodule: str) -> Iterator[None]:
    spans = _spans.get()
    if spans is None or tf.executing_eagerly():
        yield
        return
    graph = tf.compat.v1.get_default_graph()
    start = graph.version  # It counts the graph's operations.
    yield
    spans.setdefault(graph, []).append((slice(start, graph.version), submodule))
