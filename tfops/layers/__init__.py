"""Keras layers over the ops. `dim` counts the batch axis, as in PyTorch."""

from tfops.layers.padding import (
    CircularPad1d,
    CircularPad2d,
    CircularPad3d,
    ConstantPad1d,
    ConstantPad2d,
    ConstantPad3d,
    ReflectionPad1d,
    ReflectionPad2d,
    ReflectionPad3d,
    ReplicationPad1d,
    ReplicationPad2d,
    ReplicationPad3d,
)
from tfops.layers.rearranging import ChannelShuffle, Chunk, PixelShuffle, PixelUnshuffle, RepeatInterleave, Split, Stack

__all__ = [
    "ChannelShuffle",
    "Chunk",
    "CircularPad1d",
    "CircularPad2d",
    "CircularPad3d",
    "ConstantPad1d",
    "ConstantPad2d",
    "ConstantPad3d",
    "PixelShuffle",
    "PixelUnshuffle",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReflectionPad3d",
    "RepeatInterleave",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ReplicationPad3d",
    "Split",
    "Stack",
]
