"""Find the sizes at which a module would compute something else because its tensors lie otherwise in memory.

`contiguous` and `reshape` copy a tensor at one size and return a view of it at another, such as a batch of 1. An export
keeps what it saw. That matters only if one of the two is then changed in place, and the other is used afterwards.
"""

import itertools
from typing import Any, TypeAlias

import torch
from torch._prims_common import is_contiguous_or_false
from torch.multiprocessing.reductions import StorageWeakRef

from tfops.frontend.capture import origins
from tfops.frontend.capture.torch_calls import Call, tensors_in
from tfops.frontend.errors import ConversionError

Memory: TypeAlias = StorageWeakRef | None
Assumption: TypeAlias = tuple[Any, str]
"""A SymPy condition on sizes, and the step that relies on it."""

_COPY_OR_VIEW = ("contiguous", "reshape", "reshape_as", "flatten", "ravel")
_ASKS_ABOUT_MEMORY = ("is_contiguous", "stride")


class MemoryWatch:
    def __init__(self) -> None:
        self.assumptions: list[Assumption] = []
        self._partners: dict[Memory, list[tuple[Memory, list[Assumption]]]] = {}
        """For some memory, the other memory that is the same at some sizes; and what decides that."""
        self._in_doubt: dict[Memory, list[Assumption]] = {}
        """Memory whose partner was changed."""

    def note(self, call: Call, result: Any) -> None:
        if call.name in _ASKS_ABOUT_MEMORY and origins.is_users_call():
            self._rely_on(_assumptions_about(call.args[0], call.name))
        if next(tensors_in(result), call.target) is not None:
            self.note_uses(call.tensors)
        if call.target is not None and self._partners:
            for partner, assumptions in self._partners.pop(memory_of(call.target), ()):
                self._in_doubt.setdefault(partner, []).extend(assumptions)
        if call.name in _COPY_OR_VIEW and call.args and isinstance(result, torch.Tensor):
            source = call.args[0]
            if assumptions := _assumptions_about(source, call.name, "memory_format" in call.kwargs):
                for one, other in itertools.permutations(map(memory_of, (source, result))):
                    self._partners.setdefault(one, []).append((other, assumptions))

    def note_uses(self, tensors: Any) -> None:
        for tensor in tensors_in(tensors) if self._in_doubt else ():
            self._rely_on(self._in_doubt.pop(memory_of(tensor), []))

    def _rely_on(self, assumptions: list[Assumption]) -> None:
        for condition, step in assumptions:
            if condition is None:
                raise ConversionError(
                    f"the result depends on whether {step} copies its tensor, and that depends on the data: "
                    "call clone() there"
                )
        self.assumptions += assumptions


def memory_of(tensor: torch.Tensor) -> Memory:
    with torch._C.DisableTorchFunction():
        return StorageWeakRef(tensor.untyped_storage()) if torch._C._has_storage(tensor) else None


def _assumptions_about(x: torch.Tensor, step: str, wants_other_order: bool = False) -> list[Assumption]:
    """Which axes have a size of 1, and which could be merged, as in the example. None where the data decides."""
    with torch._C.DisableTorchFunction():
        if x.layout != torch.strided or not x._has_symbolic_sizes_strides:
            return []
        if not wants_other_order and is_contiguous_or_false(x):
            return []
        axes = list(zip(x.shape, x.stride(), strict=True))
        questions: list[Any] = [size == 1 for size, _ in axes]
        questions += [outer == inner * size for (_, outer), (size, inner) in itertools.pairwise(axes)]
    where = f"the {step} in {origins.file_and_line(origins.present_line())}"
    nodes = [question.node for question in questions if isinstance(question, torch.SymBool)]
    open_nodes = [node for node in nodes if node.expr.free_symbols]
    return [(None if node.hint is None else node.expr if node.hint else ~node.expr, where) for node in open_nodes]
