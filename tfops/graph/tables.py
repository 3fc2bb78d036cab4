"""Lookup tables: from a TF2 object to the node that holds its content, and back."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfops._internals import trace_creation
from tfops.base.arrays import Array, as_array
from tfops.graph.frozen import import_graph
from tfops.graph.inline import inlined
from tfops.graph.nodes import Index, NodeDef, data_inputs, make_constant, make_node
from tfops.graph.state import DENSE_TABLE, STATIC_TABLE, TABLES, value_dtypes


def table_nodes(name: str, table: Any) -> list[NodeDef]:
    """A node called `name` for a table like this one, followed by the constants that it takes."""
    index = inlined(Index(trace_creation(table).graph.as_graph_def()))
    # An anonymous table differs only in how long it lives.
    found = [node for node in index.nodes.values() if node.op in TABLES or _named_form(node.op) in TABLES]
    if len(found) != 1:
        raise ValueError(f"the function uses a {type(table).__name__}, which is neither a variable nor a lookup table")
    constants = [make_constant(f"{name}/key_{n}", key) for n, key in enumerate(_reserved_keys(index, found[0]))]
    holder = NodeDef(name=name, op=_named_form(found[0].op), input=[constant.name for constant in constants])
    for key, value in found[0].attr.items():
        if not key.startswith("_"):
            holder.attr[key].CopyFrom(value)
    return [holder, *constants]


def table_node_from_lookups(name: str, index: Index) -> NodeDef:
    """For a bare handle, such as a TF1 SavedModel gives in TF2: only the nodes that use it know its dtypes."""
    for node in inlined(index).consumers(name):
        if node.op == "LookupTableFindV2":
            keys, values = (tf.as_dtype(node.attr[attribute].type) for attribute in ("Tin", "Tout"))
            return make_node(name, STATIC_TABLE, key_dtype=keys, value_dtype=values)
    raise ValueError("the function uses a resource that is neither a variable nor a lookup table")


def make_table(index: Index, holder: NodeDef, content: Sequence[tf.Tensor]) -> Any:
    """A TF2 table like `holder`, with these keys and values."""
    keys, values = content
    key_dtype, value_dtype = value_dtypes(holder)
    value_shape = tf.TensorShape(holder.attr["value_shape"].shape) if "value_shape" in holder.attr else []
    unused_default = tf.zeros(value_shape, value_dtype)  # Each lookup in the graph brings its own.
    if holder.op == STATIC_TABLE:
        return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), unused_default)
    if holder.op == DENSE_TABLE:
        reserved = _reserved_keys(index, holder)
        table = tf.lookup.experimental.DenseHashTable(key_dtype, value_dtype, unused_default, *reserved)
    else:
        table = tf.lookup.experimental.MutableHashTable(key_dtype, value_dtype, unused_default)
    tf.raw_ops.LookupTableImportV2(table_handle=table.resource_handle, keys=keys, values=values)
    return table


def _named_form(op: str) -> str:
    return f"{op.removeprefix('Anonymous')}V2" if op.startswith("Anonymous") else op


def _reserved_keys(index: Index, holder: NodeDef) -> list[Array]:
    """The keys with which a dense table marks its empty and its deleted buckets. Other tables have none."""
    tensors = data_inputs(holder)
    if not tensors:
        return []
    with tf.compat.v1.Session(graph=import_graph(index.pruned(tensors))) as session:
        return [as_array(key) for key in session.run(tensors)]
