"""Join the first three steps, for the outputs and then for the gradients: get the right answers, run, compare."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfops.base import structure
from tfops.base.arrays import Arrays, has_nan_or_overflow, is_inexact
from tfops.base.progress import showing
from tfops.compare.tolerance import Tolerance, for_wider_inputs, magnitudes_of
from tfops.graph import Graph
from tfops.graph.dataflow import is_float
from tfops.graph.frozen import FrozenGraph
from tfops.graph.graph import layouts
from tfops.graph.nodes import short_name
from tfops.noise.meter import NoiseMeter
from tfops.noise.rounding import Tolerances
from tfops.runtimes.gradients import gradient_graph
from tfops.runtimes.protocol import DifferentiatingRuntime, Runtime, can_be_stopped
from tfops.synthetic.values import distinct_floats
from tfops.validation.answers import Answer, recorded_answer, reference_answers, runtime_answer
from tfops.validation.inputs import files
from tfops.validation.inputs.cases import Case
from tfops.validation.judging import Finding, GroundTruth, judge
from tfops.validation.options import Options
from tfops.validation.quantized import judge_quantized
from tfops.validation.reference import Reference
from tfops.validation.repeatability import Randomness, meaningless_outputs, random_outputs
from tfops.validation.running import Run, run_backward, run_forward

_NOT_STARTED = Run([], "timeout", "not started: the session timed out, and this runtime could not be stopped")


@dataclass(frozen=True)
class Plan:
    """What is to be checked, and against what."""

    graph: Graph
    cases: Sequence[Case]
    session: Runtime
    runtimes: Sequence[Runtime]
    reference: Reference | None
    generated: Collection[str]
    """The keys of the inputs that were generated."""
    options: Options

    @functools.cached_property
    def tolerances(self) -> Tolerances:
        index, options = self.graph.frozen.flat_index, self.options
        return Tolerances(index, options.rtol, options.atol, recorded=options.expected is not None)


@dataclass(frozen=True)
class Outcome:
    """The results of the forward or the backward pass. The mappings are keyed by the runtime's name."""

    truth: GroundTruth
    runs: Mapping[str, Run]
    findings: Mapping[str, Finding]


def check_outputs(plan: Plan) -> Outcome:
    graph, cases = plan.graph, plan.cases
    calls = [case.inputs for case in cases]
    random = random_outputs(graph.frozen, calls, plan.session)
    answers: list[Answer | None] = [None] * len(cases)
    ignored = meaningless_outputs(graph.frozen)
    if plan.reference:
        with showing("running the reference"):
            answers = reference_answers(plan.reference, cases, random)
    elif plan.options.expected is not None:
        answers[0] = recorded_answer(graph, plan.options.expected)
        ignored |= _inputs_among_outputs(graph)

    runs = _run_each(plan.session, plan.runtimes, answers, lambda runtime: run_forward(runtime, graph, calls))
    tensors = {key: spec.name for key, spec in graph.outputs.items()}
    right = _completed(answers, runs, random)
    truth = GroundTruth(
        cases,
        right,
        _by_case(plan, cases, right, lambda tolerances: {key: tolerances.of(name) for key, name in tensors.items()}),
        random,
        {key: structure.format_path("output", at) for at, key in structure.leaves(layouts(graph)[1]).items()},
        ignored,
        NoiseMeter(lambda: graph.frozen, calls, plan.session),
    )
    return Outcome(truth, runs, {name: _judge(plan, name, run, truth) for name, run in runs.items()})


def with_new_run(plan: Plan, forward: Outcome, runtime: Runtime) -> Outcome:
    """For one of the plan's runtimes, in the place of the one that had its name."""
    run = run_forward(runtime, plan.graph, [case.inputs for case in plan.cases])
    finding = _judge(plan, runtime.name, run, forward.truth)
    return Outcome(forward.truth, {**forward.runs, runtime.name: run}, {**forward.findings, runtime.name: finding})


def judge_again(plan: Plan, forward: Outcome, name: str, calls: Sequence[tuple[int, Arrays, Arrays]]) -> Finding:
    """Some of the plan's calls from another state. Each is its number, the right outputs and the runtime's."""
    before, numbers = forward.truth, [call[0] for call in calls]
    cases = [plan.cases[number] for number in numbers]
    truth = replace(
        before,
        cases=cases,
        answers=[Answer(right, varies=frozenset(before.random[number])) for number, right, _ in calls],
        tolerances=[before.tolerances[number] for number in numbers],
        random=[before.random[number] for number in numbers],
        noise=NoiseMeter(lambda: plan.graph.frozen, [case.inputs for case in cases], plan.session),
    )
    return _judge(plan, name, Run([call[2] for call in calls]), truth)


def _judge(plan: Plan, name: str, run: Run, truth: GroundTruth) -> Finding:
    approximate = files.approximations(plan.graph, plan.runtimes) if plan.options.judges_by_snr else {}
    if name in approximate:
        return judge_quantized(name, run, truth, plan.graph.frozen, approximate[name], plan.options)
    return judge(name, run, truth)


def check_gradients(plan: Plan, forward: Outcome, rng: np.random.Generator) -> Outcome | None:
    """Compare the gradients of the runtimes whose outputs match. None if there are none, or none are wanted."""
    if not plan.options.gradients:
        return None
    graph, before = plan.graph, forward.truth
    sources = {key: spec.name for key, spec in graph.inputs.items() if is_float(spec.dtype)}
    targets = {key: spec.name for key, spec in graph.outputs.items() if is_float(spec.dtype)}
    if not sources or not targets.keys() - before.ignored.keys() - before.random[0].keys():
        return None
    runtimes = [
        runtime
        for runtime in plan.runtimes
        if isinstance(runtime, DifferentiatingRuntime) and forward.findings[runtime.name].result.status == "match"
    ]
    numbers = _calls_with_gradients(before) if runtimes else []
    cases = [plan.cases[number] for number in numbers]
    calls = [(plan.cases[number].inputs, _weights(graph, before, number, rng)) for number in numbers]
    answers: list[Answer | None] = [None] * len(cases)
    if plan.reference and plan.reference.is_torch:
        with showing("running the reference's gradients"), plan.reference.preserved():
            found = [plan.reference.gradients(*call) for call in calls]
        answers = [Answer(values) if case.asks_reference else None for case, values in zip(cases, found, strict=True)]

    def tolerances_by_key(tolerances: Tolerances) -> dict[str, Tolerance]:
        return dict(zip(sources, tolerances.of_gradients(list(sources.values()), list(targets.values())), strict=True))

    runs = _run_each(plan.session, runtimes, answers, lambda runtime: run_backward(runtime, graph, calls))
    none_random: list[dict[str, Randomness]] = [{} for _ in cases]
    right = _completed(answers, runs, none_random)
    truth = GroundTruth(
        cases,
        right,
        _by_case(plan, cases, right, tolerances_by_key),
        none_random,
        {key: f"gradient of {key}" for key in sources},
        {},
        _gradient_noise(graph, calls, plan.session),
    )
    return Outcome(truth, runs, {name: judge(name, run, truth) for name, run in runs.items()})


def _calls_with_gradients(forward: GroundTruth) -> list[int]:
    """An extra set is left out if an output is NaN, since the slope there means nothing."""
    return [
        number
        for number, (case, answer) in enumerate(zip(forward.cases, forward.answers, strict=True))
        if case.checks_gradients and not (case.is_extra and any(map(has_nan_or_overflow, answer.values.values())))
    ]


def _run_each(
    session: Runtime, runtimes: Sequence[Runtime], answers: Sequence[Answer | None], run: Callable[[Runtime], Run]
) -> dict[str, Run]:
    """The session goes first. It also runs unasked if an answer is missing."""
    runs = {}
    if session in runtimes or None in answers:
        runs[session.name] = run(session)
    hangs = any(first.failure == "timeout" for first in runs.values())
    for runtime in runtimes:
        if runtime.name not in runs:
            runs[runtime.name] = _NOT_STARTED if hangs and not can_be_stopped(runtime) else run(runtime)
    return runs


def _completed(
    answers: Sequence[Answer | None], runs: Mapping[str, Run], random: Sequence[Mapping[str, Randomness]]
) -> list[Answer]:
    """The session gives the missing answers. Only if it declines the graph itself does the next runtime."""
    name = next((name for name, run in runs.items() if not run.was_declined), next(iter(runs), ""))
    return [answer or runtime_answer(name, runs[name], number, random[number]) for number, answer in enumerate(answers)]


def _by_case(
    plan: Plan,
    cases: Sequence[Case],
    answers: Sequence[Answer],
    by_key: Callable[[Tolerances], dict[str, Tolerance]],
) -> list[Mapping[str, Tolerance]]:
    usual = by_key(plan.tolerances)
    if not any(case.is_extra for case in cases):
        return [usual] * len(cases)
    is_fixed = plan.options.has_fixed_tolerances
    defaults = by_key(Tolerances(plan.graph.frozen.flat_index, None, None)) if is_fixed else usual

    def for_extra(case: Case) -> dict[str, Tolerance]:
        width = max([1.0, *(magnitudes_of(x).max(initial=0) for x in case.inputs.values() if is_inexact(x))])
        first = answers[0].values
        return {key: for_wider_inputs(usual[key], defaults[key], float(width), first.get(key)) for key in usual}

    return [for_extra(case) if case.is_extra else usual for case in cases]


def _inputs_among_outputs(graph: Graph) -> dict[str, str]:
    """Recorded arrays select outputs by name, so a file of inputs selects the placeholders themselves."""
    placeholders = {spec.name for spec in graph.inputs.values()}
    return {
        key: "it is an input, and would be compared with itself"
        for key, spec in graph.outputs.items()
        if spec.name in placeholders and short_name(key) == short_name(spec.name)
    }


def _weights(graph: Graph, forward: GroundTruth, number: int, rng: np.random.Generator) -> Arrays:
    """A distinct weight for each output element, since equal ones would hide a gradient sent to the wrong place."""
    weights = {}
    for key, spec in graph.outputs.items():
        if is_float(spec.dtype):
            output = forward.answers[number].values[key]
            values = distinct_floats(output.size, spec.dtype, rng)
            if key in forward.random[number] or key in forward.ignored:
                values[:] = 0
            weights[key] = values.astype(output.dtype).reshape(output.shape)
    return weights


def _gradient_noise(graph: Graph, calls: Sequence[tuple[Arrays, Arrays]], session: Runtime) -> NoiseMeter:
    """The backward graph takes the inputs and then the weights, so both go by their position."""

    def by_position(items: Iterable[Any]) -> dict[str, Any]:
        return {str(position): item for position, item in enumerate(items)}

    def make_graph() -> FrozenGraph:
        frozen = gradient_graph(graph).frozen
        return replace(frozen, inputs=by_position(frozen.inputs.values()))

    feeds = [by_position([*(inputs[key] for key in graph.inputs), *weights.values()]) for inputs, weights in calls]
    return NoiseMeter(make_graph, feeds, session)
