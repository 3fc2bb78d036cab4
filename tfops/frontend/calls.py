"""Match the arguments of a call to the inputs of a program."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfops.base import structure
from tfops.base.arrays import to_numpy
from tfops.base.structure import Nest
from tfops.frontend.ir.program import Program, Spec
from tfops.savedmodel import nest_file


@dataclass(frozen=True)
class CallSignature:
    parameters: Sequence[str]
    layout: tuple[Nest, ...]

    @classmethod
    def of(cls, program: Program) -> "CallSignature":
        return cls(program.parameters, nest_file.decode(program.input_layout))

    @functools.cached_property
    def _by_name(self) -> dict[str, Nest]:
        args, kwargs = structure.split_keywords(self.layout)
        return dict(zip(self.parameters, args, strict=False)) | kwargs

    def takes(self, name: str) -> bool:
        return name in self._by_name

    def bind(self, args: Sequence[Nest], kwargs: Mapping[str, Nest]) -> list[Any]:
        """The tensors of a call like the module's, or of one whose arguments are packed into one, as by `fit`."""
        try:
            return self.bind_exactly(args, kwargs)
        except (TypeError, ValueError) as error:
            if len(args) != 1 or kwargs or not structure.is_branch(args[0]):
                raise
            first_error = error
        try:
            return self.bind_exactly(*self.unpacked(args[0]))
        except (TypeError, ValueError):
            if len(self._by_name) > 1:
                raise
        raise first_error

    def unpacked(self, packed: Nest) -> tuple[Sequence[Nest], Mapping[str, Nest]]:
        """From a tuple of the positional arguments, a dict of the keyword arguments, or a pair of both."""
        is_by_name = isinstance(packed, Mapping) and packed.keys() <= self._by_name.keys()
        return structure.unpacked(packed, has_keywords=is_by_name or bool(structure.split_keywords(self.layout)[1]))

    def bind_exactly(self, args: Sequence[Nest], kwargs: Mapping[str, Nest]) -> list[Any]:
        taken = f"it was converted with {', '.join(self._by_name) or 'no arguments'}"
        if len(args) > len(self.parameters):
            raise TypeError(f"the model got {len(args)} positional arguments, but {taken}")
        given = dict(zip(self.parameters, args, strict=False))
        for name in kwargs:
            if name in given:
                raise TypeError(f"the model got the argument {name!r} twice")
        given |= kwargs
        if unknown := [name for name in given if name not in self._by_name]:
            raise TypeError(f"the model got the argument {unknown[0]!r}, but {taken}")
        tensors: list[Any] = []
        for name, layout in self._by_name.items():
            if name in given:
                tensors += structure.flatten(layout, given[name], name).values()
            elif structure.leaves(layout):
                raise TypeError(f"the model needs the argument {name!r}: {taken}")
        return tensors


def as_input(value: Any, spec: Spec) -> Any:
    """A tensor in the input's dtype. As is usual in Keras, floats may round; nothing else may change a value."""
    if isinstance(value, keras.KerasTensor):
        return value
    is_native = tf.is_tensor(value) or isinstance(value, keras.Variable | np.ndarray)
    tensor = tf.convert_to_tensor(value if is_native else to_numpy(value))
    dtype = tf.as_dtype(spec.dtype)
    if tensor.shape.rank is None:
        tensor = tf.ensure_shape(tensor, [None] * len(spec.shape))
    if tensor.dtype == dtype:
        return tensor
    is_python_integer = tensor.dtype.is_integer and not hasattr(value, "dtype")
    if is_python_integer and dtype.is_integer:
        return tf.constant(np.array(value, dtype.as_numpy_dtype))
    may_round = dtype.is_floating and (tensor.dtype.is_floating or is_python_integer)
    is_wider = dtype.is_integer and np.can_cast(tensor.dtype.as_numpy_dtype, dtype.as_numpy_dtype)
    if may_round or is_wider or (dtype.is_complex and tensor.dtype.is_complex):
        return tf.cast(tensor, dtype)
    raise TypeError(f"input {spec.name!r} must be {dtype.name}, got {tensor.dtype.name}")
