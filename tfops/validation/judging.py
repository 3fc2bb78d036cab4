"""Compare one runtime's outputs with the right answers, call by call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tfops.base.arrays import Arrays
from tfops.compare.comparison import Comparison, Mismatch, compare_all, largest, type_difference
from tfops.compare.hints import Hints
from tfops.compare.tolerance import Tolerance
from tfops.graph.nodes import describe
from tfops.noise.meter import NoiseMeter
from tfops.validation.answers import Answer
from tfops.validation.inputs.cases import Case
from tfops.validation.repeatability import Randomness
from tfops.validation.report.result import Result
from tfops.validation.running import Run


@dataclass(frozen=True)
class GroundTruth:
    """What every runtime is compared with, for the outputs or the gradients. Each sequence has one item per call."""

    cases: Sequence[Case]
    answers: Sequence[Answer]
    tolerances: Sequence[Mapping[str, Tolerance]]
    random: Sequence[Mapping[str, Randomness]]
    paths: Mapping[str, str]
    """The name of each key in a message."""
    ignored: Mapping[str, str]
    """Why a key is never compared."""
    noise: NoiseMeter
    approximate: frozenset[str] = frozenset()
    """The keys whose values are judged in another way, so that only their dtypes and shapes are compared here."""


@dataclass(frozen=True)
class Finding:
    result: Result
    call: int = 0
    """The call at which it went wrong."""
    wrong_keys: Sequence[str] = ()
    """The keys of the outputs whose arrays differ."""
    passed: Sequence[tuple[str, Comparison]] = field(default_factory=list)
    """Each comparison that passed, with the name of its output."""
    spare: float | None = None
    """The decibels that a quantised file has beyond what it needs and a margin for other inputs, where it has least."""
    worst_calls: Sequence[int] = ()
    """The calls that are judged together there, the noisiest first."""


def judge(name: str, run: Run, truth: GroundTruth) -> Finding:
    passed: list[tuple[str, Comparison]] = []
    for number, actual in enumerate(run.outputs):
        case, answer = truth.cases[number], truth.answers[number]
        if answer.runtime == name:
            continue
        if answer.failure or answer.nest_problem:
            return Finding(_without_values(case, answer), number)
        found = compare_call(truth, number, answer, actual)
        if wrong := {key: comparison for key, comparison in found.items() if comparison.mismatch}:
            hints = Hints({truth.paths[key]: value for key, value in answer.values.items() if key in truth.paths})
            mismatches = list(map(hints.add_to, wrong.values()))
            worst = largest(comparison.deviation for comparison in wrong.values())
            keys = [key for key, mismatch in zip(wrong, mismatches, strict=True) if mismatch.actual is not None]
            return Finding(Result("mismatch", mismatches=mismatches, largest_error=worst), number, keys)
        passed += [(truth.paths[key], comparison) for key, comparison in found.items()]

    if run.failure and not is_excused(run, truth.cases):
        case = truth.cases[len(run.outputs)]
        reason = f"{case.label.strip()}: {run.reason}" if case.label else run.reason
        return Finding(Result(run.failure, reason, refusals=run.refusals), len(run.outputs))
    comparable = truth.paths.keys() - truth.ignored.keys()
    if not any(comparable - answer.varies for answer in truth.answers):
        why = "the graph is random" if comparable else "no output is worth comparing"
        return Finding(Result("unsupported", f"it ran, but {why}, so its values cannot be compared"))
    is_reference = all(answer.runtime == name for answer in truth.answers)
    worst = largest(comparison.deviation for _, comparison in passed)
    return Finding(Result("match", is_reference=is_reference, largest_error=worst), passed=passed)


def is_excused(run: Run, cases: Sequence[Case]) -> bool:
    """Whether it ended with an error at a call that a runtime may refuse."""
    return run.failure == "error" and cases[len(run.outputs)].may_be_refused


def _without_values(case: Case, answer: Answer) -> Result:
    if answer.nest_problem:
        return Result("mismatch", mismatches=[Mismatch(f"the nest{case.label}", answer.nest_problem)])
    if answer.failure == "error":
        return Result(
            "mismatch",
            mismatches=[Mismatch(f"the call{case.label}", f"returned values where the {answer.runtime} raised")],
        )
    return Result("unsupported", f"it ran, but the {answer.runtime} gave no values to compare with")


def compare_call(truth: GroundTruth, number: int, answer: Answer, actual: Arrays) -> dict[str, Comparison]:
    """By key, in the graph's order. An output whose values cannot be compared is there only if it is wrong."""
    label, random = truth.cases[number].label, truth.random[number]
    paths = {key: path + label for key, path in truth.paths.items() if key not in truth.ignored}
    problems, expected = {}, {}
    for key in paths:
        if key not in actual:
            problems[key] = "is missing"
        elif key in random and key in answer.values:
            cause = random[key]
            problem = type_difference(answer.values[key], actual[key], any_shape=cause.changes_shape)
            if problem or key not in answer.varies:
                problems[key] = (
                    problem or f"is random because of node {describe(cause.node)}, and the right answer is not"
                )
        elif key in truth.approximate and key in answer.values:
            if problem := type_difference(answer.values[key], actual[key]):
                problems[key] = problem
        elif key in answer.values:
            expected[key] = answer.values[key]
    found = compare_all(expected, actual, truth.tolerances[number], paths, truth.noise.of_call(number))
    found |= {key: Comparison(Mismatch(paths[key], problem)) for key, problem in problems.items()}
    unexpected = {
        key: Comparison(Mismatch(repr(key), "is not an output of the graph"))
        for key in actual
        if key not in truth.paths
    }
    return unexpected | {key: found[key] for key in paths if key in found}
