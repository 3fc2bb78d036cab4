"""What a report says beside the verdict: what was tried, what was not, and what to make of it."""

import contextlib
import importlib.metadata
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfops.base import torch_modules
from tfops.base.arrays import Array, is_inexact, widened
from tfops.base.text import some
from tfops.compare.snr import FEWEST_INPUTS
from tfops.graph.dataflow import downstream_of
from tfops.graph.effects import state_writer
from tfops.graph.nodes import describe
from tfops.runtimes.protocol import RemarkingRuntime, Remarks, for_parts
from tfops.targets.converter import Converter
from tfops.validation.comparing import Outcome, Plan
from tfops.validation.groups import is_beyond
from tfops.validation.inputs.cases import Case
from tfops.validation.inputs.files import approximations
from tfops.validation.judging import is_excused
from tfops.validation.report.training_mode import batch_statistics

_NAMES_SHOWN = 3


def inputs_tried(cases: Iterable[Case]) -> list[dict[str, Any]]:
    return [{"name": case.name, "arrays": {key: _summary(x) for key, x in case.inputs.items()}} for case in cases]


def _summary(array: Array) -> dict[str, Any]:
    """The shape, and the range of the finite values."""
    summary: dict[str, Any] = {"shape": list(array.shape), "min": None, "max": None}
    if array.dtype.kind in "Oc":
        return summary
    values = array.astype(np.uint8) if array.dtype == bool else array
    if is_inexact(array):
        values = widened(array)[np.isfinite(widened(array))]
    if values.size:
        summary |= {"min": values.min().item(), "max": values.max().item()}
    return summary


def versions(runtimes: Iterable[object], *, with_torch: bool) -> dict[str, str]:
    found = {"tensorflow": tf.__version__, "keras": keras.__version__}
    packages = ["tfops-graph", *(name for runtime in runtimes for name in getattr(runtime, "packages", ()))]
    if with_torch:
        packages.append("torch")
    for package in packages:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    return found


def repairs(plan: Plan, forward: Outcome) -> list[str]:
    of_runtimes = _remarks(plan, forward).values()
    return [*plan.graph.repairs, *(repair for remarks in of_runtimes for repair in remarks.repairs)]


def devices(plan: Plan, forward: Outcome) -> dict[str, Mapping[str, Any]]:
    return {name: remarks.device for name, remarks in _remarks(plan, forward).items() if remarks.device}


def _remarks(plan: Plan, forward: Outcome) -> dict[str, Remarks]:
    found = {}
    for runtime in plan.runtimes:
        run = forward.runs[runtime.name]
        if isinstance(runtime, RemarkingRuntime) and run.failure != "unavailable":
            found[runtime.name] = runtime.remarks(plan.graph, has_run=bool(run.outputs))
    return found


def not_run(forward: Outcome, backward: Outcome | None) -> dict[str, str]:
    """The runtimes that declined the graph, one of its calls or its gradients."""
    runs = [*forward.runs.items(), *(backward.runs.items() if backward else ())]
    return {name: str(run.failure) for name, run in runs if run.failure in ("unsupported", "unavailable")}


def not_compared(forward: Outcome) -> dict[str, str]:
    """Why the values of an output were not compared, by its name."""
    truth = forward.truth
    reasons = dict(truth.ignored)
    for case, answer, random in zip(truth.cases, truth.answers, truth.random, strict=True):
        for key in random:
            if key in answer.varies:
                reasons.setdefault(key, f"it is random{case.label}, so only its dtype and shape were")
    return {truth.paths[key]: reason for key, reason in reasons.items()}


def blank_outputs(forward: Outcome) -> dict[str, str]:
    """The keys of the outputs that were only ever zeros, NaN or empty, and which of those."""
    truth, found = forward.truth, {}
    for key in truth.paths:
        arrays = [answer.values[key] for answer in truth.answers if key in answer.values]
        if arrays and key not in truth.ignored and all(map(blankness, arrays)):
            found[key] = " or ".join(dict.fromkeys(map(blankness, arrays)))
    return found


def blankness(array: Array) -> str:
    if not array.size:
        return "empty"
    if array.dtype == object:
        return ""
    is_nan = array != array
    if np.any((array != 0) & ~is_nan):
        return ""
    if is_nan.all():
        return "all NaN"
    return "zeros and NaN" if is_nan.any() else "all zeros"


def proves_nothing(plan: Plan, forward: Outcome) -> bool:
    """Whether every compared output that depends on a generated input was blank."""
    if not plan.generated:
        return False
    frozen, truth = plan.graph.frozen, forward.truth
    compared = frozen.outputs.keys() - {*truth.ignored, *truth.answers[0].varies}
    reached = downstream_of(frozen.flat_index, [frozen.inputs[key].name for key in plan.generated])
    dependent = {key for key in compared if frozen.outputs[key].name in reached} or compared
    return bool(dependent) and dependent <= blank_outputs(forward).keys()


def notes(plan: Plan, forward: Outcome, backward: Outcome | None) -> list[str]:
    found = [
        *_on_the_graph(plan, forward),
        *_on_the_outputs(forward),
        *_on_the_noise(forward),
        *_on_quantized(forward),
        *_on_float16(plan, forward),
    ]
    if plan.options.gradients:
        found += _on_the_gradients(backward)
    return found


def _on_the_graph(plan: Plan, forward: Outcome) -> Iterator[str]:
    graph, truth = plan.graph, forward.truth
    index = graph.frozen.flat_index
    yield from graph.notes
    causes: dict[str, list[str]] = {}
    for key, cause in {key: cause for random in truth.random for key, cause in random.items()}.items():
        causes.setdefault(describe(cause.node), []).append(truth.paths[key])
    for node, paths in causes.items():
        yield f"{_subject(paths)} random because of node {node}; if that is a dropout, export with training=False"
    if norm := batch_statistics(index):
        yield (
            f"node {describe(norm)} takes statistics over the batch, as batch norm does in training mode; "
            "for inference, export with training=False"
        )
    if writer := state_writer(index, index.nodes):
        yield (
            f"the graph is stateful because of node {describe(writer)}; "
            f"each runtime started from the same state and was called {len(plan.cases)} times"
        )
    for remarks in _remarks(plan, forward).values():
        yield from remarks.notes
    for name, run in forward.runs.items():
        if is_excused(run, plan.cases):
            yield f"{name} fails{plan.cases[len(run.outputs)].label}: {run.reason:.160}"
    blamed = [name for name, finding in forward.findings.items() if finding.wrong_keys and plan.options.locate]
    searched = [one.name for one in plan.runtimes if isinstance(for_parts(one), Converter) and one.name in blamed]
    if searched and graph.is_from_saved_model:
        yield f"for {', '.join(searched)}, the wrong node was searched for in new exports of parts of the graph"
    if graph.has_initial_values:
        yield "the graph has no checkpoint, so its variables and tables hold their initial values"
    if plan.reference and plan.reference.is_torch and torch_modules.is_training(plan.reference.function):
        yield "the reference is in training mode, and was run so; for inference, call its eval() first"


def _on_the_outputs(forward: Outcome) -> Iterator[str]:
    blanks: dict[str, list[str]] = {}
    for key, how in blank_outputs(forward).items():
        blanks.setdefault(how, []).append(forward.truth.paths[key])
    for how, paths in blanks.items():
        yield f"{_subject(paths)} {how} for these inputs, so a match says little"


def _on_the_noise(outcome: Outcome) -> Iterator[str]:
    loose: dict[str, None] = {}
    for name, finding in outcome.findings.items():
        flipped = [(path, comparison.flips) for path, comparison in finding.passed if comparison.flips]
        if flipped:
            paths = some(list(dict(flipped)), _NAMES_SHOWN)
            count = sum(flips for _, flips in flipped)
            yield f"in {name}, {count} of the values of {paths} differ, but only at near-ties that rounding can flip"
        loose |= {path: None for path, comparison in finding.passed if comparison.is_loose}
    if loose:
        yield f"{_subject(list(loose))} no larger than the graph's rounding noise, so a match says little"


def _on_quantized(forward: Outcome) -> Iterator[str]:
    for name, finding in forward.findings.items():
        count = max(
            (ratio.inputs for ratio in finding.result.snr if math.isfinite(ratio.needed)), default=FEWEST_INPUTS
        )
        if count < FEWEST_INPUTS:
            yield (
                f"too few inputs to judge {name} well: it takes {FEWEST_INPUTS} different ones to tell an offset from "
                f"signal, and there were {count}; give a larger batch, or more examples in `dynamic`"
            )


def _on_float16(plan: Plan, forward: Outcome) -> Iterator[str]:
    beyond = [case.name for case in plan.cases if is_beyond(case)]
    for name, approximation in approximations(plan.graph, plan.runtimes).items():
        if beyond and approximation.computes_in_float16 and forward.findings[name].result.snr:
            yield f"the floats of {name} were not judged on what is too large for float16: {some(beyond, _NAMES_SHOWN)}"


def _on_the_gradients(backward: Outcome | None) -> Iterator[str]:
    if backward is None:
        yield "there are no gradients to compare: that takes a floating input and a floating output"
        return
    answers = backward.truth.answers
    if answers and all(answer.runtime for answer in answers):
        yield f"gradients were compared with {answers[0].runtime}'s; only a PyTorch reference has its own"
    for key, how in blank_outputs(backward).items():
        if how != "empty":
            yield f"no gradient reaches input {key!r}" if how == "all zeros" else f"the gradient of {key!r} is {how}"
    yield from _on_the_noise(backward)


def _subject(paths: list[str]) -> str:
    return f"{some(paths, _NAMES_SHOWN)} {'is' if len(paths) == 1 else 'are'}"
