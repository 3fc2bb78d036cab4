"""OpenVINO on the CPU. Runs in the worker."""

import re
from pathlib import Path

from tfops.graph.errors import UnsupportedError
from tfops.graph.state import as_array, as_text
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
        feeds = {key: as_text(inputs[key]) for port in compiled.inputs for key in port.get_names() & inputs.keys()}
        results = compiled({key: x.astype(str) if x.dtype == object else x for key, x in feeds.items()})
        return {
            key: as_array(results[port]) for port in compiled.outputs for key in port.get_names() if _is_output(key)
        }

    return run


def _is_output(name: str) -> bool:
    """A port also answers to the names of the nodes that it came from."""
    return bool(re.fullmatch(r"output_\d+", name))
