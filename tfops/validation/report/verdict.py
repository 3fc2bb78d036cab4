"""Put the findings together as a report."""

from dataclasses import replace

from tfops.base.errors import explain
from tfops.base.torch_modules import is_torch_module
from tfops.compare.comparison import largest
from tfops.runtimes.protocol import for_parts, keeps_state
from tfops.targets.converted_file import ConvertedFile
from tfops.targets.converter import Converter
from tfops.targets.formats import Format
from tfops.validation.comparing import Outcome, Plan
from tfops.validation.inputs.cases import Examples
from tfops.validation.judging import Finding
from tfops.validation.locate import blame
from tfops.validation.options import Options
from tfops.validation.repeatability import carried_variable
from tfops.validation.report import evidence
from tfops.validation.report.report import Report
from tfops.validation.report.reproduction import Reproduction
from tfops.validation.report.result import FAILURES, Result
from tfops.validation.running import refusals_of, status_of
from tfops.validation.shrinking.choosing import fault_in, fault_of
from tfops.validation.shrinking.fault import Fault


def make_report(plan: Plan, forward: Outcome, backward: Outcome | None) -> Report:
    findings, locate = dict(forward.findings), plan.options.locate
    for runtime in plan.runtimes:
        findings[runtime.name] = blame.with_node(plan, forward, runtime, bisect=locate)
    first_wrong = last_right = None
    # The submodules are looked for in the graph, which says nothing of a file that was made elsewhere or quantised.
    files = {file.name for file in _files(plan) if file.quantize or not file.for_parts}
    wrong = [one for name, one in findings.items() if one.wrong_keys and name not in files]
    unexplained = [one for one in wrong if not (one.result.node or one.result.reason)]
    if unexplained and locate:
        first_wrong, last_right = blame.wrong_submodule(plan, unexplained[0])

    results = {name: finding.result for name, finding in findings.items()}
    not_compared = evidence.not_compared(forward)
    if backward:
        results |= {name: _with_gradients(results.get(name), finding) for name, finding in backward.findings.items()}
        forward_only = [name for name in results if results[name].status == "match" and name not in backward.runs]
        if forward_only:
            not_compared[f"gradients in {', '.join(forward_only)}"] = "only the forward pass was run there"
    session = plan.session.name
    if plan.session not in plan.runtimes and session in results and results[session].is_reference:
        del results[session]

    doubts = []
    if evidence.proves_nothing(plan, forward):
        doubts.append("the generated inputs gave only zeros, NaN or empty tensors; give real inputs (--inputs)")
    forgetful = [one.name for one in plan.runtimes if not keeps_state(one) and results[one.name].status == "match"]
    if forgetful and (variable := carried_variable(plan.graph.frozen)):
        for name in forgetful:  # These calls did not show it, but others would.
            reason = f"the outputs depend on what earlier calls left in {variable.name!r}, and {name} keeps no state"
            results[name] = Result("mismatch", reason, node=variable.name, op=variable.op)
    failed = [runtime for runtime in plan.runtimes if results[runtime.name].status != "match"]
    faults = {runtime.name: fault_in(plan, forward, runtime, results[runtime.name]) for runtime in failed}
    return Report(
        results,
        _reference_name(plan, forward),
        evidence.notes(plan, forward, backward),
        inputs=evidence.inputs_tried(plan.cases),
        not_compared=not_compared,
        not_run=evidence.not_run(forward, backward),
        unchecked_signatures=list(plan.graph.other_signatures),
        repairs=evidence.repairs(plan, forward),
        devices=evidence.devices(plan, forward),
        versions=evidence.versions(plan.runtimes, with_torch=bool(plan.reference and plan.reference.is_torch)),
        first_wrong_submodule=first_wrong,
        last_right_submodule=last_right,
        _doubts=doubts,
        _reproduction=replace(_reproduction(plan, forward, backward), faults=faults),
    )


def report_on_failed_write(name: str, error: Exception, examples: Examples, format: Format, options: Options) -> Report:
    """Why a file could not be written, and at which node if a converter refused it."""
    graph, inputs = examples.graph, examples.cases[0].inputs
    result = Result(status_of(error), explain(error), refusals=refusals_of(error))
    notes = [*examples.notes(options.seed), *graph.notes]
    runtimes, is_from_torch = {}, bool(graph.traced and graph.traced.made_for)
    if isinstance(format, Converter) and result.status != "unavailable":
        runtimes[name] = format.name
        notes += format.remarks(graph, has_run=False).notes
        if result.status == "unsupported":
            converter = replace(format, quantize=None)
            result = blame.with_refused_nodes(result, graph, inputs, converter, search=options.locate)
    faults: dict[str, Fault | str] = {name: "it is no converter's failure"}
    if isinstance(format, Converter):
        reason = result.refusals[0].reason if refusals_of(error) else explain(error)
        faults[name] = fault_of(format, inputs, result, reason, options, has_wrong_arrays=False)
    return Report(
        {name: result},
        "nothing",
        notes,
        required=frozenset({name}),
        repairs=graph.repairs,
        versions=evidence.versions([format], with_torch=is_from_torch or is_torch_module(options.reference)),
        _reproduction=Reproduction(graph, inputs, None, options.as_flags(), runtimes, faults=faults),
    )


def _files(plan: Plan) -> list[ConvertedFile]:
    return [runtime for runtime in plan.runtimes if isinstance(runtime, ConvertedFile)]


def _with_gradients(forward: Result | None, finding: Finding) -> Result:
    backward = finding.result
    if forward is None or (forward.status == "match" and backward.status != "match"):
        return backward
    if forward.status != "match":
        return forward
    return replace(
        forward,
        is_reference=forward.is_reference and backward.is_reference,
        largest_error=largest([forward.largest_error, backward.largest_error]),
    )


def _reference_name(plan: Plan, forward: Outcome) -> str:
    if plan.options.expected is not None:
        return "the expected outputs"
    return "the reference" if plan.reference else forward.truth.answers[0].runtime or "nothing"


def _reproduction(plan: Plan, forward: Outcome, backward: Outcome | None) -> Reproduction:
    """The first call that failed. The command repeats it by itself if the graph has state."""
    calls = [finding.call for finding in forward.findings.values() if finding.result.status in FAILURES]
    number = calls[0] if calls else 0
    answer, not_reproducible = forward.truth.answers[number], None
    if not calls and backward and any(finding.result.status in FAILURES for finding in backward.findings.values()):
        not_reproducible = "gradients"
    elif number and plan.graph.frozen.is_stateful and not (plan.cases[number].is_repeat and answer.runtime):
        not_reproducible = "the calls that came before"
    elif not answer.runtime and any(
        value.dtype != plan.graph.frozen.outputs[key].dtype.as_numpy_dtype for key, value in answer.values.items()
    ):
        not_reproducible = "a difference in dtype"
    if plan.cases[number].is_repeat:
        number, answer = 0, forward.truth.answers[0]
    recorded = answer.values if answer.values and not answer.runtime else None
    # A converter is given its name: the file that `convert` tried is gone by now.
    runtimes = {one.name: for_parts(one).name for one in plan.runtimes}
    runtimes |= {file.name: str(file.path) for file in _files(plan) if not file.for_parts}
    if any(file.quantize for file in _files(plan)):
        not_reproducible = "the quantisation"
    return Reproduction(
        plan.graph, plan.cases[number].inputs, recorded, plan.options.as_flags(), runtimes, not_reproducible
    )
