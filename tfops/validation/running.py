"""Step two: run a graph in one runtime, and keep what came out or went wrong."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tfops.base.arrays import Arrays, as_array
from tfops.base.errors import CrashError, Refusal, UnavailableError, UnsupportedError, explain
from tfops.base.progress import counted, showing
from tfops.graph import Graph
from tfops.runtimes.protocol import DifferentiatingRuntime, Runtime
from tfops.validation.repeatability import rewinding
from tfops.validation.report.result import Status

_STATUSES: dict[type[Exception], Status] = {
    UnsupportedError: "unsupported",
    UnavailableError: "unavailable",
    CrashError: "crash",
    TimeoutError: "timeout",
}


@dataclass(frozen=True)
class Run:
    outputs: Sequence[Arrays]
    """For each call in turn, up to the one that failed."""
    failure: Status | None = None
    reason: str = ""
    refusals: Sequence[Refusal] = ()

    @property
    def was_declined(self) -> bool:
        """Whether the runtime would not take the graph at all, which says nothing about the graph's inputs."""
        return not self.outputs and self.failure in ("unsupported", "unavailable")


def run_forward(runtime: Runtime, graph: Graph, calls: Sequence[Arrays]) -> Run:
    with showing(f"running {runtime.name}"):
        return _run(graph, runtime.load, [(inputs,) for inputs in calls])


def run_backward(runtime: Runtime, graph: Graph, calls: Sequence[tuple[Arrays, Arrays]]) -> Run:
    """Each call is the inputs, and a weight for each floating output."""
    assert isinstance(runtime, DifferentiatingRuntime)
    with showing(f"running gradients in {runtime.name}"):
        return _run(graph, runtime.load_gradients, calls)


def _run(graph: Graph, load: Callable[[Graph], Callable[..., Arrays]], calls: Sequence[Sequence[Arrays]]) -> Run:
    outputs: list[Arrays] = []
    try:
        with rewinding(graph):
            runner = load(graph)
            for arguments in counted(calls, "sets of inputs"):
                # Copies, so that a runtime that writes to its inputs cannot spoil the next one's.
                results = runner(*({key: array.copy() for key, array in arrays.items()} for arrays in arguments))
                # And one that reuses its buffers cannot spoil its own earlier results.
                outputs.append({key: as_array(value).copy() for key, value in results.items() if value is not None})
    except Exception as error:
        return Run(outputs, status_of(error), explain(error), refusals_of(error))
    return Run(outputs)


def status_of(error: Exception) -> Status:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), "error")


def refusals_of(error: Exception) -> Sequence[Refusal]:
    return error.refusals if isinstance(error, UnsupportedError) else ()
