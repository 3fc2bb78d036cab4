"""`from_torch`: capture a PyTorch module as a program, and run that program as a Keras model."""

from tfops.frontend import lowerings  # noqa: F401  # Importing them registers them.
from tfops.frontend.api import from_torch
from tfops.frontend.errors import ConversionError

__all__ = ["ConversionError", "from_torch"]
