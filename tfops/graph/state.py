"""The values of a graph's variables and lookup tables.

They are read once and kept outside the GraphDef. Every runtime then starts from its own copy, so none can see another's
changes, random initial values are the same for all, and weights do not count towards protobuf's 2 GB limit.

A *holder* is the node of a variable or a table, such as a `VarHandleOp` or a `HashTableV2`.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import tensorflow as tf

from tfops.base.arrays import Array, as_array
from tfops.base.errors import explain
from tfops.graph.nodes import Index, NodeDef, data_inputs, describe, make_node, node_name

State: TypeAlias = Mapping[str, tuple[Array, ...]]
"""By node name: a variable's value, or a table's keys and values."""

REFERENCE_VARIABLES = frozenset({"Variable", "VariableV2"})
VARIABLES = REFERENCE_VARIABLES | {"VarHandleOp"}
STATIC_TABLE = "HashTableV2"
DENSE_TABLE = "MutableDenseHashTableV2"
TABLES = frozenset({STATIC_TABLE, DENSE_TABLE, "MutableHashTableV2", "MutableHashTableOfTensorsV2"})
HOLDERS = VARIABLES | TABLES

_FILLS = re.compile(r"Assign(VariableOp)?|InitializeTable.*|LookupTableImportV2")


def value_dtypes(holder: NodeDef) -> list[tf.DType]:
    names = ["key_dtype", "value_dtype"] if holder.op in TABLES else ["dtype"]
    return [tf.as_dtype(holder.attr[name].type) for name in names]


def unshared(holder: NodeDef, values: Iterable[Array]) -> tuple[Array, ...]:
    """Copy the values if `holder` is a dense table, which writes into the buffers that it is given or returns."""
    return tuple(value.copy() if holder.op == DENSE_TABLE else value for value in values)


def as_tensors(holder: NodeDef, values: Iterable[Array]) -> tuple[tf.Tensor, ...]:
    return tuple(map(tf.constant, unshared(holder, values), value_dtypes(holder)))


def assignments(index: Index, holder: str) -> list[NodeDef]:
    """The nodes that give a variable or table its whole content."""
    fills = (node for node in index.consumers(holder) if _FILLS.fullmatch(node.op))
    return [node for node in fills if node_name(node.input[0]) == holder]


def initializers(index: Index, holders: Iterable[NodeDef]) -> list[str]:
    """What to run to give `holders` their first values, in a graph that comes without a checkpoint."""
    names = [name for name, node in index.nodes.items() if node.op == "NoOp" and re.fullmatch(r"init(_\w+)?", name)]
    covered = {node.name for node in index.ancestors(names)}
    for holder in holders:
        candidates = [node.name for node in assignments(index, holder.name)]
        if covered.isdisjoint(candidates):
            own = [name for name in candidates if holder.op in TABLES or name == f"{holder.name}/Assign"]
            if not own:
                raise ValueError(
                    f"node {describe(holder)} has no value and no initializer: "
                    "freeze the graph, or give the SavedModel that holds its weights"
                )
            names.append(own[0])
    return names


def fill_node(holder: NodeDef, name: str, values: Sequence[str]) -> NodeDef:
    """A node that gives `holder` the content of the tensors `values`."""
    dtypes, inputs = value_dtypes(holder), [holder.name, *values]
    if holder.op in TABLES:
        return make_node(name, "LookupTableImportV2", inputs, Tin=dtypes[0], Tout=dtypes[1])
    if holder.op == "VarHandleOp":
        return make_node(name, "AssignVariableOp", inputs, dtype=dtypes[0])
    node = make_node(name, "Assign", inputs, T=dtypes[0])
    node.attr["validate_shape"].b = False
    return node


def snapshot(graph: tf.Graph, holders: Sequence[NodeDef], steps: Iterable[Sequence[str]]) -> State:
    """Run each list of nodes in `steps`, then read what `holders` hold."""
    with graph.as_default():
        reads = {holder.name: read(graph.get_tensor_by_name(f"{holder.name}:0"), holder) for holder in holders}
    with tf.compat.v1.Session(graph=graph) as session:
        try:
            for step in steps:
                session.run([graph.get_operation_by_name(node_name(name)) for name in step])
            return {name: tuple(map(as_array, values)) for name, values in session.run(reads).items()}
        except tf.errors.OpError as error:
            raise ValueError(f"the graph's variables and tables cannot be set up: {explain(error)}") from error


def read(handle: tf.Tensor, holder: NodeDef) -> tuple[tf.Tensor, ...]:
    dtypes = value_dtypes(holder)
    if holder.op in TABLES:
        return tuple(tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=dtypes[0], Tvalues=dtypes[1]))
    return (tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtypes[0]) if holder.op == "VarHandleOp" else handle,)


def is_only_read(index: Index, variable: NodeDef) -> bool:
    """Whether a constant could stand in for this variable."""
    users = [node for node in index.consumers(variable.name) if f"{variable.name}:0" in data_inputs(node)]
    if variable.op in REFERENCE_VARIABLES:
        return not any(argument.is_ref for node in users for argument in index.op_def(node).input_arg)
    return variable.op == "VarHandleOp" and all(node.op == "ReadVariableOp" for node in users)
