"""From a path to a `GraphData`, for each format."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import tensorflow as tf

from tfops.base import structure
from tfops.base.structure import Nest
from tfops.graph.data import GraphData, SavedSignature, from_graph_def, from_trace
from tfops.graph.load import files, remarks, safety, tf2_loader
from tfops.graph.load.assemble import assemble
from tfops.graph.load.keras_file import KerasFile, is_keras_file, read_keras
from tfops.graph.load.signatures import StoredModel
from tfops.graph.load.source import Source, select
from tfops.graph.nodes import GraphDef, Index
from tfops.graph.state import VARIABLES, State
from tfops.savedmodel import nest_file
from tfops.savedmodel.contents import MODEL_FILES
from tfops.savedmodel.tracing import Traced


def read(
    path: Path, signature: str | None, tags: str | Iterable[str] | None, allow_unsafe: bool
) -> GraphDef | StoredModel | KerasFile:
    """What a path holds. No graph is imported or run."""
    file = files.main_file(path)
    message = None if is_keras_file(file) else files.read_message(file)
    if tags is not None:
        tags = [tags] if isinstance(tags, str) else list(tags)
    if message is not None and not isinstance(message, tf.compat.v1.GraphDef):
        return StoredModel(file, message, tags)
    if signature is not None:
        raise ValueError(f"{path} is not a SavedModel, so it has no signature {signature!r}")
    if tags is not None:
        raise ValueError(f"{path} is not a SavedModel, so it has no tags")
    return read_keras(file, allow_unsafe) if message is None else message


def load(
    path: Path, signature: str | None, outputs: Nest, tags: str | Iterable[str] | None, allow_unsafe: bool
) -> GraphData:
    content = read(path, signature, tags, allow_unsafe)
    if isinstance(content, KerasFile):
        return _from_keras(content, outputs, allow_unsafe)
    if isinstance(content, StoredModel):
        return _from_stored_model(content, signature, outputs, tags is not None, allow_unsafe)
    graph = from_graph_def(content, outputs, allow_unsafe)
    if files.main_file(path).name in MODEL_FILES:
        repair = "the file is named like a SavedModel's, but stock loaders fail on it; tfops read it as a bare GraphDef"
        return replace(graph, repairs=(repair, *graph.repairs))
    return graph


def _from_stored_model(
    model: StoredModel, signature: str | None, outputs: Nest, tags_were_given: bool, allow_unsafe: bool
) -> GraphData:
    key = model.choose(signature, required=outputs is None and bool(model.signatures))
    if key is None and outputs is None and model.has_objects:
        raise ValueError(
            f"{model.folder} has no signature, so there is nothing to run: "
            "save it with signatures=, or with model.export if it is a Keras model"
        )
    whole, input_layout, output_layout = _signature_in_nests(model, key)
    source = whole
    if outputs is not None:
        tensors, output_layout = select(outputs, whole.outputs, model.index)
        source = replace(whole, outputs=tensors, inputs=whole.inputs if key else {})
    is_signature = key is not None and source.outputs.keys() <= whole.outputs.keys()

    if not allow_unsafe and model.is_found_by_stock_loaders:
        safety.refuse(tf2_loader.hazards(model, key if is_signature else None))
    weights = _unrestored_weights(model, source)
    frozen = assemble(replace(source, weights=weights), allow_unsafe)
    graph = GraphData(
        frozen,
        output_layout=output_layout,
        has_initial_values=source.setup is None and bool(frozen.state),
        repairs=tuple(remarks.model_repairs(model, source, frozen, tags_were_given=tags_were_given)),
        notes=tuple(remarks.model_notes(model, frozen)),
        other_signatures=tuple(other for other in model.signatures if other != key),
        is_from_saved_model=not model.is_meta_file,
        v1_loader_failure=tf2_loader.V1_LOADER_FAILURE if weights else None,
    )
    if key is None or not is_signature or frozen.inputs.keys() != whole.inputs.keys():
        return graph
    graph = replace(graph, input_layout=input_layout)
    if not model.is_found_by_stock_loaders or model.misses_its_asset(whole):
        return graph
    is_whole = source.outputs == whole.outputs
    origin = SavedSignature(
        model.folder, model.tags, key, model.folder.stat(), frozen if is_whole else None, signature is not None
    )
    return replace(graph, origin=origin)


def _signature_in_nests(model: StoredModel, key: str | None) -> tuple[Source, Nest, Nest]:
    """The signature, with the layouts of its arguments and its result if `export` recorded them."""
    source = model.source(key)
    has_nests = key is not None and (model.folder / nest_file.LOCATION).exists()
    layouts = nest_file.read(model.folder, str(key), source.inputs, source.outputs) if has_nests else None
    if layouts is None:
        return source, None, None
    input_layout, output_layout = layouts
    inputs = {key: source.inputs[key] for key in structure.leaves(input_layout).values()}
    outputs = {key: source.outputs[key] for key in structure.leaves(output_layout).values()}
    return replace(source, inputs=inputs, outputs=outputs), input_layout, output_layout


def _unrestored_weights(model: StoredModel, source: Source) -> State:
    """The values of the variables that the outputs need and the model's own restore and main ops miss."""

    def variables(tensors: Iterable[str]) -> set[str]:
        return {node.name for node in model.index.running(tensors, source.inputs.values()) if node.op in VARIABLES}

    if source.setup is None or (model.has_checkpoint and not model.has_objects):
        return {}
    missed = variables(source.outputs.values()) - variables(name for step in source.setup for name in step)
    if missed and not model.has_checkpoint:
        raise ValueError(f"the model's weights are missing: there is no {model.checkpoint}.index")
    return tf2_loader.read_variables(model, missed) if missed and model.is_found_by_stock_loaders else {}


def _from_keras(file: KerasFile, outputs: Nest, allow_unsafe: bool) -> GraphData:
    graph = from_trace(file.traced)
    if not allow_unsafe:
        safety.refuse(safety.hazards(graph.frozen.index, graph.frozen.index.nodes))
    if outputs is not None:
        graph = _with_outputs(graph, file.traced, outputs)
    return replace(graph, repairs=file.repairs, notes=(*file.notes, *graph.notes))


def _with_outputs(graph: GraphData, traced: Traced, outputs: Nest) -> GraphData:
    known = {key: spec.name for key, spec in graph.outputs.items()}
    is_by_key = all(isinstance(name, str) and name in known for name in structure.leaves(outputs).values())
    index = graph.frozen.index if is_by_key else Index(graph.graph_def)
    tensors, layout = select(outputs, known, index)
    if not is_by_key or not tensors:  # A trace cannot be cut at an inner tensor, so its custom gradients are lost.
        inputs = {key: spec.name for key, spec in graph.inputs.items()}
        frozen = assemble(Source(index.graph_def, tensors, inputs), allow_unsafe=True)  # It has been checked already.
        return GraphData(frozen, graph.input_layout, layout, notes=graph.notes)

    if tensors.keys() == known.keys():
        frozen = replace(graph.frozen, outputs={key: graph.outputs[key] for key in tensors})
        return replace(graph, frozen=frozen, output_layout=layout, traced=replace(traced, output_layout=layout))

    def chosen(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        results = traced.python(*inputs)
        return {key: results[key] for key in tensors}

    concrete = tf.function(chosen).get_concrete_function(*traced.specs.values())
    return from_trace(replace(traced, python=chosen, concrete=concrete, output_layout=layout))
