"""Load a shipped file in its own runtime, on all cores and in float32, as an application would.

A file with a single output needs no name for it.
"""

import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # OpenVINO then uses its own stub, which sends nothing.


def in_litert(path, x, output=None):
    from ai_edge_litert.interpreter import Interpreter

    run = Interpreter(str(path), num_threads=os.cpu_count()).get_signature_runner()
    feed = {name: x.astype(details["dtype"]) for name, details in run.get_input_details().items()}
    (output,) = [output] if output else run.get_output_details()
    return lambda: run(**feed)[output]


def in_onnx_runtime(path, x, output=None):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.cpu_count()
    # Threads that spin after a call would slow the next contestant.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options)
    feed = {session.get_inputs()[0].name: x}
    return lambda: session.run(output and [output], feed)[0]


def in_openvino(path, x, output=None):
    import openvino

    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": os.cpu_count()}
    model = openvino.compile_model(path, "CPU", options | {"ENABLE_HYPER_THREADING": True})
    return lambda: model(x)[output or 0]


RUNTIMES = {
    "LiteRT": (".tflite", in_litert),
    "ONNX Runtime": (".onnx", in_onnx_runtime),
    "OpenVINO": (".xml", in_openvino),
}
