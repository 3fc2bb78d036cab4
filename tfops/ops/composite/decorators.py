"""The decorators that turn a plain function into an op: `builtin` for ours, and `composite` for a user's."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

import tensorflow as tf

from tfops.core.checks import in_scope
from tfops.ops.composite.aliases import with_aliases
from tfops.ops.composite.layer import apply_as_layer, is_symbolic
from tfops.ops.composite.masks import moved, run_with_masks
from tfops.ops.composite.op import Arguments, MaskRule, Op, UserOp
from tfops.ops.composite.registry import USER_OPS, register_builtin
from tfops.ops.composite.roles import check_roles

P = ParamSpec("P")
R = TypeVar("R")


def composite(function: Callable[P, R]) -> Callable[P, R]:
    """Make an op of a function whose arguments are annotated with the roles in `tfops.ops.arguments`.

    Called eagerly, the function gets its `Amount` and `Index` arguments as tensors. Inside a graph, its nodes are
    inlined under its name. Given a `KerasTensor`, it becomes a serialisable layer. A Keras mask is put through it as
    booleans. If it adds or removes an axis, the argument that says where must be named `dim`.

    >>> from tfops.ops.arguments import Data
    >>> @composite
    ... def mirrored(input: Data) -> tf.Tensor:
    ...     return tf.reverse(input, [-1])
    >>> mirrored([1, 2, 3]).numpy().tolist()
    [3, 2, 1]
    """
    check_roles(function)
    op = UserOp(function, moved(axis="dim"))
    USER_OPS[op.name] = op
    return _dispatching(op)


def builtin(
    *,
    masks: MaskRule | None = None,
    aliases: Mapping[str, str] | None = None,
    traced: Callable[[Arguments], bool] = lambda arguments: True,
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make one of tfops's own ops. Unlike a user's, its eager calls share a trace that serves all sizes.

    Args:
        masks: What becomes of a Keras mask. By default it is `moved()` with the data.
        aliases: Other keywords that PyTorch accepts for this op, each with the argument that it stands for.
        traced: Whether an eager call with these arguments uses that trace. If not, it runs the plain function.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        check_roles(function)
        op = Op(function, masks or moved(), traced=traced)
        register_builtin(op)
        return with_aliases(_dispatching(op), aliases)

    return decorate


def _dispatching(op: Op) -> Callable[..., Any]:
    @functools.wraps(op.function)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        arguments = op.bind(*args, **kwargs)
        if in_scope():
            return op.run(arguments)
        return apply_as_layer(op, arguments) if is_symbolic(arguments) else run_with_masks(op, arguments)

    return tf.autograph.experimental.do_not_convert(dispatch)
