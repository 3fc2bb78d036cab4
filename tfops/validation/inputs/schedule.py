"""Which calls the runtimes get: the user's, a repeat for a graph with state, and extra sets."""

import contextlib
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array
from tfops.base.errors import UnsupportedError, explain
from tfops.base.progress import showing
from tfops.graph import Graph
from tfops.runtimes.protocol import Runtime
from tfops.validation.inputs.cases import Case, Examples, unusable
from tfops.validation.inputs.domain import Domain
from tfops.validation.inputs.extra import ExtraCases
from tfops.validation.inputs.from_examples import CasesFromExamples
from tfops.validation.options import Options
from tfops.validation.reference import NestMismatchError, Reference
from tfops.validation.running import run_forward


def all_cases(
    examples: Examples, session: Runtime, reference: Reference | None, options: Options, *, like_examples: bool
) -> tuple[list[Case], list[str]]:
    """Every call that the runtimes are to get, and notes on what was left out."""
    frozen, cases = examples.graph.frozen, list(examples.cases)
    notes: list[str] = []
    if frozen.is_stateful:
        cases.append(Case(f"call {len(cases) + 1}", cases[0].inputs, is_repeat=True))
    if examples.generated or options.extremes or (like_examples and cases[0].inputs):
        cases, notes = _with_extra(examples, cases, session, reference, options, like_examples=like_examples)
    if frozen.is_stateful:
        # An iterator may run out. That is no fault of a graph that the user meant to call only once.
        run = run_forward(session, Graph(frozen), [case.inputs for case in cases])
        if run.failure == "error" and len(run.outputs) >= len(examples.cases):
            notes.append(
                f"the calls ended before {cases[len(run.outputs)].name}: the session raised: {run.reason:.160}"
            )
            cases = cases[: len(run.outputs)]
    return cases, notes


def _with_extra(
    examples: Examples,
    cases: list[Case],
    session: Runtime,
    reference: Reference | None,
    options: Options,
    *,
    like_examples: bool,
) -> tuple[list[Case], list[str]]:
    frozen = examples.graph.frozen
    # A reference with state of its own must get only the calls that the runtimes get.
    consulted = None if frozen.is_stateful else reference
    with showing("generating inputs"), consulted.preserved() if consulted else contextlib.nullcontext():
        try:
            domain = Domain(frozen, cases[0].inputs, session, consulted.outputs if consulted else None)
        except NestMismatchError:
            return cases, []
        except (tf.errors.OpError, UnsupportedError, TimeoutError) as error:
            if examples.generated and isinstance(error, tf.errors.OpError):
                raise unusable(examples.generated_shapes, explain(error)) from error
            return cases, ["no further inputs were generated, because the session cannot run the first"]
        rng = np.random.default_rng([options.seed, 1])
        extra = ExtraCases(examples, domain, rng)
        with contextlib.suppress(TimeoutError):  # What was found until then is kept.
            if examples.generated:
                extra.add_generated()
            if options.extremes:
                extra.add_extremes()
            if like_examples:
                CasesFromExamples(examples, extra, domain, rng).add_all()

    notes = []
    if extra.skipped:
        names, reason = ", ".join(extra.skipped), next(iter(extra.skipped.values()))
        notes.append(f"skipped as outside the graph's domain: {names} ({reason:.160})")
    if (
        domain.first_is_degenerate
        and extra.cases
        and examples.generated
        and len(cases) == 1
        and options.expected is None
    ):
        return extra.cases, [*notes, "set 1 was skipped: an output is empty or NaN there, and not in the other sets"]
    cases = [replace(cases[0], answer=domain.answer_for(cases[0].inputs)), *cases[1:], *extra.cases]
    masks = [key for key in examples.generated if extra.usages[key].is_mask]
    is_meaningful = [all(_is_binary(case.inputs[key]) for key in masks) for case in cases]
    if reference and any(is_meaningful) and not all(is_meaningful):
        cases = [replace(case, asks_reference=flag) for case, flag in zip(cases, is_meaningful, strict=True)]
        notes.append(f"{masks[0]} is taken for a mask, so only the sets where it is 0 or 1 were held to the reference")
    return cases, notes


def _is_binary(array: Array) -> bool:
    return bool(np.all((array == 0) | (array == 1)))
