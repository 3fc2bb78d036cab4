"""An op as an object: its plain function, what is special about it, and the two ways to run it."""

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfops.core.arguments import read_fill, read_tensor, read_tensors
from tfops.core.checks import Policy, checking
from tfops.core.target import EAGER, Target
from tfops.ops.composite.roles import Role, read_roles, returns_pieces

Arguments: TypeAlias = Mapping[str, Any]
MaskOf: TypeAlias = Callable[[Any], tf.Tensor | None]
MaskRule: TypeAlias = Callable[["Op", Arguments, MaskOf], Any]
"""For a call with masked data: a mask or None for each result, or just None."""


class Op:
    def __init__(self, function: Callable[..., Any], masks: MaskRule, *, traced: Callable[[Arguments], bool]) -> None:
        self.name = function.__name__.lstrip("_")
        self.function = function
        self.masks = masks
        self.signature = inspect.signature(function)
        self.roles = read_roles(function)
        self.traced = traced
        self.is_variadic = Role.DATA_LIST in self.roles.values() or returns_pieces(function)

    def bind(self, *args: Any, **kwargs: Any) -> Arguments:
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"tfops.{self.name}: {error}") from None
        bound.apply_defaults()
        return bound.arguments

    def run(self, arguments: Arguments) -> Any:
        # With any number of inputs or outputs, a trace for each number would only add cost.
        if not tf.executing_eagerly() or self.is_variadic or not self.traced(arguments):
            return self._inline(arguments)
        try:
            return self._run_traced(arguments)
        except (TypeError, ValueError, IndexError, tf.errors.InvalidArgumentError):
            # A trace for all sizes knows too little to word the error. The plain function raises a better one.
            self._inline(arguments)
            raise

    def _inline(self, arguments: Arguments, policy: Policy | None = None, target: Target | None = None) -> Any:
        opened = checking(f"tfops.{self.name}", arguments, policy=policy, target=target)
        with tf.name_scope(self.name), opened as scope:
            return tf.nest.map_structure(scope.trapped, self.function(**self._with_tensors(arguments)))

    def _with_tensors(self, arguments: Arguments) -> dict[str, Any]:
        read = dict(arguments)
        data = [name for name, role in self.roles.items() if role is Role.DATA]
        for name in data:
            read[name] = read_tensor(arguments[name], name)
        for name, role in self.roles.items():
            if role is Role.DATA_LIST:
                read[name] = read_tensors(arguments[name], name)
            elif role is Role.FILL and arguments.get(name) is not None:
                read[name] = read_fill(arguments[name], name, read["input" if "input" in read else data[0]].dtype)
        return read

    def _run_traced(self, arguments: Arguments) -> Any:
        with checking(f"tfops.{self.name}", arguments) as scope:
            arguments = self._with_tensors(arguments)
        tensors, fed, fixed = [], [], []
        for name, value in arguments.items():
            tensor = _as_fed(value) if name in self.roles else None
            if tensor is None:
                plain = _hashable(value)
                fixed.append((name, plain, repr(plain)))  # The repr tells 1 from True and 1.0.
                continue
            # PyTorch has rules of its own for empty tensors, so a size of 0 stays known.
            stays_known = self.roles[name] is Role.AMOUNT
            shape = tuple(size if stays_known or size == 0 else None for size in tensor.shape)
            tensors.append(tensor)
            fed.append((name, shape, tensor.dtype))
        return self._traced(tuple(fed), tuple(fixed), scope.policy)(*tensors)

    @functools.lru_cache(maxsize=256)  # noqa: B019 (ops live as long as the process)
    def _traced(
        self, fed: tuple[tuple[str, Any, tf.DType], ...], fixed: tuple[tuple[str, Any, str], ...], policy: Policy
    ) -> Any:
        """The op as a concrete function that serves every shape, and every value of an `Amount`."""

        def generic(*tensors: tf.Tensor) -> Any:
            given = {name: value for name, value, _ in fixed}
            given |= {name: tensor for (name, _, _), tensor in zip(fed, tensors, strict=True)}
            in_order = {name: given[name] for name in self.signature.parameters if name in given}
            # A trace made inside one replica must serve the others too.
            with tf.device(None):
                return self._inline(in_order, policy, EAGER)

        generic.__name__ = self.name
        function = tf.function(generic, autograph=False)
        return function.get_concrete_function(*(tf.TensorSpec(shape, dtype) for _, shape, dtype in fed))


class UserOp(Op):
    """Its function may need more than a trace for all sizes knows, so an eager call runs it as it is."""

    def __init__(self, function: Callable[..., Any], masks: MaskRule) -> None:
        super().__init__(function, masks, traced=lambda arguments: False)

    def _with_tensors(self, arguments: Arguments) -> dict[str, Any]:
        """In an eager call, an `Amount` and an `Index` arrive as tensors, as they would in that trace."""
        read = super()._with_tensors(arguments)
        if tf.executing_eagerly() and not self.is_variadic:
            for name, role in self.roles.items():
                if role in (Role.AMOUNT, Role.INDEX) and (tensor := _as_fed(read.get(name))) is not None:
                    read[name] = tensor
        return read


def _as_fed(value: Any) -> tf.Tensor | None:
    """The value as a tensor, unless it is a Python value that no integer tensor stands for, such as an empty list."""
    if tf.is_tensor(value):
        return tf.convert_to_tensor(value)
    array = np.asarray(value)
    has_own_dtype = hasattr(value, "dtype") and array.dtype != object
    return tf.convert_to_tensor(array) if has_own_dtype or array.dtype.kind in "iu" else None


def _hashable(value: Any) -> Hashable:
    if hasattr(value, "dtype"):
        value = np.asarray(value).tolist()
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple | tf.TensorShape) else value
