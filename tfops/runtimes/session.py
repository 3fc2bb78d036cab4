"""A v1 session on the graph's own GraphDef."""

import contextlib
import math
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import tensorflow as tf

from tfops.base.arrays import Arrays, as_array
from tfops.base.errors import UnsupportedError, explain
from tfops.graph import Graph
from tfops.graph.frozen import FrozenGraph, import_graph
from tfops.graph.nodes import GraphDef, make_node
from tfops.graph.state import fill_node, unshared, value_dtypes
from tfops.runtimes.gradients import Backward, gradient_graph
from tfops.runtimes.protocol import GradientRunner, Runner


@dataclass(frozen=True)
class Session:
    timeout: float
    name: str = "session"

    def load(self, graph: Graph) -> Runner:
        require_v1_loader(graph)
        frozen = graph.frozen
        session = tf.compat.v1.Session(graph=_imported(frozen))
        options = tf.compat.v1.RunOptions(timeout_in_ms=math.ceil(min(self.timeout, 1e9) * 1000))
        fetches = {key: _fetch(session.graph, spec.name) for key, spec in frozen.outputs.items()}
        stored = {
            f"tfops/{name}/stored_{number}:0": value
            for name, values in frozen.state.items()
            for number, value in enumerate(unshared(frozen.index.nodes[name], values))
        }
        with self._translating_errors():
            session.run([f"tfops/{name}/fill" for name in frozen.state], stored)

        def run(inputs: Arrays) -> Arrays:
            feeds = {spec.name: inputs[key] for key, spec in frozen.inputs.items()}
            # On a thread, because Ctrl-C cannot reach one that waits inside TensorFlow.
            with self._translating_errors(), ThreadPoolExecutor(1) as thread:
                try:
                    outputs = thread.submit(session.run, fetches, feeds, options).result()
                except KeyboardInterrupt:
                    session.close()
                    raise
            return {key: as_array(value) for key, value in outputs.items()}

        return run

    def load_gradients(self, graph: Graph) -> GradientRunner:
        require_v1_loader(graph)
        backward, plain = Backward(graph), gradient_graph(graph)
        run = self.load(plain)
        return lambda inputs, weights: run(dict(zip(plain.inputs, backward.arguments(inputs, weights), strict=True)))

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.DeadlineExceededError as error:
            raise TimeoutError(f"no result after {self.timeout:g} s") from error
        except tf.errors.OpError as error:
            if isinstance(error, tf.errors.UnimplementedError) or "No OpKernel was registered" in error.message:
                raise UnsupportedError(explain(error).partition(" Registered devices")[0]) from error
            raise


def require_v1_loader(graph: Graph) -> None:
    """For runtimes that read a SavedModel as v1 does. A match for our repaired copy would say nothing of the file."""
    if graph.v1_loader_failure:
        raise UnsupportedError(graph.v1_loader_failure)


def _fetch(graph: tf.Graph, name: str) -> tf.Tensor:
    """With oneDNN, the optimiser fuses a node away even if it is fetched, unless it has a second consumer."""
    with graph.as_default():
        return tf.identity(graph.get_tensor_by_name(name), name="tfops_fetch")


_graphs: weakref.WeakKeyDictionary[FrozenGraph, tf.Graph] = weakref.WeakKeyDictionary()


def _imported(frozen: FrozenGraph) -> tf.Graph:
    """The graph's nodes, and one to fill each variable and table. State lives in sessions, so they can share this."""
    for other, graph in list(_graphs.items()):
        if other.graph_def is frozen.graph_def and other.state.keys() == frozen.state.keys():
            return graph
    fills = GraphDef()
    for name in frozen.state:
        holder = frozen.index.nodes[name]
        feeds = [make_node(f"{name}/stored_{n}", "Placeholder", dtype=t) for n, t in enumerate(value_dtypes(holder))]
        fills.node.extend([*feeds, fill_node(holder, f"{name}/fill", [feed.name for feed in feeds])])
    graph = import_graph(frozen.graph_def)
    with graph.as_default():
        holders = {name: graph.get_tensor_by_name(f"{name}:0") for name in frozen.state}
        tf.graph_util.import_graph_def(fills, input_map=holders, name="tfops")
    _graphs[frozen] = graph
    return graph
