"""Open and run an .xml file, on the CPU."""

import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array, as_array, as_text
from tfops.base.errors import UnsupportedError, explain
from tfops.targets.open_file import Contents, Feeds, OpenFile, Port, Quantization
from tfops.targets.samples import InnerTensor, samples_of

# NumPy has no such types of its own, so OpenVINO gives others in their place.
_DTYPES = {"bf16": np.dtype(tf.bfloat16.as_numpy_dtype), "string": np.dtype(object), "dynamic": None}


class OpenVinoFile(OpenFile):
    title = "OpenVINO"
    extra = "openvino"
    modules = ("openvino",)
    packages = ("openvino",)
    keeps_state = False

    def __init__(self, path: Path, signature: str) -> None:
        import openvino

        weights = path.with_suffix(".bin")
        if not weights.is_file():
            raise ValueError(f"its weights should lie beside it, in {weights.name}")
        core = openvino.Core()
        core.set_property({"ENABLE_MMAP": False})  # The file may be moved or replaced while it is open.
        self._model = core.read_model(path, weights)

    def contents(self) -> Contents:
        return Contents(*ports_of(self._model), self._quantization(), integer_weights=self._integer_weights())

    def ops(self) -> list[str]:
        return list(_op_types(self._model))

    def start(self) -> None:
        _ = self._compiled

    def run(self, feeds: Feeds) -> list[Array]:
        return _infer(self._compiled, feeds)

    def inner_tensors(self, feeds: Feeds) -> list[InnerTensor]:
        import openvino

        model = self._model.clone()
        ops = [op for op in model.get_ordered_ops() if op.get_type_name() not in ("Parameter", "Constant", "Result")]
        ports = [port for op in ops for port in op.outputs()]
        results = _infer(_compile(openvino.Model(ports, model.get_parameters())), feeds)

        def name(port: Any) -> str:
            return f"{port.get_node().get_friendly_name()}:{port.get_index()}"

        return [
            InnerTensor(
                name(port),
                port.get_node().get_type_name(),
                list(map(name, port.get_node().input_values())),
                samples_of(result, may_be_channels_first=True),
            )
            for port, result in zip(ports, results, strict=True)
        ]

    @functools.cached_property
    def _compiled(self) -> Any:
        return _compile(self._model)

    def _quantization(self) -> Quantization | None:
        if any(op.get_type_name() == "FakeQuantize" for op in self._model.get_ops()):
            return "int8"
        return "float16" if self._converted_constants({"f16"}) else None

    def _integer_weights(self) -> list[int]:
        """Quantised weights are scaled once they are floats, after a zero point is subtracted if they have one."""

        def is_scaled(op: Any) -> bool:
            users = [port.get_node() for port in op.output(0).get_target_inputs()]
            steps = [user for user in users if user.get_type_name() in ("Subtract", "Convert", "Reshape")]
            return any(user.get_type_name() == "Multiply" for user in users) or any(map(is_scaled, steps))

        converted = self._converted_constants({"i8", "u8", "i4", "u4", "nf4"})
        return [math.prod(op.get_output_shape(0)) for op in converted if is_scaled(op)]

    def _converted_constants(self, dtypes: set[str]) -> list[Any]:
        """The nodes that make floats of constants of these types."""
        return [
            op
            for op in self._model.get_ops()
            if op.get_type_name() == "Convert"
            and op.get_output_element_type(0).is_real()
            and op.input_value(0).get_node().get_type_name() == "Constant"
            and op.input_value(0).get_element_type().get_type_name() in dtypes
        ]


def _op_types(model: Any) -> Iterator[str]:
    for op in model.get_ops():
        if op.get_type_name() not in ("Parameter", "Constant", "Result"):
            yield op.get_type_name()
        for getter in ("get_function", "get_then_body", "get_else_body"):
            if hasattr(op, getter) and (getter != "get_function" or op.get_type_name() != "If"):
                yield from _op_types(getattr(op, getter)())


def _compile(model: Any) -> Any:
    import openvino

    try:
        # Left to itself, OpenVINO computes in bfloat16 on processors that have it.
        return openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    except RuntimeError as error:
        raise UnsupportedError(explain(error)) from error


def _infer(compiled: Any, feeds: Feeds) -> list[Array]:
    results = compiled({position: _as_feed(array) for position, array in feeds.items()})
    return [_as_result(results[position], port) for position, port in enumerate(compiled.outputs)]


def ports_of(model: Any) -> tuple[list[Port], list[Port]]:
    inputs = [_port(port, is_used=bool(port.get_target_inputs())) for port in model.inputs]
    return inputs, [_port(port, is_used=True) for port in model.outputs]


def _port(port: Any, *, is_used: bool) -> Port:
    kind, shape = port.get_element_type(), port.get_partial_shape()
    dtype = _DTYPES[kind.get_type_name()] if kind.get_type_name() in _DTYPES else np.dtype(kind.to_dtype())
    sizes = tuple(size.get_length() if size.is_static else None for size in shape) if shape.rank.is_static else None
    return Port(tuple(sorted(port.get_names())), dtype, sizes, is_used=is_used)


def _as_feed(array: Array) -> Any:
    import openvino

    if array.dtype == object:
        if any(item.endswith(b"\0") for item in array.flat):  # NumPy's own strings cannot end in one.
            raise UnsupportedError("its Python interface takes no string that ends in a zero byte")
        return as_text(array).astype(str)
    if array.dtype == tf.bfloat16.as_numpy_dtype:
        tensor = openvino.Tensor(openvino.Type.bf16, openvino.Shape(array.shape))
        tensor.data.view(np.uint16)[...] = array.view(np.uint16)
        return tensor
    return array


def _as_result(array: Array, port: Any) -> Array:
    """The bits of bfloat16 come under the name of float16."""
    if port.get_element_type().get_type_name() == "bf16":
        return array.view(tf.bfloat16.as_numpy_dtype)
    return as_array(array)
