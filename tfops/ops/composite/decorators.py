"""The decorator that turns a plain function into an op."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import tensorflow as tf

from tfops.core.checks import in_scope
from tfops.ops.composite.layer import apply_as_layer, is_symbolic
from tfops.ops.composite.masks import run_with_masks
from tfops.ops.composite.op import OPS, Op

P = ParamSpec("P")
R = TypeVar("R")


def composite(function: Callable[P, R]) -> Callable[P, R]:
    """Make an op of a function whose arguments are annotated with the kinds in `tfops.ops.composite.roles`.

    Called eagerly, the op runs as a traced function that is generic over sizes and amounts. Inside a graph, its nodes
    are inlined under its name. Given a `KerasTensor`, it becomes a serialisable layer.
    """
    op = Op(function)
    OPS[op.name] = op

    @functools.wraps(function)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        arguments = op.bind(*args, **kwargs)
        if in_scope():
            return op.run(arguments)
        return apply_as_layer(op, arguments) if is_symbolic(arguments) else run_with_masks(op, arguments)

    return tf.autograph.experimental.do_not_convert(dispatch)
