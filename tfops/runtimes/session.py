"""A v1 session on the graph's own GraphDef."""

import contextlib
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import tensorflow as tf

from tfops.graph import Graph
from tfops.graph.errors import UnsupportedError, explain
from tfops.graph.nodes import GraphDef, make_node
from tfops.graph.program import import_graph
from tfops.graph.state import Array, as_array, fill_node, value_dtypes
from tfops.runtimes.gradients import Backward, gradient_graph
from tfops.runtimes.protocol import Arrays, GradientRunner, Runner


@dataclass(frozen=True)
class Session:
    timeout: float
    name: str = "session"

    def load(self, graph: Graph) -> Runner:
        program = graph.program
        fills = GraphDef()
        stored: dict[str, Array] = {}
        for name, values in program.state.items():
            holder = program.index.nodes[name]
            feeds = [
                make_node(f"{name}/stored_{n}", "Placeholder", dtype=t) for n, t in enumerate(value_dtypes(holder))
            ]
            fills.node.extend([*feeds, fill_node(holder, f"{name}/fill", [feed.name for feed in feeds])])
            stored |= {f"tfops/{feed.name}:0": value for feed, value in zip(feeds, values, strict=True)}

        imported = import_graph(program.graph_def)
        with imported.as_default():
            holders = {name: imported.get_tensor_by_name(f"{name}:0") for name in program.state}
            tf.graph_util.import_graph_def(fills, input_map=holders, name="tfops")
        session = tf.compat.v1.Session(graph=imported)
        options = tf.compat.v1.RunOptions(timeout_in_ms=math.ceil(min(self.timeout, 1e9) * 1000))
        fetches = {key: spec.name for key, spec in program.outputs.items()}
        with self._translating_errors():
            session.run([f"tfops/{name}/fill" for name in program.state], stored)

        def run(inputs: Arrays) -> Arrays:
            feeds = {spec.name: inputs[key] for key, spec in program.inputs.items()}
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
