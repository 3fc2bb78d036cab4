"""What a runtime is."""

from collections.abc import Callable, Mapping
from typing import Protocol, TypeAlias, runtime_checkable

from tfops.graph import Graph
from tfops.graph.state import Array

Arrays: TypeAlias = Mapping[str, Array]
Runner: TypeAlias = Callable[[Arrays], Arrays]
"""Takes an array for each key of `graph.inputs`, and returns one for each key of `graph.outputs`."""
GradientRunner: TypeAlias = Callable[[Arrays, Arrays], Arrays]
"""Takes the inputs and a weight for each floating output, and returns the gradient for each floating input."""


@runtime_checkable
class Runtime(Protocol):
    @property
    def name(self) -> str: ...

    def load(self, graph: Graph) -> Runner:
        """Convert or compile `graph` once, for any number of runs. Raise `UnsupportedError` if that cannot be done."""


@runtime_checkable
class DifferentiatingRuntime(Runtime, Protocol):
    def load_gradients(self, graph: Graph) -> GradientRunner: ...
