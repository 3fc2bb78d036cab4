"""Put PyTorch's samples of its ops in files, many to a file, and compare what each runtime alone gives with PyTorch."""

import re
import tempfile
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import tensorflow as tf
import torch

import tfops
from graph_tests.frontend.op_samples import (
    MATCH,
    NOT_CAPTURED,
    REFUSED,
    WRONG,
    Outcome,
    assert_close,
    calls_of,
    entries,
    outcome_of,
)
from graph_tests.shipping.standalone import run_apart
from tfops.core.target import targeting
from tfops.graph.graph import from_trace
from tfops.savedmodel.tracing import trace
from tfops.targets import format_of

FORMATS = {"LiteRT": ".tflite", "ONNX": ".onnx", "OpenVINO": ".xml"}
# The dtype, whether the sizes are known, and how many samples of each entry are tried.
VARIANTS = {
    "float32": (torch.float32, True, 6),
    "float32, unknown sizes": (torch.float32, False, 2),
    "int64": (torch.int64, True, 3),
    "int64, unknown sizes": (torch.int64, False, 1),
}


@dataclass(frozen=True, eq=False)
class Case:
    """Some samples of one entry, captured together. Each list has an item for each sample."""

    model: object
    inputs: list
    expected: list
    summaries: list
    chosen: object
    """The numbers of the samples whose results go into the file."""


def cases_of(name, variant):
    """The entry's captured samples. For those that `from_torch` does not take, an outcome stands in their place."""
    dtype, has_sizes, most = VARIANTS[variant]
    with warnings.catch_warnings(action="ignore"):
        return _captured(calls_of(entries()[name], dtype, most, seed=0), has_sizes)


def _captured(calls, has_sizes):
    if not calls:
        return []

    def together(inputs):
        return [call(tensors) for call, tensors in zip(calls, inputs, strict=True)]

    inputs = [call.tensors for call in calls]
    try:
        model = tfops.from_torch(together, inputs, dynamic=not has_sizes, training=False, check=False)
    except (tfops.ConversionError, tf.errors.OpError) as error:
        if len(calls) > 1:
            return _captured(calls[::2], has_sizes) + _captured(calls[1::2], has_sizes)
        return [outcome_of(error)]
    if not has_sizes:
        inputs = _on_other_sizes(model, calls) or inputs
    return [Case(model, inputs, together(inputs), [call.sample.summary() for call in calls], range(len(calls)))]


def _on_other_sizes(model, calls):
    """Inputs of sizes that the capture never saw, as far as PyTorch and the model take them."""
    inputs = []
    for call in calls:
        inputs.append([grown(x) for x in call.tensors])
        try:
            call(inputs[-1])
        except Exception:
            inputs[-1] = call.tensors
    try:
        model(inputs)
    except (ValueError, tf.errors.OpError):
        return None
    return inputs


def grown(x):
    """One longer on each axis that may be unknown. The last value is repeated, so that sorted ones stay so."""
    for axis, size in enumerate(x.shape):
        if size > 1:
            x = x.index_select(axis, torch.arange(size + 1).clamp(max=size - 1))
    return x


def try_entries(names, variant, apart):
    """An outcome by format and name. The entries share one file, except those that `apart` lists for the format."""
    captures = {name: cases_of(name, variant) for name in names}
    cases = {name: [case for case in found if isinstance(case, Case)] for name, found in captures.items()}
    outcomes = {}
    for format, failing in apart.items():
        shared = [case for name in names if name not in failing for case in cases[name]]
        in_file = {}
        for group in (shared, *(cases[name] for name in failing)):
            in_file |= zip(group, try_in_file(group, FORMATS[format]), strict=True)
        outcomes[format] = {name: worst([in_file.get(case, case) for case in captures[name]]) for name in names}
    return outcomes


def worst(outcomes):
    order = [WRONG, REFUSED, MATCH, NOT_CAPTURED]
    return min(outcomes, key=lambda outcome: order.index(outcome.status), default=Outcome(NOT_CAPTURED))


def try_in_file(cases, suffix):
    """An outcome for each case. If the file fails, the cases that its error names are tried apart, or else halves."""
    if not cases:
        return []
    try:
        results = _results(cases, suffix)
    except Exception as error:
        refusals = getattr(error, "refusals", ())
        if len(cases) == 1 and len(cases[0].chosen) > 1:  # One sample's refusal must not hide another's wrong result.
            return [worst(try_in_file([replace(cases[0], chosen=[one]) for one in cases[0].chosen], suffix))]
        if len(cases) == 1:
            return [Outcome(REFUSED, "; ".join(dict.fromkeys(one.reason for one in refusals)) or str(error))]
        named = {int(number) for number in re.findall(r"case_(\d+)", f"{error} {refusals}")}
        others = [number for number in range(len(cases)) if number not in named]
        parts = [others, *([number] for number in named)] if named else [others[::2], others[1::2]]
        outcomes = {}
        for part in parts:
            outcomes |= zip(part, try_in_file([cases[number] for number in part], suffix), strict=True)
        return [outcomes[number] for number in range(len(cases))]
    return [_judge(number, case, results) for number, case in enumerate(cases)]


def _results(cases, suffix):
    specs, feeds = [], {}
    for number, case in enumerate(cases):
        declared = iter(tf.nest.flatten(case.model.input_signature))
        specs.append([[] for _ in case.inputs])
        for sample, tensors in enumerate(case.inputs):
            for place, x in enumerate(tensors):
                spec, key = next(declared), f"in_{number}_{sample}_{place}"
                specs[-1][sample].append(tf.TensorSpec(spec.shape, spec.dtype, key))
                feeds[key] = x.numpy(force=True)

    def together(inputs, unused):
        results = {}
        for number, case in enumerate(cases):
            with tf.name_scope(f"case_{number}"):
                outputs = case.model(inputs[number])
            for sample in case.chosen:
                results |= {f"out_{number}_{sample}_{place}": y for place, y in enumerate(outputs[sample])}
        return {key: y for key, y in results.items() if y is not None}

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"m{suffix}")
        format = format_of(path)(600, False)
        with targeting(format.target):  # As `convert` does for a module, but without its search for causes.
            traced = trace(together, (specs, tf.TensorSpec([], name="unused")))
        format.write([replace(from_trace(traced), origin=traced)], path, path.name)
        return run_apart(path, feeds | {"unused": np.float32(0)})


def _judge(number, case, results):
    outcomes = [Outcome(MATCH)]
    for sample in case.chosen:
        for place, right in enumerate(case.expected[sample]):
            if right is not None:
                outcomes.append(_compare(results.get(f"out_{number}_{sample}_{place}"), right, case.summaries[sample]))
    return worst(outcomes)


def _compare(found, right, summary):
    if found is None:
        return Outcome(REFUSED, "the file lacks an output")
    found = np.asarray(found)
    if torch.is_tensor(right) and right.is_complex() and found.dtype.kind == "f":
        right = torch.view_as_real(right.resolve_conj())
    try:
        assert_close(found, right)
    except AssertionError as error:
        return Outcome(WRONG, f"{summary}\n{error}")
    return Outcome(MATCH)
