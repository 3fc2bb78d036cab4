"""An op as an object: its plain function, what its arguments are, and the two ways to run it."""

import contextlib
import functools
import inspect
import typing
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfops.core.arguments import read_fill, read_tensor, read_tensors
from tfops.core.checks import checking
from tfops.ops.composite.roles import Role

Arguments: TypeAlias = Mapping[str, Any]

OPS: dict[str, "Op"] = {}
"""Every op by name. Saved layers refer to these names."""


class Op:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = function.__name__.lstrip("_")
        self.function = function
        self.signature = inspect.signature(function)
        hints = typing.get_type_hints(function, include_extras=True)
        self.roles: dict[str, Role] = {
            name: hint.__metadata__[0] for name, hint in hints.items() if hasattr(hint, "__metadata__")
        }

    def bind(self, *args: Any, **kwargs: Any) -> Arguments:
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"tfops.{self.name}: {error}") from None
        bound.apply_defaults()
        return bound.arguments

    def run(self, arguments: Arguments) -> Any:
        # An op with any number of inputs or outputs is one node, and a trace for each number would only add cost.
        if tf.executing_eagerly() and Role.PIECES not in self.roles.values():
            # A generic trace knows too little to explain a failure. The plain function below does.
            with contextlib.suppress(TypeError, ValueError, IndexError, tf.errors.InvalidArgumentError):
                return self._run_traced(arguments)
        return self._inline(arguments, exportable=True)

    def _inline(self, arguments: Arguments, exportable: bool) -> Any:
        with tf.name_scope(self.name), checking(f"tfops.{self.name}", arguments, exportable=exportable) as scope:
            return tf.nest.map_structure(scope.guarded, self.function(**self._with_tensors(arguments)))

    def _with_tensors(self, arguments: Arguments) -> dict[str, Any]:
        read = dict(arguments)
        for name, value in arguments.items():
            match self.roles.get(name):
                case Role.DATA:
                    read[name] = read_tensor(value, name)
                case Role.PIECES:
                    read[name] = read_tensors(value, name)
                case Role.FILL if value is not None:
                    read[name] = read_fill(value, name, read["input"].dtype)
        return read

    def _run_traced(self, arguments: Arguments) -> Any:
        with checking(f"tfops.{self.name}", arguments):
            arguments = self._with_tensors(arguments)
        tensors, fed, fixed = [], [], []
        for name, value in arguments.items():
            if value is None or name not in self.roles:
                fixed.append((name, _hashable(value), repr(value)))  # The repr tells 1 from True and 1.0.
                continue
            tensor = tf.convert_to_tensor(value if tf.is_tensor(value) else np.asarray(value))
            shape = tuple(tensor.shape) if self.roles[name] is Role.AMOUNT else (None,) * tensor.shape.rank
            tensors.append(tensor)
            fed.append((name, shape, tensor.dtype))
        return self._traced(tuple(fed), tuple(fixed))(*tensors)

    @functools.lru_cache(maxsize=256)  # noqa: B019 (ops live as long as the process)
    def _traced(self, fed: tuple[tuple[str, Any, tf.DType], ...], fixed: tuple[tuple[str, Any, str], ...]) -> Any:
        """The op as a concrete function that serves every size and amount."""

        def generic(*tensors: tf.Tensor) -> Any:
            given = {name: value for name, value, _ in fixed}
            given |= {name: tensor for (name, _, _), tensor in zip(fed, tensors, strict=True)}
            in_order = {name: given[name] for name in self.signature.parameters if name in given}
            # A trace made inside one replica must serve the others too.
            with tf.device(None):
                return self._inline(in_order, exportable=False)

        generic.__name__ = self.name
        function = tf.function(generic, autograph=False)
        return function.get_concrete_function(*(tf.TensorSpec(shape, dtype) for _, shape, dtype in fed))


def _hashable(value: Any) -> Hashable:
    return tuple(value) if isinstance(value, list) else value
