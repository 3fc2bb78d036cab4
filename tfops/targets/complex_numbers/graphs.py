"""Rewrite a graph, and the functions that it calls, so that it computes on real tensors only."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfops.base.errors import Refusal, refusing
from tfops.core.target import Target, targeting
from tfops.graph import Graph
from tfops.graph.frozen import FrozenGraph, import_graph
from tfops.graph.graph import graph_for_target
from tfops.graph.inline import inlined
from tfops.graph.nodes import (
    GraphDef,
    Index,
    NodeDef,
    claim_name,
    control_inputs,
    data_inputs,
    every_node,
    full_name,
    make_node,
    node_name,
    port,
)
from tfops.savedmodel.tracing import Traced
from tfops.targets.complex_numbers import functions, ports
from tfops.targets.complex_numbers.pairs import Pair, packed_shape
from tfops.targets.complex_numbers.rules import RULES, Value

_SHAPES = "_output_shapes"


def needs_pairs(graph: Graph, target: Target) -> bool:
    """Under v1 control flow, new constants would lie outside their frames. That is left to the converter."""
    index = graph.frozen.flat_index
    if "Switch" in graph.op_types or not _has_complex(index, every_node(index.graph_def)):
        return False
    if any(_has_complex(index, function.node_def) for function in index.functions.values()):
        return True
    with targeting(target):
        return not all(map(ports.is_builtin, filter(_is_complex, graph.frozen.imported.get_operations())))


def with_pairs(graph: Graph, target: Target) -> Graph:
    """A graph for the target's converter with the same keys, whose complex tensors are pairs of real ones."""
    graph = graph_for_target(graph, target)
    frozen, index = graph.frozen, inlined(_with_traced_shapes(graph))
    with targeting(target):
        body = _Body(index, ports.complex_input)
        ends = body.rewrite(*([spec.name for spec in specs.values()] for specs in (frozen.inputs, frozen.outputs)))
        library = [_function_with_pairs(index, function) for function in index.functions.values()]
    inputs, outputs = (
        {key: tf.TensorSpec(x.shape, x.dtype, x.name) for key, x in zip(specs, tensors, strict=True)}
        for specs, tensors in zip((frozen.inputs, frozen.outputs), ends, strict=True)
    )
    whole = GraphDef(node=body.nodes(), versions=index.graph_def.versions, library={"function": library})
    graph_def = Index(whole).pruned(spec.name for spec in (*inputs.values(), *outputs.values()))
    kept = {node.name for node in graph_def.node}
    state = {
        holder: tuple(np.stack([x.real, x.imag], -1) if np.iscomplexobj(x) else x for x in values)
        for name, values in frozen.state.items()
        if (holder := node_name(body.new_name(name))) in kept
    }
    assets = {name: path for name, path in frozen.assets.items() if name in kept}
    return Graph(FrozenGraph(graph_def, inputs, outputs, state, assets=assets))


@dataclass
class _Body:
    """The nodes of a graph or of a function. New nodes are made beside the old ones, from which they know shapes."""

    index: Index
    complex_input: Callable[[tf.Tensor], tuple[tf.Tensor, Pair]]

    def __post_init__(self) -> None:
        self._graph = import_graph(self.index.graph_def)
        self._values: dict[str, Value] = {}
        self._successors: dict[str, list[tf.Operation]] = {}
        """For each node that was replaced, the nodes that must have run where it had to."""

    def rewrite(self, inputs: Sequence[str], outputs: Sequence[str]) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """Returns the tensors that now stand for the inputs, and for the outputs."""
        nodes, tensor = self._graph.get_operations(), self._graph.get_tensor_by_name
        fed = {node_name(name) for name in inputs}
        _require_rules(node for node in nodes if _is_complex(node) and node.name not in fed)
        with self._graph.as_default():
            new_inputs = [self._input(tensor(name)) for name in inputs]
            for node in nodes:
                if node.name not in fed:
                    self._replace(node)
            results = [self._value(tensor(name)) for name in outputs]
            return new_inputs, [x.packed() if isinstance(x, Pair) else x for x in results]

    def new_name(self, name: str) -> str:
        value = None if name.startswith("^") else self._values.get(full_name(name))
        return name if value is None or isinstance(value, Pair) else value.name

    def nodes(self) -> Iterable[NodeDef]:
        for operation in self._graph.get_operations():
            if operation.name in self._successors:
                yield make_node(operation.name, "NoOp", [f"^{new.name}" for new in self._successors[operation.name]])
            else:
                node = _with_shapes(operation.node_def, operation)
                node.input[:] = map(self.new_name, list(node.input))
                node.attr.pop("_class", None)
                yield node

    def _value(self, tensor: tf.Tensor) -> Value:
        return self._values.get(tensor.name, tensor)

    def _input(self, old: tf.Tensor) -> tf.Tensor:
        if not old.dtype.is_complex:
            return old
        with tf.name_scope(f"{old.op.name}/"):
            new, self._values[old.name] = self.complex_input(old)
        self._successors[old.op.name] = []
        return new

    def _replace(self, node: tf.Operation) -> None:
        is_power = node.type == "Square" and node.inputs[0].op.type == "ComplexAbs"
        if not (is_power or _is_complex(node)):
            return
        with tf.name_scope(f"{node.name}/"), tf.control_dependencies(node.control_inputs):
            if is_power:  # A power spectrum needs no root.
                results: Any = functions.squared_modulus(self._value(node.inputs[0].op.inputs[0]))
            else:
                results = _by_rule(node, list(map(self._value, node.inputs)))
        for old, new in zip(node.outputs, results if isinstance(results, list) else [results], strict=True):
            for part in (new.real, new.imag) if isinstance(new, Pair) else [new]:
                part.set_shape(old.shape)
            self._values[old.name] = new
        # A node with effects has just one copy, which has the name of its op.
        copies = [self._graph.get_operation_by_name(f"{node.name}/{node.type}")] if node.op_def.is_stateful else []
        self._successors[node.name] = [*node.control_inputs, *copies]


def _by_rule(node: tf.Operation, inputs: Sequence[Value]) -> Value | Sequence[Value]:
    try:
        return RULES[node.type](node, *inputs)
    except NotImplementedError as error:
        raise refusing([Refusal(f"{node.type} on complex numbers {error}", node.name, node.type)]) from error


def _require_rules(nodes: Iterable[tf.Operation]) -> None:
    if lacking := [node for node in nodes if node.type not in RULES]:
        raise refusing([Refusal(f"no real form of {x.type} on complex numbers", x.name, x.type) for x in lacking])


def _is_complex(node: tf.Operation) -> bool:
    if node.type == "VarHandleOp":
        return node.get_attr("dtype").is_complex
    return any(tensor.dtype.is_complex for tensor in (*node.inputs, *node.outputs))


def _has_complex(index: Index, nodes: Iterable[NodeDef]) -> bool:
    return any(dtype.is_complex for node in nodes for dtype in index.output_dtypes(node))


def _with_shapes(node: NodeDef, operation: tf.Operation) -> NodeDef:
    if operation.outputs:
        node.attr[_SHAPES].list.ClearField("shape")
        node.attr[_SHAPES].list.shape.extend(output.shape.as_proto() for output in operation.outputs)
    return node


def _with_traced_shapes(graph: Graph) -> Index:
    """A trace knows sizes that cannot be inferred from its nodes, and a transform of known length is far cheaper."""
    index = graph.frozen.index
    if not isinstance(graph.origin, Traced):
        return index
    traced = Index(graph.origin.concrete.graph.as_graph_def(add_shapes=True))
    graph_def = traced.rebuilt(index.nodes.values())
    for node in graph_def.node:
        if node.name in traced.nodes and _SHAPES in traced.nodes[node.name].attr:
            node.attr[_SHAPES].CopyFrom(traced.nodes[node.name].attr[_SHAPES])
    return Index(graph_def)


def _function_with_pairs(index: Index, function: Any) -> Any:
    """Its complex arguments and results have a last axis of size 2."""
    signature = function.signature
    arguments = [*signature.input_arg, *signature.output_arg]
    if not (_has_complex(index, function.node_def) or any(_is_complex_type(argument.type) for argument in arguments)):
        return function
    flat, call = _as_graph(index, function)
    body = _Body(flat, ports.complex_input.default)
    inputs, outputs = body.rewrite([f"{argument.name}:0" for argument in signature.input_arg], data_inputs(call))
    effects = control_inputs(call)
    whole = Index(GraphDef(node=body.nodes(), library=flat.graph_def.library))
    fed = {x.op.name: argument.name for x, argument in zip(inputs, signature.input_arg, strict=True)}
    nodes = [node for node in whole.ancestors([*(y.name for y in outputs), *effects]) if node.name not in fed]

    def inner_name(name: str) -> str:
        source = node_name(name)
        if name.startswith("^"):
            return f"^{fed.get(source, source)}"
        if source in fed:
            return fed[source]
        groups = whole.output_groups(whole.nodes[source]).items()
        return [f"{source}:{group}:{n}" for group, dtypes in groups for n in range(len(dtypes))][port(name)]

    new = type(function)(signature=signature, attr=function.attr, node_def=nodes)
    for node in new.node_def:
        node.input[:] = map(inner_name, list(node.input))
    for argument, tensor in zip([*new.signature.input_arg, *new.signature.output_arg], inputs + outputs, strict=True):
        argument.type = tensor.dtype.as_datatype_enum
        for held in (held for held in argument.handle_data if _is_complex_type(held.dtype)):
            held.dtype = tf.as_dtype(held.dtype).real_dtype.as_datatype_enum
            held.shape.CopyFrom(packed_shape(tf.TensorShape(held.shape)).as_proto())
    new.attr.pop("_input_shapes", None)
    for position, tensor in enumerate(inputs):
        new.arg_attr[position].attr[_SHAPES].list.shape.append(tensor.shape.as_proto())
    new.ret.update({result.name: inner_name(y.name) for result, y in zip(signature.output_arg, outputs, strict=True)})
    new.signature.control_output[:] = map(node_name, effects)
    new.control_ret.update({name: name for name in new.signature.control_output})
    return new


def _as_graph(index: Index, function: Any) -> tuple[Index, NodeDef]:
    """The function's body, fed by placeholders. The second result reads its results, and waits for its effects."""
    signature, placeholders = function.signature, []
    for position, argument in enumerate(signature.input_arg):
        shapes = function.arg_attr[position].attr[_SHAPES].list.shape
        shape = tf.TensorShape(shapes[0] if shapes else None)
        placeholders.append(make_node(argument.name, "Placeholder", dtype=tf.as_dtype(argument.type), shape=shape))
    names = [node.name for node in placeholders]
    call = make_node(claim_name("body", set(names)), signature.name, names)
    flat = inlined(Index(index.rebuilt([*placeholders, call])))
    return Index(flat.rebuilt(node for name, node in flat.nodes.items() if name != call.name)), flat.nodes[call.name]


def _is_complex_type(code: int) -> bool:
    return bool(code) and tf.as_dtype(code).is_complex
