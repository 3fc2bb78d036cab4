"""Argument checks that raise while tracing where they can, and fail at run time where they must.

`Assert` carries the message, but XLA and the converters drop it. So each open check also gets a guard: a few nodes on
the data path that yield 0 when the check holds and that a runtime cannot execute when it does not.
"""

import contextlib
import functools
import reprlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from tfops._internals import under_xla
from tfops.core import guards
from tfops.core.sizes import Condition, Size, all_of, surely

MAX_SIZE = 2**31 - 1


@dataclass
class Call:
    """One running call of an op, and the checks that it left open."""

    op: str
    arguments: Mapping[str, Any]
    exportable: bool
    """False in the functions behind eager calls, which need neither guards nor messages."""
    open_sizes: list[tf.Tensor] = field(default_factory=list)
    open_values: list[tf.Tensor] = field(default_factory=list)
    scopes: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            with tf.name_scope(self.op), self.scopes:
                yield
        finally:
            _current.reset(token)

    def explain(self, problem: str) -> str:
        given = (f"{name}={_describe(value)}" for name, value in self.arguments.items() if value is not None)
        return f"tfops.{self.op}: {problem}. Got {', '.join(given)}."

    @functools.cached_property
    def run_time_facts(self) -> list[Any]:
        """What `explain` cannot show while tracing: unknown shapes, and the amounts that are tensors."""
        facts = []
        for name, value in self.arguments.items():
            for tensor in filter(tf.is_symbolic_tensor, tf.nest.flatten(value)):
                if not tensor.shape.is_fully_defined():
                    facts += [f"shape of {name}:", tf.shape(tensor)]
                if tensor.dtype.is_integer and tensor.shape.rank in (0, 1):
                    facts += [f"{name}:", tensor]
        return facts

    def guarded(self, result: tf.Tensor) -> tf.Tensor:
        """The result, made to depend on every open check."""
        if self.open_values:
            return guards.spoiled_unless(all_of(*self.open_values), result)
        if under_xla() or not (self.exportable and self.open_sizes):
            return result
        return guards.after(self._size_guard, result)

    @functools.cached_property
    def _size_guard(self) -> tf.Tensor:
        return guards.size_guard(all_of(*self.open_sizes), "bad argument or shape")


_current: ContextVar[Call] = ContextVar("tfops_call")


def fail(problem: str, error: type[Exception] = ValueError) -> NoReturn:
    raise error(_current.get().explain(problem)) from None


def check(ok: Condition, problem: str, error: type[Exception] = ValueError) -> None:
    """Require a condition on shapes, or on amounts that decide the result's shape."""
    if _is_settled(ok, problem, error):
        return
    call = _current.get()
    call.open_sizes.append(ok)
    # XLA knows such a condition while it compiles, and quotes the name of the node that it cannot compile.
    failure = guards.size_guard(ok, problem) if under_xla() else _assert(ok, problem)
    call.scopes.enter_context(tf.control_dependencies([failure]))


def checked(values: Size, ok: Condition, problem: str, error: type[Exception] = ValueError) -> Size:
    """Require a condition on integers that do not decide the result's shape, such as indices, and return them.

    Compiled XLA code cannot fail, and settling the condition while compiling would compile anew for each value. There
    the whole result is poisoned instead.
    """
    if _is_settled(ok, problem, error):
        return values
    call = _current.get()
    if under_xla():
        call.open_values.append(ok)
        return values
    call.scopes.enter_context(tf.control_dependencies([_assert(ok, problem)]))
    if not call.exportable:
        return values
    return values + guards.value_guard(ok, problem)


def check_length(length: Size) -> None:
    """Refuse an axis that an int32 index cannot address. Compute `length` from `wide` sizes."""
    check(length <= MAX_SIZE, f"this needs an axis of more than {MAX_SIZE} elements")


def _is_settled(ok: Condition, problem: str, error: type[Exception]) -> bool:
    if not tf.is_symbolic_tensor(ok):
        ok = bool(ok) or fail(problem, error)
    return surely(ok)


def _assert(ok: tf.Tensor, problem: str) -> tf.Operation:
    call = _current.get()
    data = [call.explain(problem), *call.run_time_facts] if call.exportable else [problem]
    return tf.raw_ops.Assert(condition=ok, data=data, summarize=12)


def _describe(value: Any) -> str:
    if isinstance(value, list | tuple):
        shown = [*map(_describe, value[:12]), *["..."] * (len(value) > 12)]
        return f"[{', '.join(shown)}]"
    if not hasattr(value, "shape"):
        return reprlib.repr(value)
    shape = tf.TensorShape(value.shape)
    dtype = getattr(value.dtype, "name", value.dtype)
    described = f"<{dtype} of shape {shape}>"
    is_short = shape.rank in (0, 1) and shape.is_fully_defined() and shape.num_elements() <= 12
    contents = tf.get_static_value(value) if is_short and "int" in str(dtype) else None
    return described if contents is None else f"{np.asarray(contents).tolist()} {described}"
