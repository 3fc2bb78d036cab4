"""Which calls the runtimes get: the user's, a repeat for a graph with state, and further sets."""

import contextlib
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array
from tfops.base.errors import UnsupportedError, explain
from tfops.base.progress import showing
from tfops.graph import Graph
from tfops.runtimes.protocol import Runtime
from tfops.validation.inputs.cases import Case, Given, unusable
from tfops.validation.inputs.domain import Domain
from tfops.validation.inputs.extra import FurtherSets
from tfops.validation.inputs.from_examples import SetsFromExamples
from tfops.validation.options import Options
from tfops.validation.reference import NestMismatchError, Reference
from tfops.validation.running import run_forward


def all_cases(
    given: Given, session: Runtime, reference: Reference | None, options: Options, *, like_examples: bool
) -> tuple[list[Case], list[str]]:
    """Every call that the runtimes are to get, and notes on what was left out."""
    program, cases = given.graph.program, list(given.cases)
    notes: list[str] = []
    if program.is_stateful:
        cases.append(Case(f"call {len(cases) + 1}", cases[0].inputs, is_repeat=True))
    if given.generated or options.extremes or (like_examples and cases[0].inputs):
        cases, notes = _with_further(given, cases, session, reference, options, like_examples=like_examples)
    if program.is_stateful:
        # An iterator may run out. That is no fault of a graph that the user meant to call only once.
        run = run_forward(session, Graph(program), [case.inputs for case in cases])
        if run.failure == "error" and len(run.outputs) >= len(given.cases):
            notes.append(
                f"the calls ended before {cases[len(run.outputs)].name}: the session raised: {run.reason:.160}"
            )
            cases = cases[: len(run.outputs)]
    return cases, notes


def _with_further(
    given: Given,
    cases: list[Case],
    session: Runtime,
    reference: Reference | None,
    options: Options,
    *,
    like_examples: bool,
) -> tuple[list[Case], list[str]]:
    program = given.graph.program
    # A reference with state of its own must get only the calls that the runtimes get.
    consulted = None if program.is_stateful else reference
    with showing("generating inputs"), consulted.preserved() if consulted else contextlib.nullcontext():
        try:
            domain = Domain(program, cases[0].inputs, session, consulted.outputs if consulted else None)
        except NestMismatchError:
            return cases, []
        except (tf.errors.OpError, UnsupportedError, TimeoutError) as error:
            if given.generated and isinstance(error, tf.errors.OpError):
                raise unusable(given.generated_shapes, explain(error)) from error
            return cases, ["no further inputs were generated, because the session cannot run the first"]
        rng = np.random.default_rng([options.seed, 1])
        further = FurtherSets(given, domain, rng)
        with contextlib.suppress(TimeoutError):  # What was found until then is kept.
            if given.generated:
                further.add_generated()
            if options.extremes:
                further.add_extremes()
            if like_examples:
                SetsFromExamples(given, further, domain, rng).add_all()

    notes = []
    if further.skipped:
        names, reason = ", ".join(further.skipped), next(iter(further.skipped.values()))
        notes.append(f"skipped as outside the graph's domain: {names} ({reason:.160})")
    if (
        domain.first_is_degenerate
        and further.cases
        and given.generated
        and len(cases) == 1
        and options.expected is None
    ):
        return further.cases, [*notes, "set 1 was skipped: an output is empty or NaN there, and not in the other sets"]
    cases = [replace(cases[0], answer=domain.answer_for(cases[0].inputs)), *cases[1:], *further.cases]
    masks = [key for key in given.generated if further.usages[key].is_mask]
    is_meaningful = [all(_is_binary(case.inputs[key]) for key in masks) for case in cases]
    if reference and any(is_meaningful) and not all(is_meaningful):
        cases = [replace(case, asks_reference=flag) for case, flag in zip(cases, is_meaningful, strict=True)]
        notes.append(f"{masks[0]} is taken for a mask, so only the sets where it is 0 or 1 were held to the reference")
    return cases, notes


def _is_binary(array: Array) -> bool:
    return bool(np.all((array == 0) | (array == 1)))
