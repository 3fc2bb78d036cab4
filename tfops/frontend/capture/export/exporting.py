"""Run `torch.export` on a subject, and decompose the ops that have no lowering."""

import contextlib
import io
import logging
import traceback
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch._decomp import decomposition_table
from torch.export import Dim, ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from tfops.base import structure
from tfops.base.snapshot import Slot
from tfops.base.structure import Nest
from tfops.frontend.capture import origins, patches
from tfops.frontend.capture.examples import Axis, Example
from tfops.frontend.capture.export import fake_quantizers
from tfops.frontend.capture.export.decisions import Decision, Decisions, Tree, explore
from tfops.frontend.capture.export.gradients import known_problem
from tfops.frontend.capture.export.guards import Guards, sorting_guards
from tfops.frontend.capture.export.interception import STANDS_FOR, Interception
from tfops.frontend.capture.export.proved import drop_proved_assertions
from tfops.frontend.capture.export.stand_ins import keeping_sizes_unknown
from tfops.frontend.capture.memory import Assumption
from tfops.frontend.capture.python_state import running_extremes
from tfops.frontend.capture.subject import Subject
from tfops.frontend.errors import ConversionError, place

_STOPS_GRADIENT, _WITHOUT_AUTOCAST = "tfops_stops_gradient", "tfops_without_autocast"


@dataclass(frozen=True)
class Export:
    program: ExportedProgram
    output_layout: Nest
    input_keys: list[str | None]
    """For each of the program's own inputs, its key; or None if it is a constant."""
    guards: Guards = field(default_factory=Guards)
    on_memory: Sequence[Assumption] = ()
    gradient_problem: str = ""
    """Why its gradient would not be PyTorch's."""
    decisions: Sequence[Decision] = ()
    """The answers under which it holds."""
    is_adopted: bool = False
    """Whether it is the user's own export."""


def export(subject: Subject, example: Example, unknown: Collection[Axis], lowered: Collection[str]) -> Tree[Export]:
    """One for each way through the branches on sizes that depend on data. `lowered` names the ops with a lowering."""
    namespaces: dict[str, dict[str, Any]] = {}

    def on_path(decisions: Decisions) -> Export:
        best: Export | None = None
        while True:
            guards = Guards()
            try:
                with keeping_sizes_unknown(namespaces.values()):
                    best = _export(subject, example, unknown, lowered, guards, decisions)
            except ConversionError:
                if best is not None:  # The code needs a plain number after all.
                    namespaces.clear()
                    decisions.made = best.decisions
                    return best
                if guards.namespaces.keys() <= namespaces.keys():
                    raise
            if best is not None and guards.namespaces.keys() <= namespaces.keys():
                return best
            namespaces.update(guards.namespaces)

    return explore(on_path)


def _export(
    subject: Subject,
    example: Example,
    unknown: Collection[Axis],
    lowered: Collection[str],
    guards: Guards,
    decisions: Decisions,
) -> Export:
    layouts: list[Nest] = []
    decisions.start()
    interception = Interception(
        traces_backward=subject.traces_backward, problem=known_problem(subject), decisions=decisions
    )
    shapes = tuple({axis: Dim.AUTO for name, axis in unknown if name == key} for key in example)
    before = subject.snapshot()
    extremes: list[Slot] = []

    def after_call(layout: Nest) -> None:
        layouts.append(layout)
        extremes.extend(running_extremes(before))  # Later the export has put the attributes back.

    with contextlib.ExitStack() as context:
        context.callback(before.restore)  # Nothing may be left holding one of the export's tensors.
        context.callback(lambda: subject.note_backward(interception.gradients.met_backward))
        context.enter_context(mock.patch.multiple(subject, around_call=interception.call, note_layout=after_call))
        context.enter_context(_explaining_failure(subject))
        context.enter_context(fake_quantizers.made_traceable(subject))
        context.enter_context(_tracing())
        context.enter_context(patches.with_symbolic_is_causal())
        context.enter_context(patches.without_detecting_causal_masks())
        context.enter_context(patches.without_validating_distributions())
        context.enter_context(sorting_guards(subject, guards, decisions))
        tensors = tuple(x.clone() for x in example.values())
        program = torch.export.export(subject, tensors, dynamic_shapes=(shapes,) if unknown else None, strict=False)
        program = _decomposed(program, lowered)
        drop_proved_assertions(program)
    subject.running_extremes += extremes
    if not structure.leaves(layouts[-1]):
        raise ConversionError("the module returns no tensor: return at least one")
    memory, gradients = interception.memory, interception.gradients
    return Export(program, layouts[-1], list(example), guards, memory.assumptions, gradients.problem, decisions.made)


def adopt(subject: Subject, example: Example, lowered: Collection[str]) -> Export:
    """The user's own export, with the sizes unknown that it has unknown."""
    program = subject.program
    assert program is not None
    layouts: list[Nest] = []
    with mock.patch.object(subject, "note_layout", layouts.append), _explaining_failure(subject):
        subject.run(example)
        with _tracing(), sorting_guards(subject, Guards()):
            decomposed = _decomposed(program, lowered)
    args, kwargs = structure.split_keywords(subject.signature.layout)
    in_order = {name: kwargs[name] for name in program.call_spec.in_spec.child(1).context}
    inputs = torch.utils._pytree.tree_leaves((args, in_order))
    return Export(decomposed, layouts[-1], [key if isinstance(key, str) else None for key in inputs], is_adopted=True)


def op_name(target: Any) -> str:
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    return STANDS_FOR.get(str(target), str(target))


def stops_gradient(node: torch.fx.Node) -> bool:
    return _STOPS_GRADIENT in (node.meta.get("custom") or {})


def is_outside_autocast(node: torch.fx.Node) -> bool:
    return _WITHOUT_AUTOCAST in (node.meta.get("custom") or {})


def all_nodes(program: ExportedProgram) -> Iterator[torch.fx.Node]:
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            yield from module.graph.nodes


def _decomposed(program: ExportedProgram, lowered: Collection[str]) -> ExportedProgram:
    defaults = torch.export.default_decompositions().items()
    table = {op: function for op, function in defaults if op_name(op) not in lowered}
    with _marking_regions(program.graph_module), patches.without_stored_guards(program):
        core = program.run_decompositions(table)
    rare = {op: function for op, function in decomposition_table.items() if op_name(op) not in lowered}
    if not _unlowered(core, lowered) & rare.keys():
        return core
    # PyTorch's wider table helps with many rare ops. Where it does not, their own names say more than their parts'.
    with contextlib.suppress(Exception), patches.without_stored_guards(core):
        aten_only = {op: function for op, function in rare.items() if op_name(op).startswith("aten.")}
        wider = core.run_decompositions(aten_only | table)
        if _unlowered(wider, lowered) <= _unlowered(core, lowered):
            return wider
    return core


def _unlowered(program: ExportedProgram, lowered: Collection[str]) -> set[Any]:
    ops = {node.target for node in all_nodes(program) if isinstance(node.target, torch._ops.OpOverload)}
    return {op for op in ops if op_name(op) not in lowered}


@contextlib.contextmanager
def _marking_regions(module: torch.fx.GraphModule, outer: frozenset[str] = frozenset()) -> Iterator[None]:
    """Mark the nodes that stop a gradient or are outside `autocast`, so that their parts still say so."""
    detaching = {torch.ops.aten.detach.default, torch.ops.aten.detach_.default}
    with contextlib.ExitStack() as undo:
        for node in module.graph.nodes:
            name = op_name(node.target)
            marks = outer | {_STOPS_GRADIENT} if node.target in detaching else outer
            if name == "higher_order.wrap_with_set_grad_enabled":
                marks = marks - {_STOPS_GRADIENT} if node.args[0] else marks | {_STOPS_GRADIENT}
            elif name == "higher_order.wrap_with_autocast":
                marks = marks - {_WITHOUT_AUTOCAST} if node.args[2] else marks | {_WITHOUT_AUTOCAST}
            if marks:
                undo.enter_context(patches.with_marks(node, marks))
            if node.target in detaching:
                undo.enter_context(patches.detach_as_alias(node))
            for source in node.all_input_nodes:
                inner = getattr(module, str(source.target), None) if source.op == "get_attr" else None
                if isinstance(inner, torch.fx.GraphModule):
                    undo.enter_context(_marking_regions(inner, marks))
                    if name.startswith("higher_order.wrap_with"):
                        undo.enter_context(patches.interpreted(inner))
        yield


def _module_frames(frames: traceback.StackSummary) -> list[traceback.FrameSummary]:
    starts = [i for i, frame in enumerate(frames) if frame.filename == Subject.forward.__code__.co_filename]
    inside = frames[starts[-1] :] if starts else []
    return [frame for frame in inside if origins.is_model_code(frame.filename)]


@contextlib.contextmanager
def _tracing() -> Iterator[None]:
    with contextlib.ExitStack() as context:
        context.enter_context(torch.inference_mode(False))
        context.enter_context(torch.enable_grad())
        context.enter_context(patches.allowing_sizes_below_two())
        context.enter_context(patches.choosing_frames(_module_frames))
        # A failure is reported once, by us. PyTorch would also log it, and print the graph so far.
        context.enter_context(warnings.catch_warnings(action="ignore"))
        context.enter_context(contextlib.redirect_stderr(io.StringIO()))
        context.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.ERROR)
        yield


@contextlib.contextmanager
def _explaining_failure(subject: Subject) -> Iterator[None]:
    try:
        yield
    except ConversionError:
        raise
    except Exception as error:
        raise ConversionError(failure_message("torch.export could not capture the module", error, subject)) from error


def failure_message(what: str, error: Exception, subject: Subject, advice: str | None = None) -> str:
    where = place(*origins.locate(traceback.walk_tb(error.__traceback__), subject))
    reason = str(error).strip().partition("\n")[0]
    if isinstance(error, GuardOnDataDependentSymNode):
        reason = "Python code needs the value of a tensor, as an `if`, a loop or `int()` does"
        advice = "Write that step with tensors: torch.where, torch.cond or torch.while_loop."
    advice = advice or "Rewrite that step with PyTorch's own ops, or convert the part of the module before it."
    return f"{what}, {where}\n  {type(error).__name__}: {reason}\n{advice}"
