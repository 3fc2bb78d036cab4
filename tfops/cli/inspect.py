"""`tfops inspect`: what a file holds, found without running any of it."""

import collections
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfops.graph import Graph, files
from tfops.graph.assemble import bare_source, outline
from tfops.graph.effects import hazards, is_random, state_writer
from tfops.graph.nodes import GraphDef, describe, every_node, short_name
from tfops.graph.program import Program
from tfops.graph.signatures import StoredModel
from tfops.validation.inputs import describe as describe_spec


def inspect(path: Path) -> dict[str, Any]:
    """The top level describes the graph, or a SavedModel's default signature or else its first."""
    if model_file := files.saved_model_file(path):
        model = StoredModel(model_file)
        signatures = {key: _summary(*outline(model.source(key))) for key in model.signatures}
        default = model.choose(None, required=False) or next(iter(signatures), None)
        main = _summary(*outline(model.source(None))) if default is None else signatures[default]
        return {"format": "SavedModel", **main, "signatures": signatures}
    if files.is_keras_file(path):
        keras_model, inputs = files.read_keras(path)
        program = Graph.from_function(keras_model, *inputs).program
        return {"format": "Keras", **_summary(program, hazards(program.index, program.index.nodes)), "signatures": {}}
    graph_def = files.read_graph_def(path)
    summary = _summary(*outline(bare_source(graph_def)))
    return {"format": "GraphDef", **summary, "ops": _count_ops(graph_def), "signatures": {}}


def _summary(program: Program, unsafe: list[str]) -> dict[str, Any]:
    def tensors(specs: Mapping[str, tf.TensorSpec]) -> dict[str, Any]:
        return {
            key: {"dtype": s.dtype.name, "shape": None if s.shape.rank is None else s.shape.as_list(), "tensor": s.name}
            for key, s in specs.items()
        }

    inputs = tensors(program.inputs)
    for key in program.optional_inputs:
        inputs[key]["optional"] = True
    notes = [f"unsafe: {hazard}" for hazard in unsafe]
    if node := next(filter(is_random, every_node(program.graph_def)), None):
        notes.append(f"random: node {describe(node)}")
    if node := state_writer(program.index, program.index.nodes):
        notes.append(f"stateful: node {describe(node)}")
    return {"inputs": inputs, "outputs": tensors(program.outputs), "ops": _count_ops(program.graph_def), "notes": notes}


def _count_ops(graph_def: GraphDef) -> dict[str, int]:
    return dict(collections.Counter(sorted(node.op for node in every_node(graph_def))).most_common())


def as_lines(description: Mapping[str, Any]) -> Iterator[str]:
    yield description["format"]
    for signature, summary in (description["signatures"] or {None: description}).items():
        if signature is not None:
            yield from ("", f"signature {signature}")
        width = max(map(len, [*summary["inputs"], *summary["outputs"]]))
        for side in ("input", "output"):
            for key, tensor in summary[f"{side}s"].items():
                details = [describe_spec(tf.TensorSpec(tensor["shape"], tensor["dtype"]))]
                details += ["optional"] * tensor.get("optional", False)
                details += [f"tensor {tensor['tensor']}"] * (key != short_name(tensor["tensor"]))
                yield f"  {side:6}  {key:{width}}  {', '.join(details)}"
        counts = ", ".join(f"{op} {count}" for op, count in summary["ops"].items())
        yield f"  ops     {sum(summary['ops'].values())} nodes: {counts}"
        yield from (f"  note    {note}" for note in summary["notes"])
