"""What makes an op of a plain function: the decorators, the roles of arguments, and the bridge to Keras."""

from tfops.ops.composite.decorators import builtin, composite

__all__ = ["builtin", "composite"]
