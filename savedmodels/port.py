"""The proof that each port ends with."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import tfops
from tfops.testing import assert_valid

# A runtime that is asked for by name must match.
GRAPH_RUNTIMES = ["session", "function", "xla", "savedmodel"]
TENSORFLOW = ["eager", *GRAPH_RUNTIMES]
CONVERTERS = ["litert", "onnx", "openvino"]


@dataclass(frozen=True)
class Port:
    name: str
    module: torch.nn.Module
    model: Callable
    """The Keras twin of the module, with the same weights."""
    specs: tuple
    """The inputs of the export, with batch and length unknown."""
    example: Callable[[int, int], tuple]
    """Inputs for a batch size and a length."""

    def prove(self, folder: Path) -> str:
        """Check values and gradients against PyTorch, then export to `folder` and check that at two sizes."""
        first, second = self.example(2, 3), self.example(1, 5)
        against_pytorch = {"reference": self.module, "dynamic": [second]}
        in_keras = assert_valid(self.model, *first, **against_pytorch, gradients=True, runtimes=TENSORFLOW)
        tfops.export(self.model, folder, *self.specs, overwrite=True)
        exported = assert_valid(folder, *first, **against_pytorch, runtimes=[*GRAPH_RUNTIMES, *CONVERTERS])
        assert_valid(tfops.load(folder), *first, reference=self.module, runtimes=["eager"])
        return f"{self.name}, with gradients:\n{in_keras}\n\nIts export:\n{exported}"


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def kernel_and_bias(layer: torch.nn.Module) -> list[np.ndarray]:
    """A linear or convolution layer's weights for Keras: `(out, in, *window)` becomes `(*window, in, out)`."""
    kernel = layer.weight.detach().numpy()
    return [kernel.transpose(*range(2, kernel.ndim), 1, 0), layer.bias.detach().numpy()]
