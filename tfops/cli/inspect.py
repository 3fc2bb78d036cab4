"""`tfops inspect`: what a file holds, found without running any of it."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfops._internals import eager_mode
from tfops.base.text import describe as describe_spec
from tfops.graph.effects import is_random, state_writer
from tfops.graph.frozen import FrozenGraph
from tfops.graph.functions import freeze
from tfops.graph.load import loading, safety, tf2_loader
from tfops.graph.load.assemble import outline
from tfops.graph.load.keras_file import KerasFile
from tfops.graph.load.signatures import StoredModel
from tfops.graph.load.source import bare_source
from tfops.graph.nodes import GraphDef, describe, every_node, short_name


@eager_mode()
def inspect(path: Path, tags: Sequence[str] | None = None, allow_unsafe: bool = False) -> dict[str, Any]:
    """The top level describes the graph, or a SavedModel's default signature or else its first."""
    content = loading.read(path, None, tags, allow_unsafe)
    if isinstance(content, StoredModel):
        return _stored_model(content)
    if isinstance(content, KerasFile):
        frozen = freeze(content.traced)
        summary = _summary(frozen, safety.hazards(frozen.index, frozen.index.nodes))
        return {"format": "Keras", **summary, "signatures": {}}
    summary = _summary(*outline(bare_source(content)))
    return {"format": "GraphDef", **summary, "ops": _count_ops(content), "signatures": {}}


def _stored_model(model: StoredModel) -> dict[str, Any]:
    def summary(key: str | None) -> dict[str, Any]:
        frozen, unsafe = outline(model.source(key))
        if model.is_found_by_stock_loaders:
            by_loader = tf2_loader.hazards(model, key)
            unsafe += [hazard for hazard in by_loader if not hazard.startswith(tuple(unsafe))]
        return _summary(frozen, unsafe)

    signatures = {key: summary(key) for key in model.signatures}
    default = model.choose(None, required=False) or next(iter(signatures), None)
    main = summary(None) if default is None else signatures[default]
    kind = "MetaGraph" if model.is_meta_file else "SavedModel"
    return {"format": kind, **main, "signatures": signatures, "tags": model.tags, "tag_sets": model.tag_sets}


def _summary(frozen: FrozenGraph, unsafe: list[str]) -> dict[str, Any]:
    def tensors(specs: Mapping[str, tf.TensorSpec]) -> dict[str, Any]:
        return {
            key: {"dtype": s.dtype.name, "shape": None if s.shape.rank is None else s.shape.as_list(), "tensor": s.name}
            for key, s in specs.items()
        }

    inputs = tensors(frozen.inputs)
    for key in frozen.optional_inputs:
        inputs[key]["optional"] = True
    notes = [f"unsafe: {hazard}" for hazard in unsafe]
    if node := next(filter(is_random, every_node(frozen.graph_def)), None):
        notes.append(f"random: node {describe(node)}")
    if node := state_writer(frozen.index, frozen.index.nodes):
        notes.append(f"stateful: node {describe(node)}")
    return {"inputs": inputs, "outputs": tensors(frozen.outputs), "ops": _count_ops(frozen.graph_def), "notes": notes}


def _count_ops(graph_def: GraphDef) -> dict[str, int]:
    return dict(collections.Counter(sorted(node.op for node in every_node(graph_def))).most_common())


def as_lines(description: Mapping[str, Any]) -> Iterator[str]:
    yield description["format"]
    if description.get("tag_sets", []) not in ([], [[]], [["serve"]]):
        others = [",".join(tags) for tags in description["tag_sets"] if tags != description["tags"]]
        yield f"tags {','.join(description['tags'])}" + (f" (--tag chooses: {'; '.join(others)})" if others else "")
    for signature, summary in (description["signatures"] or {None: description}).items():
        if signature is not None:
            yield from ("", f"signature {signature}")
        width = max(map(len, [*summary["inputs"], *summary["outputs"]]))
        for side in ("input", "output"):
            for key, tensor in summary[f"{side}s"].items():
                details = [describe_spec(tf.TensorSpec(tensor["shape"], tensor["dtype"]))]
                if tensor.get("optional"):
                    details.append("optional")
                if key != short_name(tensor["tensor"]):
                    details.append(f"tensor {tensor['tensor']}")
                yield f"  {side:6}  {key:{width}}  {', '.join(details)}"
        counts = ", ".join(f"{op} {count}" for op, count in summary["ops"].items())
        yield f"  ops     {sum(summary['ops'].values())} nodes: {counts}"
        yield from (f"  note    {note}" for note in summary["notes"])
