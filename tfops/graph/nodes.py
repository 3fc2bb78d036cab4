"""Questions about the nodes of a GraphDef, answered without importing it."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

import tensorflow as tf

GraphDef: TypeAlias = tf.compat.v1.GraphDef
NodeDef: TypeAlias = tf.compat.v1.NodeDef

CALL_OPS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})


def node_name(tensor: str) -> str:
    """The node of `node`, `node:1` or `^node`."""
    return tensor.removeprefix("^").partition(":")[0]


def port(tensor: str) -> int:
    return int(tensor.partition(":")[2] or 0)


def full_name(tensor: str) -> str:
    return f"{node_name(tensor)}:{port(tensor)}"


def short_name(tensor: str) -> str:
    return tensor.removesuffix(":0")


def data_inputs(node: NodeDef) -> list[str]:
    return [full_name(name) for name in node.input if not name.startswith("^")]


def control_inputs(node: NodeDef) -> list[str]:
    return [name for name in node.input if name.startswith("^")]


def describe(node: NodeDef) -> str:
    return f"{node.name!r} ({node.op})"


def make_node(name: str, op: str, inputs: Iterable[str] = (), **attributes: Any) -> NodeDef:
    """A NodeDef whose attributes are dtypes, shapes, lists of dtypes or arrays."""
    node = NodeDef(name=name, op=op, input=inputs)
    for key, value in attributes.items():
        if isinstance(value, tf.DType):
            node.attr[key].type = value.as_datatype_enum
        elif isinstance(value, tf.TensorShape):
            node.attr[key].shape.CopyFrom(value.as_proto())
        elif isinstance(value, list):
            node.attr[key].list.type.extend(dtype.as_datatype_enum for dtype in value)
        else:
            node.attr[key].tensor.CopyFrom(tf.make_tensor_proto(value))
    return node


def make_constant(name: str, value: Any) -> NodeDef:
    node = make_node(name, "Const", value=value)
    node.attr["dtype"].type = node.attr["value"].tensor.dtype
    return node


def function_attributes(node: NodeDef) -> Iterator[Any]:
    """The functions that a node names, and those that it hands on to them as their attributes."""
    for value in node.attr.values():
        for function in [value.func] if value.HasField("func") else value.list.func:
            yield function
            yield from function_attributes(function)


T = TypeVar("T")


def reachable(roots: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> list[T]:
    """Everything that `roots` lead to, each after its neighbours unless they form a cycle."""
    order: list[Any] = []
    seen: set[T] = set()
    stack: list[tuple[T | None, Iterator[T]]] = [(None, iter(roots))]
    while stack:
        following = next((name for name in stack[-1][1] if name not in seen), None)
        if following is None:
            order.append(stack.pop()[0])
        else:
            seen.add(following)
            stack.append((following, iter(neighbours(following))))
    return order[:-1]


@functools.cache
def _op_def(op: str) -> Any:
    return tf.Graph().op_def_for_type(op)


def registered_op(op: str) -> Any:
    """An op's definition, or None. None is not remembered, since a library with that op may yet be loaded."""
    try:
        return _op_def(op)
    except (RuntimeError, tf.errors.NotFoundError):  # Which one depends on the version.
        return None


class Index:
    """A GraphDef with its nodes and functions by name."""

    def __init__(self, graph_def: GraphDef) -> None:
        self.graph_def = graph_def
        self.nodes: dict[str, NodeDef] = {node.name: node for node in graph_def.node}
        self.functions = {function.signature.name: function for function in graph_def.library.function}
        self._dtypes: dict[str, list[tf.DType]] = {}

    def producer(self, tensor: str) -> NodeDef:
        return self.nodes[node_name(tensor)]

    @functools.cached_property
    def _consumers(self) -> Mapping[str, list[NodeDef]]:
        consumers: dict[str, list[NodeDef]] = {}
        for node in self.nodes.values():
            for name in dict.fromkeys(map(node_name, node.input)):
                consumers.setdefault(name, []).append(node)
        return consumers

    def consumers(self, tensor: str) -> list[NodeDef]:
        """The nodes that take any output of this tensor's node, or have it as a control input."""
        return self._consumers.get(node_name(tensor), [])

    @functools.cached_property
    def _uses(self) -> Mapping[str, list[tuple[NodeDef, int]]]:
        uses: dict[str, list[tuple[NodeDef, int]]] = {}
        for node in self.nodes.values():
            for position, tensor in enumerate(data_inputs(node)):
                uses.setdefault(tensor, []).append((node, position))
        return uses

    def uses(self, tensor: str) -> list[tuple[NodeDef, int]]:
        """The nodes that take this very tensor, each with the position of that input."""
        return self._uses.get(full_name(tensor), [])

    def ancestors(self, tensors: Iterable[str]) -> list[NodeDef]:
        """The nodes that must run for `tensors`, in an order in which they can."""

        def sources(name: str) -> Iterator[str]:
            for source in map(node_name, self.nodes[name].input):
                if source not in self.nodes:
                    raise ValueError(f"node {describe(self.nodes[name])} reads {source!r}, which is not in the graph")
                yield source

        return [self.nodes[name] for name in reachable(map(node_name, tensors), sources)]

    def descendants(self, names: Iterable[str]) -> set[str]:
        """The names of these nodes, and of all nodes that depend on them."""
        return set(reachable(names, lambda name: (node.name for node in self.consumers(name))))

    def running(self, tensors: Iterable[str], fed: Iterable[str] = ()) -> list[NodeDef]:
        """Like `ancestors` if the tensors in `fed` are given, for a graph that is not yet known to be whole."""
        given = set(map(short_name, fed))

        def computed(tensors: Iterable[str]) -> list[str]:
            names = (node_name(tensor) for tensor in tensors if short_name(tensor) not in given)
            return [name for name in names if name in self.nodes]

        return [
            self.nodes[name] for name in reachable(computed(tensors), lambda name: computed(self.nodes[name].input))
        ]

    def called_functions(self, nodes: Iterable[NodeDef]) -> list[Any]:
        """The library functions that `nodes` call, directly or not."""

        def calls(callers: Iterable[NodeDef]) -> Iterator[str]:
            for node in callers:
                names = (node.op, *(function.name for function in function_attributes(node)))
                yield from filter(self.functions.__contains__, names)

        names = reachable(calls(nodes), lambda name: calls(self.functions[name].node_def))
        return [self.functions[name] for name in names]

    def with_bodies(self, nodes: Iterable[NodeDef]) -> list[NodeDef]:
        """`nodes`, and the nodes of the functions that they call."""
        nodes = list(nodes)
        return nodes + [node for function in self.called_functions(nodes) for node in function.node_def]

    def op_def(self, node: NodeDef) -> Any:
        op_def = self.functions[node.op].signature if node.op in self.functions else registered_op(node.op)
        if op_def is None:
            raise ValueError(
                f"node {node.name!r} has the op {node.op!r}, which TensorFlow {tf.__version__} does not know: "
                "it comes from another version, or is a custom op whose library must be loaded first (--import MODULE)"
            )
        return op_def

    def output_groups(self, node: NodeDef) -> dict[str, list[tf.DType]]:
        """The dtypes of a node's ports, under the names by which a function's body refers to them."""
        op_def = self.op_def(node)

        def attribute(name: str) -> Any:
            return (
                node.attr[name] if name in node.attr else next(a.default_value for a in op_def.attr if a.name == name)
            )

        def dtypes(output: Any) -> list[tf.DType]:
            if output.type_list_attr:
                codes = list(attribute(output.type_list_attr).list.type)
            else:
                count = attribute(output.number_attr).i if output.number_attr else 1
                codes = [attribute(output.type_attr).type if output.type_attr else output.type] * count
            # Zero is a type that the caller of a generic function fills in, so nothing is known of it.
            return [tf.as_dtype(code).base_dtype if code else tf.variant for code in codes]

        return {output.name: dtypes(output) for output in op_def.output_arg}

    def output_dtypes(self, node: NodeDef) -> list[tf.DType]:
        # Kept, since a node with a thousand outputs is asked once for each. A function's nodes may share its name.
        is_own = self.nodes.get(node.name) is node
        if is_own and node.name in self._dtypes:
            return self._dtypes[node.name]
        dtypes = [dtype for group in self.output_groups(node).values() for dtype in group]
        if is_own:
            self._dtypes[node.name] = dtypes
        return dtypes

    def dtype(self, tensor: str) -> tf.DType:
        return self.output_dtypes(self.producer(tensor))[port(tensor)]

    def rebuilt(self, nodes: Iterable[NodeDef]) -> GraphDef:
        """A new GraphDef of `nodes`, with the part of the library that they need."""
        graph_def = GraphDef(versions=self.graph_def.versions)
        for node in nodes:
            graph_def.node.add().CopyFrom(node)
        graph_def.library.function.extend(self.called_functions(graph_def.node))
        return graph_def

    def pruned(self, tensors: Iterable[str]) -> GraphDef:
        needed = {node.name for node in self.ancestors(tensors)}
        return self.rebuilt(node for name, node in self.nodes.items() if name in needed)


def every_node(graph_def: GraphDef) -> Iterator[NodeDef]:
    yield from graph_def.node
    for function in graph_def.library.function:
        yield from function.node_def


def holds_values(dtype: tf.DType) -> bool:
    return dtype not in (tf.resource, tf.variant)


def as_node_name(key: str) -> str:
    return re.sub(r"^[^A-Za-z0-9]|[^\w./-]", "0", key, flags=re.ASCII)


def claim_name(name: str, taken: set[str]) -> str:
    """A name like this one that no node has yet. It is added to `taken`."""
    while name in taken:
        name += "_"
    taken.add(name)
    return name
