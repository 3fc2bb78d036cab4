"""Run a shipped file with its own runtime alone, by the names in the file, as the user's application would."""

import functools
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None


def run_alone(path, **inputs):
    return load_alone(path)({key: np.asarray(value) for key, value in inputs.items()})


def load_alone(path):
    """A function from a dict of arrays to another."""
    if path.suffix.lower() == ".tflite":
        from ai_edge_litert.interpreter import Interpreter

        return functools.partial(_run_in_litert, Interpreter(model_content=path.read_bytes()))
    if path.suffix.lower() == ".onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))
    if path.suffix.lower() == ".xml":
        import openvino

        model = openvino.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        return functools.partial(_run_in_openvino, model)
    return lambda inputs: _run_in_tensorflow(path, inputs)


def run_apart(path, inputs, seconds=120):
    """As `run_alone`, but in a process of its own, since a runtime may crash or hang."""
    with tempfile.TemporaryDirectory() as folder:
        arrays = Path(folder, "arrays")
        arrays.write_bytes(pickle.dumps(inputs))
        done = subprocess.run(
            [sys.executable, "-P", __file__, path, arrays], capture_output=True, text=True, timeout=seconds
        )
        if done.returncode:
            raise RuntimeError("the runtime crashed" if done.returncode < 0 else f"when it runs: {done.stderr[-600:]}")
        return pickle.loads(arrays.read_bytes())


def _run_in_litert(interpreter, inputs):
    runner = interpreter.get_signature_runner()
    try:
        return runner(**inputs)
    except ValueError as error:
        if "Invalid tensor size" not in str(error) and "Tensor data is null" not in str(error):
            raise
    # The model has run, but the runner cannot copy an empty output.
    return {
        key: np.empty(one["shape"], one["dtype"]) if 0 in one["shape"] else interpreter.get_tensor(one["index"])
        for key, one in runner.get_output_details().items()
    }


def _run_in_openvino(model, inputs):
    """It gives the bits of bfloat16 under the name of float16."""
    return {
        name: value.view(ml_dtypes.bfloat16) if port.get_element_type().get_type_name() == "bf16" else value
        for port, value in model(inputs).items()
        for name in port.get_names()
    }


def decibels(found, expected):
    """The signal-to-noise ratio, where the signal is what varies from one row to the next."""
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    assert found.shape == expected.shape
    return 10 * np.log10(expected.var(0).mean() / np.mean((found - expected) ** 2))


def _run_in_tensorflow(path, inputs):
    import tensorflow as tf

    if path.suffix.lower() == ".pb":
        graph_def = tf.compat.v1.GraphDef.FromString(path.read_bytes())
        used = {name.lstrip("^").partition(":")[0] for node in graph_def.node for name in node.input}
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            tf.graph_util.import_graph_def(graph_def, name="")
            fetches = {node.name: f"{node.name}:0" for node in graph_def.node if node.name not in {*used, *inputs}}
            return session.run(fetches, {f"{key}:0": value for key, value in inputs.items()})
    model = tf.saved_model.load(str(path))
    outputs = model.signatures["serving_default"](**{key: tf.constant(x) for key, x in inputs.items()})
    return {key: value.numpy() for key, value in outputs.items()}


if __name__ == "__main__":
    model_path, arrays_path = map(Path, sys.argv[1:])
    arrays_path.write_bytes(pickle.dumps(run_alone(model_path, **pickle.loads(arrays_path.read_bytes()))))
