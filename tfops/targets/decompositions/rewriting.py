"""Replace nodes by the nodes of a decomposition, wherever in a GraphDef they are."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import tensorflow as tf

from tfops.graph.nodes import GraphDef, NodeDef, claim_name, control_inputs, make_node, node_name, registered_op

Decomposition: TypeAlias = Callable[..., tf.Tensor]
"""From a node's inputs to its one output, all float32, by ops that have one output each."""


def rewrite(graph_def: GraphDef, decompositions: Mapping[str, Decomposition]) -> bool:
    """In place, for the float32 nodes whose op has a decomposition. Returns whether there were any."""
    found = _rewrite_nodes(graph_def.node, decompositions, is_function=False)
    for function in graph_def.library.function:
        replaced = _rewrite_nodes(function.node_def, decompositions, is_function=True)
        found += replaced
        # Inside a function a tensor is named after its op's output too, and the op is now an Identity.
        renamed = {_output_in_function(node.name, node.op): f"{node.name}:output:0" for node in replaced}
        for node in function.node_def if renamed else ():
            node.input[:] = [renamed.get(name, name) for name in node.input]
        function.ret.update({key: renamed[name] for key, name in function.ret.items() if name in renamed})
    return bool(found)


def _rewrite_nodes(nodes: Any, decompositions: Mapping[str, Decomposition], *, is_function: bool) -> list[NodeDef]:
    """Returns copies of the nodes that were replaced."""
    chosen = [node for node in nodes if node.op in decompositions and node.attr["T"].type == tf.float32]
    taken, replaced = {node.name for node in nodes}, []
    has_v1_control_flow = any(node.op == "Switch" for node in nodes)
    for node in chosen:
        replaced.append(NodeDef(name=node.name, op=node.op))
        *steps, result = _steps(node, decompositions[node.op], taken, is_function)
        for step in steps:
            if step.op == "Const" and has_v1_control_flow:  # Or it would lie outside the loop.
                step.input.append(f"^{steps[0].name}")
        node.CopyFrom(result)
        nodes.extend(steps)
    return replaced


def _steps(node: NodeDef, decomposition: Decomposition, taken: set[str], is_function: bool) -> Iterator[NodeDef]:
    """The first ones pass on the node's inputs, and the last one has its name."""
    sources = [name for name in node.input if not name.startswith("^")]
    with tf.Graph().as_default() as graph:
        result = decomposition(*(tf.compat.v1.placeholder(tf.float32) for _ in sources))
    tensors: dict[str, str] = {}
    for step in graph.as_graph_def().node:
        name = claim_name(f"{node.name}/{step.name}", taken)
        if step.op == "Placeholder":
            new = make_node(name, "Identity", [sources.pop(0), *control_inputs(node)], T=tf.float32)
        else:
            new = NodeDef(name=name, op=step.op, input=[tensors[node_name(x)] for x in step.input], attr=step.attr)
        tensors[step.name] = _output_in_function(name, new.op) if is_function else name
        yield new
    yield make_node(node.name, "Identity", [tensors[result.op.name]], T=tf.float32)


def _output_in_function(name: str, op: str) -> str:
    return f"{name}:{registered_op(op).output_arg[0].name}:0"
