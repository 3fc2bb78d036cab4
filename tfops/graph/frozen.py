"""The flat core of a graph: nodes, named inputs and outputs, and the values of its variables and tables."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import tensorflow as tf

from tfops.base.arrays import Array
from tfops.base.errors import TooLargeError, explain
from tfops.graph.effects import state_writer
from tfops.graph.inline import inlined
from tfops.graph.nodes import GraphDef, Index, NodeDef, every_node, make_constant, make_node, node_name
from tfops.graph.state import DENSE_TABLE, State, fill_node, is_only_read, value_dtypes

PROTOBUF_LIMIT = 2**31


def fits_protobuf(size: int) -> bool:
    return size < PROTOBUF_LIMIT


def require_protobuf_size(size: int, what: str = "the model holds", advice: str = "") -> None:
    if not fits_protobuf(size):
        raise TooLargeError(f"{what} {size / 2**30:.1f} GiB, past protobuf's limit of 2 GiB{advice}")


def import_graph(graph_def: GraphDef) -> tf.Graph:
    """A private `tf.Graph` of these nodes, which checks them and infers their shapes."""
    with tf.Graph().as_default() as graph:
        try:
            tf.graph_util.import_graph_def(graph_def, name="")
        except (ValueError, tf.errors.OpError) as error:
            raise ValueError(f"the graph is not valid: {explain(error)}") from error
    return graph


@dataclass(frozen=True, eq=False)
class FrozenGraph:
    """Each spec in `inputs` and `outputs` is named after its tensor, and each input is a placeholder of its own."""

    graph_def: GraphDef
    inputs: Mapping[str, tf.TensorSpec]
    outputs: Mapping[str, tf.TensorSpec]
    state: State
    unused_inputs: frozenset[str] = frozenset()
    """Placeholders in the file that the chosen outputs do not need. Values for them are welcome, and ignored."""
    assets: Mapping[str, Path] = field(default_factory=dict)
    """The constants that hold the path of a SavedModel's asset, and those paths."""

    @functools.cached_property
    def index(self) -> Index:
        return Index(self.graph_def)

    @functools.cached_property
    def flat_index(self) -> Index:
        return inlined(self.index)

    @functools.cached_property
    def imported(self) -> tf.Graph:
        """The inlined graph, for the shapes of its tensors."""
        return import_graph(self.flat_index.graph_def)

    @functools.cached_property
    def is_stateful(self) -> bool:
        """Whether a call changes a variable, a table, a queue or an iterator."""
        return state_writer(self.index, self.index.nodes) is not None

    @property
    def optional_inputs(self) -> list[str]:
        return [key for key, spec in self.inputs.items() if self.index.producer(spec.name).op != "Placeholder"]

    @functools.cached_property
    def size(self) -> int:
        """The bytes of its nodes and weights."""
        of_nodes = sum(node.ByteSize() for node in every_node(self.graph_def))
        return of_nodes + sum(value.nbytes for values in self.state.values() for value in values)

    def cut(self, tensors: list[str]) -> "FrozenGraph":
        """The part that computes `tensors`, which may lie inside called functions."""
        graph_def = self.flat_index.pruned(tensors)
        kept = {node.name for node in graph_def.node}
        inputs = {key: spec for key, spec in self.inputs.items() if node_name(spec.name) in kept}
        outputs = {name: tensor_spec(self.imported, name) for name in tensors}
        return FrozenGraph(graph_def, inputs, outputs, {name: self.state[name] for name in self.state.keys() & kept})

    def with_inputs(self, shapes: Mapping[str, tf.TensorShape]) -> "FrozenGraph":
        """The same nodes, fed at these shapes. An optional input that is left out keeps its default."""
        inputs = {
            key: tf.TensorSpec(shapes[key], spec.dtype, spec.name) for key, spec in self.inputs.items() if key in shapes
        }
        if inputs == self.inputs and not self.optional_inputs:
            return self
        index = self.flat_index
        nodes = dict(index.nodes)
        for key, spec in self.inputs.items():
            name = node_name(spec.name)
            nodes[name] = (
                make_node(name, "Placeholder", dtype=spec.dtype, shape=shapes[key])
                if key in shapes
                else make_node(name, "Identity", nodes[name].input, T=spec.dtype)
            )
        graph_def = index.rebuilt(nodes.values())
        for node in graph_def.node:
            node.attr.pop("_output_shapes", None)
        imported = import_graph(graph_def)
        outputs = {key: tensor_spec(imported, spec.name) for key, spec in self.outputs.items()}
        return replace(self, graph_def=graph_def, inputs=inputs, outputs=outputs)

    def self_contained(self) -> GraphDef:
        """A GraphDef with the state inside: constants where possible, else filled by a node called `init`."""
        require_protobuf_size(self.size)
        if not self.state:
            return self.index.rebuilt(self.graph_def.node)
        index = self.flat_index
        nodes: dict[str, NodeDef] = dict(index.nodes)
        fills = []
        for name, values in self.state.items():
            holder = nodes[name]
            if is_only_read(index, holder):
                nodes[name] = make_constant(name, values[0])
                for read in index.consumers(name):
                    if read.op == "ReadVariableOp" and node_name(read.input[0]) == name:
                        nodes[read.name] = make_node(read.name, "Identity", read.input, T=value_dtypes(holder)[0])
            else:
                nodes |= {node.name: node for node in _stored_content(holder, values)}
                fills.append(f"^{name}/fill")
        if fills:
            init = "init_state" if "init" in nodes else "init"
            nodes[init] = make_node(init, "NoOp", fills)
        return index.rebuilt(nodes.values())


def _stored_content(holder: NodeDef, values: tuple[Array, ...]) -> list[NodeDef]:
    """Constants with the content of `holder`, and a node `fill` that gives it to it."""
    nodes = [make_constant(f"{holder.name}/stored_{n}", value) for n, value in enumerate(values)]
    names = [node.name for node in nodes]
    if holder.op == DENSE_TABLE:  # Its keys are a matrix, which shape inference refuses unless the shape is hidden.
        keys, dtype = f"{holder.name}/keys", value_dtypes(holder)[0]
        nodes.append(make_node(keys, "PlaceholderWithDefault", names[:1], dtype=dtype, shape=tf.TensorShape(None)))
        names[0] = keys
    return [*nodes, fill_node(holder, f"{holder.name}/fill", names)]


def tensor_spec(graph: tf.Graph, name: str) -> tf.TensorSpec:
    tensor = graph.get_tensor_by_name(name)
    return tf.TensorSpec(tensor.shape, tensor.dtype.base_dtype, name)
