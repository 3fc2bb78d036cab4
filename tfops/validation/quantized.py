"""Compare a quantised file's outputs with the right answers: by signal-to-noise ratio, over all calls together."""

import math
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array, Arrays, is_inexact
from tfops.compare import snr
from tfops.compare.comparison import Mismatch
from tfops.graph.dataflow import downstream_of, is_float
from tfops.graph.frozen import FrozenGraph
from tfops.graph.nodes import Index, NodeDef, data_inputs
from tfops.validation.groups import Group, groups_of, is_beyond
from tfops.validation.inputs import files
from tfops.validation.inputs.cases import Case
from tfops.validation.judging import Finding, GroundTruth, judge
from tfops.validation.options import Options
from tfops.validation.report.result import Result
from tfops.validation.running import Run

_Row: TypeAlias = tuple[int, slice | EllipsisType]
"""A call's number, and the part of its output that one input has."""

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
        groups = groups_of(calls, truth.cases, file, kind, options.expected is not None)
        if groups and key not in truth.ignored:
            pairs = {n: (truth.answers[n].values[key], run.outputs[n][key]) for n in calls}
            is_classifier = _is_classifier(key, pairs[calls[0]][0], kind, len(keys) == 1)
            verdicts[key] = _Output(truth.paths[key], pairs, truth.cases, kind, is_classifier).judge(groups, needed)

    wrong = {key: one.mismatch for key, one in verdicts.items() if one.mismatch}
    ratios = [one.ratio for one in verdicts.values()]
    result = Result("mismatch" if wrong else "match", None, list(wrong.values()), quantization=quantization, snr=ratios)
    worst_call = next((verdicts[key].call for key in wrong), 0)
    closest = min(verdicts.values(), key=lambda one: (one.spare, one.ratio.decibels), default=None)
    if closest is None or (wrong and closest.spare >= 0):  # It has the ratio, but a value is not finite.
        return Finding(result, worst_call, list(wrong), finding.passed)
    return Finding(result, worst_call, list(wrong), finding.passed, closest.spare, closest.worst_calls)


@dataclass(frozen=True)
class _Verdict:
    """On one output."""

    ratio: snr.SignalToNoise
    mismatch: Mismatch | None
    call: int
    """The one that the mismatch shows."""
    spare: float
    worst_calls: list[int]


class _Output:
    def __init__(
        self, path: str, pairs: Mapping[int, snr.Pair], cases: Sequence[Case], kind: snr.Kind, is_classifier: bool
    ) -> None:
        """`pairs` are by the call's number."""
        self._path, self._pairs, self._cases, self._kind = path, pairs, cases, kind
        self._is_classifier = is_classifier
        self._pools: dict[tuple[int, ...], tuple[list[_Row], snr.Pool]] = {}

    def judge(self, groups: Sequence[Group], needed: float) -> _Verdict:
        """It has the ratio of the first group that fails, or else of the first group."""
        verdicts = [verdict for group in groups if (verdict := self._judge_group(group, needed))]
        shown = next((one for one in verdicts if one.mismatch), verdicts[0])
        closest = min(verdicts, key=lambda one: (one.spare, one.ratio.decibels))
        ratio = replace(shown.ratio, path=self._path)
        verdict = replace(shown, ratio=ratio, spare=closest.spare, worst_calls=closest.worst_calls)
        for number, pair in () if shown.mismatch else self._pairs.items():
            if is_inexact(pair[0]) and (found := snr.finds_infinity(self._path + self._cases[number].label, pair)):
                return replace(verdict, mismatch=found, call=number)
        return verdict

    def _judge_group(self, group: Group, needed: float) -> _Verdict | None:
        """None if it does not apply."""
        rows, pool = self._pool(group.pool)
        judged: list[_Row] = [(number, ...) for number in group.calls]
        if not group.has_outliers:
            typical = [row for row, is_outlier in zip(rows, pool.outliers, strict=True) if not is_outlier]
            judged = [row for row in typical if row[0] in group.calls]
            if len(typical) == len(rows) or not judged:
                return None
            pool = snr.Pool([self._part(row)[0] for row in typical])
        pairs = list(map(self._part, judged))
        ratio, mismatch = snr.measure(self._path + group.label, pairs, needed * group.share, self._kind, pool)
        if self._is_classifier:
            ratio = replace(ratio, equal_labels=snr.share_of_equal_labels(pairs, self._kind))

        are_numbers = self._kind in ("magnitudes", "probabilities")
        noises = [snr.noise_of_rows(pair) if are_numbers else np.zeros(1) for pair in pairs]
        spare = _spare(ratio, snr.margin(np.concatenate(noises)) if group.is_sample else 0.0)
        by_noise = sorted(range(len(pairs)), key=lambda place: -noises[place].mean())
        worst_calls = list(dict.fromkeys(judged[place][0] for place in by_noise))
        if not mismatch:
            return _Verdict(ratio, None, 0, spare, worst_calls)
        call = next(row[0] for row, pair in zip(judged, pairs, strict=True) if pair[1] is mismatch.actual)
        return _Verdict(ratio, replace(mismatch, hint=mismatch.hint or group.hint), call, spare, worst_calls)

    def _pool(self, calls: Sequence[int]) -> tuple[list[_Row], snr.Pool]:
        if (key := tuple(calls)) not in self._pools:
            rows = _distinct_rows({n: (self._cases[n].inputs, self._pairs[n][0]) for n in calls})
            self._pools[key] = rows, snr.Pool([self._part(row)[0] for row in rows])
        return self._pools[key]

    def _part(self, row: _Row) -> snr.Pair:
        (expected, actual), part = self._pairs[row[0]], row[1]
        return expected[part], actual[part]


def _spare(ratio: snr.SignalToNoise, margin: float) -> float:
    of_channels = math.inf if ratio.worst_channel is None else ratio.worst_channel - ratio.needed / 2
    spare = min(ratio.decibels - ratio.needed - margin, of_channels)
    return -math.inf if math.isnan(spare) else spare


def _is_classifier(key: str, values: Array, kind: snr.Kind, is_only_output: bool) -> bool:
    """By its looks: an output of labels, or of a row of scores for each input."""
    has_classes = values.dtype.kind == "f" and values.ndim > 1 and values.shape[-1] > 1
    is_named_so = kind == "probabilities" or "logit" in key
    return kind == "labels" or (has_classes and (is_named_so or (values.ndim == 2 and is_only_output)))


def _distinct_rows(calls: Mapping[int, tuple[Arrays, Array]]) -> list[_Row]:
    """An output for each different input. Where it has a row for each row of an input, those count by themselves."""
    if not calls:
        return []
    batched = [
        key
        for key in next(iter(calls.values()))[0]
        if all(output.ndim and inputs[key].shape[:1] == output.shape[:1] for inputs, output in calls.values())
    ]
    rows: dict[Hashable, _Row] = {}
    for number, (inputs, output) in calls.items():
        shared = tuple(fingerprint(array) for key, array in inputs.items() if key not in batched)
        for row in (slice(n, n + 1) for n in range(len(output))) if batched else [...]:
            rows[shared, *(fingerprint(inputs[key][row]) for key in batched)] = number, row
    return list(rows.values())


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
