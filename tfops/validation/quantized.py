"""Compare a quantised file's outputs with the right answers: by signal-to-noise ratio, over all calls together."""

import re
from collections.abc import Sequence
from dataclasses import replace

import tensorflow as tf

from tfops.graph.nodes import Index, NodeDef, data_inputs
from tfops.graph.program import Program
from tfops.validation import snr
from tfops.validation.cases import Case
from tfops.validation.compare import Mismatch
from tfops.validation.judging import Finding, Standard, judge
from tfops.validation.options import Options
from tfops.validation.result import Result
from tfops.validation.rounding import downstream_of, is_float
from tfops.validation.running import Run

_CHOOSING = re.compile(r"Arg(Max|Min)|Where|Unique.*|.*NonMaxSuppression.*|CTC.*Decoder")
_LAYOUT_OPS = ("Identity", "Reshape", "Transpose", "Squeeze", "ExpandDims", "StopGradient", "EnsureShape")


def judge_quantized(
    name: str, run: Run, standard: Standard, program: Program, quantization: str, options: Options
) -> Finding:
    """An output that no float goes into is still compared exactly, and so are all dtypes and shapes."""
    index = program.flat_index
    floats = [tensor for node in index.nodes.values() for tensor in data_inputs(node) if is_float(index.dtype(tensor))]
    reached = downstream_of(index, floats)
    keys = [key for key, spec in program.outputs.items() if spec.name in reached or is_float(spec.dtype)]
    finding = judge(name, run, replace(standard, approximate=frozenset(keys)))
    if finding.result.status != "match" or finding.result.is_reference:
        return replace(finding, result=replace(finding.result, quantization=quantization))

    needed = snr.MIN_SNR[quantization] if options.min_snr is None else options.min_snr
    ratios, worst_call = [], 0
    wrong: dict[str, Mismatch] = {}
    for key in keys:
        if key in standard.ignored:
            continue
        kind = _kind_of(index, program.outputs[key])
        calls = [n for n, answer in enumerate(standard.answers) if key in answer.values.keys() - answer.varies]
        takes_wide_values = quantization != "int8" and kind == "magnitudes"
        measured = []
        for numbers, share in _groups(calls, standard.cases, takes_wide_values, options.expected is not None):
            pairs = [(standard.answers[n].values[key], run.outputs[n][key]) for n in numbers]
            measured.append(snr.measure(standard.paths[key], pairs, needed * share, kind))
        if not measured:
            continue
        failed = [(ratio, mismatch) for ratio, mismatch in measured if mismatch]
        ratio, mismatch = failed[0] if failed else measured[0]
        ratios.append(ratio)
        if mismatch:
            if not wrong:
                worst_call = next(n for n in calls if run.outputs[n][key] is mismatch.actual)
            wrong[key] = mismatch
    result = Result("mismatch" if wrong else "match", None, list(wrong.values()), quantization=quantization, snr=ratios)
    return Finding(result, worst_call, list(wrong), finding.passed)


def _groups(
    calls: list[int], cases: Sequence[Case], takes_wide_values: bool, is_recorded: bool
) -> list[tuple[list[int], float]]:
    """The groups of calls that must each pass, with the share of the usual ratio that each needs."""
    # The user's own calls must pass by themselves too, or many easy ones that tfops added could outweigh them.
    own = [n for n in calls if not cases[n].is_further]
    scaled = [n for n in calls if cases[n].is_scaled]
    if scaled:  # The other generated values may be far from what the model is meant for.
        own = [n for n in own if is_recorded or not (cases[n].is_first or cases[n].is_repeat)]
        wide = [n for n in calls if not cases[n].is_scaled and takes_wide_values]
        groups = [(scaled, 1.0), (own, 1.0), (wide, 0.5)]
    else:
        groups = [(calls, 1.0)]
        if own != calls:
            groups.append((own, 1.0))
    return [(numbers, share) for numbers, share in groups if numbers]


def _kind_of(index: Index, output: tf.TensorSpec) -> snr.Kind:
    if is_float(output.dtype):
        return "probabilities" if source_of(index, output.name).op in ("Softmax", "Sigmoid") else "magnitudes"
    if output.dtype.is_bool:
        return "flags"
    ops = {node.op for node in index.ancestors([output.name])}
    if any(op.startswith("TopK") for op in ops):
        return "ranking"
    return "labels" if not output.dtype.is_integer or any(map(_CHOOSING.fullmatch, ops)) else "magnitudes"


def source_of(index: Index, tensor: str) -> NodeDef:
    """The node that computes a tensor's values, before any that only change their layout."""
    node = index.producer(tensor)
    while node.op in _LAYOUT_OPS:
        node = index.producer(node.input[0])
    return node
