"""Calls into TensorFlow that have no public form, each with its reason."""

import contextlib
from collections.abc import Iterator

from tensorflow.python.eager import context


@contextlib.contextmanager
def eager_mode() -> Iterator[None]:
    """Run eagerly, even inside `tf.Graph().as_default()` or after `disable_eager_execution()`. Also a decorator.

    The public `tf.init_scope` only leaves functions: it stays in a v1 graph.
    """
    with context.eager_mode():
        yield
