"""What makes an op of a plain function: the decorator, the roles of arguments, and the bridge to Keras."""

from tfops.ops.composite.decorators import composite

__all__ = ["composite"]
