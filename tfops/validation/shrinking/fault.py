"""What went wrong in one runtime, and whether another graph goes wrong in the same way."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from tfops.base.arrays import Arrays
from tfops.graph import Graph
from tfops.runtimes.protocol import Runtime
from tfops.runtimes.session import Session
from tfops.validation.comparing import Outcome, Plan, check_outputs
from tfops.validation.inputs.cases import Case
from tfops.validation.options import Options
from tfops.validation.report.result import Status


@dataclass(frozen=True)
class Fault:
    runtime: Runtime
    """It takes any graph, so for a converted file it is the converter."""
    inputs: Arrays
    status: Status
    node: str | None
    reason: str
    """The runtime's own words, if it raised."""
    has_wrong_arrays: bool
    options: Options
    versions: Mapping[str, str]
    if_not_seen: str
    """What it means if the runtime gets the graph right when it is given it again."""

    def seen_in(self, graph: Graph, inputs: Arrays) -> Outcome | None:
        """The outcome of `validate` in a session and in the runtime, if it shows this fault and not some other."""
        session, name = Session(self.options.timeout), self.runtime.name
        cases = [Case("given", inputs, is_first=True)]
        if graph.frozen.is_stateful:
            cases.append(Case("call 2", inputs, is_repeat=True))
        outcome = check_outputs(Plan(graph, cases, session, [session, self.runtime], None, (), self.options))
        finding, run = outcome.findings[name], outcome.runs[name]
        if run.failure == "timeout":
            raise TimeoutError(run.reason)
        if outcome.runs[session.name].failure or finding.result.status != self.status:
            return None
        is_same = bool(finding.wrong_keys) == self.has_wrong_arrays and _words(self.reason) <= _words(run.reason)
        return outcome if is_same else None


def _words(reason: str) -> set[str]:
    """Without names, paths and numbers, which change with the graph."""
    unquoted = re.sub(r"""'[^' ]*'|"[^" ]*\"""", "", reason)
    return {word for word in re.findall(r"[\w/]+", unquoted) if re.fullmatch(r"[A-Za-z]+(\dD|V\d)?", word)}
