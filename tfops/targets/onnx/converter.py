"""Write an .onnx file with tf2onnx."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfops.base import structure
from tfops.base.errors import UnsupportedError
from tfops.graph.frozen import FrozenGraph
from tfops.graph.nodes import NodeDef
from tfops.targets.converter import Converter, Job
from tfops.targets.naming import name_of_output
from tfops.targets.onnx.complaints import Complaints, require_no_bfloat16
from tfops.targets.onnx.file import OnnxFile, port_of, with_subgraphs
from tfops.targets.onnx.target import ONNX
from tfops.targets.ports import FindKeys

DEFAULT_OPSET = 18
"""The newest that tf2onnx writes. Its own default, 15, has no bitwise ops."""


class Onnx(Converter):
    name = "onnx"
    suffixes = (".onnx",)
    target = ONNX
    file_type = OnnxFile
    modules = ("tf2onnx.tf_loader",)
    has_opsets = True
    other_quantizer = "onnxruntime.quantization"

    def convert(self, job: Job, path: Path) -> None:
        import tf2onnx

        from tfops.targets.onnx import fusions, handlers, weights

        opset, newest = self.opset or DEFAULT_OPSET, max(tf2onnx.constants.OPSET_TO_IR_VERSION)
        if opset > newest:
            raise UnsupportedError(f"tf2onnx writes opsets up to {newest}, not {opset}")
        with Complaints() as complaints:
            model = _from_saved_model(job, opset)
        complaints.require_onnx_ops(model, opset)
        handlers.allow_empty_axes(list(with_subgraphs(model.graph)))
        (signature,) = job.signatures
        if signature.find_keys:
            fusions.fuse(model, opset)
        loads = weights.take_over(model.graph, signature.weights)
        if signature.find_keys:
            _name_by_keys(model.graph, signature.find_keys)
        weights.write(model, loads, path, self.attachment)

    @property
    def attachment(self) -> str:
        return f"{self.file_name}.data"

    def remedy(self, node: NodeDef, frozen: FrozenGraph) -> str | None:
        if "_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b:
            return "tf2onnx cannot look into a function with jit_compile=True, so leave that off"
        return None

    def other_options(self) -> dict[str, Converter]:
        if (self.opset or DEFAULT_OPSET) >= DEFAULT_OPSET:
            return {}
        return {f"pass opset={DEFAULT_OPSET} (--opset {DEFAULT_OPSET})": replace(self, opset=DEFAULT_OPSET)}


def _from_saved_model(job: Job, opset: int) -> Any:
    """No one function of tf2onnx takes a SavedModel with its tables and its signature's keys."""
    from tf2onnx import optimizer, tf_loader, tfonnx

    (signature,) = job.signatures
    graph_def, inputs, outputs, tables, keys = tf_loader.from_saved_model(
        str(job.folder),
        None,
        None,
        tag=job.tags[0],
        signatures=[signature.key],
        return_initialized_tables=True,
        return_tensors_to_rename=True,
    )
    require_no_bfloat16(graph_def)
    if signature.find_keys:  # tf2onnx would lose an input whose key is also that of an output.
        input_keys = [keys.get(tensor) for tensor in inputs]
        keys = {tensor: key if tensor in inputs else name_of_output(key, input_keys) for tensor, key in keys.items()}
    with tf.device("/cpu:0"), tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
        converted = tfonnx.process_tf_graph(
            graph,
            opset=opset,
            input_names=inputs,
            output_names=outputs,
            initialized_tables=tables,
            tensors_to_rename=keys,
        )
        return optimizer.optimize_graph(converted).make_model("")


def _name_by_keys(graph: Any, find_keys: FindKeys) -> None:
    weights = {weight.name for weight in graph.initializer}
    fed = [value for value in graph.input if value.name not in weights]
    inputs, outputs = find_keys(list(map(port_of, fed)), list(map(port_of, graph.output)))
    names = {fed[position].name: key for key, position in inputs.items()}
    names |= {graph.output[position].name: name_of_output(key, inputs) for key, position in outputs.items()}
    graphs = list(with_subgraphs(graph))
    inner = {name for each in graphs for name in _names_defined(each)} - names.keys()
    taken = {name.lower() for name in (*inner, *names.values())}
    names |= {name: structure.unique(name, taken) for name in inner & set(names.values())}
    for each in graphs:
        for value in (*each.input, *each.output, *each.value_info, *each.initializer):
            value.name = names.get(value.name, value.name)
        for node in each.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]


def _names_defined(graph: Any) -> Iterator[str]:
    yield from (value.name for value in (*graph.input, *graph.initializer))
    yield from (name for node in graph.node for name in node.output)
