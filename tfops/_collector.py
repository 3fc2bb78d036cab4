"""Python's collector of cycles, whose search through TensorFlow's and PyTorch's objects takes half a second."""

import contextlib
import gc
from collections.abc import Iterator

_RARELY = 1000


@contextlib.contextmanager
def fewer_full_collections() -> Iterator[None]:
    """For work that makes many lasting objects. Young ones are collected as usual."""
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, max(old, _RARELY))
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)
