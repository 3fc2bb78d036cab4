"""What a runtime is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, runtime_checkable

from tfops.base.arrays import Arrays
from tfops.core.target import TENSORFLOW, Target
from tfops.graph import Graph

Runner: TypeAlias = Callable[[Arrays], Arrays]
"""Takes an array for each key of `graph.inputs`, and returns one for each key of `graph.outputs`."""
GradientRunner: TypeAlias = Callable[[Arrays, Arrays], Arrays]
"""Takes the inputs and a weight for each floating output, and returns the gradient for each floating input."""


@runtime_checkable
class Runtime(Protocol):
    """The manual lists its optional members, under "Validate a model"."""

    @property
    def name(self) -> str: ...

    def load(self, graph: Graph) -> Runner:
        """Convert or compile `graph` once, for any number of runs. Raise `UnsupportedError` if that cannot be done."""


@runtime_checkable
class DifferentiatingRuntime(Runtime, Protocol):
    def load_gradients(self, graph: Graph) -> GradientRunner: ...


@dataclass(frozen=True)
class Remarks:
    """What a report should say about how a runtime took a graph."""

    notes: Sequence[str] = ()
    repairs: Sequence[str] = ()
    device: Mapping[str, Any] | None = None
    """What it ran on, if that was not this machine's CPU."""


@runtime_checkable
class RemarkingRuntime(Runtime, Protocol):
    def remarks(self, graph: Graph, *, has_run: bool) -> Remarks: ...


@runtime_checkable
class SharingRuntime(Runtime, Protocol):
    def load_together(self, graphs: Sequence[Graph]) -> Sequence[Runner] | None:
        """Several signatures of one file, with one state for all. None if it cannot run them so."""


def keeps_state(runtime: Runtime) -> bool:
    """Whether what one call writes to a variable is there for the next call."""
    return getattr(runtime, "keeps_state", True)


def can_be_stopped(runtime: Runtime) -> bool:
    """Whether a run that does not end is given up. If not, it is not started on a graph that is known to hang."""
    return getattr(runtime, "can_be_stopped", True)


def can_be_bisected(runtime: Runtime) -> bool:
    """Whether `load` also takes a part of the graph, so that the node at fault can be searched for."""
    return getattr(runtime, "can_be_bisected", True)


def needs_python(runtime: Runtime) -> bool:
    """Whether it runs the user's Python function itself. Then it needs no trace, and cannot run a stored graph."""
    return getattr(runtime, "needs_python", False)


def for_parts(runtime: Runtime) -> Runtime:
    """The runtime for parts of the graph. A file holds the whole graph only, so its converter stands in for it."""
    return getattr(runtime, "for_parts", None) or runtime


DEFAULT_TIMEOUT = 300.0


def target_of(runtime: Runtime) -> Target:
    """What it has a function traced for."""
    return getattr(runtime, "target", TENSORFLOW)
