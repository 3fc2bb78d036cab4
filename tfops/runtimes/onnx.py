"""ONNX Runtime, through tf2onnx. Runs in the worker."""

import re
import sys
from pathlib import Path

import tensorflow as tf

from tfops.graph.errors import UnsupportedError
from tfops.graph.state import as_array, as_text
from tfops.runtimes.protocol import Arrays, Runner


def convert(folder: Path) -> Runner:
    import onnxruntime
    import tf2onnx.convert

    # Only tf2onnx's command line takes a SavedModel, with its tables and its signature's keys.
    model = folder / "model.onnx"
    sys.argv = ["tf2onnx", "--saved-model", str(folder), "--output", str(model)]
    tf2onnx.convert.main()
    try:
        session = onnxruntime.InferenceSession(model.read_bytes(), providers=["CPUExecutionProvider"])
    except Exception as error:
        # tf2onnx writes out the ops that it cannot convert as they are.
        if unknown := re.search(r"No Op registered for (\w+)", str(error)):
            raise UnsupportedError(f"tf2onnx cannot convert {unknown[1]}") from error
        raise
    keys = [output.name for output in session.get_outputs()]

    def run(inputs: Arrays) -> Arrays:
        feeds = {needed.name: as_text(inputs[needed.name]) for needed in session.get_inputs()}
        if any(x.dtype == tf.bfloat16.as_numpy_dtype for x in feeds.values()):
            raise UnsupportedError("ONNX Runtime takes no bfloat16 arrays")
        return dict(zip(keys, map(as_array, session.run(keys, feeds)), strict=True))

    return run
