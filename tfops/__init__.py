"""Move a model from PyTorch to TensorFlow: `from_torch`, `convert`, PyTorch-exact ops, and `validate`."""

from tfops._collector import fewer_full_collections

with fewer_full_collections():
    from tfops import graph, layers, ops, runtimes, testing
    from tfops.base.image import Image
    from tfops.frontend import ConversionError, from_torch
    from tfops.generation.api import generate, generation_signatures
    from tfops.ops import *  # noqa: F403
    from tfops.savedmodel import load
    from tfops.savedmodel.signatures import Signature
    from tfops.shipping import convert, export
    from tfops.validation import run, validate

__all__ = [
    "ConversionError",
    "Image",
    "Signature",
    "convert",
    "export",
    "from_torch",
    "generate",
    "generation_signatures",
    "graph",
    "layers",
    "load",
    "run",
    "runtimes",
    "testing",
    "validate",
]
__all__ += ops.__all__
