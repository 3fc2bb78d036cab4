"""Measure a graph's rounding noise: how far each output moves when all its roundings are changed a little."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array, Arrays
from tfops.base.errors import UnsupportedError
from tfops.base.progress import show_count, showing
from tfops.compare.comparison import Noise, distance
from tfops.graph import Graph
from tfops.graph.frozen import FrozenGraph
from tfops.noise.noisy_graph import with_noise, with_seed
from tfops.noise.steps import can_jump
from tfops.runtimes.protocol import Runner, Runtime

# The totals after which noise is reported. A near-tie flips on about every other run, so 32 runs miss none.
_RUNS = (2, 3, 5, 12, 32)


class NoiseMeter:
    """Runs nothing until it is asked, and remembers what it has measured.

    `calls` are the inputs of each call in turn. `make_graph` gives the graph, which may be costly to make.
    """

    def __init__(self, make_graph: Callable[[], FrozenGraph], calls: Sequence[Arrays], session: Runtime) -> None:
        self._make_graph, self._calls, self._session = functools.cache(make_graph), list(calls), session
        self._measured: dict[int, list[Noise]] = {}
        self._measuring: dict[int, Iterator[Noise]] = {}

    def of_call(self, number: int) -> Iterator[Noise]:
        """Ever longer measurements for one call. There are none if the session cannot run the graph."""
        measured = self._measured.setdefault(number, [])
        yield from list(measured)
        for noise in self._measuring.setdefault(number, self._measure(number)):
            measured.append(noise)
            yield noise

    def of_another(self, inputs: Arrays) -> Iterator[Noise]:
        """For a call that follows all the others. Its measurements are not kept."""
        self._calls.append(inputs)
        return self._measure(len(self._calls) - 1)

    def _measure(self, number: int) -> Iterator[Noise]:
        first: Arrays | None = None
        spreads: dict[str, Array] = {}
        with contextlib.suppress(UnsupportedError, TimeoutError):
            for run in range(1, _RUNS[-1] + 1):
                # A nudge can trip one of the graph's own checks, and another may not.
                with showing("measuring the graph's rounding noise"), contextlib.suppress(tf.errors.OpError):
                    show_count(f"set of inputs {number + 1}, run {run} of at most {_RUNS[-1]}")
                    outputs = self._run(number, run)
                    if first is None:
                        first = outputs
                    else:
                        spreads = {key: _widest(spreads.get(key), first[key], outputs[key]) for key in first}
                if run in _RUNS and spreads:
                    yield Noise(spreads, self._can_jump, is_preliminary=run <= _RUNS[1])

    def _run(self, number: int, run: int) -> Arrays:
        if not self._make_graph().is_stateful:
            return self._runner(self._calls[number])
        runner = self._load(run)
        for earlier in self._calls[:number]:  # They bring the state to where this call finds it.
            runner(earlier)
        return runner(self._calls[number])

    def _load(self, seed: int) -> Runner:
        return self._session.load(Graph(with_seed(self._noisy, seed)))

    @functools.cached_property
    def _runner(self) -> Runner:
        return self._load(0)

    @functools.cached_property
    def _noisy(self) -> FrozenGraph:
        return with_noise(self._make_graph())

    @functools.cached_property
    def _can_jump(self) -> bool:
        return can_jump(self._make_graph())


def _widest(spread: Array | None, first: Array, other: Array) -> Array:
    """`spread`, raised to the distance between two runs. An overflow or another shape measures nothing."""
    if spread is None:
        spread = np.zeros(first.shape, np.float32)
    if first.shape != other.shape:
        return spread
    return np.asarray(np.maximum(spread, np.nan_to_num(distance(first, other), posinf=0)))
