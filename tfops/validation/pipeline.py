"""The steps from a subject to a report, which `validate` and `convert` share."""

import contextlib
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfops.base.calls import Call, Calls
from tfops.compare.comparison import Mismatch, is_close
from tfops.graph import Graph
from tfops.runtimes.protocol import Runner, Runtime
from tfops.runtimes.session import Session
from tfops.savedmodel.tracing import Traced, argument_names, with_constants_marked
from tfops.validation.comparing import Outcome, Plan, check_gradients, check_outputs, with_new_run
from tfops.validation.inputs import files
from tfops.validation.inputs.cases import Case, Examples, example_cases, unusable
from tfops.validation.inputs.schedule import all_cases
from tfops.validation.options import Options
from tfops.validation.reference import Reference
from tfops.validation.repeatability import rewinding
from tfops.validation.report.report import Report
from tfops.validation.report.verdict import make_report
from tfops.validation.subject import Subject, as_graph


def marked(subject: Subject, calls: Calls) -> Calls:
    """The calls as the subject's trace takes them: all in the form of the first, with their constants marked."""
    if calls.others:
        parameters = argument_names(subject, len(calls.first.args)) if callable(subject) else []
        calls = calls.map(functools.partial(Call.in_form_of, other=calls.first, parameters=parameters))
    return calls.map(functools.partial(with_constants_marked, subject))


def read_graph(subject: Subject, calls: Calls, options: Options) -> Graph:
    return as_graph(subject, calls, options.allow_unsafe, options.tags, options.signature, options.expected)


def complete_calls(
    graph: Graph,
    calls: Calls,
    runtimes: Collection[Runtime],
    options: Options,
    rng: np.random.Generator,
    *,
    may_round: bool = True,
    may_run: bool = True,
) -> Examples:
    """The calls with an array for every input, and the graph as it takes them.

    Without `may_run`, generated inputs get the first guess of their sizes, untried.
    """
    return example_cases(
        graph,
        calls,
        Session(options.timeout) if may_run else None,
        rng,
        options.reference,
        may_round=may_round,
        fixes_sizes=options.is_for_device,
        fixed_shapes=lambda graph: files.fixed_shapes(graph, runtimes),
    )


@dataclass(frozen=True)
class Examination:
    """The outputs have been compared. The inputs and the right answers can serve for another file."""

    plan: Plan
    forward: Outcome
    notes: Sequence[str]

    def with_runtime(self, runtime: Runtime) -> "Examination":
        """In the place of the one with its name."""
        plan = replace(self.plan, runtimes=[runtime if one.name == runtime.name else one for one in self.plan.runtimes])
        return replace(self, plan=plan, forward=with_new_run(plan, self.forward, runtime))

    def with_mismatch(self, name: str, mismatch: Mismatch) -> "Examination":
        """One that was found in another way."""
        old = self.forward.findings[name]
        finding = replace(old, result=replace(old.result, status="mismatch", mismatches=[mismatch]))
        return replace(self, forward=replace(self.forward, findings={**self.forward.findings, name: finding}))

    def matches_closely(self, name: str) -> bool:
        """Whether that runtime is so near the reference on every set that no wrong op can hide in the graph's noise."""
        answers, run = self.forward.truth.answers, self.forward.runs[name]
        if self.forward.findings[name].result.status != "match" or not any(case.is_extra for case in self.plan.cases):
            return False
        for answer, actual in zip(answers, run.outputs, strict=False):
            if answer.runtime or answer.varies:
                return False
            if not all(key in actual and is_close(x, actual[key]) for key, x in answer.values.items()):
                return False
        return True

    @contextlib.contextmanager
    def original(self) -> Iterator[Runner]:
        """Runs what the runtimes are compared with. Its state is afterwards as it was."""
        reference, graph = self.plan.reference, self.plan.graph
        with reference.preserved() if reference else rewinding(graph):
            yield reference.outputs if reference else self.plan.session.load(graph)

    def report(self, rng: np.random.Generator) -> Report:
        """This compares the gradients, and looks for what is at fault."""
        plan, wanted = self.plan, self.plan.options.expect_ops
        report = make_report(plan, self.forward, check_gradients(plan, self.forward, rng))
        op_types = plan.graph.op_types
        missing_ops = [op for op in ([wanted] if isinstance(wanted, str) else wanted) if op not in op_types]
        return replace(report, notes=[*self.notes, *report.notes], missing_ops=missing_ops)


def examine(
    examples: Examples, runtimes: Mapping[str, Runtime], options: Options, *, like_examples: bool = False
) -> Examination:
    """`like_examples` adds sets of inputs that are made from the given ones."""
    graph, session, chosen = examples.graph, Session(options.timeout), list(runtimes.values())
    reference = None if options.reference is None else Reference(options.reference, graph)
    cases, skipped = all_cases(examples, session, reference, options, like_examples=like_examples)
    if options.is_for_device:
        cases = [case for case in cases if not case.is_extra or files.fits_int32(case.inputs)]
    scaled, on_ranges = files.cases_for_quantized(examples, cases, chosen, np.random.default_rng([options.seed, 2]))
    plan = Plan(graph, [*cases, *scaled], session, chosen, reference, examples.generated, options)

    forward = check_outputs(plan)
    of_session = forward.runs.get(session.name)
    needs_no_input = not (graph.inputs or isinstance(graph.origin, Traced))
    if (
        of_session
        and of_session.failure == "error"
        and not of_session.outputs
        and (examples.generated or needs_no_input)
    ):
        raise unusable(examples.generated_shapes, of_session.reason)
    on_sizes = _on_sizes(graph, cases) if like_examples else ()
    return Examination(plan, forward, [*examples.notes(options.seed), *skipped, *on_sizes, *on_ranges])


def _on_sizes(graph: Graph, cases: Sequence[Case]) -> Iterator[str]:
    shapes = [spec.shape for spec in graph.inputs.values()]
    if all(shape.is_fully_defined() for shape in shapes):
        if any(shape.rank for shape in shapes):
            yield "every size is fixed, so call the file only with these shapes; `dynamic` frees sizes"
    elif all(case.inputs[key].shape == x.shape for case in cases for key, x in cases[0].inputs.items()):
        yield "the graph took no other sizes that tfops tried, so the file was proved at one; give more in `dynamic`"
