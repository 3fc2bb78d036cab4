"""The nodes that name a gradient other than their op's own."""

from tfops._internals import is_registered_gradient
from tfops.graph.dataflow import is_float
from tfops.graph.frozen import FrozenGraph
from tfops.graph.nodes import NodeDef, node_name

ATTRIBUTE = "_gradient_op_type"


def custom_gradient(node: NodeDef) -> str | None:
    """The name under which the node's gradient was registered, in the process that made the graph."""
    name = node.attr[ATTRIBUTE].s.decode() if ATTRIBUTE in node.attr else ""
    # TensorFlow also marks plain function calls in this way.
    return name if name and not name.startswith("PartitionedCall") else None


def can_be_found_by_name(node: NodeDef) -> bool:
    """Whether the node's custom gradient is one that `tf.RegisterGradient` has named in this process.

    `tf.custom_gradient` only numbers its functions, so here the same number may well belong to another one.
    """
    name = custom_gradient(node)
    return name is not None and not name.startswith("CustomGradient") and is_registered_gradient(name)


def nodes_after_inputs(frozen: FrozenGraph) -> list[NodeDef]:
    """The nodes that depend on a differentiable input, and their bodies. No gradient passes through the others."""
    index = frozen.flat_index
    sources = [node_name(spec.name) for spec in frozen.inputs.values() if is_float(spec.dtype)]
    dependent = index.descendants(sources)
    return index.with_bodies(node for name, node in index.nodes.items() if name in dependent)
