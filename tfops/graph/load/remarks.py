"""Sentences for the report: what a stock loader does on a file and what tfops did instead, and what else to know."""

from collections.abc import Iterator

import tensorflow as tf

from tfops.graph.frozen import FrozenGraph
from tfops.graph.load.safety import library_ops
from tfops.graph.load.signatures import StoredModel
from tfops.graph.load.source import Source
from tfops.graph.nodes import GraphDef, every_node
from tfops.graph.state import TABLES


def graph_repairs(graph_def: GraphDef) -> Iterator[str]:
    """A session places the whole graph, so nodes that no output needs count too. Those inside functions do not."""
    absent = {device for device in {node.device for node in graph_def.node} if device and not _is_here(device)}
    if pinned := next((node for node in graph_def.node if node.device in absent), None):
        yield (
            f"node {pinned.name!r} is pinned to {pinned.device}, which this machine lacks, so a stock session fails "
            "without soft placement; tfops removed the device pins"
        )
    places = {f"loc:@{node.name}".encode() for node in graph_def.node}
    for node in graph_def.node:
        groups = node.attr["_class"].list.s if "_class" in node.attr else []
        if any(group.startswith(b"loc:@") and group not in places for group in groups):
            yield (
                f"node {node.name!r} is placed with a node that is not in the graph, so a stock import fails; "
                "tfops removed the constraint"
            )
            break


def _is_here(device: str) -> bool:
    try:
        wanted = tf.DeviceSpec.from_string(device)
    except ValueError:
        return False
    if wanted.job not in (None, "localhost") or wanted.replica or wanted.task:
        return False
    present = [tf.DeviceSpec.from_string(logical.name) for logical in tf.config.list_logical_devices()]
    return any(
        wanted.device_type in (None, here.device_type) and wanted.device_index in (None, here.device_index)
        for here in present
    )


def model_repairs(model: StoredModel, source: Source, frozen: FrozenGraph, *, tags_were_given: bool) -> Iterator[str]:
    yield from graph_repairs(model.meta.graph_def)
    if model.is_meta_file:
        return
    if not model.is_found_by_stock_loaders:
        yield f"stock loaders look for a binary saved_model.pb and fail; tfops read {model.file.name} as it is"
    if model.misses_its_asset(source):
        yield "with stock loaders this signature reads an asset at its old path; tfops read the copy in assets/"
    if not tags_were_given and set(model.tags) != {"serve"}:
        yield (
            "no graph is tagged just 'serve', so TensorFlow Serving and the converters find none by default; "
            f"tfops took the one tagged {model.tags}"
        )
    table = next((name for name in frozen.state if frozen.index.nodes[name].op in TABLES), None)
    if table and model.table_initializers() and not model.main_ops():
        yield (
            f"the model has no main op, so the v1 loader leaves the table {table!r} unfilled and lookups fail; "
            "tfops ran the table initializers"
        )


def model_notes(model: StoredModel, frozen: FrozenGraph) -> Iterator[str]:
    yield from graph_notes(frozen)
    if others := [tags for tags in model.tag_sets if tags != model.tags]:
        yield f"only the graph tagged {model.tags} was checked; choose one of {others} with tags= (--tag)"
    if model.is_meta_file and model.has_checkpoint and frozen.state:
        yield f"the weights come from the checkpoint {model.checkpoint.name}"


def graph_notes(frozen: FrozenGraph) -> Iterator[str]:
    if ops := library_ops(node.op for node in every_node(frozen.graph_def)):
        yield f"ops from a library that you loaded ran unchecked, and only work where it is loaded: {', '.join(ops)}"
