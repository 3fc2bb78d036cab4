"""Between programs and TF2 functions, in both directions."""

import hashlib
import uuid
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfops.graph.inline import inlined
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
from tfops.graph.program import Program
from tfops.graph.state import REFERENCE_VARIABLES, TABLES, Array, as_array, fill_node, is_only_read, value_dtypes
from tfops.savedmodel.tracing import Traced, captured_resources


def to_program(traced: Traced) -> Program:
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
        values: tuple[tf.Tensor, ...]
        if isinstance(resource, tf.Variable):
            values = (resource.read_value(),)
            nodes[name] = make_node(name, "VarHandleOp", dtype=resource.dtype, shape=resource.shape)
        else:
            nodes[name] = _table_node(name, resource, Index(library.rebuilt(nodes.values())))
            keys, items = value_dtypes(nodes[name])
            values = tf.raw_ops.LookupTableExportV2(table_handle=tensor, Tkeys=keys, Tvalues=items)
        nodes[name].attr["shared_name"].s = name.encode()
        state[name] = tuple(map(as_array, values))

    def specs(tensors: dict[str, tf.Tensor]) -> dict[str, tf.TensorSpec]:
        return {key: tf.TensorSpec(tensor.shape, tensor.dtype, tensor.name) for key, tensor in tensors.items()}

    results = dict(zip(sorted(concrete.structured_outputs), concrete.outputs, strict=True))
    inputs = specs(dict(zip(traced.specs, concrete.inputs, strict=False)))
    outputs = specs({key: results[key] for key in traced.output_keys})
    library.nodes = nodes
    graph_def = library.pruned(spec.name for spec in (*inputs.values(), *outputs.values()))
    kept = {node.name for node in graph_def.node}
    return Program(graph_def, inputs, outputs, {name: values for name, values in state.items() if name in kept})


def rewind(traced: Traced, program: Program) -> None:
    """Put the variables and tables that a function captured back as `to_program` found them."""
    concrete = traced.concrete
    for placeholder, handle in zip(concrete.inputs[len(traced.specs) :], concrete.captured_inputs, strict=True):
        holder = program.index.nodes.get(placeholder.op.name)
        if holder is None or holder.name not in program.state or holder.op == "HashTableV2":
            continue
        values = list(map(tf.constant, program.state[holder.name], value_dtypes(holder)))
        if holder.op in TABLES:
            tf.raw_ops.LookupTableImportV2(table_handle=handle, keys=values[0], values=values[1])
        else:
            tf.raw_ops.AssignVariableOp(resource=handle, value=values[0])


def _library(concrete: Any) -> Any:
    if not any(any(function_attributes(operation.node_def)) for operation in concrete.graph.get_operations()):
        return None
    return concrete.graph.as_graph_def().library


def _table_node(name: str, table: Any, index: Index) -> NodeDef:
    if isinstance(table, tf.lookup.experimental.MutableHashTable):
        shape = table.export()[1].shape[1:]
        op, extra = (
            ("MutableHashTableOfTensorsV2", {"value_shape": shape}) if shape.rank else ("MutableHashTableV2", {})
        )
        return make_node(name, op, key_dtype=table.key_dtype, value_dtype=table.value_dtype, **extra)
    if isinstance(table, tf.lookup.StaticHashTable):
        return make_node(name, "HashTableV2", key_dtype=table.key_dtype, value_dtype=table.value_dtype)
    for node in inlined(index).consumers(name):  # A table from a loaded SavedModel no longer knows its dtypes.
        if node.op == "LookupTableFindV2":
            keys, values = (tf.as_dtype(node.attr[attribute].type) for attribute in ("Tin", "Tout"))
            return make_node(name, "HashTableV2", key_dtype=keys, value_dtype=values)
    raise ValueError(f"the function uses a {type(table).__name__}, which is neither a variable nor a lookup table")


def to_function(program: Program) -> Callable[..., dict[str, tf.Tensor]]:
    """A TF2 function of the program's inputs, in order, with its own copy of the state."""
    index = program.index
    native = [index.nodes[name] for name in program.state if needs_v1_variable(program, name)]
    resources = {
        name: _make_resource(index.nodes[name], values)
        for name, values in program.state.items()
        if not needs_v1_variable(program, name)
    }
    fed = [node_name(spec.name) for spec in program.inputs.values()]
    replaced = {*fed, *resources}
    results = [
        make_node(f"tfops_result_{n}", "Identity", [s.name], T=s.dtype) for n, s in enumerate(program.outputs.values())
    ]
    graph_def = index.rebuilt([*(node for node in index.nodes.values() if node.name not in replaced), *results])
    _isolate(graph_def)
    for node in graph_def.node:
        node.input[:] = [short_name(name) for name in node.input if name[0] != "^" or name[1:] not in replaced]
    used = {name for node in graph_def.node for name in node.input} & replaced

    def body(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        stand_ins = dict(zip(fed, tensors, strict=True))
        stand_ins |= {name: _stand_in(index.nodes[name], resource) for name, resource in resources.items()}
        outputs = tf.graph_util.import_graph_def(
            graph_def,
            input_map={f"{name}:0": tensor for name, tensor in stand_ins.items() if name in used},
            return_elements=[f"{node.name}:0" for node in results],
            name="",
        )
        return dict(zip(program.outputs, outputs, strict=True))

    if native:
        _fill_v1_variables(Index(graph_def), {node.name: program.state[node.name][0] for node in native})
    # Unlike `tf.function`, this adds no control dependencies, which would break v1 control flow.
    specs = [
        tf.TensorSpec(spec.shape, spec.dtype, f"tfops_input_{n}") for n, spec in enumerate(program.inputs.values())
    ]
    function = tf.compat.v1.wrap_function(body, specs)
    function.resources = resources  # A function refers to its variables only weakly.
    return function


def needs_v1_variable(program: Program, name: str) -> bool:
    """Whether the graph writes to this holder through a reference, which no TF2 variable can stand in for."""
    node = program.index.nodes[name]
    return node.op in REFERENCE_VARIABLES and not is_only_read(program.index, node)


def _make_resource(holder: NodeDef, values: tuple[Array, ...]) -> Any:
    tensors = [tf.constant(value, dtype) for value, dtype in zip(values, value_dtypes(holder), strict=True)]
    if holder.op not in TABLES:
        declared = tf.TensorShape(holder.attr["shape"].shape) if holder.op == "VarHandleOp" else None
        return tf.Variable(tensors[0], shape=declared, trainable=False)
    keys, items = tensors
    unused_default = tf.zeros(items.shape[1:], items.dtype)  # Each lookup in the graph brings its own.
    if holder.op == "HashTableV2":
        return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, items), unused_default)
    table = tf.lookup.experimental.MutableHashTable(keys.dtype, items.dtype, unused_default)
    table.insert(keys, items)
    return table


def _stand_in(holder: NodeDef, resource: Any) -> tf.Tensor:
    with tf.name_scope("tfops_state"):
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
        node.attr.pop("_gradient_op_type", None)  # It names Python code in the process that traced the graph.
        for attribute in function_attributes(node):
            attribute.name = names.get(attribute.name, attribute.name)
