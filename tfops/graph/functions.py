"""Between frozen graphs and TF2 functions, in both directions."""

import hashlib
import uuid
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfops._internals import eager_mode, import_with_gradients
from tfops.base.arrays import Array, as_array
from tfops.graph import captures, custom_gradients, tables
from tfops.graph.frozen import FrozenGraph
from tfops.graph.nodes import (
    GraphDef,
    Index,
    NodeDef,
    every_node,
    function_attributes,
    make_constant,
    make_node,
    node_name,
    short_name,
)
from tfops.graph.state import REFERENCE_VARIABLES, TABLES, as_tensors, fill_node, is_only_read, read, unshared
from tfops.savedmodel.tracing import Traced, captured_resources


@eager_mode()
def freeze(traced: Traced) -> FrozenGraph:
    """The nodes of a traced function, with the present values of all that it captured."""
    concrete = traced.concrete
    # Node by node, because `as_graph_def` fails past 2 GB, where the function itself may still run.
    nodes = {operation.name: operation.node_def for operation in concrete.graph.get_operations()}
    library = Index(GraphDef(versions=concrete.graph.graph_def_versions, library=_library(concrete)))
    state = {}
    placeholders = concrete.inputs[len(traced.specs) :]
    for placeholder, tensor, resource in zip(
        placeholders, concrete.captured_inputs, captured_resources(concrete), strict=True
    ):
        name = placeholder.op.name
        if tensor.dtype != tf.resource:
            nodes[name] = make_constant(name, as_array(tensor))
            continue
        if isinstance(resource, tf.Variable):
            nodes[name] = make_node(name, "VarHandleOp", dtype=resource.dtype, shape=resource.shape)
        elif resource is None:
            nodes[name] = tables.table_node_from_lookups(name, Index(library.rebuilt(nodes.values())))
        else:
            nodes |= {node.name: node for node in tables.table_nodes(name, resource)}
        nodes[name].attr["shared_name"].s = name.encode()
        state[name] = unshared(nodes[name], map(as_array, read(tensor, nodes[name])))

    def specs(tensors: dict[str, tf.Tensor]) -> dict[str, tf.TensorSpec]:
        return {key: tf.TensorSpec(tensor.shape, tensor.dtype, tensor.name) for key, tensor in tensors.items()}

    results = dict(zip(sorted(concrete.structured_outputs), concrete.outputs, strict=True))
    inputs = specs(dict(zip(traced.specs, concrete.inputs, strict=False)))
    outputs = specs({key: results[key] for key in traced.output_keys})
    library.nodes = nodes
    graph_def = library.pruned(spec.name for spec in (*inputs.values(), *outputs.values()))
    kept = {node.name for node in graph_def.node}
    return FrozenGraph(graph_def, inputs, outputs, {name: values for name, values in state.items() if name in kept})


def rewind(traced: Traced, frozen: FrozenGraph) -> None:
    """Put the variables and tables that a function captured back as `freeze` found them."""
    for holder, handle in captures.captured_holders(traced, frozen):
        captures.write(handle, holder, as_tensors(holder, frozen.state[holder.name]))


def _library(concrete: Any) -> Any:
    if not any(any(function_attributes(operation.node_def)) for operation in concrete.graph.get_operations()):
        return None
    return concrete.graph.as_graph_def().library


@eager_mode()
def to_function(frozen: FrozenGraph, *, differentiable: bool = False) -> Callable[..., dict[str, tf.Tensor]]:
    """A TF2 function of the frozen graph's inputs, in order, with its own copy of the state.

    Only if `differentiable` can gradients be taken of it. Of its custom gradients it keeps those that have a name.
    """
    index = frozen.flat_index if differentiable else frozen.index
    native = [index.nodes[name] for name in frozen.state if needs_v1_variable(frozen, name)]
    resources = {
        name: _make_resource(index, index.nodes[name], values)
        for name, values in frozen.state.items()
        if not needs_v1_variable(frozen, name)
    }
    resources |= {name: tf.saved_model.Asset(path) for name, path in frozen.assets.items()}
    fed = [node_name(spec.name) for spec in frozen.inputs.values()]
    replaced = {*fed, *resources}
    results = [
        make_node(f"tfops_result_{n}", "Identity", [s.name], T=s.dtype) for n, s in enumerate(frozen.outputs.values())
    ]
    graph_def = index.rebuilt([*(node for node in index.nodes.values() if node.name not in replaced), *results])
    _isolate(graph_def)
    for node in every_node(graph_def):
        if not (differentiable and custom_gradients.can_be_found_by_name(node)):
            node.attr.pop(custom_gradients.ATTRIBUTE, None)
    for node in graph_def.node:
        node.input[:] = [short_name(name) for name in node.input if name[0] != "^" or name[1:] not in replaced]
    used = {name for node in graph_def.node for name in node.input} & replaced

    def body(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        stand_ins = dict(zip(fed, tensors, strict=True))
        stand_ins |= {name: _stand_in(index.nodes[name], resource) for name, resource in resources.items()}
        input_map = {f"{name}:0": tensor for name, tensor in stand_ins.items() if name in used}
        names = [f"{node.name}:0" for node in results]
        if differentiable:
            outputs = import_with_gradients(graph_def, input_map, names)
        else:
            outputs = tf.graph_util.import_graph_def(graph_def, input_map=input_map, return_elements=names, name="")
        return dict(zip(frozen.outputs, outputs, strict=True))

    if native:
        _fill_v1_variables(Index(graph_def), {node.name: frozen.state[node.name][0] for node in native})
    # Unlike `tf.function`, this adds no control dependencies, which would break v1 control flow.
    specs = [tf.TensorSpec(spec.shape, spec.dtype, f"tfops_input_{n}") for n, spec in enumerate(frozen.inputs.values())]
    function = tf.compat.v1.wrap_function(body, specs)
    function.resources = resources  # A function refers to its variables only weakly.
    return function


def needs_v1_variable(frozen: FrozenGraph, name: str) -> bool:
    """Whether the graph writes to this holder through a reference, which no TF2 variable can stand in for."""
    node = frozen.index.nodes[name]
    return node.op in REFERENCE_VARIABLES and not is_only_read(frozen.index, node)


def _make_resource(index: Index, holder: NodeDef, values: tuple[Array, ...]) -> Any:
    tensors = as_tensors(holder, values)
    if holder.op in TABLES:
        return tables.make_table(index, holder, tensors)
    declared = tf.TensorShape(holder.attr["shape"].shape) if holder.op == "VarHandleOp" else None
    return tf.Variable(tensors[0], shape=declared, trainable=False)


def _stand_in(holder: NodeDef, resource: Any) -> tf.Tensor:
    with tf.name_scope("tfops_state"):
        if isinstance(resource, tf.saved_model.Asset):
            return tf.identity(resource.asset_path)
        if holder.op in TABLES:
            return tf.convert_to_tensor(resource.resource_handle)
        value = resource.read_value()  # Reading also tells the function that it uses this variable.
        return value if holder.op in REFERENCE_VARIABLES else tf.convert_to_tensor(resource.handle)


def _fill_v1_variables(index: Index, values: dict[str, Array]) -> None:
    nodes = [index.nodes[name] for name in values]
    nodes += [make_constant(f"{name}/stored", value) for name, value in values.items()]
    nodes += [fill_node(index.nodes[name], f"{name}/fill", [f"{name}/stored"]) for name in values]
    graph_def, fills = index.rebuilt(nodes), [f"{name}/fill:0" for name in values]

    def fill() -> list[tf.Tensor]:  # A function cannot return a reference.
        return [tf.identity(done) for done in tf.graph_util.import_graph_def(graph_def, return_elements=fills)]

    tf.compat.v1.wrap_function(fill, [])()


def _isolate(graph_def: GraphDef) -> None:
    """Rename, in place, all that TF2 shares by name across a process: functions, and stateful nodes' resources."""
    instance = uuid.uuid4().hex
    for node in every_node(graph_def):
        if node.op in REFERENCE_VARIABLES or "shared_name" in node.attr:
            node.attr["shared_name"].s = (node.attr["shared_name"].s or node.name.encode()) + f"_{instance}".encode()
    digest = hashlib.sha256(graph_def.library.SerializeToString(deterministic=True)).hexdigest()[:12]
    names = {f.signature.name: f"{f.signature.name}_{digest}" for f in graph_def.library.function}
    for function in graph_def.library.function:
        function.signature.name = names[function.signature.name]
    for node in every_node(graph_def):
        node.op = names.get(node.op, node.op)
        for attribute in function_attributes(node):
            attribute.name = names.get(attribute.name, attribute.name)
