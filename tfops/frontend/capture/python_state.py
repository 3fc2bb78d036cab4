"""Find state that a module keeps outside its buffers, and tell whether its results can depend on it.

A capture holds what such state was at that moment. No number of calls shows that a counter is harmless, since it may
count to a thousand. So the module is called with a stand-in for the state, once for each way in which an `if` on it
can go.
"""

import builtins
import contextlib
import inspect
import io
import logging
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn
from unittest import mock

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from tfops.base.snapshot import Slot, Snapshot

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")
_SPREADING = (
    *(f"__{side}{name}__" for name in _ARITHMETIC for side in ("", "r")),
    *("__neg__", "__pos__", "__abs__", "__invert__", "__lt__", "__le__", "__gt__", "__ge__", "__eq__", "__ne__"),
    *("__call__", "__getitem__", "__setitem__", "__delitem__", "__next__"),
)
_MOST_BRANCHES = 4
_DECIDING = ("__len__", "__iter__", "__contains__", "__hash__", "__int__", "__float__", "__index__")


class Unknown:
    """All that is computed from it is unknown too. Whatever needs its value raises, and is noted.

    An `if` gets the given answers in turn, and then False.
    """

    def __init__(self, answers: Sequence[bool] = ()) -> None:
        self.was_needed = False
        self._given = answers
        self._answers: list[bool] = []

    def other_answers(self) -> list[list[bool]]:
        """Those that take the other side of each branch that this one was the first to meet."""
        return [[*self._answers[:number], True] for number in range(len(self._given), len(self._answers))]

    def __bool__(self) -> bool:
        number = len(self._answers)
        if number == _MOST_BRANCHES:
            self._decide()
        self._answers.append(number < len(self._given) and self._given[number])
        return self._answers[-1]

    def __getattr__(self, name: str) -> "Unknown":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __format__(self, _: str) -> str:  # It may go into a log.
        return "unknown"

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> "Unknown":
        return next(leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Unknown))

    def _spread(self, *_: Any, **__: Any) -> "Unknown":
        return self

    def _decide(self, *_: Any) -> NoReturn:
        self.was_needed = True
        raise TypeError("this value depends on state")


for _name in _SPREADING:
    setattr(Unknown, _name, Unknown._spread)
for _name in _DECIDING:
    setattr(Unknown, _name, Unknown._decide)


@dataclass(frozen=True)
class State:
    """What one call changed."""

    names: Sequence[str]
    slots: Sequence[Slot] | None
    """Where it is held. None if some of it is held where it cannot be replaced."""
    has_random_numbers: bool

    @classmethod
    def changed_since(cls, snapshot: Snapshot, but: set[int], *, has_random_numbers: bool) -> "State":
        """`but` are the ids of the tensors whose changes are known."""
        slots, objects = snapshot.changes()
        objects = [value for value in objects if id(value) not in but]
        names = [*(slot.name for slot in slots), *(".".join(snapshot.found[id(value)][1]) for value in objects)]
        holding = [snapshot.slots_of(value) for value in objects]
        if has_random_numbers:
            names.append("the random numbers of Python or NumPy")
        return cls(names, sum(holding, slots) if all(holding) else None, has_random_numbers)

    @contextlib.contextmanager
    def replaced_by(self, unknown: Unknown) -> Iterator[None]:
        """The caller puts the slots back, from a snapshot."""
        for slot in self.slots or ():
            slot.holder.write(slot.holder.read() | {slot.key: unknown})
        with contextlib.ExitStack() as patches:
            patches.enter_context(mock.patch.object(builtins, "len", _length))
            # What it would say of the stand-in is of no use to anyone.
            patches.enter_context(contextlib.redirect_stdout(io.StringIO()))
            patches.callback(logging.disable, logging.root.manager.disable)
            logging.disable()
            for library in (random, np.random) if self.has_random_numbers else ():
                for name in library.__all__:
                    if _draws(name, getattr(library, name)):
                        patches.enter_context(mock.patch.object(library, name, unknown))
            yield


def running_extremes(before: Snapshot) -> list[Slot]:
    """During an export, the slots that hold the larger or the smaller of their old value and an unknown size."""
    sizes = before.now_holding(torch.SymInt)
    return [slot for slot, size in sizes.items() if size.node.expr.func.__name__ in ("Max", "Min")]


def _length(value: Any, plainly: Any = len) -> Any:
    return value if isinstance(value, Unknown) else plainly(value)


def _draws(name: str, value: Any) -> bool:
    return not (inspect.isclass(value) or "state" in name)
