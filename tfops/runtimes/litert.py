"""LiteRT, with builtin ops only. `convert` runs in the worker."""

import re
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfops.graph import Graph
from tfops.graph.errors import UnsupportedError
from tfops.graph.state import Array, as_array
from tfops.runtimes.protocol import Arrays, Runner


def repairs(graph: Graph) -> list[str]:
    marks = (function.attr.get("api_implements") for function in graph.program.index.functions.values())
    if not any(mark and mark.s.startswith(b"lstm_") for mark in marks):
        return []
    return [
        "LiteRT's fused LSTM goes on from its last call; tfops called reset_all_variables() after each, as you must"
    ]


def convert(folder: Path) -> Runner:
    from ai_edge_litert.interpreter import Interpreter

    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    try:
        model = converter.convert()
    except Exception as error:
        if ops := re.findall(r"(?m)^(?:TF Select|Custom) ops: (.*)", str(error)):
            # An op may be a builtin for other dtypes, so say which the graph gives it.
            dtypes = sorted(set(re.findall(r"(?m)^\s*tf\.\w+\(tensor<(?:[\d?*]+x)*(?:!tf_type\.)?(\w+)", str(error))))
            raise UnsupportedError(
                f"no builtin op for {', '.join(ops)} on {', '.join(dtypes) or 'these inputs'}"
            ) from error
        if complaint := re.search(r"error: (?:loc\(.*\): )?(.*)", str(error)):
            raise UnsupportedError(complaint[1]) from error
        raise
    interpreter = Interpreter(model_content=model)
    signature = interpreter.get_signature_runner()  # Positions are shuffled; only the signature keeps the names.

    def invoke(inputs: Arrays) -> Arrays:
        try:
            return signature(**{key: _as_feed(x) for key, x in inputs.items()})
        except ValueError as error:
            if not re.search("Tensor data is null|Invalid tensor size", str(error)):
                raise
        # The model ran, but an empty output has no buffer for the runner to copy.
        return {
            key: np.empty(tensor["shape"], tensor["dtype"])
            if 0 in tensor["shape"]
            else interpreter.get_tensor(tensor["index"])
            for key, tensor in signature.get_output_details().items()
        }

    def run(inputs: Arrays) -> Arrays:
        outputs = {key: as_array(value) for key, value in invoke(inputs).items()}
        # A fused LSTM would start from where the last call ended. The graph's own variables are not reset by this.
        interpreter.reset_all_variables()
        return outputs

    return run


def _as_feed(array: Array) -> Array:
    """LiteRT takes the raw memory of a scalar string as its text. In an array of objects, that is a pointer."""
    if array.dtype != object or array.ndim > 0:
        return array
    text = array.item()
    return np.ndarray((), f"S{len(text)}", text)
