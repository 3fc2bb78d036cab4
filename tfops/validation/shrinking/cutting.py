"""Make a graph smaller, keeping the values that reach the nodes that stay."""

import functools
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array, Arrays
from tfops.graph import Graph
from tfops.graph.dataflow import downstream_of, is_float
from tfops.graph.excerpts import excerpt, outputs_of
from tfops.graph.frozen import FrozenGraph
from tfops.graph.inline import inlined
from tfops.graph.nodes import (
    Index,
    NodeDef,
    control_inputs,
    data_inputs,
    holds_values,
    node_name,
    port,
    reachable,
    short_name,
)
from tfops.graph.state import HOLDERS, is_only_read
from tfops.runtimes.protocol import Runtime


@dataclass(frozen=True, eq=False)
class Specimen:
    """A graph, and the inputs of one call."""

    frozen: FrozenGraph
    inputs: Arrays
    session: Runtime

    @functools.cached_property
    def steps(self) -> list[str]:
        """The nodes that compute something, in an order in which they can."""
        index = self.frozen.index
        given = {node_name(spec.name) for spec in self.frozen.inputs.values()}
        for name in self.frozen.state:
            if is_only_read(index, index.nodes[name]):
                given |= {node.name for node, _ in index.uses(name) if node.op == "ReadVariableOp"}
        nodes = index.ancestors(spec.name for spec in self.frozen.outputs.values())
        return [node.name for node in nodes if node.name not in given and node.op not in (*HOLDERS, "Const")]

    @property
    def float_constants(self) -> list[str]:
        """Integers are left out: they are mostly axes and sizes, which belong to the op."""
        index = self.frozen.index
        return [f"{name}:0" for name, node in index.nodes.items() if node.op == "Const" and is_float(index.dtype(name))]

    def before(self, node: str) -> list[str]:
        """This node and the steps that lead to it, the nearest first."""
        index, steps = self.frozen.index, set(self.steps)
        order, seen = [node], {node}
        for name in order:
            for source in map(node_name, data_inputs(index.nodes[name])):
                if source in steps and source not in seen:
                    seen.add(source)
                    order.append(source)
        return order

    def part(self, names: Iterable[str], *, fed: Collection[str] = ()) -> "Specimen":
        """These steps alone. What depends on an input is fed to them, and so is `fed`. The rest becomes constants."""
        index, ends = self.frozen.index, {spec.name for spec in self.frozen.outputs.values()}

        def inseparable(name: str) -> list[str]:
            return [node_name(x) for x in data_inputs(index.nodes[name]) if not holds_values(index.dtype(x))]

        kept = set(reachable(names, inseparable))
        nodes = [node for name, node in index.nodes.items() if name in kept]
        outputs = [
            tensor
            for node in nodes
            for tensor in outputs_of(index, node)
            if holds_values(index.dtype(tensor))
            and (tensor in ends or any(user.name not in kept for user, _ in index.uses(tensor)))
        ]
        values = self._values({x for node in nodes for x in data_inputs(node) if node_name(x) not in kept})
        varying = downstream_of(index, [spec.name for spec in self.frozen.inputs.values()]) | set(fed)
        frozen = excerpt(self.frozen, kept, outputs, {x: value for x, value in values.items() if x not in varying})
        return Specimen(frozen, {tensor: values[tensor] for tensor in frozen.inputs}, self.session)

    def opened(self, name: str) -> "Specimen | None":
        """With the nodes of the branch that this step takes in its place, or with those of a loop's first round."""
        index, node = self.frozen.index, self.frozen.index.nodes[name]
        arguments = data_inputs(node)
        if "body" in node.attr:
            function = node.attr["body"].func
        elif "then_branch" in node.attr:
            condition = arguments.pop(0)
            function = node.attr["then_branch" if self._values([condition])[condition].all() else "else_branch"].func
        else:
            return None
        call = NodeDef(name=name, op="PartitionedCall", input=arguments)
        call.attr["f"].func.CopyFrom(function)
        call.attr["Tout"].list.type.extend(dtype.as_datatype_enum for dtype in index.output_dtypes(node))
        graph_def = inlined(Index(index.rebuilt((index.nodes | {name: call}).values()))).graph_def
        return Specimen(replace(self.frozen, graph_def=graph_def), self.inputs, self.session)

    def tidied(self) -> "Specimen":
        """Without identities between other nodes, and without recorded shapes."""
        index, ends = self.frozen.index, {node_name(spec.name) for spec in self.frozen.outputs.values()}

        def source(tensor: str) -> str:
            while (node := index.producer(tensor)).op in ("Identity", "IdentityN") and node.name not in ends:
                tensor = data_inputs(node)[port(tensor)]
            return short_name(tensor)

        def tidy(node: NodeDef) -> NodeDef:
            attributes = {key: value for key, value in node.attr.items() if key != "_output_shapes"}
            inputs = [*map(source, data_inputs(node)), *control_inputs(node)]
            return NodeDef(name=node.name, op=node.op, input=inputs, attr=attributes)

        graph_def = index.rebuilt(map(tidy, index.nodes.values()))
        whole = Specimen(replace(self.frozen, graph_def=graph_def), self.inputs, self.session)
        return whole.part(whole.steps)

    def as_stored(self, *, allow_unsafe: bool) -> tuple[Graph, Arrays]:
        """As a test will read them from a GraphDef and an .npz file, so that what is tried is what is written."""
        graph_def, shapes = self.frozen.self_contained(), {}
        for key, spec in self.frozen.inputs.items():
            if spec.shape.rank is None:  # Converters need every rank.
                shapes[node_name(spec.name)] = tf.TensorShape([None] * self.inputs[key].ndim).as_proto()
        for node in graph_def.node:
            if node.name in shapes:
                node.attr["shape"].shape.CopyFrom(shapes[node.name])
        outputs = [short_name(spec.name) for spec in self.frozen.outputs.values()]
        graph = Graph.from_graph_def(graph_def, {name: name for name in outputs}, allow_unsafe=allow_unsafe)
        by_tensor = {spec.name: self.inputs[key] for key, spec in self.frozen.inputs.items()}
        return graph, {key: _through_npz(by_tensor[spec.name]) for key, spec in graph.inputs.items()}

    def _values(self, tensors: Collection[str]) -> Arrays:
        fed = {spec.name: self.inputs[key] for key, spec in self.frozen.inputs.items()}
        if not (wanted := [tensor for tensor in tensors if tensor not in fed]):
            return fed
        before = excerpt(self.frozen, self.frozen.index.nodes, wanted)
        return {**fed, **self.session.load(Graph(before))({tensor: fed[tensor] for tensor in before.inputs})}


def _through_npz(array: Array) -> Array:
    """The file drops the zero bytes that end a string."""
    return np.asarray(array.astype(bytes), object) if array.dtype == object else array
