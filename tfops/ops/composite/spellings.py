"""The other names that PyTorch accepts for an argument."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

import tensorflow as tf

P = ParamSpec("P")
R = TypeVar("R")

NUMPY_SPELLINGS = {"axis": "dim", "x": "input", "a": "input", "x1": "input"}
"""PyTorch's parser takes these for every function."""


def with_spellings(function: Callable[P, R], spellings: Mapping[str, str] | None = None) -> Callable[P, R]:
    """Let each other spelling stand for its argument, unless the call gives that argument itself."""
    parameters = list(inspect.signature(function).parameters)
    known = {other: name for other, name in {**NUMPY_SPELLINGS, **(spellings or {})}.items() if name in parameters}

    @functools.wraps(function)
    def respelled(*args: Any, **kwargs: Any) -> Any:
        for other, name in known.items():
            if other in kwargs and name not in kwargs and name not in parameters[: len(args)]:
                kwargs[name] = kwargs.pop(other)
        return function(*args, **kwargs)

    return tf.autograph.experimental.do_not_convert(respelled)
