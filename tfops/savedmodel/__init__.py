"""Export functions and Keras models with nested inputs and outputs as ordinary SavedModels, and load them back."""

from tfops.savedmodel.model import LoadedModel, export, load

__all__ = ["LoadedModel", "export", "load"]
