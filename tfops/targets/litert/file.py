"""Open and run a .tflite file, with builtin ops only."""

import collections
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tfops.base.arrays import Array, as_array
from tfops.base.errors import UnsupportedError, explain
from tfops.savedmodel.signatures import SIGNATURE
from tfops.targets.open_file import Contents, Feeds, OpenFile, Port, Quantization, integer_limits
from tfops.targets.samples import InnerTensor, samples_of

_RESET = "a fused op goes on from its last call; tfops called reset_all_variables() after each, as you must"


class LiteRTFile(OpenFile):
    title = "LiteRT"
    extra = "litert"
    modules = ("ai_edge_litert.interpreter", "ai_edge_litert.tools.flatbuffer_utils")
    packages: ClassVar[tuple[str, ...]] = ("ai-edge-litert",)
    keeps_state = True

    def __init__(self, path: Path, signature: str) -> None:
        from tfops.targets.litert import model_file

        self._path, self._content = path, model_file.content_of(path)
        self._interpreter = self._new_interpreter()
        self._model = model_file.parse(self._content)
        self._needs_reset = any(map(_carries_state, self._model.subgraphs))
        self._choose(signature)

    def _new_interpreter(self, *, keeps_inner_tensors: bool = False) -> Any:
        from ai_edge_litert.interpreter import Interpreter

        is_read = isinstance(self._content, bytes)
        source = {"model_content": self._content} if is_read else {"model_path": str(self._path)}
        return Interpreter(**source, experimental_preserve_all_tensors=keeps_inner_tensors)

    def _choose(self, signature: str) -> None:
        signatures = {one.signatureKey.decode(): one for one in self._model.signatureDefs or ()}
        self._key = next((key for key in (signature, SIGNATURE, *signatures) if key in signatures), None)
        self._other_signatures = [key for key in signatures if key != self._key]
        self._signature = signatures.get(self._key)
        self._number = self._signature.subgraphIndex if self._signature else 0
        self._graph = self._model.subgraphs[self._number]

    def contents(self) -> Contents:
        inputs, outputs = self._details(self._interpreter)
        return Contents(
            [self._port(name, details) for name, details in inputs],
            [self._port(name, details) for name, details in outputs],
            self._quantization(),
            self._other_signatures,
            repairs=[_RESET] if self._needs_reset else [],
            signature=self._key,
        )

    def ops(self) -> list[str]:
        of_signatures = {one.subgraphIndex for one in self._model.signatureDefs or ()} - {self._number}
        graphs = (graph for number, graph in enumerate(self._model.subgraphs) if number not in of_signatures)
        return [op for graph in graphs for op, _ in self._operators(graph)]

    def in_xnnpack(self) -> dict[str, Any]:
        """How many partitions of the first graph LiteRT's CPU delegate runs, and the ops that lie between them."""
        self._interpreter.allocate_tensors()
        nodes = self._interpreter._get_ops_details()  # noqa: SLF001  # Nothing public shows the delegate's nodes.
        partitions = [node for node in nodes if node["op_name"] == "DELEGATE"]
        producers = {int(tensor): node for node in nodes if node["op_name"] != "DELEGATE" for tensor in node["outputs"]}
        taken = set()
        for partition in partitions:  # It stands for the ops between its inputs and its outputs.
            edge, waiting = set(map(int, partition["inputs"])), list(map(int, partition["outputs"]))
            while waiting:
                node = producers.get(waiting.pop())
                if node and node["index"] not in taken:
                    taken.add(node["index"])
                    waiting += [int(tensor) for tensor in node["inputs"] if tensor not in edge]
        left = [node["op_name"] for node in nodes if node["index"] not in taken and node["op_name"] != "DELEGATE"]
        return {"partitions": len(partitions), "ops_outside": dict(collections.Counter(left).most_common())}

    def run(self, feeds: Feeds) -> list[Array]:
        outputs = self._invoke(self._interpreter, feeds)
        if self._needs_reset:  # The graph's own variables are not reset by this.
            self._interpreter.reset_all_variables()
        return outputs

    def run_signature(self, signature: str, feeds: Feeds) -> list[Array]:
        """Another signature, which sees the state that this one has left."""
        self._choose(signature)
        return self.run(feeds)

    def inner_tensors(self, feeds: Feeds) -> list[InnerTensor]:
        interpreter = self._new_interpreter(keeps_inner_tensors=True)
        self._invoke(interpreter, feeds)
        tensors = {details["index"]: details for details in interpreter.get_tensor_details(self._number)}
        found = []
        for op, operator in self._operators(self._graph):
            sources = [tensors[index]["name"] for index in operator.inputs if index in tensors]
            for details in (tensors[index] for index in operator.outputs):
                samples = []
                if op not in ("QUANTIZE", "DEQUANTIZE") and details["dtype"] != np.object_ and all(details["shape"]):
                    values = interpreter.get_tensor(details["index"], self._number)
                    scale, zero_point = details["quantization"]
                    real = (values.astype(np.float32) - zero_point) * scale if scale else values
                    samples = samples_of(real, may_be_channels_first=False)
                found.append(InnerTensor(details["name"], op, sources, samples))
        return found

    def _details(self, interpreter: Any) -> tuple[list[tuple[str, Any]], list[tuple[str, Any]]]:
        """The name and the details of each input and output. Without a signature, only the tensors have names."""
        if self._key is None:
            inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
            return [(one["name"], one) for one in inputs], [(one["name"], one) for one in outputs]
        runner = interpreter.get_signature_runner(self._key)
        return list(runner.get_input_details().items()), list(runner.get_output_details().items())

    def _invoke(self, interpreter: Any, feeds: Feeds) -> list[Array]:
        inputs = [(*port, as_feed(feeds[n])) for n, port in enumerate(self._details(interpreter)[0])]
        try:
            if self._key is None:
                for _, details, array in inputs:
                    interpreter.resize_tensor_input(details["index"], array.shape)
                interpreter.allocate_tensors()
                for _, details, array in inputs:
                    interpreter.set_tensor(details["index"], array)
                interpreter.invoke()
            else:
                interpreter.get_signature_runner(self._key)(**{name: array for name, _, array in inputs})
        except ValueError as error:
            if not re.search("Tensor data is null|Invalid tensor size", str(error)):
                raise  # Otherwise the model ran, but an empty output has no buffer for the runner to copy.
        except RuntimeError as error:
            if re.search(r"Select TensorFlow op|unresolved custom op", str(error)):
                raise UnsupportedError(f"it needs ops that are not builtins: {explain(error)}") from error
            raise
        return [
            np.empty(details["shape"], details["dtype"])
            if 0 in details["shape"]
            else as_array(interpreter.get_tensor(details["index"], self._number))
            for _, details in self._details(interpreter)[1]
        ]

    def _port(self, name: str, details: Mapping[str, Any]) -> Port:
        dtype, (scale, zero_point) = np.dtype(details["dtype"]), details["quantization"]
        sizes = tuple(None if size < 0 else int(size) for size in details["shape_signature"])
        has_rank = sizes or self._graph.tensors[details["index"]].hasRank
        return Port(
            (name, details["name"]),
            np.dtype(object) if dtype.kind == "S" else dtype,
            sizes if has_rank else None,
            scale,
            zero_point,
            integer_limits(dtype, scale, zero_point) if scale else self._limits_of_float(details["index"]),
        )

    def _limits_of_float(self, index: int) -> tuple[float, float] | None:
        for op, operator in self._operators(self._graph):
            if op == "QUANTIZE" and index in operator.inputs:
                tensors = self._interpreter.get_tensor_details(self._number)
                result = next(details for details in tensors if details["index"] == operator.outputs[0])
                return integer_limits(result["dtype"], *result["quantization"])
        return None

    def _quantization(self) -> Quantization | None:
        from ai_edge_litert.schema_py_generated import TensorType

        kinds: set[Quantization] = set()
        for graph in self._model.subgraphs:
            for op, operator in self._operators(graph):
                inputs, outputs = ([graph.tensors[n] for n in side] for side in (operator.inputs, operator.outputs))
                if any(map(_has_scale, outputs)):
                    is_wide = any(_has_scale(x) and x.type == TensorType.INT16 for x in outputs)
                    kinds.add("int16" if is_wide else "int8")
                elif any(x.type == TensorType.INT4 for x in inputs):
                    kinds.add("int4")
                elif any(map(_has_scale, inputs)) and not _reads_bytes(op, inputs):
                    kinds.add("dynamic")
                elif op == "DEQUANTIZE" and inputs[0].type == TensorType.FLOAT16:
                    kinds.add("float16")
        coarsest_first: list[Quantization] = ["int8", "int16", "int4", "dynamic", "float16"]
        return next((kind for kind in coarsest_first if kind in kinds), None)

    def _operators(self, graph: Any) -> Iterator[tuple[str, Any]]:
        from ai_edge_litert.tools import flatbuffer_utils

        names = [flatbuffer_utils.opcode_to_name(self._model, n) for n in range(len(self._model.operatorCodes or ()))]
        return ((names[operator.opcodeIndex], operator) for operator in graph.operators or ())


def _carries_state(graph: Any) -> bool:
    """Whether an op, such as another converter's fused LSTM, starts from where its last call ended."""
    written = {int(tensor) for operator in graph.operators or () for tensor in operator.outputs}
    return any(tensor.isVariable and number not in written for number, tensor in enumerate(graph.tensors or ()))


def _has_scale(tensor: Any) -> bool:
    return tensor.quantization is not None and bool(np.any(tensor.quantization.scale))


def _reads_bytes(op: str, inputs: list[Any]) -> bool:
    """Whether it is a mere cast, as the Micro interpreter needs it for uint8."""
    return (
        op == "DEQUANTIZE" and list(inputs[0].quantization.scale) == [1] and not any(inputs[0].quantization.zeroPoint)
    )


def as_feed(array: Array) -> Array:
    """LiteRT takes the raw memory of a scalar string as its text. In an array of objects, that is a pointer."""
    if array.dtype != object or array.ndim > 0:
        return array
    text = array.item()
    return np.ndarray((), f"S{len(text)}", text)
