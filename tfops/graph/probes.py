"""Look at the tensors inside a graph."""

from collections.abc import Iterable

import tensorflow as tf

from tfops.graph.frozen import Program
from tfops.graph.nodes import Index, NodeDef


def with_outputs(program: Program, tensors: Iterable[str], more_nodes: Iterable[NodeDef] = ()) -> Program:
    """The inlined program with these tensors as its outputs, each under its own name."""
    index = program.flat_index
    if more_nodes:
        index = Index(index.rebuilt([*index.nodes.values(), *more_nodes]))
    outputs = {tensor: tf.TensorSpec(None, index.dtype(tensor), tensor) for tensor in tensors}
    return Program(index.graph_def, program.inputs, outputs, program.state)


def inside_v1_control_flow(index: Index) -> set[str]:
    """The nodes of v1 loops and branches, which cannot be fetched. A fault among them shows at their Exit or Merge."""

    def step(node: NodeDef) -> int:
        if node.op in ("Switch", "Merge"):
            is_loop = any(index.producer(name).op in ("LoopCond", "NextIteration") for name in node.input)
            return 0 if is_loop else {"Switch": 1, "Merge": -1}[node.op]
        return {"Enter": 1, "Exit": -1}.get(node.op, 0)

    pending = [(node, 1) for node in index.nodes.values() if step(node) == 1]
    deepest = len(pending)
    depths: dict[str, int] = {}
    while pending:
        node, depth = pending.pop()
        if depths.get(node.name, 0) < depth <= deepest:
            depths[node.name] = depth
            pending += [(consumer, depth + step(consumer)) for consumer in index.consumers(node.name)]
    return set(depths)
