"""The one reader of a user's examples. Each public function reads them at its door, and passes `Calls` on."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import tensorflow as tf

from tfops.base import structure
from tfops.base.image import Image
from tfops.base.structure import Nest, Position


@dataclass(frozen=True)
class Call:
    args: tuple[Nest, ...] = ()
    kwargs: Mapping[str, Nest] = field(default_factory=dict)

    @classmethod
    def from_arguments(cls, arguments: Sequence[Nest]) -> "Call":
        return cls(*structure.split_keywords(arguments))

    @property
    def arguments(self) -> tuple[Nest, ...]:
        """As one nest, with any keyword arguments last."""
        return structure.join_keywords(self.args, self.kwargs)

    def map_leaves(self, function: Callable[[Any], Any]) -> "Call":
        return Call.from_arguments(structure.map_leaves(function, self.arguments))

    def read_another(self, packed: Nest) -> "Call":
        """Read a call that is written as one value, as in `dynamic`, in `calibration` and in `fit`.

        A tuple or a list holds the positional arguments, a dict the keyword arguments, and a pair of those holds both.
        But where this call passes such a dict or such a pair by position, the other one does too.
        """
        match packed, self.args:
            case Mapping(), [Mapping() as own] if own.keys() & packed.keys() and not self.kwargs:
                return Call((packed,))
            case Mapping(), _:
                return Call((), dict(packed))
            case [[*_], Mapping()], [_, Mapping()] if not self.kwargs:
                return Call(tuple(packed))
            case [[*args], Mapping() as kwargs], _:
                return Call(tuple(args), dict(kwargs))
            case [*args], _:
                return Call(tuple(args))
        return Call((packed,))

    def in_form_of(self, other: "Call", parameters: Sequence[str]) -> "Call":
        """With the same arguments by position as the other call has, if the two have the same parameters.

        If not, and only this one has keywords, they are the names of a graph's inputs, which take the form of a dict.
        """
        by_name = dict(zip(parameters, self.args, strict=False)) | dict(self.kwargs)
        positional = parameters[: len(other.args)]
        has_as_many = len(self.args) + len(self.kwargs) == len(other.args) + len(other.kwargs) == len(by_name)
        if has_as_many and by_name.keys() == {*positional, *other.kwargs}:
            return Call(tuple(by_name[name] for name in positional), {name: by_name[name] for name in other.kwargs})
        if self.kwargs and not self.args and not other.kwargs:
            return Call((dict(self.kwargs),))
        return self


@dataclass(frozen=True)
class Calls:
    first: Call
    others: tuple[Call, ...] = ()
    is_dynamic: bool = False
    """Whether sizes are to be unknown: those that differ in `others`, or all if there are none."""
    images: Mapping[Position, Image] = field(default_factory=dict)
    """The inputs that were marked so, by their position in the first call's `arguments`. That has their pixels."""
    channels_last_outputs: bool = False

    @property
    def has_images(self) -> bool:
        return bool(self.images) or self.channels_last_outputs

    @property
    def all(self) -> tuple[Call, ...]:
        return (self.first, *self.others)

    def map(self, function: Callable[[Call], Call]) -> "Calls":
        return replace(self, first=function(self.first), others=tuple(map(function, self.others)))


def read_calls(
    inputs: Sequence[Nest],
    kwargs: Mapping[str, Nest] | None,
    dynamic: bool | Sequence[Nest] = False,
    declared: Sequence[Nest] = (),
) -> Calls:
    """`declared` are the arguments that the subject is known to take. They show the form if there is no example."""
    first = Call(tuple(inputs), dict(kwargs or {}))
    if isinstance(dynamic, bool):
        return Calls(first, is_dynamic=dynamic)
    if not isinstance(dynamic, list | tuple):
        raise TypeError(f"dynamic must be True, False or a list of examples, got {type(dynamic).__name__}")
    form = first if first.arguments else Call.from_arguments(declared)
    return Calls(first, tuple(map(form.read_another, dynamic)), is_dynamic=bool(dynamic))


def with_images_read(calls: Calls, *, channels_last_outputs: bool) -> Calls:
    """For the functions that take an `Image`."""
    images = {at: x for at, x in structure.leaves(calls.first.arguments).items() if isinstance(x, Image)}
    if images:
        calls = calls.map(lambda call: call.map_leaves(lambda x: x.example if isinstance(x, Image) else x))
    return replace(calls, images=images, channels_last_outputs=channels_last_outputs)


def common_shape(examples: Iterable[Any]) -> tf.TensorShape:
    """The shape of these arrays or specs, with the sizes unknown that differ among them."""
    shape, *others = (tf.TensorShape(x.shape if hasattr(x, "shape") else np.shape(x)) for x in examples)
    for other in others:
        shape = shape.most_specific_compatible_shape(other)
    return shape


def positional_parameters(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # PyTorch's own functions do not tell.
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
