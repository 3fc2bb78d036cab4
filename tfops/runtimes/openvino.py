"""OpenVINO on the CPU. Runs in the worker."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfops.graph.errors import UnsupportedError
from tfops.graph.state import Array, as_array, as_text
from tfops.runtimes.protocol import Arrays, Runner


def convert(folder: Path) -> Runner:
    import openvino

    try:
        model = openvino.convert_model(str(folder))
        # Left to itself, OpenVINO computes in bfloat16 on processors that have it.
        compiled = openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    except Exception as error:
        if summary := re.search(r"(?m)^-- (No conversion rule found for|Conversion is failed for).*", str(error)):
            raise UnsupportedError(summary[0].removeprefix("-- ")) from error
        raise

    def run(inputs: Arrays) -> Arrays:
        keys = [key for port in compiled.inputs for key in port.get_names() & inputs.keys()]
        results = compiled({key: _as_feed(inputs[key]) for key in keys})
        return {
            key: _as_result(result, port)
            for port, result in results.items()
            for key in port.get_names()
            if _is_output(key)
        }

    return run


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
    """NumPy has no bfloat16 of its own, so OpenVINO hands its bits over under the name of float16."""
    if port.get_element_type().get_type_name() == "bf16":
        return array.view(tf.bfloat16.as_numpy_dtype)
    return as_array(array)


def _is_output(name: str) -> bool:
    """A port also answers to the names of the nodes that it came from."""
    return bool(re.fullmatch(r"output_\d+", name))
