"""Move a model from PyTorch to TensorFlow: `from_torch`, `convert`, PyTorch-exact ops, and `validate`."""

from tfops import graph, layers, ops, runtimes, testing
from tfops.base.image import Image
from tfops.frontend import ConversionError, from_torch
from tfops.ops import *  # noqa: F403
from tfops.savedmodel import export, load
from tfops.shipping import convert
from tfops.validation import run, validate

__all__ = [
    "ConversionError",
    "Image",
    "convert",
    "export",
    "from_torch",
    "graph",
    "layers",
    "load",
    "run",
    "runtimes",
    "testing",
    "validate",
]
__all__ += ops.__all__
