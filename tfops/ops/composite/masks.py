"""Keras masks, moved by the same op that moves the data.

A mask covers the leading axes of its tensor. It is spread over the whole tensor, put through the op, and gathered
again: a step counts when any of its elements came from one that counted.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfops._internals import attach_keras_mask, keras_mask
from tfops.core.arguments import is_scalar
from tfops.core.sizes import shape_tensor, sizes_of
from tfops.ops.composite.op import Arguments, Op
from tfops.ops.composite.roles import Role

_MOVED = (Role.DATA, Role.PIECES, Role.FILL)


def run_with_masks(op: Op, arguments: Arguments) -> Any:
    """Run the op, and where the data carries a mask as Keras attaches it, attach the moved one to the results."""
    results = op.run(arguments)
    masks = moved_masks(op, arguments, keras_mask)
    if masks is not None:
        for result, mask in zip(tf.nest.flatten(results), tf.nest.flatten(masks), strict=True):
            attach_keras_mask(result, mask)
    return results


def moved_masks(op: Op, arguments: Arguments, mask_of: Callable[[Any], tf.Tensor | None]) -> Any:
    """A mask or None for each result, or just None when the data has no mask."""
    data = {name: value for name, value in arguments.items() if op.roles.get(name) in _MOVED and value is not None}
    masked = (
        (tensor, mask) for tensor in tf.nest.flatten(list(data.values())) if (mask := mask_of(tensor)) is not None
    )
    first = next(masked, None)
    if first is None or (op.name == "repeat_interleave" and arguments.get("repeats") is None):
        return None
    rank, mask_rank = (len(tensor.shape) for tensor in first)
    if op.name.startswith("view_as_"):  # They take no booleans, and touch only the last axis.
        return first[1] if mask_rank < rank or op.name == "view_as_real" else None

    def spread(name: str, value: Any) -> Any:
        if op.roles[name] is Role.PIECES:
            return [_spread(piece, mask_of(piece)) for piece in value]
        return False if op.roles[name] is Role.FILL and is_scalar(value) else _spread(value, mask_of(value))

    def gathered(moved: tf.Tensor) -> tf.Tensor | None:
        if moved.dtype != tf.bool:
            return None
        # Axes that the op adds or removes count towards the mask, unless they lie behind it.
        dim = arguments.get("dim")
        behind = op.name == "unfold" or (dim is not None and dim % max(rank, moved.shape.rank) >= mask_rank)
        kept = mask_rank if behind else max(mask_rank + moved.shape.rank - rank, 1)
        return tf.reduce_any(moved, list(range(kept, moved.shape.rank))) if kept < moved.shape.rank else moved

    return tf.nest.map_structure(gathered, op.run({**arguments, **{name: spread(name, data[name]) for name in data}}))


def _spread(value: Any, mask: tf.Tensor | None) -> tf.Tensor:
    """The mask at the full shape of its tensor. Without one, every element counts."""
    tensor = tf.convert_to_tensor(value)
    mask = tf.constant(True) if mask is None else tf.cast(mask, tf.bool)
    for _ in range(tensor.shape.rank - mask.shape.rank):
        mask = tf.expand_dims(mask, -1)
    return tf.broadcast_to(mask, shape_tensor(sizes_of(tensor)))
