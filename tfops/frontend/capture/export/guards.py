"""Sort the guards that `torch.export` puts on sizes by their origin, while it makes them.

"Guard" is PyTorch's word for a condition on sizes under which an export holds, such as `s0 % 2 == 0`.
"""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv
from torch.utils._sympy.functions import Mod, PythonMod

from tfops.frontend.capture import origins, patches
from tfops.frontend.capture.export.decisions import Decisions
from tfops.frontend.capture.export.stand_ins import STAND_INS

# PyTorch asks these about sizes only to choose strides or a kernel, which changes no value.
_ABOUT_MEMORY = re.compile("contig|stride|channels_last|memory_format|physical|overlapping|^conv$|^meta_copy_$")
# Every comparison of sizes in C++ is made in the first of these, and the others only lay out memory.
_COMPARES_SIZES = "SymInt.h"
_LAYS_OUT_MEMORY = ("Contiguity.h", "MemoryFormat.h", "InferSize.h", "SymbolicShapeMeta.cpp", "EmptyTensor.cpp")
# Python's way from an `if` or an `int()` to the guard.
_ON_THE_WAY = ("__bool__", "__int__", "__index__", "__float__", "bool_", "int_", "evaluate", "with_plain_bool")
_BELOW_TWO = (("<", 2), (">=", 2))


@dataclass
class Guards:
    """What became known about the sizes during one export."""

    branches: dict[int, str] = field(default_factory=dict)
    """The file and line of each guard that the module's own code caused, by its index."""
    fixed: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For the name of each size that became fixed: the submodule and the user's line."""
    namespaces: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By file, the globals of the code that may have fixed a size by making a plain number of it."""


@contextlib.contextmanager
def sorting_guards(root: torch.nn.Module, guards: Guards, decisions: Decisions | None = None) -> Iterator[None]:
    """Within this, a guard that only reflects tracing is not made. What is learned goes into `guards`."""

    def note_plain_number(frame: FrameType) -> None:
        if STAND_INS.keys() & frame.f_code.co_names:
            guards.namespaces[frame.f_code.co_filename] = frame.f_globals

    def answer(frames: list[FrameType], shapes: ShapeEnv, node: Any, evaluate: Callable[[], Any]) -> Any:
        asker = next(frame for frame in frames if not _is_on_the_way(frame))
        file_in_cpp = next((frame.f_locals["file"] for frame in frames[:4] if _is_guard(frame)), "")
        is_branch = not file_in_cpp and origins.is_model_code(asker.f_code.co_filename)
        if not is_branch and isinstance(node.hint, bool):
            if _is_about_memory(file_in_cpp, frames):
                return sympy.sympify(node.hint)
            if file_in_cpp.endswith(_COMPARES_SIZES) and (usual := _usual_answer(node.expr, node.hint)) is not None:
                return sympy.sympify(usual)
        first_new = len(shapes.guards)
        where = f"{Path(asker.f_code.co_filename).name}:{asker.f_lineno}"
        try:
            value = evaluate()
        except GuardOnDataDependentSymNode:
            if not (is_branch and decisions and decisions.is_about_sizes(node)):
                raise
            if node.pytype is not bool:
                note_plain_number(asker)
                raise
            return sympy.sympify(decisions.answer(node, where))
        if is_branch:
            if not isinstance(node.hint, bool) and len(shapes.guards) > first_new:
                note_plain_number(asker)
            guards.branches.update(dict.fromkeys(range(first_new, len(shapes.guards)), where))
        return value

    def note_fixed(frames: list[FrameType], names: list[str]) -> None:
        where = origins.locate([(frame, frame.f_lineno) for frame in reversed(frames)], root)
        caller = next((frame for frame in frames if origins.is_model_code(frame.f_code.co_filename)), None)
        if caller:
            note_plain_number(caller)
        for name in names:
            guards.fixed.setdefault(name, where)

    with patches.answering_questions(answer), patches.watching_fixed_sizes(note_fixed):
        yield


def _is_guard(frame: FrameType) -> bool:
    return frame.f_code.co_qualname.startswith("SymNode.guard_") and "file" in frame.f_locals


def _is_on_the_way(frame: FrameType) -> bool:
    return frame.f_code.co_name in _ON_THE_WAY or _is_guard(frame)


def _is_about_memory(file_in_cpp: str, frames: list[FrameType]) -> bool:
    if file_in_cpp.endswith(_LAYS_OUT_MEMORY):
        return True
    for frame in frames:
        if origins.is_model_code(frame.f_code.co_filename):
            return False
        # The shapes of a convolution are computed in C++, under the same Python function that picks its kernel.
        if _ABOUT_MEMORY.search(frame.f_code.co_name):
            return not file_in_cpp or file_in_cpp.endswith(_COMPARES_SIZES)
    return False


def _usual_answer(condition: Any, at_example: bool) -> bool | None:
    """For a question by which one of PyTorch's ops looks for a shortcut, the answer that leads to its general path.

    It has shortcuts for a size of 0 or 1, which may show as a stride; and for two unknown sizes that are equal.
    """
    if not condition.is_Relational or condition.has(Mod, PythonMod, sympy.Mod):  # A remainder is no size.
        return None
    is_equation = isinstance(condition, sympy.Eq | sympy.Ne)
    constant, size = sorted(condition.args, key=lambda side: not side.is_Integer)
    if not constant.is_Integer:
        are_different = at_example == isinstance(condition, sympy.Ne)
        return at_example if is_equation and are_different else None
    if is_equation:
        is_about_one = constant in (0, 1, size.as_content_primitive()[0])
    else:
        is_about_one = size.is_nonnegative and (constant in (0, 1) or (condition.rel_op, constant) in _BELOW_TWO)
    if not is_about_one:
        return None
    # The answer for a size just above the constant.
    return bool(condition.func(*(side if side is constant else constant + 1 for side in condition.args)))
