"""Find the smallest part of a graph that shows a fault. Every part is run in the runtime before it is believed."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import tensorflow as tf

from tfops.base.arrays import Arrays
from tfops.base.errors import UnsupportedError
from tfops.graph import Graph
from tfops.graph.excerpts import for_excerpts
from tfops.runtimes.session import Session
from tfops.validation.comparing import Outcome
from tfops.validation.refusals.matching import owners
from tfops.validation.shrinking.cutting import Specimen
from tfops.validation.shrinking.fault import Fault

_MOST_TRIALS = 100
# A fusion spans few nodes, so these many around the suspect are tried before the whole graph is.
_NEIGHBOURHOODS = (1, 4, 16, 64)
_FEW_STEPS = 8


@dataclass(frozen=True)
class Smallest:
    graph: Graph
    inputs: Arrays
    outcome: Outcome
    ops: list[str]
    is_minimal: bool = False
    """Whether the fault goes if any one node does. False if the search gave up before it knew that."""


def shrink(graph: Graph, fault: Fault) -> Smallest | None:
    """None if not even the whole graph shows the fault."""
    search = _Search(fault)
    whole = Specimen(for_excerpts(graph), fault.inputs, Session(fault.options.timeout))
    try:
        if search.start(whole):
            search.remove_steps()
            while search.open_a_step():
                search.remove_steps()
            search.tidy()
    except TimeoutError:
        return search.best
    return search.best and replace(search.best, is_minimal=True)


class _Search:
    def __init__(self, fault: Fault) -> None:
        self._fault, self._trials = fault, 0
        self._specimen: Specimen
        self.best: Smallest | None = None

    def start(self, whole: Specimen) -> bool:
        suspects = owners(whole.frozen.index, [self._fault.node])
        nearest = next((whole.before(name) for name in whole.steps if name in suspects), [])
        sizes = sorted({min(size, len(nearest)) for size in _NEIGHBOURHOODS} - {0})
        choices = [*(nearest[:size] for size in sizes), whole.steps]
        return any(self._adopt(whole, steps) for steps in choices)

    def remove_steps(self) -> None:
        """Take out runs of steps, halving their length, until no single step can go."""
        length = len(self._specimen.steps) // 2
        while length:
            start, before = 0, len(self._specimen.steps)
            while start < len(steps := self._specimen.steps):
                rest = [*steps[:start], *steps[start + length :]]
                if not (rest and self._adopt(self._specimen, rest, fewer_than=len(steps))):
                    start += length
            count = len(self._specimen.steps)
            length = min(max(length // 2, int(count < before)), count // 2)
        if 1 < len(steps := self._specimen.steps) <= _FEW_STEPS:  # Some can only go together.
            any(self._adopt(self._specimen, [step], fewer_than=len(steps)) for step in steps)

    def open_a_step(self) -> bool:
        """The fault may lie inside a branch or a loop."""
        for step in self._specimen.steps:
            with contextlib.suppress(ValueError, tf.errors.OpError):
                if (opened := self._specimen.opened(step)) and self._adopt(opened, opened.steps):
                    return True
        return False

    def tidy(self) -> None:
        """Then constants become placeholders, except those that the fault needs."""
        with contextlib.suppress(ValueError, tf.errors.OpError):
            tidied = self._specimen.tidied()
            if tidied.frozen.graph_def != self._specimen.frozen.graph_def:
                self._try(tidied)
        constants = self._specimen.float_constants
        if constants and not self._adopt(self._specimen, self._specimen.steps, fed=constants) and len(constants) > 1:
            for constant in constants:
                self._adopt(self._specimen, self._specimen.steps, fed=[constant])

    def _adopt(self, source: Specimen, steps: list[str], fed: Sequence[str] = (), fewer_than: float = math.inf) -> bool:
        try:
            part = source.part(steps, fed=fed)
            return 0 < len(part.steps) < fewer_than and self._try(part)
        except (ValueError, UnsupportedError, tf.errors.OpError):  # No graph can be cut there, as inside a v1 loop.
            return False

    def _try(self, specimen: Specimen) -> bool:
        self._trials += 1
        if self._trials > _MOST_TRIALS:
            raise TimeoutError
        graph, inputs = specimen.as_stored(allow_unsafe=self._fault.options.allow_unsafe)
        if outcome := self._fault.seen_in(graph, inputs):
            ops = [specimen.frozen.index.nodes[name].op for name in specimen.steps]
            self._specimen, self.best = specimen, Smallest(graph, inputs, outcome, ops)
        return outcome is not None
