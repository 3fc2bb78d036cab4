"""Checks that raise while tracing where they can, and fail at run time where they must.

A check belongs to a scope. Each op opens one, and any other caller may open one with `checking`. A check is "open" if
tracing cannot decide it. It then becomes an `Assert`, which carries the message, and a "trap": a node that fails in
the runtimes that drop `Assert`.
"""

import contextlib
import enum
import functools
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn, ParamSpec

import tensorflow as tf

from tfops.core import messages, traps
from tfops.core.sizes import Condition, Size, all_of
from tfops.core.target import EAGER, Failure, Target, current_target, targeting

P = ParamSpec("P")

MAX_SIZE = 2**31 - 1


class Policy(enum.Enum):
    CHECK_ALL = enum.auto()
    TRUST_SIZES = enum.auto()
    """The caller has proved that PyTorch accepts these shapes and sizes. Indices and counts are still checked."""


@dataclass
class Scope:
    """Who is checking, and the checks that are left open until run time."""

    name: str
    arguments: Mapping[str, Any]
    policy: Policy
    valid_indices: list[tf.Tensor] = field(default_factory=list)
    open_sizes: list[tf.Tensor] = field(default_factory=list)
    open_values: list[tf.Tensor] = field(default_factory=list)
    dependencies: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    def explain(self, problem: str) -> str:
        given = [f"{name}={messages.describe(value)}" for name, value in self.arguments.items() if value is not None]
        return f"{self.name}: {problem}. Got {', '.join(given)}." if given else f"{self.name}: {problem}."

    def trapped(self, result: tf.Tensor) -> tf.Tensor:
        """The result, made to depend on every open check. Pass each result through this before the scope closes."""
        if self.open_values:
            result = traps.nan_unless(all_of(*self.open_values), result)
        if not (self.open_sizes and _fails_by(Failure.TRAP)):
            return result
        return traps.after(self._size_trap, result)

    def take_open_values(self) -> Condition:
        """Whether the checks on data that XLA left open hold. If not, the caller must fill its result with NaN."""
        ok = all_of(*self.open_values)
        self.open_values.clear()
        return ok

    def trust_indices(self, index: tf.Tensor) -> tf.Tensor:
        """Vouch that the caller made this very tensor to be in range. The ops in this scope then do not check it."""
        self.valid_indices.append(index)
        return index

    def run_first(self, failure: tf.Operation | tf.Tensor) -> None:
        """Make the rest of this scope's nodes wait for one that may fail."""
        self.dependencies.enter_context(tf.control_dependencies([failure]))

    def assertion(self, ok: tf.Tensor, problem: str) -> tf.Operation:
        # After a failure, an eager call runs the plain function for its message.
        data = [problem] if current_target() is EAGER else [self.explain(problem), *self._run_time_facts]
        return tf.raw_ops.Assert(condition=ok, data=data, summarize=messages.MOST_SHOWN)

    @functools.cached_property
    def _run_time_facts(self) -> list[Any]:
        if self.policy is Policy.TRUST_SIZES:  # They would cost as many nodes as the check.
            return []
        return [fact for name, value in self.arguments.items() for fact in messages.run_time_facts(name, value)]

    @functools.cached_property
    def _size_trap(self) -> tf.Tensor:
        return traps.size_trap(all_of(*self.open_sizes), "bad argument or shape")


_current: ContextVar[Scope] = ContextVar("tfops_scope")


@contextlib.contextmanager
def checking(
    name: str, arguments: Mapping[str, Any] | None = None, *, policy: Policy | None = None, target: Target | None = None
) -> Iterator[Scope]:
    """Open a scope for checks. An op that is called inside it takes its policy, and leaves out the bridge to Keras.

    Args:
        name: What a message begins with.
        arguments: What a message shows, by name.
        policy: By default that of the enclosing scope, or else `Policy.CHECK_ALL`.
        target: What the scope's nodes are for. By default the current target.

    >>> with checking("halves", {"length": 3}):
    ...     check(3 % 2 == 0, "`length` must be even")
    Traceback (most recent call last):
    ValueError: halves: `length` must be even. Got length=3.
    """
    outer = _current.get(None) or Scope(name, {}, Policy.CHECK_ALL)
    scope = Scope(name, arguments or {}, policy or outer.policy, outer.valid_indices)
    token = _current.set(scope)
    try:
        with targeting(target) if target else contextlib.nullcontext(), scope.dependencies:
            yield scope
    finally:
        _current.reset(token)


def in_scope() -> bool:
    return _current.get(None) is not None


def current_scope() -> Scope:
    if not in_scope():
        raise RuntimeError("tfops: a check needs a scope. Make it inside an op, or inside `with checking(name):`.")
    return _current.get()


def trusts_sizes() -> bool:
    return current_scope().policy is Policy.TRUST_SIZES


def is_trusted_index(index: tf.Tensor) -> bool:
    return any(index is valid for valid in current_scope().valid_indices)


def size_checks(function: Callable[P, None]) -> Callable[P, None]:
    """Mark a function that only checks sizes. Where they are trusted it is skipped, so its arithmetic costs no node."""

    @functools.wraps(function)
    def unless_trusted(*args: P.args, **kwargs: P.kwargs) -> None:
        if not trusts_sizes():
            function(*args, **kwargs)

    return unless_trusted


def fail(problem: str, error: type[Exception] = ValueError) -> NoReturn:
    raise error(current_scope().explain(problem)) from None


def check(ok: Condition, problem: str, error: type[Exception] = ValueError, *, always: bool = False) -> None:
    """Require a condition on shapes, or on arguments that decide the result's shape.

    Set `always` where no caller can have proved it: it depends on data, or is a limit that PyTorch does not have.
    """
    if _is_settled(ok, problem, error) or (trusts_sizes() and not always):
        return
    scope = current_scope()
    scope.open_sizes.append(ok)
    # XLA knows such a condition while it compiles, and quotes the name of the node that it cannot compile.
    scope.run_first(scope.assertion(ok, problem) if _fails_by(Failure.ASSERT) else traps.size_trap(ok, problem))


def checked(values: Size, ok: Condition, problem: str, error: type[Exception] = ValueError) -> Size:
    """Require a condition on data that does not decide the result's shape, such as indices, under any policy.

    Returns `values`, which are int32, made to depend on the check. Compiled XLA code cannot fail, and settling the
    condition while compiling would compile anew for each value. There the result is filled with NaN instead.
    """
    if _is_settled(ok, problem, error):
        return values
    scope = current_scope()
    if _fails_by(Failure.NAN):
        scope.open_values.append(ok)
    if _fails_by(Failure.ASSERT):
        scope.run_first(scope.assertion(ok, problem))
    return values + traps.value_trap(ok, problem) if _fails_by(Failure.TRAP) else values


def check_length(length: Size, *, always: bool = False) -> None:
    """Refuse an axis that an int32 index cannot address. Compute `length` from `wide` sizes."""
    check(length <= MAX_SIZE, f"this needs an axis of more than {MAX_SIZE} elements", always=always)


def _is_settled(ok: Condition, problem: str, error: type[Exception]) -> bool:
    """Whether the condition is known to hold. If it is known not to, this raises."""
    if tf.is_symbolic_tensor(ok):
        return False
    if not ok:
        fail(problem, error)
    return True


def _fails_by(failure: Failure) -> bool:
    return failure in current_target().fails_by
