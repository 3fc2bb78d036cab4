"""One whole converting process, as a user's script would be: `python -m benchmarks.peers.convert TOOL MODEL PATH`.

It runs in tfops's environment or in the peers', and imports only the tool that it is asked for.
"""

import os
import sys

import torch

from benchmarks.architectures import ARCHITECTURES, example

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # OpenVINO then uses its own stub, which sends nothing.


class LastHiddenState(torch.nn.Module):
    """One tensor in and one out, which every tool takes."""

    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, x):
        return self.body(x).last_hidden_state


def with_tfops(module, x, path):
    import tfops

    tfops.convert(module, path, x)


def with_litert_torch(module, x, path):
    import litert_torch

    litert_torch.convert(module, (x,)).export(path)


def with_torch_onnx(module, x, path):
    torch.onnx.export(module, (x,), path)


def with_openvino(module, x, path):
    import openvino

    model = openvino.convert_model(module, example_input=x, input=[list(x.shape)])
    openvino.save_model(model, path, compress_to_fp16=False)


TOOLS = {
    "tfops": with_tfops,
    "litert-torch": with_litert_torch,
    "torch.onnx.export": with_torch_onnx,
    "openvino.convert_model": with_openvino,
}


def build(architecture):
    return LastHiddenState(architecture.build()).eval()


if __name__ == "__main__":
    tool, name, path = sys.argv[1:]
    (chosen,) = (one for one in ARCHITECTURES if one.name == name)
    TOOLS[tool](build(chosen), example(chosen.shape), path)
