"""Compare a quantised file's outputs with the right answers: by signal-to-noise ratio, over all calls together."""

import functools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array, Arrays, is_inexact
from tfops.compare import snr
from tfops.compare.comparison import Mismatch
from tfops.graph.dataflow import downstream_of, is_float
from tfops.graph.frozen import FrozenGraph
from tfops.graph.nodes import Index, NodeDef, data_inputs
from tfops.targets.open_file import CALIBRATED_KINDS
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

    needed = file.min_snr if options.min_snr is None else options.min_snr
    judged_calls = [n for n in range(len(run.outputs)) if not (file.computes_in_float16 and is_beyond(truth.cases[n]))]
    verdicts: dict[str, _Verdict] = {}
    for key in keys:
        calls = [n for n in judged_calls if key in truth.answers[n].values.keys() - truth.answers[n].varies]
        kind = _kind_of(index, frozen.outputs[key])
        groups = _groups(calls, truth.cases, file, kind, options.expected is not None)
        if groups and key not in truth.ignored:
            pairs = {n: (truth.answers[n].values[key], run.outputs[n][key]) for n in calls}
            verdicts[key] = _judge_output(key, pairs, groups, truth, needed, kind, is_only_one=len(keys) == 1)

    wrong = {key: one.mismatch for key, one in verdicts.items() if one.mismatch}
    ratios = [one.ratio for one in verdicts.values()]
    result = Result("mismatch" if wrong else "match", None, list(wrong.values()), quantization=quantization, snr=ratios)
    worst_call = next((n for key in wrong for n in judged_calls if run.outputs[n].get(key) is wrong[key].actual), 0)
    closest = min(verdicts.values(), key=lambda one: (one.spare, one.ratio.decibels), default=None)
    if closest is None or (wrong and closest.spare >= 0):  # It has the ratio, but a value is not finite.
        return Finding(result, worst_call, list(wrong), finding.passed)
    return Finding(result, worst_call, list(wrong), finding.passed, closest.spare, closest.worst_calls)


@dataclass(frozen=True)
class _Verdict:
    """On one output."""

    ratio: snr.SignalToNoise
    mismatch: Mismatch | None
    spare: float
    worst_calls: list[int]


def _judge_output(
    key: str,
    pairs: Mapping[int, snr.Pair],
    groups: Sequence["_Group"],
    truth: GroundTruth,
    needed: float,
    kind: snr.Kind,
    *,
    is_only_one: bool,
) -> _Verdict:
    """It has the ratio of the first group that fails, or else of the first group."""
    path, are_numbers = truth.paths[key], kind in ("magnitudes", "probabilities")
    noises = {n: snr.noise_of_rows(pair) if are_numbers else np.zeros(1) for n, pair in pairs.items()}

    @functools.cache
    def pool_of(*calls: int) -> snr.Pool:
        return snr.Pool(_samples([(truth.cases[n].inputs, pairs[n][0]) for n in calls]))

    verdicts = []
    for group in groups:
        judged = [pairs[n] for n in group.calls]
        ratio, mismatch = snr.measure(path + group.label, judged, needed * group.share, kind, pool_of(*group.pool))
        mismatch = mismatch and replace(mismatch, hint=mismatch.hint or group.hint)
        margin = snr.margin(np.concatenate([noises[n] for n in group.calls])) if group.is_sample else 0.0
        noisiest = sorted(group.calls, key=lambda n: -noises[n].mean())
        verdicts.append(_Verdict(ratio, mismatch, _spare(ratio, margin), noisiest))
    shown = next((one for one in verdicts if one.mismatch), verdicts[0])
    closest = min(verdicts, key=lambda one: (one.spare, one.ratio.decibels))

    first, mismatch = [pairs[n] for n in groups[0].calls], shown.mismatch
    labels = snr.share_of_equal_labels(first, kind) if _is_classifier(key, first[0][0], kind, is_only_one) else None
    if not mismatch and is_inexact(first[0][0]):
        found = (snr.finds_infinity(path + truth.cases[n].label, pair) for n, pair in pairs.items())
        mismatch = next(filter(None, found), None)
    return replace(closest, ratio=replace(shown.ratio, path=path, equal_labels=labels), mismatch=mismatch)


def _spare(ratio: snr.SignalToNoise, margin: float) -> float:
    of_channels = math.inf if ratio.worst_channel is None else ratio.worst_channel - ratio.needed / 2
    spare = min(ratio.decibels - ratio.needed - margin, of_channels)
    return -math.inf if math.isnan(spare) else spare


def _is_classifier(key: str, values: Array, kind: snr.Kind, is_only_output: bool) -> bool:
    """By its looks: an output of labels, or of a row of scores for each input."""
    has_classes = values.dtype.kind == "f" and values.ndim > 1 and values.shape[-1] > 1
    is_named_so = kind == "probabilities" or "logit" in key
    return kind == "labels" or (has_classes and (is_named_so or (values.ndim == 2 and is_only_output)))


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
    hint: str | None = None
    is_sample: bool = False
    """Whether it stands for the inputs that the file will get."""


def _groups(
    calls: list[int], cases: Sequence[Case], file: files.Approximation, kind: snr.Kind, is_recorded: bool
) -> list[_Group]:
    is_calibrated = file.quantization in CALIBRATED_KINDS
    usual = pool = [n for n in calls if not cases[n].is_unusual]
    # The user's own calls must pass by themselves too, or many easy ones that tfops added could outweigh them.
    own = [n for n in calls if not cases[n].is_extra]
    if scaled := [n for n in calls if cases[n].is_scaled]:  # Other generated values may be far from the model's own.
        usual, own = scaled, [n for n in own if is_recorded or not (cases[n].is_first or cases[n].is_repeat)]
        pool = own if is_calibrated else [*usual, *own]  # A calibrated file is made for what varies in real data.
    # Where the file clips the input, a signal among other inputs says nothing.
    clipped = [n for n in own if files.clipped_inputs(file, cases[n].inputs)]
    held_out = [n for n in calls if cases[n].is_held_out]
    groups = [_Group(sample, pool, is_sample=True) for sample in (held_out, usual)]
    groups += [_Group(own, pool), _Group(clipped, clipped)]
    groups.append(_Group([n for n in usual if cases[n].is_resized], pool, 0.5, " at other sizes"))
    if is_calibrated and kind == "magnitudes":
        # The examples may have had no padding. Only the first set has the usual kind, which is on the right.
        padded = [n for n in calls if cases[n].is_padded][:1]
        groups.append(_Group(padded, pool, 0.5, " with padding", hint="give padded examples in the calibration too"))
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
        shared = tuple(fingerprint(array) for key, array in inputs.items() if key not in batched)
        for row in (slice(n, n + 1) for n in range(len(output))) if batched else [...]:
            samples[shared, *(fingerprint(inputs[key][row]) for key in batched)] = output[row]
    return list(samples.values())


def fingerprint(array: Array) -> int:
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
