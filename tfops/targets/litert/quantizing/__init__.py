"""Quantise a float LiteRT model, each layer in a precision of its own. Only the worker imports its inner parts."""
