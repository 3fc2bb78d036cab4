"""A bare GraphDef has no signature, so the names of its nodes have to carry the keys."""

from collections.abc import Container

from tfops.base import structure
from tfops.graph.frozen import FrozenGraph
from tfops.graph.nodes import GraphDef, as_node_name, make_node, node_name


def name_of_output(key: str, inputs: Container[str]) -> str:
    """A GraphDef has one namespace for inputs and outputs, and so have ONNX and OpenVINO."""
    return f"{key}_output" if key in inputs else key


def named_by_keys(frozen: FrozenGraph) -> tuple[GraphDef, dict[str, str], dict[str, str]]:
    """The self-contained graph with a node for each key, and the names of those for the inputs and for the outputs."""
    graph_def = frozen.self_contained()
    taken = {"init"} if any(node.name == "init" and node.op == "NoOp" for node in graph_def.node) else set()

    def claim(name: str) -> str:
        name = structure.unique(name, taken)
        taken.add(name.lower())
        return name

    inputs = {key: claim(as_node_name(key)) for key in frozen.inputs}
    outputs = {key: claim(as_node_name(name_of_output(key, inputs))) for key in frozen.outputs}
    taken |= {node.name.lower() for node in graph_def.node}
    renamed = {node_name(spec.name): inputs[key] for key, spec in frozen.inputs.items()}
    in_the_way = {*inputs.values(), *outputs.values()} - renamed.keys()
    renamed |= {node.name: claim(node.name) for node in graph_def.node if node.name in in_the_way}

    def new_name(edge: str) -> str:
        return edge.replace(node_name(edge), renamed.get(node_name(edge), node_name(edge)), 1)

    for node in graph_def.node:
        node.name = new_name(node.name)
        node.input[:] = map(new_name, list(node.input))
    for key, spec in frozen.outputs.items():
        graph_def.node.append(make_node(outputs[key], "Identity", [new_name(spec.name)], T=spec.dtype))
    return graph_def, inputs, outputs
