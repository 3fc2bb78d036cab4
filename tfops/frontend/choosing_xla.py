"""Hand the steps of `fit` and `predict` to XLA, where that is safe and proves to be faster.

Keras never does so on a CPU. Compiling takes seconds for each shape of a batch, and compiled code cannot fail. So a
shape is compiled only after its steps have taken a good while, and each of its batches first passes the plain checks.
"""

import collections
import contextlib
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import tensorflow as tf

from tfops._internals import is_meant_to_repeat
from tfops.base.errors import explain
from tfops.base.progress import showing
from tfops.base.structure import Nest
from tfops.base.text import printable
from tfops.core.target import has_only_cpus
from tfops.frontend.failing_nodes import checks_of

Step: TypeAlias = Callable[[Nest], Any]

_PATIENCE = 5.0
"""How long a shape's steps take before it is compiled, against the very first step, which includes the tracing."""
_TRIALS = 4

_log = logging.getLogger("tfops")


def is_open_to_choice() -> bool:
    """Keras chooses for other devices. And who sets a seed wants the same bits again, whatever a clock has said."""
    return has_only_cpus() and not (is_meant_to_repeat() or tf.config.functions_run_eagerly())


@dataclass
class _Shape:
    """What is known of the batches of one shape."""

    plain_steps: int = 0
    plain_seconds: float = math.inf
    """Of its fastest step, as for the compiled ones."""
    compiled_steps: int = 0
    compiled_seconds: float = math.inf
    checks: Callable[[Nest], None] | None = None
    compiled: Step | None = None
    stays_plain: bool = False


class ChoosingXla:
    """Stands in for `plain`, which is Keras's own function for `step`. `forward` is the part of it that can fail."""

    def __init__(self, plain: Step, step: Step, forward: Step) -> None:
        self._plain, self._step, self._forward = plain, step, forward
        self._shapes: dict[str, _Shape] = collections.defaultdict(_Shape)
        self._first_seconds: float | None = None

    def __call__(self, batch: Nest) -> Any:
        leaves = tf.nest.flatten(batch)
        if not all(x is None or (isinstance(x, tf.Tensor) and not tf.is_symbolic_tensor(x)) for x in leaves):
            return self._plain(batch)
        shape = self._shapes[str(tf.nest.map_structure(lambda x: None if x is None else (x.shape, x.dtype), batch))]
        if not shape.stays_plain and self._is_due(shape) and is_open_to_choice():
            # Nothing has changed if this fails. The plain step then says what is wrong with the batch, if anything is.
            with contextlib.suppress(_NotRunError):
                return self._run_compiled(shape, batch)
        return self._run_plain(shape, batch)

    def _is_due(self, shape: _Shape) -> bool:
        spent = shape.plain_steps * shape.plain_seconds if shape.plain_steps >= _TRIALS else 0
        is_long = self._first_seconds is not None and spent > _PATIENCE * self._first_seconds
        return is_long or shape.compiled is not None

    def _run_plain(self, shape: _Shape, batch: Nest) -> Any:
        start = time.perf_counter()
        result = self._plain(batch)
        seconds = time.perf_counter() - start
        self._first_seconds = self._first_seconds or seconds
        shape.plain_steps, shape.plain_seconds = shape.plain_steps + 1, min(shape.plain_seconds, seconds)
        return result

    def _run_compiled(self, shape: _Shape, batch: Nest) -> Any:
        if shape.compiled is None:
            return self._compile(shape, batch)
        start = time.perf_counter()
        _check(shape, batch)
        result = shape.compiled(batch)
        shape.compiled_steps += 1
        shape.compiled_seconds = min(shape.compiled_seconds, time.perf_counter() - start)
        if shape.compiled_steps == _TRIALS:
            gain = shape.plain_seconds / shape.compiled_seconds
            _log.info("with XLA a step has %.2f times the speed", gain)
            if gain < 1:
                shape.stays_plain, shape.compiled = True, None
        return result

    def _compile(self, shape: _Shape, batch: Nest) -> Any:
        """And run the first step. XLA refuses a graph before it runs any of it."""
        try:
            with showing("compiling the step with XLA"):
                shape.checks = shape.checks or checks_of(self._forward, batch)
                _check(shape, batch)
                compiled = tf.function(self._step, jit_compile=True, autograph=False).get_concrete_function(batch)
                result = compiled(batch)
        except _NotRunError:
            raise
        except Exception as error:  # A user's loss or schedule may raise anything.
            _log.info("the step stays without XLA: %s", printable(explain(error)))
            shape.stays_plain = True
            raise _NotRunError from error
        shape.compiled = compiled
        return result


class _NotRunError(Exception):
    pass


def _check(shape: _Shape, batch: Nest) -> None:
    assert shape.checks
    try:
        shape.checks(batch)
    except tf.errors.OpError as error:
        raise _NotRunError from error
