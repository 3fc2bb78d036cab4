"""Which failures of a validation can be shrunk, and why the others cannot."""

from dataclasses import replace

from tfops.base.arrays import Arrays
from tfops.runtimes.protocol import Runtime, can_be_bisected, for_parts
from tfops.targets import CONVERTERS
from tfops.targets.converted_file import ConvertedFile
from tfops.targets.converter import Converter
from tfops.validation.comparing import Outcome, Plan
from tfops.validation.locate.blame import agrees_with_session
from tfops.validation.options import Options
from tfops.validation.report import evidence
from tfops.validation.report.result import Result
from tfops.validation.shrinking.fault import Fault

_GRAPH_IS_WRONG = "the graph itself differs from the right answer or fails, so no runtime is at fault"


def fault_in(plan: Plan, forward: Outcome, runtime: Runtime, result: Result) -> Fault | str:
    """The fault behind a result that is no match, or the reason why it cannot be shrunk."""
    finding, run = forward.findings[runtime.name], forward.runs[runtime.name]
    if finding.result.status == "match":
        return "it lies in the gradients or in state that is kept between calls, and only a forward pass is shrunk"
    if result.snr:
        return "a quantised file is judged by the signal that the whole graph keeps, which no part of it can show"
    if runtime == plan.session or (finding.wrong_keys and agrees_with_session(plan, forward, runtime)):
        return _GRAPH_IS_WRONG
    if result.status not in ("mismatch", run.failure):
        return "it ran, but there was nothing to compare"
    inputs, reason = plan.cases[finding.call].inputs, "" if result.status == "mismatch" else run.reason
    reason = result.refusals[0].reason if run.refusals and result.refusals else reason
    return fault_of(runtime, inputs, result, reason, plan.options, has_wrong_arrays=bool(finding.wrong_keys))


def fault_of(
    runtime: Runtime, inputs: Arrays, result: Result, reason: str, options: Options, *, has_wrong_arrays: bool
) -> Fault | str:
    if result.status == "unavailable":
        return "the runtime is not installed"
    if result.status == "timeout":
        return "each trial would wait for the timeout"
    if options.is_for_device and getattr(runtime, "file_type", None) and runtime.file_type.device:  # type: ignore[attr-defined]
        return "a device is given the whole graph only, and the report names the ops at fault"
    meaning = "Either the graph itself is at fault, or the fault needs earlier calls or the model's own files"
    stand_in = for_parts(runtime)
    if isinstance(stand_in, ConvertedFile):
        stand_in = next(kind for kind in CONVERTERS if kind.file_type is stand_in.file_type)(options.timeout)
        meaning = "This file was made elsewhere and cannot be cut, and tfops's own conversion does not have its fault"
    elif isinstance(stand_in, Converter) and (stand_in.opset or getattr(runtime, "quantize", None)):
        stand_in = type(stand_in)(options.timeout)
        meaning = "The fault needs the quantisation or the opset, and parts of a graph are converted without those"
    if not can_be_bisected(stand_in):
        return "this runtime cannot be given a part of the graph"
    options = replace(options, reference=None, expected=None)  # The session is the reference.
    versions = evidence.versions([stand_in], with_torch=False)
    return Fault(stand_in, inputs, result.status, result.node, reason, has_wrong_arrays, options, versions, meaning)
