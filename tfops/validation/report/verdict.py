"""Put the findings of a trial together as a report."""

from dataclasses import replace

from tfops.compare.comparison import largest
from tfops.runtimes.protocol import for_parts, keeps_state
from tfops.targets.converted_file import ConvertedFile
from tfops.validation.comparing import Outcome, Trial
from tfops.validation.judging import Finding
from tfops.validation.locate import blame
from tfops.validation.repeatability import carried_variable
from tfops.validation.report import evidence
from tfops.validation.report.report import Report
from tfops.validation.report.reproduction import Replay
from tfops.validation.report.result import FAILURES, Result


def make_report(trial: Trial, forward: Outcome, backward: Outcome | None) -> Report:
    findings, locate = dict(forward.findings), trial.options.locate
    for runtime in trial.runtimes:
        findings[runtime.name] = blame.with_node(trial, forward, runtime, bisect=locate)
    first_wrong = last_right = None
    # The submodules are looked for in the graph, which says nothing of a file that was made elsewhere or quantised.
    files = {file.name for file in _files(trial) if file.quantize or not file.for_parts}
    unexplained = [one for name, one in findings.items() if one.wrong_keys and not (one.result.node or name in files)]
    if unexplained and locate:
        first_wrong, last_right = blame.wrong_submodule(trial, unexplained[0])

    results = {name: finding.result for name, finding in findings.items()}
    not_compared = evidence.not_compared(forward)
    if backward:
        results |= {name: _with_gradients(results.get(name), finding) for name, finding in backward.findings.items()}
        forward_only = [name for name in results if results[name].status == "match" and name not in backward.runs]
        if forward_only:
            not_compared[f"gradients in {', '.join(forward_only)}"] = "only the forward pass was run there"
    session = trial.session.name
    if trial.session not in trial.runtimes and session in results and results[session].is_reference:
        del results[session]

    doubts = []
    if evidence.proves_nothing(trial, forward):
        doubts.append("the generated inputs gave only zeros, NaN or empty tensors; give real inputs (--inputs)")
    forgetful = [one.name for one in trial.runtimes if not keeps_state(one) and results[one.name].status == "match"]
    if forgetful and (variable := carried_variable(trial.graph.program)):
        for name in forgetful:  # These calls did not show it, but others would.
            reason = f"the outputs depend on what earlier calls left in {variable.name!r}, and {name} keeps no state"
            results[name] = Result("mismatch", reason, node=variable.name, op=variable.op)
    return Report(
        results,
        _reference_name(trial, forward),
        evidence.notes(trial, forward, backward),
        inputs=evidence.inputs_tried(trial.cases),
        not_compared=not_compared,
        not_run=evidence.not_run(forward, backward),
        unchecked_signatures=list(trial.graph.other_signatures),
        repairs=evidence.repairs(trial, forward),
        versions=evidence.versions(trial),
        first_wrong_submodule=first_wrong,
        last_right_submodule=last_right,
        _doubts=doubts,
        _replay=_replay(trial, forward, backward),
    )


def _files(trial: Trial) -> list[ConvertedFile]:
    return [runtime for runtime in trial.runtimes if isinstance(runtime, ConvertedFile)]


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


def _reference_name(trial: Trial, forward: Outcome) -> str:
    if trial.options.expected is not None:
        return "the expected outputs"
    return "the reference" if trial.reference else forward.standard.answers[0].runtime or "nothing"


def _replay(trial: Trial, forward: Outcome, backward: Outcome | None) -> Replay:
    """The first call that failed. The command repeats it by itself if the graph has state."""
    calls = [finding.call for finding in forward.findings.values() if finding.result.status in FAILURES]
    number = calls[0] if calls else 0
    answer, not_replayable = forward.standard.answers[number], None
    if not calls and backward and any(finding.result.status in FAILURES for finding in backward.findings.values()):
        not_replayable = "gradients"
    elif number and trial.graph.program.is_stateful and not (trial.cases[number].is_repeat and answer.runtime):
        not_replayable = "the calls that came before"
    elif not answer.runtime and any(
        value.dtype != trial.graph.program.outputs[key].dtype.as_numpy_dtype for key, value in answer.values.items()
    ):
        not_replayable = "a difference in dtype"
    if trial.cases[number].is_repeat:
        number, answer = 0, forward.standard.answers[0]
    recorded = answer.values if answer.values and not answer.runtime else None
    # A converter is given its name: the file that `convert` tried is gone by now.
    runtimes = {one.name: for_parts(one).name for one in trial.runtimes}
    runtimes |= {file.name: str(file.path) for file in _files(trial) if not file.for_parts}
    if any(file.quantize for file in _files(trial)):
        not_replayable = "the quantisation"
    return Replay(trial.graph, trial.cases[number].inputs, recorded, trial.options.as_flags(), runtimes, not_replayable)
