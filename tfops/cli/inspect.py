"""`tfops inspect`: what a file holds, found without running any of it."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfops._internals import eager_mode
from tfops.base.paths import with_home
from tfops.base.text import format_shape
from tfops.graph.effects import is_random, state_writer
from tfops.graph.frozen import FrozenGraph
from tfops.graph.functions import freeze
from tfops.graph.load import loading, safety, tf2_loader
from tfops.graph.load.assemble import outline
from tfops.graph.load.keras_file import KerasFile
from tfops.graph.load.signatures import StoredModel
from tfops.graph.load.source import bare_source
from tfops.graph.nodes import GraphDef, describe, every_node, short_name
from tfops.targets import format_of
from tfops.targets.inspection import inspect_file
from tfops.validation.catalogue import is_converted_file


@eager_mode()
def inspect(path: Path, tags: Sequence[str] | None = None, allow_unsafe: bool = False) -> dict[str, Any]:
    """The top level describes the graph, or a SavedModel's default signature or else its first."""
    if is_converted_file(path):
        return inspect_file(with_home(path), format_of(path).file_type)  # type: ignore[attr-defined]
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
                details = [f"{tensor['dtype']}{format_shape(tensor['shape'])}"]
                if "scale" in tensor:
                    details.append(f"scale {tensor['scale']:g}, zero point {tensor['zero_point']}")
                if tensor.get("optional"):
                    details.append("optional")
                if key != short_name(tensor["tensor"]):
                    details.append(f"tensor {tensor['tensor']}")
                yield f"  {side:6}  {key:{width}}  {', '.join(details)}"
        yield f"  ops     {sum(summary['ops'].values())} nodes: {_counts(summary['ops'])}"
        yield from (f"  note    {note}" for note in summary["notes"])
    if "quantization" in description:
        yield from ("", f"quantisation: {description['quantization'] or 'none'}")
    if "xnnpack" in description:
        yield f"XNNPACK: {_in_xnnpack(description['xnnpack'])}"
        yield from _on_gpu(description["gpu"])


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in counts.items())


def _in_xnnpack(found: Mapping[str, Any]) -> str:
    if "error" in found:
        return f"LiteRT cannot prepare the file: {found['error']}"
    outside = f"outside them: {_counts(found['ops_outside'])}" if found["ops_outside"] else "no op is left outside"
    return f"{found['partitions']} partition{'s' * (found['partitions'] != 1)}; {outside}"


def _on_gpu(found: Mapping[str, Any]) -> Iterator[str]:
    tensors: dict[str, list[str]] = {}
    for obstacle in found["obstacles"]:
        tensors.setdefault(obstacle["reason"], []).append(obstacle["tensor"])
    if tensors:
        yield 'GPU: these keep the file off it; converting with target="gpu" avoids most'
    elif found["takes_all"]:
        yield "GPU: the accelerator takes every op; `tfops check --target gpu` says whether it is right there"
    else:
        yield "GPU: no op is known to keep the file off it"
    for reason, (first, *others) in tensors.items():
        yield f"  {reason}" + (f", at {first!r}" if first else "") + (f" and {len(others)} more" if others else "")
    if found["not_asked"]:
        yield f"  the accelerator itself was not asked, and may refuse more: {found['not_asked']}"
