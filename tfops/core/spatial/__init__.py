"""Padding, pooling, resizing and other work along the axes of space and time."""
