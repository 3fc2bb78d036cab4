"""Put the findings of a trial together as a report."""

from collections.abc import Sequence
from dataclasses import replace

from tfops.validation import blame, evidence
from tfops.validation.compare import largest
from tfops.validation.judging import Finding
from tfops.validation.replay import Replay
from tfops.validation.report import Report
from tfops.validation.result import FAILURES, Result
from tfops.validation.trial import Outcome, Trial


def make_report(
    trial: Trial,
    forward: Outcome,
    backward: Outcome | None,
    *,
    notes: Sequence[str],
    generated: Sequence[str],
    missing_ops: Sequence[str],
    required: frozenset[str],
    not_asked_for: Sequence[str],
    replay_options: Sequence[str],
    wants_gradients: bool,
    locate: bool,
) -> Report:
    findings = dict(forward.findings)
    for runtime in trial.runtimes:
        findings[runtime.name] = blame.with_node(trial, forward, runtime, bisect=locate)
    unexplained = [finding for finding in findings.values() if finding.wrong_keys and not finding.result.node]
    first_wrong, last_right = blame.wrong_submodule(trial, unexplained[0]) if unexplained and locate else (None, None)

    results = {name: finding.result for name, finding in findings.items()}
    for name, finding in backward.findings.items() if backward else ():
        results[name] = _with_gradients(results.get(name), finding)
    session = trial.session.name
    if trial.session not in trial.runtimes and session in results and results[session].is_reference:
        del results[session]
    not_run = {
        name: result.status for name, result in results.items() if result.status in ("unsupported", "unavailable")
    }
    not_run = {name: status for name, status in not_run.items() if _failed(name, forward, backward)}

    notes = [*notes, *evidence.on_the_graph(trial, forward), *evidence.on_the_outputs(forward)]
    notes += evidence.on_the_noise(forward)
    not_compared = evidence.not_compared(forward)
    if wants_gradients:
        notes += evidence.on_the_gradients(backward)
    if backward and (
        without := [name for name, r in results.items() if r.status == "match" and name not in backward.runs]
    ):
        not_compared[f"gradients in {', '.join(without)}"] = "only the forward pass runs there"
    doubts = []
    if evidence.proves_nothing(trial, forward, generated):
        doubts.append("the generated inputs gave only zeros, NaN or empty tensors; give real inputs (--inputs)")
    return Report(
        results,
        _reference_name(trial, forward),
        notes,
        missing_ops,
        required,
        inputs=evidence.inputs_tried(trial.cases),
        not_compared=not_compared,
        not_run={**not_run, **dict.fromkeys(not_asked_for, "not asked for")},
        unchecked_signatures=list(trial.graph.other_signatures),
        repairs=list(trial.graph.repairs),
        versions=evidence.versions(trial),
        first_wrong_submodule=first_wrong,
        last_right_submodule=last_right,
        _doubts=doubts,
        _replay=_replay(trial, forward, replay_options),
    )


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


def _failed(name: str, forward: Outcome, backward: Outcome | None) -> bool:
    return any(name in outcome.runs and outcome.runs[name].failure for outcome in (forward, backward) if outcome)


def _reference_name(trial: Trial, forward: Outcome) -> str:
    if trial.expected is not None:
        return "the expected outputs"
    return "the reference" if trial.reference else forward.standard.answers[0].runtime or "nothing"


def _replay(trial: Trial, forward: Outcome, options: Sequence[str]) -> Replay:
    """The first call that failed. The command repeats it by itself if the graph has state."""
    calls = [finding.call for finding in forward.findings.values() if finding.result.status in FAILURES]
    number = calls[0] if calls and not trial.cases[calls[0]].is_repeat else 0
    answer = forward.standard.answers[number]
    recorded = answer.values if answer.values and not answer.runtime else None
    return Replay(trial.graph, trial.cases[number].inputs, recorded, options)
