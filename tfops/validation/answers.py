"""Step one: the right answer for each call."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tfops.base.arrays import Arrays
from tfops.base.progress import counted
from tfops.base.structure import Nest
from tfops.graph import Graph
from tfops.validation.inputs.cases import Case
from tfops.validation.reference import NestMismatchError, Reference, arrays_by_key
from tfops.validation.repeatability import Randomness, varying
from tfops.validation.running import Run


@dataclass(frozen=True)
class Answer:
    values: Arrays = field(default_factory=dict)
    runtime: str | None = None
    """The runtime that gave them, if there is no reference."""
    nest_problem: str | None = None
    """How the structure of the right answer differs from that of the graph's result."""
    failure: str | None = None
    """The status of `runtime`, if it gave no values for this call."""
    varies: frozenset[str] = frozenset()
    """The keys whose values are only one draw of something random."""


def recorded_answer(graph: Graph, expected: Nest) -> Answer:
    try:
        return Answer(arrays_by_key(graph, expected))
    except NestMismatchError as error:
        return Answer(nest_problem=str(error))


def reference_answers(
    reference: Reference, cases: Sequence[Case], random: Sequence[Mapping[str, Randomness]]
) -> list[Answer | None]:
    """None where a case is not for the reference, or is an extra one that it raises on."""

    has_failed = False

    def ask(case: Case) -> Answer | None:
        nonlocal has_failed
        if has_failed and case.is_extra and reference.graph.frozen.is_stateful:
            return None  # Its state is no longer that of the runtimes.
        try:
            # Even if it is not wanted: it may have state to keep up.
            answer = Answer(reference.outputs(case.inputs) if case.answer is None else case.answer)
        except NestMismatchError as error:
            return Answer(nest_problem=str(error))
        except Exception:
            if not case.is_extra:
                raise
            has_failed = True
            return None
        return answer if case.asks_reference else None

    will_be_called = any(random) or any(case.answer is None for case in cases)
    with reference.preserved() if will_be_called else contextlib.nullcontext():
        answers = list(map(ask, counted(cases, "sets of inputs")))
        for number, (case, answer, keys) in enumerate(zip(cases, answers, random, strict=True)):
            if keys and answer and answer.values:
                varies = varying(functools.partial(reference.outputs, case.inputs), keys)
                answers[number] = replace(answer, varies=frozenset(varies))
    return answers


def runtime_answer(name: str, run: Run, number: int, random: Mapping[str, Randomness]) -> Answer:
    """The answer to call `number`, where there is no better one than a runtime's."""
    if number < len(run.outputs):
        return Answer(run.outputs[number], name, varies=frozenset(random))
    return Answer(runtime=name, failure=run.failure)
