"""PyTorch-exact layout ops for TensorFlow, and a validator that runs one graph in every runtime."""

from tfops import layers, ops
from tfops.ops import *  # noqa: F403
from tfops.savedmodel import export, load

__all__ = ["export", "layers", "load"]
__all__ += ops.__all__
