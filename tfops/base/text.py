"""Values and names as they stand in messages."""

from collections.abc import Sequence

import tensorflow as tf


def printable(text: str) -> str:
    """Names come from other people's files, so control characters must not reach a terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def describe(spec: tf.TensorSpec) -> str:
    if spec.shape.rank is None:
        return f"{spec.dtype.name} of unknown rank"
    return f"{spec.dtype.name}[{', '.join('?' if size is None else str(size) for size in spec.shape)}]"


def format_shape(shape: tf.TensorShape | tuple[int | None, ...] | None) -> str:
    if tf.TensorShape(shape).rank is None:
        return "[...]"
    return f"[{', '.join('?' if size is None else str(size) for size in shape or ())}]"


def some(names: Sequence[str], most: int) -> str:
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
