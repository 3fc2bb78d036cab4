"""Match the arguments of a call to the inputs of a program."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from tfops.base import structure
from tfops.base.calls import Call
from tfops.base.dtypes import cast_tensor
from tfops.base.image import hint_for_pixels
from tfops.base.structure import Nest
from tfops.frontend.ir.program import Program, Spec
from tfops.savedmodel import nest_file


@dataclass(frozen=True)
class CallSignature:
    parameters: Sequence[str]
    layout: tuple[Nest, ...]
    as_nests: Callable[[Call], Call] | None = None
    """Opens the objects that the module takes. A file does not store their classes, so a loaded model takes nests."""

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
            return self.bind_exactly(Call(tuple(args), kwargs))
        except (TypeError, ValueError) as error:
            if len(args) != 1 or kwargs or not structure.is_branch(args[0]):
                raise
            first_error = error
        try:
            return self.bind_exactly(Call.from_arguments(self.layout).read_another(args[0]))
        except (TypeError, ValueError):
            if len(self._by_name) > 1:
                raise
        raise first_error

    def bind_exactly(self, call: Call) -> list[Any]:
        call = self.as_nests(call) if self.as_nests else call
        args, kwargs = call.args, call.kwargs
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
    """A tensor in the input's dtype. As is usual in Keras, floats may round."""
    if isinstance(value, keras.KerasTensor):
        return value
    tensor = cast_tensor(value, tf.as_dtype(spec.dtype), may_round=True)
    hint = hint_for_pixels(spec.dtype, spec.shape, tensor.dtype.name, tensor.shape if tensor.shape.rank else ())
    if tensor.dtype != spec.dtype:
        raise TypeError(f"input {spec.name!r} must be {spec.dtype}, got {tensor.dtype.name}{hint}")
    if hint and tensor.shape[-1] is not None:
        raise ValueError(f"{spec.name}.shape[3] must be {spec.shape[3]}{hint}")
    return tf.ensure_shape(tensor, [None] * len(spec.shape)) if tensor.shape.rank is None else tensor
