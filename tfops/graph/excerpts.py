"""Some of a graph's nodes as a graph of their own, with placeholders or constants for what they read from the rest."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import tensorflow as tf

from tfops.base.arrays import Array
from tfops.graph.data import GraphData
from tfops.graph.frozen import FrozenGraph, tensor_spec
from tfops.graph.nodes import (
    GraphDef,
    Index,
    NodeDef,
    claim_name,
    control_inputs,
    data_inputs,
    make_constant,
    make_node,
    node_name,
    short_name,
)

# A converter treats a function with one of these as a whole.
_MARKS_OF_A_UNIT = ("_implements", "api_implements", "_XlaMustCompile")


def for_excerpts(graph: GraphData) -> FrozenGraph:
    """The graph with all the shapes that its export would record, and with its calls inlined unless they matter."""
    frozen = graph.frozen
    if graph.traced:
        recorded = Index(graph.traced.concrete.graph.as_graph_def(add_shapes=True))
        # A captured tensor is a placeholder in the trace, and holds its value here.
        nodes = [
            recorded.nodes[name] if name in recorded.nodes and recorded.nodes[name].op == node.op else node
            for name, node in frozen.index.nodes.items()
        ]
        frozen = replace(frozen, graph_def=recorded.rebuilt(nodes))
    if any(mark in function.attr for function in frozen.graph_def.library.function for mark in _MARKS_OF_A_UNIT):
        return frozen
    return replace(frozen, graph_def=frozen.flat_index.graph_def)


def excerpt(
    frozen: FrozenGraph, names: Iterable[str], outputs: Iterable[str], constants: Mapping[str, Array] | None = None
) -> FrozenGraph:
    """As many of the named nodes as `outputs` need. Inputs and outputs have the whole graph's tensors for keys.

    What these nodes read from others becomes an input, unless `constants` has a value for it.
    """
    index, constants = frozen.index, constants or {}
    kept = set(names) - {node_name(spec.name) for spec in frozen.inputs.values()}
    taken, stand_ins = set(kept), {}

    def inside(tensor: str) -> str:
        if node_name(tensor) in kept:
            return short_name(tensor)
        if tensor not in stand_ins:
            name, spec = claim_name(short_name(tensor).replace(":", "_"), taken), tensor_spec(frozen.imported, tensor)
            stand_ins[tensor] = (
                make_constant(name, constants[tensor])
                if tensor in constants
                else make_node(name, "Placeholder", dtype=spec.dtype, shape=spec.shape)
            )
        return stand_ins[tensor].name

    def rewired(node: NodeDef) -> NodeDef:
        waits = [name for name in control_inputs(node) if node_name(name) in kept]
        attributes = {key: value for key, value in node.attr.items() if key != "_class"}  # It names other nodes.
        return NodeDef(name=node.name, op=node.op, input=[*map(inside, data_inputs(node)), *waits], attr=attributes)

    def spec_of(tensor: str) -> tf.TensorSpec:
        spec, name = tensor_spec(frozen.imported, tensor), inside(tensor)
        return tf.TensorSpec(spec.shape, spec.dtype, name if ":" in name else f"{name}:0")

    nodes = [rewired(node) for name, node in index.nodes.items() if name in kept]
    results = {tensor: spec_of(tensor) for tensor in outputs}
    graph_def: GraphDef = Index(index.rebuilt([*stand_ins.values(), *nodes])).pruned(s.name for s in results.values())
    needed = {node.name for node in graph_def.node}
    return FrozenGraph(
        graph_def,
        {tensor: spec_of(tensor) for tensor, node in stand_ins.items() if node.name in needed and node.op != "Const"},
        results,
        {name: values for name, values in frozen.state.items() if name in needed & kept},
        assets={name: path for name, path in frozen.assets.items() if name in needed & kept},
    )


def outputs_of(index: Index, node: NodeDef) -> list[str]:
    return [f"{node.name}:{port}" for port in range(len(index.output_dtypes(node)))]
