"""Keras masks, and the rules that an op can choose from for them.

A mask covers the leading axes of its tensor. The usual rule spreads it over the whole tensor, puts it through the op,
and gathers it again: a step counts when any of its elements came from one that counted.
"""

from typing import Any

import tensorflow as tf

from tfops._internals import attach_keras_mask, keras_mask
from tfops.core.arguments import is_scalar
from tfops.core.sizes import shape_tensor, sizes_of
from tfops.ops.composite.op import Arguments, MaskOf, MaskRule, Op
from tfops.ops.composite.roles import Role


def run_with_masks(op: Op, arguments: Arguments) -> Any:
    """Run the op, and where the data carries a mask as Keras attaches it, attach new ones to the results."""
    results = op.run(arguments)
    masks = masks_of_results(op, arguments, keras_mask)
    if masks is not None:
        for result, mask in zip(tf.nest.flatten(results), tf.nest.flatten(masks), strict=True):
            attach_keras_mask(result, mask)
    return results


def masks_of_results(op: Op, arguments: Arguments, mask_of: MaskOf) -> Any:
    """A mask or None for each result, or just None."""
    return op.masks(op, arguments, mask_of) if _masked(op, arguments, mask_of) else None


def moved(*, axis: str | int | None = None, dtype: tf.DType = tf.bool) -> MaskRule:
    """The rule that puts the mask through the op.

    Args:
        axis: Where the op adds or removes an axis, or the name of the argument that says so. Such an axis counts
            towards the mask unless it lies behind it. Without `axis`, any change of rank counts towards the mask.
        dtype: What the op is given in place of booleans, if it computes and does not just copy.
    """

    def rule(op: Op, arguments: Arguments, mask_of: MaskOf) -> Any:
        first = _masked(op, arguments, mask_of)[0]
        rank, mask_rank = len(first.shape), len(tf.convert_to_tensor(mask_of(first)).shape)
        changed = arguments.get(axis) if isinstance(axis, str) else axis

        def spread(name: str, value: Any) -> Any:
            if op.roles[name] is Role.DATA_LIST:
                return [_spread(piece, mask_of(piece), dtype) for piece in value]
            if op.roles[name] is Role.FILL and is_scalar(value):  # What is filled in does not count.
                return False
            return _spread(value, mask_of(value), dtype)

        def gathered(result: tf.Tensor) -> tf.Tensor | None:
            if result.dtype != dtype:  # Lengths or indices.
                return None
            mask, new_rank = tf.cast(result, tf.bool), result.shape.rank
            is_behind = changed is not None and changed % max(rank, new_rank) >= mask_rank
            kept = mask_rank if is_behind else max(mask_rank + new_rank - rank, 1)
            return tf.reduce_any(mask, list(range(kept, new_rank))) if kept < new_rank else mask

        masks = {name: spread(name, value) for name, value in _data(op, arguments).items()}
        return tf.nest.map_structure(gathered, op.run({**arguments, **masks}))

    return rule


def dropped(op: Op, arguments: Arguments, mask_of: MaskOf) -> None:
    """The rule for an op whose result has no steps that stand for those of its input."""


def _data(op: Op, arguments: Arguments) -> dict[str, Any]:
    roles = (Role.DATA, Role.DATA_LIST, Role.FILL)
    return {name: value for name, value in arguments.items() if op.roles.get(name) in roles and value is not None}


def _masked(op: Op, arguments: Arguments, mask_of: MaskOf) -> list[Any]:
    return [tensor for tensor in tf.nest.flatten(list(_data(op, arguments).values())) if mask_of(tensor) is not None]


def _spread(value: Any, mask: tf.Tensor | None, dtype: tf.DType) -> tf.Tensor:
    """The mask at the full shape of its tensor. Without one, every element counts."""
    tensor = tf.convert_to_tensor(value)
    mask = tf.cast(True if mask is None else tf.cast(mask, tf.bool), dtype)
    for _ in range(tensor.shape.rank - mask.shape.rank):
        mask = tf.expand_dims(mask, -1)
    return tf.broadcast_to(mask, shape_tensor(sizes_of(tensor)))
