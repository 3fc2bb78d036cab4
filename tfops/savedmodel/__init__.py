"""Write functions with nested inputs and outputs as ordinary SavedModels, and load them back."""

from tfops.savedmodel.model import LoadedModel, load

__all__ = ["LoadedModel", "load"]
