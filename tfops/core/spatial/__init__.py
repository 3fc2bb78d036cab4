"""Pooling and resizing, on batches of channels-last images."""
