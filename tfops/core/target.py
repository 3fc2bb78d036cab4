"""What the nodes that are being made are for. A target says what its consumer needs, and what it does its own way.

The ops and the lowerings are written once, in the plainest form that is right. Where a consumer needs another form,
its folder in `tfops/targets` replaces a function that is marked `@replaceable`, or a whole lowering.
"""

import contextlib
import enum
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, ParamSpec, TypeVar

import tensorflow as tf

from tfops._internals import function_depth, under_xla

P = ParamSpec("P")
R = TypeVar("R")


class Failure(enum.Flag):
    """How a check that tracing cannot decide fails at run time."""

    ASSERT = enum.auto()
    TRAP = enum.auto()
    """By a node that cannot be executed, for the consumers that drop `Assert`."""
    NAN = enum.auto()
    """By a result of NaN, since code that XLA has compiled cannot fail."""


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    needs_gradients: bool
    fails_by: Failure
    max_rank: int = 5
    """The highest rank that its kernels slice, pad, tile and broadcast. Above it, axes are merged."""
    keeps_nan: bool = True
    """If not, a result that PyTorch computes from a NaN may be anything, which spares the nodes that look for one."""
    has_float64: bool = True
    """If not, a lowering does not choose that dtype for a float32 result."""
    passes: tuple[Callable[[Any], Any], ...] = ()
    """Functions from a block of a program to a block, which run in turn before any lowering does."""
    decompositions: tuple[Any, ...] = ()
    """What stands in for the stock nodes that its converter lacks or gets wrong."""
    lowerings: dict[str, Any] = field(default_factory=dict, repr=False)
    """Filled by `@lowering(..., targets=[...])`."""
    base: "Target | None" = None
    """The target whose replacements it has too, but for those that it has of its own."""


TENSORFLOW = Target("tensorflow", needs_gradients=True, fails_by=Failure.ASSERT | Failure.TRAP | Failure.NAN)
"""The default: a graph that may be run, trained, compiled, or stored and then given to any stock converter."""
XLA = Target("xla", needs_gradients=True, fails_by=Failure.NAN)
"""A function with `jit_compile=True`."""
EAGER = Target("eager", needs_gradients=True, fails_by=Failure.ASSERT)
"""The function behind an op's eager calls, which only this process runs."""


@dataclass
class Choice:
    target: Target
    depth: int = 1
    """That of the `tf.function` for which it holds. A deeper one keeps its trace for other callers, too."""
    was_asked: bool = False
    """If not, what was traced under this choice is the same for every target."""


_choice = ContextVar("tfops_target", default=Choice(TENSORFLOW))  # noqa: B039  # Nothing reads its `was_asked`.


@contextlib.contextmanager
def targeting(target: Target) -> Iterator[Choice]:
    token = _choice.set(choice := Choice(target, max(function_depth(), 1)))
    try:
        yield choice
    finally:
        _choice.reset(token)


def current_target() -> Target:
    """Users choose XLA by an option of TensorFlow's own, so that one target has to be recognised."""
    if under_xla():
        return XLA
    choice = _choice.get()
    if function_depth() > choice.depth:
        return TENSORFLOW
    choice.was_asked = True
    return choice.target


def has_only_cpus() -> bool:
    return all(device.device_type == "CPU" for device in tf.config.get_visible_devices())


class replaceable(Generic[P, R]):
    """Marks a function that a target may replace. A call goes to the current target's version, or else to `default`."""

    def __init__(self, default: Callable[P, R]) -> None:
        functools.update_wrapper(self, default)
        self.default = default
        self._replacements: dict[Target, Callable[P, R]] = {}

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        target = current_target()
        if target not in self._replacements and target.base:
            target = target.base
        return self._replacements.get(target, self.default)(*args, **kwargs)

    def on(self, *targets: Target) -> Callable[[Callable[P, R]], Callable[P, R]]:
        """A decorator for the function that takes this one's place for these targets."""

        def register(function: Callable[P, R]) -> Callable[P, R]:
            if taken := [target.name for target in targets if target in self._replacements]:
                raise ValueError(f"{self.default.__name__} is replaced already for {', '.join(taken)}")
            self._replacements |= dict.fromkeys(targets, function)
            return function

        return register
