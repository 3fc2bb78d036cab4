"""LiteRT, with builtin ops only. All of it runs in the worker."""

import collections
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array, as_array
from tfops.base.errors import UnsupportedError, explain
from tfops.savedmodel.model import SIGNATURE
from tfops.targets.formats import Contents, Feeds, Format, Job, Port, Quantization, integer_limits
from tfops.targets.litert.target import LITERT
from tfops.targets.remedies import refusal
from tfops.targets.samples import InnerTensor, samples_of

# A pattern in the converter's message, and what to do about it.
_REMEDIES = {
    r"TensorList": (
        "a Keras RNN needs fixed sizes or unroll=True for LiteRT; one from tfops.from_torch converts as it is"
    ),
    r"\bf64\b": "most builtins have no float64, so compute in float32",
    r"\b(HashTable|InitializeTable|LookupTable)\w*": "build the table from constants, or look up outside the model",
    r"\bErfc?\b": "LiteRT has the error function only as part of a GELU, so approximate it with tanh",
    r"\bRoll\b": "tfops.roll is made of builtins",
    r"\bConv2D\b": "a convolution needs a known number of channels",
    r"\bStridedSlice\b": "for x[:, None], use tf.expand_dims",
}
_RESET = "a fused op goes on from its last call; tfops called reset_all_variables() after each, as you must"


def convert(job: Job, target: Path) -> None:
    signatures = None if job.with_other_signatures else [job.signature]
    converter = tf.lite.TFLiteConverter.from_saved_model(str(job.folder), signatures, set(job.tags))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    # By default an infinite constant becomes the largest finite number. Only a range of integers needs that.
    converter.canonicalizing_inf_as_min_max_float = job.quantize == "int8"
    if job.quantize:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if job.quantize == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if job.quantize == "int8":
        converter.representative_dataset = lambda: ((_OwnKey(job.signature), dict(one)) for one in job.calibration)
    try:
        model = converter.convert()
    except Exception as error:
        raise _refusal(str(error)) or error from error
    from ai_edge_litert.tools import flatbuffer_utils

    from tfops.targets.litert import passes

    parsed = flatbuffer_utils.read_model_from_bytearray(model)
    passes.keep_meaning(parsed)
    target.write_bytes(_serialized(parsed))


class _OwnKey(str):
    """A signature's key that the calibrator takes for a new one each time.

    It resizes all inputs together only for a new key. Later it does so one by one, which fails if two must agree.
    """

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other if isinstance(other, _OwnKey) else str(self) == other


def _refusal(message: str) -> UnsupportedError | None:
    # A location is a chain of calls, from the node outwards: `fused["Erfc:", "gelu/Erfc@__inference_f_12"]`.
    location = re.search(r'error: loc\(.*?"\w+:", "([^"@]+)', message)
    node = location[1] if location else None
    if lists := re.findall(r"(?m)^(?:TF Select|Custom) ops: (.*)", message):
        ops = ", ".join(lists)
        # An op may be a builtin for other dtypes, so say which the graph gives it.
        dtypes = sorted(set(re.findall(r"(?m)^\s*tf\.\w+\(tensor<(?:[\d?*]+x)*(?:!tf_type\.)?(\w+)", message)))
        return refusal(_REMEDIES, f"no builtin op for {ops} on {', '.join(dtypes) or 'these inputs'}", node)
    if complaint := re.search(r"error: (?:loc\(.*\): )?(.*)", message):
        return refusal(_REMEDIES, complaint[1], node)
    return None


class LiteRTFile:
    def __init__(self, path: Path, signature: str) -> None:
        from ai_edge_litert.interpreter import Interpreter
        from ai_edge_litert.tools import flatbuffer_utils

        self._bytes = path.read_bytes()
        self._interpreter = Interpreter(model_content=self._bytes)
        self._model = flatbuffer_utils.read_model_from_bytearray(self._bytes)
        signatures = {one.signatureKey.decode(): one for one in self._model.signatureDefs or ()}
        self._key = next((key for key in (signature, SIGNATURE, *signatures) if key in signatures), None)
        self._other_signatures = [key for key in signatures if key != self._key]
        self._signature = signatures.get(self._key)
        self._number = self._signature.subgraphIndex if self._signature else 0
        self._graph = self._model.subgraphs[self._number]
        self._needs_reset = any(map(_carries_state, self._model.subgraphs))

    def contents(self) -> Contents:
        inputs, outputs = self._details(self._interpreter)
        return Contents(
            [self._port(name, details) for name, details in inputs],
            [self._port(name, details) for name, details in outputs],
            self._quantization(),
            self._other_signatures,
            repairs=[_RESET] if self._needs_reset else [],
        )

    def run(self, feeds: Feeds) -> list[Array]:
        outputs = self._invoke(self._interpreter, feeds)
        if self._needs_reset:  # The graph's own variables are not reset by this.
            self._interpreter.reset_all_variables()
        return outputs

    def inner_tensors(self, feeds: Feeds) -> list[InnerTensor]:
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(model_content=self._bytes, experimental_preserve_all_tensors=True)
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

    def save_renamed(self, target: Path, inputs: Mapping[str, int], outputs: Mapping[str, int]) -> None:
        assert self._signature, "a file made from a SavedModel has one"
        sides = (self._signature.inputs or [], self._signature.outputs)
        uses = collections.Counter(entry.tensorIndex for entries in sides for entry in entries)
        for entries, ports, positions in zip(sides, self._details(self._interpreter), (inputs, outputs), strict=True):
            by_name = {entry.name.decode(): entry for entry in entries}
            for key, position in positions.items():
                entry = by_name[ports[position][0]]
                entry.name = key.encode()
                if uses[entry.tensorIndex] == 1:  # For those who run the file without its signature.
                    self._graph.tensors[entry.tensorIndex].name = entry.name
        target.write_bytes(_serialized(self._model))

    def _details(self, interpreter: Any) -> tuple[list[tuple[str, Any]], list[tuple[str, Any]]]:
        """The name and the details of each input and output. Without a signature, only the tensors have names."""
        if self._key is None:
            inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
            return [(one["name"], one) for one in inputs], [(one["name"], one) for one in outputs]
        runner = interpreter.get_signature_runner(self._key)
        return list(runner.get_input_details().items()), list(runner.get_output_details().items())

    def _invoke(self, interpreter: Any, feeds: Feeds) -> list[Array]:
        inputs = [(*port, _as_feed(feeds[n])) for n, port in enumerate(self._details(interpreter)[0])]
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
                    kinds.add("int8")
                elif any(map(_has_scale, inputs)):
                    kinds.add("dynamic")
                elif op == "DEQUANTIZE" and inputs[0].type == TensorType.FLOAT16:
                    kinds.add("float16")
        coarsest_first: list[Quantization] = ["int8", "dynamic", "float16"]
        return next((kind for kind in coarsest_first if kind in kinds), None)

    def _operators(self, graph: Any) -> Iterator[tuple[str, Any]]:
        from ai_edge_litert.tools import flatbuffer_utils

        names = [flatbuffer_utils.opcode_to_name(self._model, n) for n in range(len(self._model.operatorCodes or ()))]
        return ((names[operator.opcodeIndex], operator) for operator in graph.operators or ())


class _AligningBuilder(flatbuffers.Builder):
    """The schema wants a tensor's bytes aligned to 16, which the Python builder ignores. LiteRT would copy them."""

    def CreateNumpyVector(self, x: Array) -> int:
        if x.dtype == np.uint8:
            self.Prep(16, x.nbytes)
        return super().CreateNumpyVector(x)


def _serialized(model: Any) -> bytes:
    builder = _AligningBuilder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return builder.Output()


def _carries_state(graph: Any) -> bool:
    """Whether an op, such as another converter's fused LSTM, starts from where its last call ended."""
    written = {int(tensor) for operator in graph.operators or () for tensor in operator.outputs}
    return any(tensor.isVariable and number not in written for number, tensor in enumerate(graph.tensors or ()))


def _has_scale(tensor: Any) -> bool:
    return tensor.quantization is not None and bool(np.any(tensor.quantization.scale))


def _as_feed(array: Array) -> Array:
    """LiteRT takes the raw memory of a scalar string as its text. In an array of objects, that is a pointer."""
    if array.dtype != object or array.ndim > 0:
        return array
    text = array.item()
    return np.ndarray((), f"S{len(text)}", text)


FORMAT = Format(
    "litert",
    "LiteRT",
    ".tflite",
    LITERT,
    convert,
    LiteRTFile,
    converter_modules=(),
    runtime_modules=("ai_edge_litert.interpreter", "ai_edge_litert.tools.flatbuffer_utils"),
    packages=("ai-edge-litert",),
    keeps_state=True,
    holds_signatures=True,
    rewritten_ops=("Expm1", "FloorDiv", "Log1p", "Softplus"),
)
