"""What a GraphDef says about the tensors of one list of nodes: its own, or those of a function in its library."""

import functools
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tfops.base.arrays import Array
from tfops.graph.nodes import GraphDef, Index, NodeDef, node_name, port

_LARGEST_CONSTANT = 4096
"""In bytes. A larger one is not read, since it holds weights and no sizes."""


class Body:
    """Tensors are given as this body's nodes name them: `node:1` in a graph, and `node:indices:0` in a function."""

    def __init__(self, index: Index, function: Any = None) -> None:
        self.index, self.function = index, function
        self.nodes = function.node_def if function else index.graph_def.node
        self.by_name: dict[str, NodeDef] = {node.name: node for node in self.nodes}

    @staticmethod
    def inputs(node: NodeDef) -> list[str]:
        return [name for name in node.input if not name.startswith("^")]

    def outputs(self, node: NodeDef) -> list[str]:
        if not self.function:
            return [f"{node.name}:{number}" for number in range(len(self.index.output_dtypes(node)))]
        groups = self.index.output_groups(node).items()
        return [f"{node.name}:{group}:{number}" for group, dtypes in groups for number in range(len(dtypes))]

    def producer(self, tensor: str) -> NodeDef | None:
        """None for an argument of the function."""
        return self.by_name.get(node_name(tensor))

    def readers(self, node: NodeDef) -> list[NodeDef]:
        return self._readers.get(node.name, [])

    def spec(self, tensor: str) -> tf.TensorSpec:
        node = self.producer(tensor)
        if node is None:
            return self._arguments[tensor]
        number = self.outputs(node).index(tensor) if self.function else port(tensor)
        shapes = _recorded_shapes(node, "_output_shapes")
        return tf.TensorSpec(shapes[number] if number < len(shapes) else None, self.index.output_dtypes(node)[number])

    def constant(self, tensor: str) -> Array | None:
        node = self.producer(tensor)
        if node is None or node.op != "Const":
            return None
        value = node.attr["value"].tensor
        size = tf.TensorShape(value.tensor_shape).num_elements() * tf.as_dtype(value.dtype).size
        return tf.make_ndarray(value) if size <= _LARGEST_CONSTANT else None

    def is_stored(self, tensor: str) -> bool:
        """Whether it is a constant or a variable, at most rearranged."""
        node = self.producer(tensor)
        while node and node.op in ("Identity", "StopGradient", "Transpose", "Reshape", "Cast"):
            node = self.producer(node.input[0])
        return node is not None and node.op in ("Const", "ReadVariableOp", "VariableV2")

    def may_be_folded(self, tensor: str) -> bool:
        """Whether it reads no values of the inputs, so that a converter may make a constant of it."""
        return node_name(tensor) not in self._fed

    def attribute(self, node: NodeDef, name: str) -> Any:
        """A number, a truth value, a string or a dtype."""
        defaults = {attribute.name: attribute.default_value for attribute in self.index.op_def(node).attr}
        value = node.attr[name] if name in node.attr else defaults[name]
        kind = value.WhichOneof("value")
        if kind == "type":
            return tf.as_dtype(value.type)
        return value.s.decode() if kind == "s" else getattr(value, kind)

    @functools.cached_property
    def _readers(self) -> dict[str, list[NodeDef]]:
        readers: dict[str, list[NodeDef]] = {}
        for node in self.nodes:
            for source in self.inputs(node):
                readers.setdefault(node_name(source), []).append(node)
        return readers

    @functools.cached_property
    def _fed(self) -> set[str]:
        found = {node.name for node in self.nodes if node.op == "Placeholder"}
        if self.function:
            found |= {name for name, spec in self._arguments.items() if spec.dtype != tf.resource}
        waiting = list(found)
        while waiting:
            for reader in self._readers.get(waiting.pop(), []):
                if reader.name not in found and reader.op not in ("Shape", "Size", "ZerosLike", "OnesLike"):
                    found.add(reader.name)
                    waiting.append(reader.name)
        return found

    @functools.cached_property
    def _arguments(self) -> dict[str, tf.TensorSpec]:
        arguments = self.function.signature.input_arg
        shapes = _recorded_shapes(self.function, "_input_shapes") or [None] * len(arguments)
        pairs = zip(arguments, shapes, strict=True)
        return {one.name: tf.TensorSpec(shape, tf.as_dtype(one.type or tf.variant)) for one, shape in pairs}


def bodies(graph_def: GraphDef) -> Iterator[Body]:
    index = Index(graph_def)
    yield Body(index)
    for function in list(graph_def.library.function):
        yield Body(index, function)


def _recorded_shapes(owner: Any, attribute: str) -> list[Any]:
    return list(owner.attr[attribute].list.shape) if attribute in owner.attr else []
