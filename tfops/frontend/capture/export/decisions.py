"""Branches on a size that depends on data, such as `if len(boxes) == 0`. The module is exported once for each way.

PyTorch is not told the answers. It would build them into the ops before the branch, which all ways have to share.
"""

import dis
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

import sympy
import torch

from tfops.frontend.capture import origins
from tfops.frontend.capture.torch_calls import tensors_in
from tfops.frontend.errors import ConversionError

Leaf = TypeVar("Leaf")

_MOST_WAYS = 32
_FEW = (0, 1, 2)


@dataclass(frozen=True)
class Decision:
    question: Any
    """PyTorch's node for it. Its expression follows when a decomposition renames the symbols."""
    answer: bool
    where: str


@dataclass(frozen=True)
class Fork(Generic[Leaf]):
    where: str
    ways: dict[bool, "Tree[Leaf]"]
    """By answer. A way that could not be exported is missing."""


Tree: TypeAlias = Leaf | Fork[Leaf]


class Decisions:
    """Answers the questions of one run of the module: first as it is told, and then as for a few elements."""

    def __init__(self, told: Sequence[bool]) -> None:
        self._told = told
        self._sizes: set[Any] = set()
        self.made: Sequence[Decision] = ()

    def start(self) -> None:
        self._sizes, self.made = set(), ()

    def note_sizes(self, result: Any) -> None:
        with torch._C.DisableTorchFunction():
            sizes = [size for x in tensors_in(result) for size in unknown_sizes(x)]
        self._sizes.update(symbol for size in sizes for symbol in size.free_symbols)

    def is_about_sizes(self, question: Any) -> bool:
        """And not about the value of a tensor."""
        open_symbols = filter(question.shape_env.is_unbacked_symint, question.expr.free_symbols)
        is_whole = all(symbol.is_integer for symbol in question.expr.free_symbols)
        return is_whole and self._sizes.issuperset(open_symbols)

    def answer(self, question: Any, where: str) -> bool:
        for earlier in self.made:
            if question.expr in (earlier.question.expr, ~earlier.question.expr):
                return earlier.answer == (question.expr == earlier.question.expr)
        if len(self.made) == _MOST_WAYS:
            raise _too_many(where)
        depth = len(self.made)
        answer = self._told[depth] if depth < len(self._told) else _holds_at(question, max(_FEW))
        self.made = (*self.made, Decision(question, answer, where))
        return answer


def explore(export: Callable[[Decisions], Leaf]) -> Tree[Leaf]:
    """A way may be left to fail at run time if the module itself raises there, or if only many elements lead to it."""
    count = 0

    def attempt(told: Sequence[bool]) -> Tree[Leaf] | ConversionError:
        nonlocal count
        count += 1
        decisions = Decisions(told)
        found: Tree[Leaf] | ConversionError
        try:
            found = export(decisions)
        except ConversionError as error:
            found = error
        answers = [decision.answer for decision in decisions.made]
        for depth in reversed(range(len(told), len(answers))):
            decision = decisions.made[depth]
            if max(count, len(answers)) >= _MOST_WAYS:
                raise _too_many(decision.where)
            other = attempt([*answers[:depth], not decision.answer])
            found = _fork(decision, {decision.answer: found, not decision.answer: other})
        return found

    if isinstance(tree := attempt(()), ConversionError):
        raise tree
    return tree


def unknown_sizes(x: torch.Tensor) -> list[sympy.Expr]:
    sizes: Sequence[Any] = x.shape
    return [size.node.expr for size in sizes if isinstance(size, torch.SymInt)]


def leaves(tree: Tree[Any]) -> Iterator[Any]:
    if isinstance(tree, Fork):
        for way in tree.ways.values():
            yield from leaves(way)
    else:
        yield tree


def _fork(decision: Decision, ways: dict[bool, Any]) -> Fork[Any] | ConversionError:
    errors = {answer: way for answer, way in ways.items() if isinstance(way, ConversionError)}
    for answer, error in errors.items():
        if not _is_modules_own(error) and any(_holds_at(decision.question, size) == answer for size in _FEW):
            return error
    exported = {answer: way for answer, way in ways.items() if answer not in errors}
    return Fork(decision.where, exported) if exported else errors[decision.answer]


def _holds_at(question: Any, size: int) -> bool:
    try:
        return bool(question.expr.xreplace(dict.fromkeys(question.expr.free_symbols, sympy.Integer(size))))
    except ZeroDivisionError:
        return False


def _is_modules_own(error: ConversionError) -> bool:
    """Whether it comes from a `raise` or an `assert` in the module's code."""
    trace = getattr(error.__cause__, "__traceback__", None)
    while trace and trace.tb_next:
        trace = trace.tb_next
    if trace is None or not origins.is_model_code(trace.tb_frame.f_code.co_filename):
        return False
    return trace.tb_frame.f_code.co_code[trace.tb_lasti] == dis.opmap["RAISE_VARARGS"]


def _too_many(where: str) -> ConversionError:
    return ConversionError(
        f"the module has more than {_MOST_WAYS} ways through its branches on sizes that depend on data, as at {where}. "
        "Convert it for one image at a time, or write a loop with torch.while_loop."
    )
