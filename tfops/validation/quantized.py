"""Compare a quantised file's outputs with the right answers: by signal-to-noise ratio, over all calls together."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import tensorflow as tf

from tfops.base.arrays import Array, Arrays
from tfops.compare import snr
from tfops.compare.comparison import Mismatch
from tfops.graph.dataflow import downstream_of, is_float
from tfops.graph.frozen import FrozenGraph
from tfops.graph.nodes import Index, NodeDef, data_inputs
from tfops.validation.inputs import files
from tfops.validation.inputs.cases import Case
from tfops.validation.judging import Finding, GroundTruth, judge
from tfops.validation.options import Options
from tfops.validation.report.result import Result
from tfops.validation.running import Run

_CHOOSING = re.compile(r"Arg(Max|Min)|Where|Unique.*|.*NonMaxSuppression.*|CTC.*Decoder")
_REARRANGING_OPS = ("Identity", "Reshape", "Transpose", "Squeeze", "ExpandDims", "StopGradient", "EnsureShape")


def judge_quantized(
    name: str, run: Run, truth: GroundTruth, frozen: FrozenGraph, file: files.Approximation, options: Options
) -> Finding:
    """An output that no float goes into is still compared exactly, and so are all dtypes and shapes."""
    index, quantization = frozen.flat_index, file.quantization
    floats = [tensor for node in index.nodes.values() for tensor in data_inputs(node) if is_float(index.dtype(tensor))]
    reached = downstream_of(index, floats)
    keys = [key for key, spec in frozen.outputs.items() if spec.name in reached or is_float(spec.dtype)]
    finding = judge(name, run, replace(truth, approximate=frozenset(keys)))
    if finding.result.status != "match" or finding.result.is_reference:
        return replace(finding, result=replace(finding.result, quantization=quantization))

    needed = snr.MIN_SNR[quantization] if options.min_snr is None else options.min_snr
    judged_calls = [n for n in range(len(run.outputs)) if not (file.computes_in_float16 and is_beyond(truth.cases[n]))]
    ratios, worst_call = [], 0
    wrong: dict[str, Mismatch] = {}
    for key in keys:
        if key in truth.ignored:
            continue
        kind = _kind_of(index, frozen.outputs[key])
        calls = [n for n in judged_calls if key in truth.answers[n].values.keys() - truth.answers[n].varies]
        pairs = {n: (truth.answers[n].values[key], run.outputs[n][key]) for n in calls}
        measured = []
        for group in _groups(calls, truth.cases, file, kind, options.expected is not None):
            samples = _samples([(truth.cases[n].inputs, pairs[n][0]) for n in group.pool])
            judged = [pairs[n] for n in group.calls]
            measured.append(snr.measure(truth.paths[key] + group.label, judged, needed * group.share, kind, samples))
        if not measured:
            continue
        failed = [(ratio, mismatch) for ratio, mismatch in measured if mismatch]
        ratio, mismatch = failed[0] if failed else measured[0]
        ratios.append(replace(ratio, path=truth.paths[key]))
        if not mismatch and is_float(frozen.outputs[key].dtype):
            found = (snr.finds_infinity(truth.paths[key] + truth.cases[n].label, pairs[n]) for n in calls)
            mismatch = next(filter(None, found), None)
        if mismatch:
            if not wrong:
                worst_call = next(n for n in calls if run.outputs[n][key] is mismatch.actual)
            wrong[key] = mismatch
    result = Result("mismatch" if wrong else "match", None, list(wrong.values()), quantization=quantization, snr=ratios)
    return Finding(result, worst_call, list(wrong), finding.passed)


def is_beyond(case: Case) -> bool:
    """Whether tfops has made it of numbers that float16 cannot hold, or not to the last digit that counts."""
    return case.is_wide or case.is_extreme


@dataclass(frozen=True)
class _Group:
    """Calls that must pass together."""

    calls: list[int]
    pool: list[int]
    """The calls among which the signal is measured."""
    share: float = 1.0
    """Of the usual ratio, how much is needed."""
    label: str = ""


def _groups(
    calls: list[int], cases: Sequence[Case], file: files.Approximation, kind: snr.Kind, is_recorded: bool
) -> list[_Group]:
    is_calibrated = file.quantization == "int8"
    usual = pool = [n for n in calls if not cases[n].is_unusual]
    # The user's own calls must pass by themselves too, or many easy ones that tfops added could outweigh them.
    own = [n for n in calls if not cases[n].is_extra]
    if scaled := [n for n in calls if cases[n].is_scaled]:  # Other generated values may be far from the model's own.
        usual, own = scaled, [n for n in own if is_recorded or not (cases[n].is_first or cases[n].is_repeat)]
        pool = own if is_calibrated else [*usual, *own]  # A calibrated file is made for what varies in real data.
    # Where the file clips the input, a signal among other inputs says nothing.
    clipped = [n for n in own if files.clipped_inputs(file, cases[n].inputs)]
    groups = [_Group(usual, pool), _Group(own, pool), _Group(clipped, clipped)]
    groups.append(_Group([n for n in usual if cases[n].is_resized], pool, 0.5, " at other sizes"))
    if not is_calibrated and kind == "magnitudes":
        made_up = [n for n in calls if n not in usual and n not in own]
        groups.append(_Group(made_up, calls, 0.5, " with made-up inputs"))
        if file.computes_in_float16:  # Padding is no less usual than the example, and it is where masks overflow.
            groups += [_Group([n], calls, label=cases[n].label) for n in made_up if cases[n].is_padded]
    return [group for group in groups if group.calls]


def _samples(calls: Sequence[tuple[Arrays, Array]]) -> list[Array]:
    """An output for each different input. Where it has a row for each row of an input, those count by themselves."""
    if not calls:
        return []
    batched = [
        key
        for key in calls[0][0]
        if all(output.ndim and inputs[key].shape[:1] == output.shape[:1] for inputs, output in calls)
    ]
    samples = {}
    for inputs, output in calls:
        shared = tuple(_fingerprint(array) for key, array in inputs.items() if key not in batched)
        for row in (slice(n, n + 1) for n in range(len(output))) if batched else [...]:
            samples[shared, *(_fingerprint(inputs[key][row]) for key in batched)] = output[row]
    return list(samples.values())


def _fingerprint(array: Array) -> int:
    return hash(tuple(array.flat) if array.dtype == object else array.tobytes())


def _kind_of(index: Index, output: tf.TensorSpec) -> snr.Kind:
    if is_float(output.dtype):
        return "probabilities" if source_of(index, output.name).op in ("Softmax", "Sigmoid") else "magnitudes"
    if output.dtype.is_bool:
        return "labels"
    ops = {node.op for node in index.ancestors([output.name])}
    if any(op.startswith("TopK") for op in ops):
        return "ranking"
    return "labels" if not output.dtype.is_integer or any(map(_CHOOSING.fullmatch, ops)) else "magnitudes"


def source_of(index: Index, tensor: str) -> NodeDef:
    """The node that computes a tensor's values, before any that only rearrange them."""
    node = index.producer(tensor)
    while node.op in _REARRANGING_OPS:
        node = index.producer(node.input[0])
    return node
