"""The other names that PyTorch accepts for an argument."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

import tensorflow as tf

P = ParamSpec("P")
R = TypeVar("R")

NUMPY_ALIASES = {"axis": "dim", "x": "input", "a": "input", "x1": "input"}
"""PyTorch's parser takes these for every function."""


def with_aliases(function: Callable[P, R], aliases: Mapping[str, str] | None = None) -> Callable[P, R]:
    """Let each alias stand for its argument, unless the call gives that argument itself."""
    parameters = list(inspect.signature(function).parameters)
    known = {other: name for other, name in {**NUMPY_ALIASES, **(aliases or {})}.items() if name in parameters}

    @functools.wraps(function)
    def renamed(*args: Any, **kwargs: Any) -> Any:
        for other, name in known.items():
            if other in kwargs and name not in kwargs and name not in parameters[: len(args)]:
                kwargs[name] = kwargs.pop(other)
        return function(*args, **kwargs)

    return tf.autograph.experimental.do_not_convert(renamed)
