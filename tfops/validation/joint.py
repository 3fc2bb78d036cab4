"""The signatures of one file together: one report, and calls in turn, in which each finds the others' state."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tfops.base.arrays import Arrays
from tfops.base.errors import explain
from tfops.base.progress import showing
from tfops.runtimes import tf2
from tfops.runtimes.forward import changes_stored_state
from tfops.runtimes.protocol import Runner, SharingRuntime
from tfops.validation.comparing import judge_again
from tfops.validation.pipeline import Examination
from tfops.validation.report import evidence
from tfops.validation.report.combining import combined, row
from tfops.validation.report.report import Report
from tfops.validation.report.result import Result
from tfops.validation.running import status_of

_ROW = "calls in turn"
_ROUNDS = 3

Turn = tuple[int, int]
"""The number of a signature, and that of one of its calls."""


def report_on(
    outcomes: Mapping[str | None, Examination | Report],
    rng: np.random.Generator,
    required: Collection[str],
    more_rows: Mapping[str, Result] | None = None,
) -> Report:
    """`outcomes` are by a signature's key, or by None for a single subject."""
    reports = {
        key: one if isinstance(one, Report) else replace(one.report(rng), required=frozenset(required))
        for key, one in outcomes.items()
    }
    examinations = [one for one in outcomes.values() if isinstance(one, Examination)]
    rows = dict(more_rows or {})
    if len(examinations) > 1 and any(changes_stored_state(one.plan.graph) for one in examinations):
        with showing("calling the signatures in turn"):
            turns = _turns(examinations)
            right = _right_answers(examinations, turns)
            for file in _sharing_files(examinations):
                if result := _result(file, examinations, turns[: len(right)], right):
                    rows[row(file.name, _ROW)] = result
        # A signature that reads a state of zeros gives zeros, whatever its inputs are, until another has written.
        for (number, _), answer in zip(turns, right, strict=False):
            if not all(map(evidence.blankness, answer.values())):
                key = examinations[number].plan.graph.key
                reports[key] = replace(reports[key], _doubts=())
    return combined(reports, rows)


def _sharing_files(examinations: Sequence[Examination]) -> list[SharingRuntime]:
    """Those that have passed with each signature alone."""
    return [
        runtime
        for runtime in examinations[0].plan.runtimes
        if isinstance(runtime, SharingRuntime)
        and all(one.forward.findings[runtime.name].result.status == "match" for one in examinations)
    ]


def _turns(examinations: Sequence[Examination]) -> list[Turn]:
    """Forwards and backwards, so that each signature comes both before and after each other."""
    turns = []
    for round in range(_ROUNDS):
        for number, examination in list(enumerate(examinations))[:: -1 if round % 2 else 1]:
            cases = examination.plan.cases
            usual = [
                n for n, case in enumerate(cases) if case.is_like_examples or not (case.is_unusual or case.is_extreme)
            ]
            turns.append((number, usual[round % len(usual)]))
    return turns


@contextlib.contextmanager
def originals(examinations: Sequence[Examination]) -> Iterator[list[Runner]]:
    """For each signature, what its runtimes are compared with. They share their state, which is then put back."""
    plans = [one.plan for one in examinations]
    with contextlib.ExitStack() as undo:
        runners = [undo.enter_context(one.original()) for one in examinations]
        # Each session has a state of its own.
        if len(plans) > 1 and (sharing := tf2.sharing_state([plan.graph for plan in plans])):
            for number, plan in enumerate(plans):
                if not (plan.reference and plan.graph.traced):  # A reference for one stored signature knows no other.
                    runners[number] = sharing[number]
        yield runners


def _right_answers(examinations: Sequence[Examination], turns: Sequence[Turn]) -> list[Arrays]:
    """Up to the first call on which the original raises."""
    answers = []
    with originals(examinations) as runners, contextlib.suppress(Exception):
        for number, call in turns:
            answers.append(runners[number](examinations[number].plan.cases[call].inputs))
    return answers


def _result(
    file: SharingRuntime, examinations: Sequence[Examination], turns: Sequence[Turn], right: Sequence[Arrays]
) -> Result | None:
    if len(turns) < len(examinations):
        return Result("error", "the original's own signatures cannot be called in turn, so there is nothing to compare")
    try:
        runners: Sequence[Runner] | None = file.load_together([one.plan.graph for one in examinations])
        if runners is None:
            return None
        found = [runners[number](examinations[number].plan.cases[call].inputs) for number, call in turns]
    except Exception as error:
        return Result(status_of(error), explain(error))

    for number, examination in enumerate(examinations):
        places = [place for place, turn in enumerate(turns) if turn[0] == number]
        calls = [(turns[place][1], right[place], found[place]) for place in places]
        result = judge_again(examination.plan, examination.forward, file.name, calls).result
        if result.status == "mismatch":
            return replace(result, reason=f"{examination.plan.graph.key} is wrong after calls of the other signatures")
    return Result("match", f"{len(turns)} calls, with one state for all signatures")
