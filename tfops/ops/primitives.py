"""The interface for writing an op: ways to move data that work at unknown sizes and in every runtime."""

from tfops.core.primitives import broadcast, cut, flattened, joined, pieces, repeated, reshape, take, tiled, transposed

__all__ = ["broadcast", "cut", "flattened", "joined", "pieces", "repeated", "reshape", "take", "tiled", "transposed"]
