"""Stored `.keras` files name this module, and Keras 3.8 imports it if nothing has imported tfops."""

from tfops.ops.composite.layer import OpLayer, OpMask

__all__ = ["OpLayer", "OpMask"]
