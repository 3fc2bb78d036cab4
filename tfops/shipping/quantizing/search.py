"""Raise the precision of as few layers as meet a demand. Nothing here knows of files or graphs."""

import heapq
import itertools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from tfops.targets.litert.quantizing.plans import Ladder, Plan, Precision

_LEAST_GAIN, _USUAL_GAIN = 1.0, 3.0
"""In decibels: what the layers that are raised between two verdicts are to bring."""
_MOST_RANKINGS, _MOST_UNDONE = 3, 8


@dataclass(frozen=True)
class Verdict:
    passes: bool
    spare: float | None = None
    """The decibels beyond the demand and a margin for other inputs, if the demand is in decibels."""
    score: float = 0.0
    """By which the best of several that fail is found."""
    is_final: bool = False
    """Whether it failed in a way that no precision mends."""
    worst_calls: Sequence[Sequence[int]] = ()
    """For each signature."""
    by_channel: bool = False

    @property
    def is_safe(self) -> bool:
        return self.passes and (self.spare is None or self.spare >= 0)


class Trials(Protocol):
    def judge(self, plan: Plan) -> Verdict: ...

    def focus(self, verdict: Verdict, *, only_if_new: bool) -> bool:
        """Have `harm` measured where that verdict found the most noise. False if it stays as it was."""

    def harm(self, plan: Plan, chosen: Collection[int]) -> float:
        """The noise that these layers cause by themselves."""

    def is_late(self) -> bool:
        """Whether the search should now end soon, rather than raise the fewest layers."""


def find(ladders: Sequence[Ladder], trials: Trials) -> Plan:
    """The plan that meets the demand, or else the better of the coarsest and the finest."""
    verdicts: dict[Plan, Verdict] = {}

    def judge(plan: Plan) -> Verdict:
        if plan not in verdicts:
            verdicts[plan] = trials.judge(plan)
        return verdicts[plan]

    first, last = (tuple(ladder[end] for ladder in ladders) for end in (0, -1))
    if judge(first).is_safe or verdicts[first].is_final:
        return first
    if judge(last).passes:
        # If even the finest plan lacks the margin, the plan is to come near that one.
        least = min((verdicts[last].spare or 0) - _LEAST_GAIN, 0) if not verdicts[last].is_safe else 0

        def is_enough(plan: Plan) -> bool:
            return judge(plan).passes and (verdicts[plan].spare or 0) >= least

        plans = _raised_until(is_enough, first, ladders, judge, trials)
        return _without_needless(plans, is_enough, trials) if is_enough(plans[-1]) else last
    return max(last, first, key=lambda plan: (verdicts[plan].passes, not verdicts[plan].is_final, verdicts[plan].score))


def _raised_until(
    is_enough: Callable[[Plan], bool],
    first: Plan,
    ladders: Sequence[Ladder],
    judge: Callable[[Plan], Verdict],
    trials: Trials,
) -> list[Plan]:
    """Each is one step from the one before. The last is the first that is enough, if there is any."""
    plans, failed, rounds, rankings = [first], 0, 0, 0
    while not is_enough(plans[-1]):
        failed, verdict = len(plans) - 1, judge(plans[-1])
        if rankings < _MOST_RANKINGS and trials.focus(verdict, only_if_new=bool(rankings)):
            ranking, rankings = _Ranking(plans[-1], ladders, trials), rankings + 1
        gain = _USUAL_GAIN if verdict.spare is None or verdict.spare >= 0 else max(-verdict.spare, _LEAST_GAIN)
        # A step may lead to others that are as needed, so the fewest steps of a round grow with the rounds.
        goal, fewest = ranking.harm * 10 ** (-min(gain, 20) / 10), 2 ** max(rounds - 2, 0)
        while (ranking.harm > goal or len(plans) <= failed + fewest) and (plan := ranking.next_plan()):
            plans.append(plan)
        if len(plans) - 1 == failed:
            return plans
        rounds += 1
    enough = len(plans) - 1
    while enough - failed > 1 and not trials.is_late():
        middle = (failed + enough) // 2
        failed, enough = (failed, middle) if is_enough(plans[middle]) else (middle, enough)
    return plans[: enough + 1]


def _without_needless(plans: Sequence[Plan], is_enough: Callable[[Plan], bool], trials: Trials) -> Plan:
    """An earlier step may have gained little, as when the tensor that it spared was rounded for its reader anyway."""
    plan, first = plans[-1], plans[0]
    steps = [n for old, new in itertools.pairwise(plans[:-1]) for n in range(len(old)) if old[n] != new[n]]
    for number in list(dict.fromkeys(reversed(steps)))[:_MOST_UNDONE]:
        if not trials.is_late() and is_enough(lower := _with(plan, number, first[number])):
            plan = lower
    return plan


def _with(plan: Plan, number: int, precision: Precision) -> Plan:
    return (*plan[:number], precision, *plan[number + 1 :])


@dataclass(order=True)
class _Run:
    """Layers that follow each other."""

    priority: float
    layers: list[int] = field(compare=False)


class _Ranking:
    """The layers by their harm. That of a run of layers is measured first, and the worst run is halved."""

    def __init__(self, plan: Plan, ladders: Sequence[Ladder], trials: Trials) -> None:
        self._plan, self._ladders, self._trials = plan, ladders, trials
        self._runs: list[_Run] = []
        open_layers = [number for number, ladder in enumerate(ladders) if plan[number] != ladder[-1]]
        length = max(round(math.sqrt(len(open_layers)) / 2), 1)
        for start in range(0, len(open_layers), length):
            self._add(open_layers[start : start + length])

    @property
    def harm(self) -> float:
        """That of the layers which can still be raised. Independent noises add up."""
        return -sum(run.priority for run in self._runs)

    def next_plan(self) -> Plan | None:
        """With the most harmful layer raised."""
        while self._runs:
            run, before = heapq.heappop(self._runs), self._plan
            if self._trials.is_late():
                self._raise_untried(run)
            elif len(run.layers) > 1:
                self._add(run.layers[: len(run.layers) // 2])
                self._add(run.layers[len(run.layers) // 2 :])
            else:
                self._raise(run.layers[0], -run.priority)
            if self._plan != before:
                return self._plan
        return None

    def _add(self, layers: list[int]) -> None:
        heapq.heappush(self._runs, _Run(-self._trials.harm(self._plan, layers), layers))

    def _finer(self, number: int) -> Ladder:
        ladder = self._ladders[number]
        return ladder[ladder.index(self._plan[number]) + 1 :]

    def _raise(self, number: int, harm: float) -> None:
        """To the first precision that halves its harm, or else to the last if that is any better."""
        for precision in (finer := self._finer(number)):
            plan = _with(self._plan, number, precision)
            left = 0.0 if precision == Precision.FLOAT32 else self._trials.harm(plan, [number])
            if left <= (harm if precision == finer[-1] else harm / 2):
                self._plan = plan
                if precision != finer[-1]:
                    heapq.heappush(self._runs, _Run(-left, [number]))
                return

    def _raise_untried(self, run: _Run) -> None:
        for number in run.layers:
            self._plan = _with(self._plan, number, self._finer(number)[0])
        if still_open := [number for number in run.layers if self._finer(number)]:
            heapq.heappush(self._runs, _Run(run.priority / 4, still_open))
