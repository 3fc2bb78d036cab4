"""One `Graph` type for every source: built by hand, traced from a function, or read from a file."""

from tfops.graph.builder import GraphBuilder
from tfops.graph.graph import Graph

__all__ = ["Graph", "GraphBuilder"]
