"""From the ops of a file that overflow float16, to the nodes of the graph in which they do."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfops.base.arrays import Arrays
from tfops.base.errors import Refusal
from tfops.graph import Graph
from tfops.graph.dataflow import downstream_of, with_outputs
from tfops.graph.frozen import FrozenGraph
from tfops.runtimes.protocol import Runtime
from tfops.validation.refusals.matching import match

_LARGEST = np.finfo(np.float16).max


def placed(refusals: Sequence[Refusal], frozen: FrozenGraph, inputs: Arrays, session: Runtime) -> list[Refusal]:
    """LiteRT fuses the nodes of several submodules into one op. The first of them that overflows counts."""
    index = frozen.flat_index
    varying = downstream_of(index, [spec.name for spec in frozen.inputs.values()])
    candidates = []
    for refusal in refusals:
        named = match(frozen, [replace(refusal, node=name) for name in (refusal.node or "").split(";")], "")
        candidates.append([one for one in named if f"{one.node}:0" in varying] or named[:1])
    tensors = list(dict.fromkeys(f"{one.node}:0" for each in candidates for one in each if len(each) > 1))
    values = session.load(Graph(with_outputs(frozen, tensors)))(inputs) if tensors else {}

    def overflows(refusal: Refusal) -> bool:
        x = values.get(f"{refusal.node}:0")
        return x is not None and x.dtype.kind == "f" and bool(np.any(np.abs(x) > _LARGEST))

    return [next(filter(overflows, each), each[0]) for each in candidates]
