"""What `tf.saved_model.load` runs of a model, and the weights that only it can find."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import tensorflow as tf

# This message class has no name under `tf`.
from tensorflow.core.framework.variable_pb2 import VariableDef

from tfops.base.arrays import as_array
from tfops.base.errors import explain
from tfops.graph import state
from tfops.graph.load import safety
from tfops.graph.load.signatures import StoredModel
from tfops.graph.nodes import data_inputs, describe, every_node, node_name, reachable
from tfops.graph.stock_ops import RUN_ON_IMPORT, effect

V1_LOADER_FAILURE = (
    "tf.saved_model.load runs this SavedModel, but the v1 loader cannot restore its weights, and LiteRT's converter "
    "would return garbage; store a Keras 3 model with model.export(path), not with tf.saved_model.save"
)

# The loader sets each stored child as an attribute, so a function of one of these names replaces a method that
# TensorFlow calls by itself: `_create_resource`, `_initialize` and `_destroy_resource` are meant to.
_METHODS = frozenset({*dir(tf.saved_model.experimental.TrackableResource), *dir(tf.Module), "add_slot"})


def hazards(model: StoredModel, signature: str | None) -> list[str]:
    """Describe each unsafe node that runs when the model is loaded, called, differentiated or garbage-collected."""
    index, own_files = model.index, model.own_files()
    called = []
    if signature is not None:
        source = model.source(signature)
        called = safety.hazards(index, source.outputs.values(), own_files, source.inputs.values())
    if model.has_objects:
        objects = model.meta.object_graph_def
        signatures = _children(objects, _children(objects, [0], "signatures"), signature)
        called += safety.hazards_of_calls(index, _calls(objects, signatures))
        unasked = safety.hazards_of_calls(index, _calls(objects, _hooks(objects)))
    else:
        unasked = _tf1_setup_hazards(model)
    for node in every_node(index.graph_def):
        if node.op in RUN_ON_IMPORT:
            unasked.append(f"node {describe(node)} {effect(node.op)}")
    called = list(dict.fromkeys(called))
    return called + [f"{hazard} when the model is loaded or dropped" for hazard in unasked if hazard not in called]


def _tf1_setup_hazards(model: StoredModel) -> list[str]:
    """The restore op is fed the checkpoint's name, and the main op, or else the usual initializers, the assets'."""
    saver = model.meta.saver_def
    checkpoint = {node_name(saver.filename_tensor_name)}
    local_variables = map(VariableDef.FromString, model.collection("local_variables").bytes_list.value)
    initializers = [*model.table_initializers(), *(variable.initializer_name for variable in local_variables)]
    restoring = safety.hazards(model.index, [saver.restore_op_name], checkpoint)
    assets = model.own_files().keys() - checkpoint
    return restoring + safety.hazards(model.index, model.main_ops() or initializers, assets)


def _children(objects: Any, parents: Iterable[int], name: str | None) -> list[int]:
    edges = (edge for parent in parents for node in objects.nodes[parent : parent + 1] for edge in node.children)
    return [edge.node_id for edge in edges if edge.local_name == name]


def _hooks(objects: Any) -> Iterator[int]:
    """The objects that TensorFlow calls by itself, without the user asking."""
    for node in objects.nodes:
        for saveable in node.saveable_objects.values():  # The loader calls the one that saves, too, for its names.
            yield from (saveable.save_function, saveable.restore_function)
        # Other objects, such as variables, have more methods than are listed, and no children of their own.
        is_plain = node.WhichOneof("kind") in ("user_object", "resource", "function", "bare_concrete_function")
        yield from (edge.node_id for edge in node.children if edge.local_name in _METHODS or not is_plain)


def _calls(objects: Any, callables: Iterable[int]) -> Iterator[safety.Call]:
    """The library functions behind stored objects and their children, with the assets that they captured."""

    def children(number: str) -> Iterator[str]:
        return (str(edge.node_id) for edge in objects.nodes[int(number)].children)

    for number in reachable(map(str, callables), children):
        node = objects.nodes[int(number)]
        for name in (*node.function.concrete_functions, node.bare_concrete_function.concrete_function_name):
            if name in objects.concrete_functions:
                captured = [objects.nodes[n] for n in objects.concrete_functions[name].bound_inputs]
                yield name, tuple(safety.FileName.OWN if _is_asset(item) else None for item in captured)


def _is_asset(node: Any) -> bool:
    return node.WhichOneof("kind") == "asset" and not node.children


def read_variables(model: StoredModel, names: Collection[str]) -> state.State:
    """The values that TF2 gives to these variables of the graph. Check `hazards` first.

    `tf.saved_model.save` writes each Keras 3 weight as two variables: the graph restores one, and uses the other.
    """
    index = model.index
    try:
        root = tf.saved_model.load(str(model.folder), model.tags)
    except Exception as error:
        raise ValueError(f"no loader can restore the weights in {model.folder}: {explain(error)}") from error
    weights = {}
    for key in model.signatures:
        handles = root.signatures[key].captured_inputs
        for call in index.ancestors(model.source(key).outputs.values()):
            if call.op == "StatefulPartitionedCall":  # Its last inputs are what the signature captured.
                for tensor, handle in zip(reversed(data_inputs(call)), reversed(handles), strict=False):
                    if (name := node_name(tensor)) in names:
                        weights[name] = tuple(map(as_array, state.read(handle, index.nodes[name])))
    return weights
