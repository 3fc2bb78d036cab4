"""Branches, loops and assertions. A branch or a loop's body arrives as a function of tensors."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from tfops.core.primitives import reshape
from tfops.core.sizes import Condition
from tfops.frontend.execute.promotion import as_dtype
from tfops.frontend.execute.registry import lowering

Body: TypeAlias = Callable[..., list[tf.Tensor]]


def _truth(value: Any) -> Condition:
    return as_dtype(reshape(value, []), tf.bool) if tf.is_tensor(value) else bool(value)


@lowering("higher_order.cond")
def cond(predicate: Any, if_true: Body, if_false: Body, operands: Sequence[Any]) -> list[tf.Tensor]:
    if not tf.is_tensor(predicate):
        return (if_true if predicate else if_false)(*operands)
    return tf.nest.flatten(tf.cond(_truth(predicate), lambda: if_true(*operands), lambda: if_false(*operands)))


@lowering("higher_order.while_loop")
def while_loop(goes_on: Body, body: Body, carried: Sequence[Any], others: Sequence[Any]) -> list[tf.Tensor]:
    start = [as_dtype(x, tf.int64) if isinstance(x, int) else x for x in carried]

    def step(*state: tf.Tensor) -> list[tf.Tensor]:
        pairs = zip(body(*state, *others), start, strict=True)
        return [tf.ensure_shape(as_dtype(new, first.dtype), first.shape) for new, first in pairs]

    return tf.nest.flatten(tf.while_loop(lambda *state: _truth(goes_on(*state, *others)[0]), step, start))


@lowering("aten._local_scalar_dense.default")
def item(x: tf.Tensor) -> tf.Tensor:
    return tf.stop_gradient(reshape(x, []))


@lowering("aten._assert_scalar.default", "aten._assert_async.msg", "aten._assert_async.default")
def assertion(holds: Any, message: str = "an assertion of the module failed") -> tuple[Condition, str]:
    """The interpreter makes the outputs depend on it."""
    return _truth(holds), message
