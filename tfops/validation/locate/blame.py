"""Step four: say where it went wrong. A runtime's fault lies at a node, and a port's fault at a submodule."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Arrays, is_inexact
from tfops.base.errors import CrashError, Refusal, UnsupportedError, summary
from tfops.base.progress import showing
from tfops.compare import snr
from tfops.compare.tolerance import SHORTEST_CHANNEL
from tfops.graph import Graph
from tfops.graph.effects import state_writer
from tfops.graph.graph import graph_for_target, provenance_of, submodule_of
from tfops.graph.nodes import NodeDef
from tfops.noise.rounding import Tolerances
from tfops.runtimes.protocol import Runtime, can_be_bisected, for_parts, keeps_state, target_of
from tfops.targets.converted_file import OUTPUT, ConvertedFile, PairedFile
from tfops.targets.converter import Converter
from tfops.validation.answers import Answer
from tfops.validation.comparing import Outcome, Plan
from tfops.validation.inputs import files
from tfops.validation.judging import Finding, compare_call
from tfops.validation.locate import bisection, collapse, overflow, submodules
from tfops.validation.locate.submodule_calls import submodule_calls
from tfops.validation.quantized import source_of
from tfops.validation.refusals import listing
from tfops.validation.report.result import Result

# In decibels. Inside a file the offsets count as signal, so more is asked than of an output.
_SOUND_TENSOR = 12.0
_SOUND_IN_FLOAT32 = 50.0
_FAILED_SEARCH = (tf.errors.OpError, UnsupportedError, CrashError, RuntimeError, TimeoutError)
"""After one of these, the verdict stands without a node."""


def with_node(plan: Plan, outcome: Outcome, runtime: Runtime, *, bisect: bool) -> Finding:
    """The runtime's finding, with the node at fault where one can be named."""
    finding, run = outcome.findings[runtime.name], outcome.runs[runtime.name]
    result, inputs = finding.result, plan.cases[finding.call].inputs
    if finding.wrong_keys and (file := _file_in_float16(plan.graph, runtime)):
        return _in_float16(plan, outcome, runtime, file) if bisect else finding
    if result.snr:
        return _at_collapse(plan, outcome, runtime) if bisect and finding.wrong_keys else finding
    bisect = bisect and can_be_bisected(runtime)
    if result.status == run.failure == "unsupported":
        return replace(finding, result=with_refused_nodes(result, plan.graph, inputs, runtime, search=bisect))
    if not finding.wrong_keys or runtime == plan.session or agrees_with_session(plan, outcome, runtime):
        return finding
    index = plan.graph.frozen.flat_index
    if finding.call and (writer := state_writer(index, index.nodes)):
        # A part of the graph would start from the first state again, so bisection cannot repeat a later call.
        if keeps_state(runtime):
            return finding
        reason = f"the graph is stateful, and {runtime.name} does not keep state from one call to the next"
        return replace(finding, result=_at(replace(result, reason=reason), plan.graph, writer))
    if not bisect:
        return finding
    with showing(f"looking for the first node that goes wrong in {runtime.name}"):
        graph = as_given(plan.graph, runtime)
        tolerances = Tolerances(graph.frozen.flat_index, plan.options.rtol, plan.options.atol)
        output = graph.outputs[finding.wrong_keys[0]].name
        node = bisection.first_wrong_node(graph.frozen, output, inputs, for_parts(runtime), plan.session, tolerances)
    return replace(finding, result=_at(result, graph, node))


def with_refused_nodes(result: Result, graph: Graph, inputs: Arrays, runtime: Runtime, *, search: bool) -> Result:
    """Without `search` nothing more is converted, so it has only the nodes that the runtime named."""
    runtime, reason = for_parts(runtime), result.reason or ""
    if not (search or result.refusals):
        return result
    with showing(f"looking for the nodes that {runtime.name} does not support"):
        graph = as_given(graph, runtime)
        result = replace(result, refusals=[_at_output(refusal, graph) for refusal in result.refusals])
        refusals = listing.listed(result, graph, runtime, search=search) if isinstance(runtime, Converter) else []
        is_placed = any(refusal.node for refusal in refusals)
        if search and not is_placed and (node := bisection.unsupported_node(graph.frozen, reason, inputs, runtime)):
            refusals = [Refusal(re.sub(r" \(node '[^']*'\)", "", reason), node.name, node.op)]
            result = replace(result, refusals=())
    if not refusals:
        return result
    refusals = [_with_provenance(refusal, graph) for refusal in refusals]
    # What stands around the refusals, such as the name of the inputs, is kept.
    return _with_refusals(result, refusals, reason.replace(summary(result.refusals) or reason, summary(refusals)))


def _at_output(refusal: Refusal, graph: Graph) -> Refusal:
    if not (refusal.node and refusal.node.startswith(OUTPUT)):
        return refusal
    output = graph.frozen.outputs[refusal.node.removeprefix(OUTPUT)]
    return replace(refusal, node=source_of(graph.frozen.flat_index, output.name).name)


def _with_provenance(refusal: Refusal, graph: Graph) -> Refusal:
    if not (refusal.node and (made_for := provenance_of(graph, refusal.node))):
        return refusal
    return replace(refusal, torch_op=made_for.op, submodule=made_for.submodule or None, source=made_for.source or None)


def as_given(graph: Graph, runtime: Runtime) -> Graph:
    """The graph that the runtime was given, which may have other nodes than the one that it was compared with."""
    try:
        return graph_for_target(graph, target_of(for_parts(runtime)))
    except Exception:  # The runtime met that error too, and its row in the report has it.
        return graph


def _file_in_float16(graph: Graph, runtime: Runtime) -> PairedFile | None:
    """Its file, if that is a float file which a GPU has run."""
    file = runtime.file_for(graph) if isinstance(runtime, Converter) else runtime
    opened = file.peek(graph) if isinstance(file, ConvertedFile) and file.file_type.precision else None
    return opened if opened and opened.quantization in (None, "float16") else None


def _in_float16(plan: Plan, outcome: Outcome, runtime: Runtime, file: PairedFile) -> Finding:
    """The finding with the ops that overflow, or else those that the GPU gets wrong."""
    finding, graph = outcome.findings[runtime.name], as_given(plan.graph, runtime)
    inputs, key = plan.cases[finding.call].inputs, finding.wrong_keys[0]

    def is_right(outputs: Arrays) -> bool:
        right = outcome.truth.answers[finding.call].values[key]
        if right.shape != outputs[key].shape or not is_inexact(right):
            return np.array_equal(right, outputs[key])
        return not snr.measure(key, [(right, outputs[key])], _SOUND_IN_FLOAT32)[1]

    with showing(f"looking for what goes wrong in float16 in {runtime.name}"):
        try:
            if not is_right(plan.session.load(Graph(graph.frozen))(inputs)):
                return finding  # It is the graph itself that differs from the reference.
            found = file.overflows(inputs)
            if not found and is_right(file.run(inputs, float32=True)):
                return replace(finding, result=replace(finding.result, reason=_on_rounding(graph)))
            found = [_at_output(refusal, graph) for refusal in found or file.miscomputed(inputs)]
            found = [_with_provenance(one, graph) for one in overflow.placed(found, graph.frozen, inputs, plan.session)]
        except _FAILED_SEARCH:
            return finding
    return replace(finding, result=_with_refusals(finding.result, found, summary(found))) if found else finding


def _on_rounding(graph: Graph) -> str:
    reason = "no value overflows, and in float32 the GPU is right, so float16 is too coarse for this model"
    if any(op.startswith(("TopK", "ArgM")) for op in graph.op_types):
        reason += ", whose topk or argmax may choose otherwise among near-ties"
    return f"{reason}; `min_snr` sets the demand"


def _with_refusals(result: Result, refusals: Sequence[Refusal], reason: str) -> Result:
    first = refusals[0]
    return replace(result, reason=reason, refusals=refusals, node=first.node, op=first.op, submodule=first.submodule)


def _at_collapse(plan: Plan, outcome: Outcome, runtime: Runtime) -> Finding:
    """A quantised file's finding, with the first tensor at which the signal-to-noise ratio collapses."""
    finding, graph = outcome.findings[runtime.name], as_given(plan.graph, runtime)
    frozen = graph.frozen
    key, inputs = finding.wrong_keys[0], plan.cases[finding.call].inputs
    ratio = next(ratio for ratio in finding.result.snr if ratio.path == outcome.truth.paths[key])
    output = outcome.runs[runtime.name].outputs[finding.call][key]
    if not is_inexact(output):
        return finding
    needed = max(ratio.needed, _SOUND_TENSOR)
    with showing(f"looking for the first tensor that collapses in {runtime.name}"):
        try:
            right = plan.session.load(Graph(frozen))(inputs)[key]
            if snr.measure(key, [(outcome.truth.answers[finding.call].values[key], right)], needed)[1]:
                return finding  # It is the graph itself that differs from the reference.
            file = files.opened(plan.graph, [runtime])[runtime.name]
            by_channel = ratio.decibels >= ratio.needed  # So it was only a part of the output that collapsed.
            calls = [inputs]
            if by_channel:  # In one call, a channel may have too few values to be judged.
                calls += _calls_like(inputs, plan)[: SHORTEST_CHANNEL - 1]
            first = collapse.first_collapsed(frozen, calls, plan.session, file, output, needed, by_channel=by_channel)
        except _FAILED_SEARCH:
            return finding
    # LiteRT joins the names of all the nodes that it has fused.
    node = NodeDef(name=first.name.partition(";")[0], op=first.op) if first else None
    return replace(
        finding, result=_at(finding.result, graph, node or source_of(frozen.flat_index, frozen.outputs[key].name))
    )


def _calls_like(inputs: Arrays, plan: Plan) -> list[Arrays]:
    others = (case.inputs for case in reversed(plan.cases) if case.inputs is not inputs)
    return [other for other in others if all(other[key].shape == array.shape for key, array in inputs.items())]


def agrees_with_session(plan: Plan, outcome: Outcome, runtime: Runtime) -> bool:
    """If so, it is the graph that differs from the reference, and no node of the runtime's is to blame."""
    finding, of_session = outcome.findings[runtime.name], outcome.runs.get(plan.session.name)
    if of_session is None or finding.call >= len(of_session.outputs):
        return False
    actual = outcome.runs[runtime.name].outputs[finding.call]
    found = compare_call(outcome.truth, finding.call, Answer(of_session.outputs[finding.call]), actual)
    return not any(found[key].mismatch for key in finding.wrong_keys)


def _at(result: Result, graph: Graph, node: NodeDef | None) -> Result:
    if node is None:
        return result
    return replace(result, node=node.name, op=node.op, submodule=submodule_of(graph, node.name))


def wrong_submodule(plan: Plan, finding: Finding) -> tuple[str | None, str | None]:
    """The names of the first submodule of a PyTorch reference that differs from the graph, and the last that agrees."""
    reference, frozen = plan.reference, plan.graph.frozen
    if reference is None or not reference.is_torch:
        return None, None
    inputs = plan.cases[finding.call].inputs
    tolerances = Tolerances(frozen.flat_index, plan.options.rtol, plan.options.atol)
    with showing("looking for the first submodule that differs"):
        calls = submodule_calls(reference.function, reference.arguments(inputs))
        if not calls:
            return None, None
        try:
            first, last = submodules.first_difference(frozen, inputs, calls, plan.session, tolerances)
        except (tf.errors.OpError, UnsupportedError, TimeoutError):  # Only the session can show the graph's insides.
            return None, None
    return first.name if first else None, last.name if last else None
