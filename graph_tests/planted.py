"""Runtimes with a fault planted in them, so that no test of the validator needs a real runtime's bug."""

from dataclasses import dataclass, replace

import numpy as np

from tfops.graph import Graph
from tfops.graph.nodes import every_node
from tfops.runtimes.session import Session


@dataclass(frozen=True)
class Truncating:
    """Its integer division rounds towards zero."""

    name: str = "truncating"

    def load(self, graph):
        graph_def = type(graph.frozen.graph_def).FromString(graph.frozen.graph_def.SerializeToString())
        for node in every_node(graph_def):
            node.op = {"FloorDiv": "TruncateDiv", "FloorMod": "TruncateMod"}.get(node.op, node.op)
        return Session(60).load(Graph(replace(graph.frozen, graph_def=graph_def)))


@dataclass(frozen=True)
class Narrowing:
    """It passes each integer that it is fed through another dtype."""

    dtype: type
    name: str = "narrowing"

    def load(self, graph):
        run = Session(60).load(graph)

        def narrowed(x):
            with np.errstate(all="ignore"):
                return x.astype(self.dtype).astype(x.dtype) if x.dtype.kind == "i" else x

        return lambda inputs: run({key: narrowed(x) for key, x in inputs.items()})
