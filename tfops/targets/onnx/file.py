"""Open and run an .onnx file, with ONNX Runtime."""

import functools
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array, as_array, as_text
from tfops.base.errors import Refusal, UnsupportedError, explain, refusing
from tfops.targets.open_file import Contents, Feeds, OpenFile, Port, Quantization, integer_limits
from tfops.targets.samples import InnerTensor, samples_of

_WITH_QUANTIZED_WEIGHTS = re.compile(r"DynamicQuantize.*|DequantizeLinear|MatMul(NBits|Bnb4)|.*Integer.*")


class OnnxFile(OpenFile):
    title = "ONNX"
    extra = "onnx"
    modules = ("onnx", "onnxruntime")
    packages = ("tf2onnx", "onnxruntime")
    keeps_state = False

    def __init__(self, path: Path, signature: str) -> None:
        import onnx

        self._path = path
        self._model = onnx.load(path, "protobuf", load_external_data=False)
        graph = self._model.graph
        if not graph.output or not self._model.opset_import:
            raise ValueError("it holds no graph")
        self._weights = {weight.name: weight for weight in graph.initializer}
        for weight in graph.initializer:
            for entry in weight.external_data:
                if entry.key == "location" and not (path.parent / entry.value).is_file():
                    raise ValueError(f"its weights should lie beside it, in {entry.value}")
        self._inputs = [value for value in graph.input if value.name not in self._weights]

    def contents(self) -> Contents:
        outputs = self._model.graph.output
        return Contents(list(map(self._port, self._inputs)), list(map(self._port, outputs)), self._quantization())

    def ops(self) -> list[str]:
        return [node.op_type for graph in with_subgraphs(self._model.graph) for node in graph.node]

    def start(self) -> None:
        _ = self._session

    def run(self, feeds: Feeds) -> list[Array]:
        return list(map(as_array, self._session.run(None, self._by_name(feeds))))

    def inner_tensors(self, feeds: Feeds) -> list[InnerTensor]:
        import onnx

        model = onnx.load(self._path, "protobuf")
        nodes = {name: node for node in model.graph.node for name in node.output if name}
        model.graph.ClearField("output")
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in nodes)
        results = _start(model.SerializeToString()).run(None, self._by_name(feeds))
        return [
            InnerTensor(name, node.op_type, list(node.input), samples_of(np.asarray(x), may_be_channels_first=True))
            for (name, node), x in zip(nodes.items(), results, strict=True)
        ]

    @functools.cached_property
    def _session(self) -> Any:
        return _start(str(self._path))  # By its path, so that external data is found.

    def _by_name(self, feeds: Feeds) -> dict[str, Array]:
        if any(x.dtype == tf.bfloat16.as_numpy_dtype for x in feeds.values()):
            raise UnsupportedError("ONNX Runtime takes no bfloat16 arrays")
        return {self._inputs[position].name: as_text(x) for position, x in feeds.items()}

    def _port(self, value: Any) -> Port:
        return replace(port_of(value), limits=self._limits(value.name))

    def _limits(self, name: str) -> tuple[float, float] | None:
        import onnx

        for node in self._model.graph.node:
            if node.op_type == "QuantizeLinear" and node.input[0] == name:
                weights = [self._weights[source] for source in node.input[1:] if source in self._weights]
                arrays = [onnx.numpy_helper.to_array(weight, str(self._path.parent)) for weight in weights]
                if [array.size for array in arrays] == [1, 1] and arrays[1].dtype.kind in "iu":
                    return integer_limits(arrays[1].dtype, arrays[0].item(), arrays[1].item())
        return None

    def _quantization(self) -> Quantization | None:
        import onnx

        graphs = list(with_subgraphs(self._model.graph))
        ops = {node.op_type for graph in graphs for node in graph.node}
        if "QuantizeLinear" in ops:
            return "int8"
        if any(map(_WITH_QUANTIZED_WEIGHTS.fullmatch, ops)):
            return "dynamic"
        dtypes = {weight.data_type for graph in graphs for weight in graph.initializer}
        return "float16" if onnx.TensorProto.FLOAT16 in dtypes else None


def _start(model: str | bytes) -> Any:
    import onnxruntime

    try:
        return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    except Exception as error:
        # tf2onnx writes out the ops that it cannot convert as they are.
        if unknown := re.search(r"No Op registered for (\w+)", str(error)):
            node = re.search(r'In Node, \("([^"]+)"', str(error))
            raise refusing(
                [Refusal(f"tf2onnx cannot convert {unknown[1]}", node[1] if node else None, unknown[1])]
            ) from error
        raise UnsupportedError(explain(error).replace(f"Load model from {model!s:.4096} failed:", "")) from error


def with_subgraphs(graph: Any) -> Iterator[Any]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from with_subgraphs(attribute.g)


def port_of(value: Any) -> Port:
    import onnx

    kind = value.type.tensor_type
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)) if kind.elem_type else None
    sizes = tuple(size.dim_value if size.dim_value > 0 else None for size in kind.shape.dim)
    return Port((value.name,), dtype, sizes if kind.HasField("shape") else None)
