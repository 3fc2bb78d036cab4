"""PyTorch-exact layout ops for TensorFlow, and a validator that runs one graph in every runtime."""

from tfops import layers, ops
from tfops.ops import *  # noqa: F403

__all__ = ["layers"]
__all__ += ops.__all__
