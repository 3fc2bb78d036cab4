"""Run a shipped file with its own runtime alone, by the names in the file, as the user's application would."""

import os
import sys

import numpy as np
import tensorflow as tf

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None


def run_alone(path, **inputs):
    return load_alone(path)({key: np.asarray(value) for key, value in inputs.items()})


def load_alone(path):
    """A function from a dict of arrays to another."""
    if path.suffix.lower() == ".tflite":
        from ai_edge_litert.interpreter import Interpreter

        runner = Interpreter(model_content=path.read_bytes()).get_signature_runner()
        return lambda inputs: runner(**inputs)
    if path.suffix.lower() == ".onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))
    if path.suffix.lower() == ".xml":
        import openvino

        model = openvino.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        return lambda inputs: {name: value for port, value in model(inputs).items() for name in port.get_names()}
    return lambda inputs: _run_in_tensorflow(path, inputs)


def decibels(found, expected):
    """The signal-to-noise ratio, where the signal is what varies from one row to the next."""
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    assert found.shape == expected.shape
    return 10 * np.log10(expected.var(0).mean() / np.mean((found - expected) ** 2))


def _run_in_tensorflow(path, inputs):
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
