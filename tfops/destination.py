"""Whether the graph that is being traced goes straight to a converter. The ops ask, and the converters tell.

Such a graph can do without the nodes that only mend a kernel of TensorFlow's own, or that only XLA needs.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

_is_for_converter = ContextVar("tfops_is_for_converter", default=False)


@contextlib.contextmanager
def tracing_for_converter() -> Iterator[None]:
    token = _is_for_converter.set(True)
    try:
        yield
    finally:
        _is_for_converter.reset(token)


def is_for_converter() -> bool:
    return _is_for_converter.get()
