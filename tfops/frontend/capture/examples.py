"""The user's example calls, as a layout with flat tensors; and examples of other sizes made from them."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
import torch

from tfops.base import structure
from tfops.base.arrays import to_numpy, to_torch
from tfops.base.calls import Call, Calls
from tfops.base.structure import Constant, Position
from tfops.frontend.calls import CallSignature
from tfops.frontend.errors import ConversionError

Example: TypeAlias = dict[str, torch.Tensor]
"""The tensors of one call, by key."""
Axis: TypeAlias = tuple[str, int]
"""An input's key, and one of its axes."""


def read_signature(parameters: Sequence[str], call: Call) -> CallSignature:
    """`parameters` are the names of those that the module takes by position."""
    args, kwargs = call.args, call.kwargs
    numbers = structure.numbered(len(args) - len(parameters))
    parameters = [*parameters, *(f"input_{number}" for number in numbers)]
    by_name = dict(zip(parameters, args, strict=False)) | dict(kwargs)
    marked = structure.map_with_position(_marked, by_name)

    def key_of(position: Position, _: Any) -> str:
        return structure.as_input_key("_".join(structure.words(marked, position)))

    layout = structure.make_layout(marked, key_of)
    positional = [layout[name] for name in parameters[: len(args)]]
    return CallSignature(
        tuple(parameters), structure.join_keywords(positional, {name: layout[name] for name in kwargs})
    )


def _marked(position: Position, value: Any) -> Any:
    if structure.is_python_constant(value):
        return Constant(value.item() if isinstance(value, np.generic) else value)
    if isinstance(value, torch.Tensor | np.ndarray | np.generic | tf.Tensor | tf.Variable):
        return value
    raise ConversionError(
        f"the argument {structure.format_path(position[0], position[1:])} is a {type(value).__name__}, which cannot be "
        "captured. Pass tensors, arrays, None, numbers and strings, in tuples, lists and dicts; "
        "for anything else, register it as a PyTorch pytree, or convert a small module that builds it from those."
    )


def read_example(signature: CallSignature, call: Call) -> Example:
    """Copies: the module may work in place, and an export takes one tensor given twice for one input."""
    keys = structure.leaves(signature.layout).values()
    return dict(zip(keys, map(_copied, signature.bind_exactly(call)), strict=True))


def read_examples(signature: CallSignature, calls: Calls) -> list[Example]:
    first = read_example(signature, calls.first)
    examples = [first]
    for number, call in enumerate(calls.others):
        try:
            example = read_example(signature, call)
        except (TypeError, ValueError) as error:
            raise ConversionError(f"dynamic[{number}] is not a call like the first: {error}") from None
        for position, image in calls.images.items():
            image.read(example[key := structure.leaves(signature.layout)[position]], f"{key} in dynamic[{number}]")
        for key, x in example.items():
            if (x.dtype, x.ndim) != (first[key].dtype, first[key].ndim):
                raise ConversionError(
                    f"{key} is {describe(x)} in dynamic[{number}] and {describe(first[key])} in the first example. "
                    "Only sizes may differ: give both the same dtype and number of axes."
                )
        examples.append(example)
    return examples


def describe(x: torch.Tensor) -> str:
    return f"{dtype_name(x.dtype)}{list(x.shape)}"


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _copied(value: Any) -> torch.Tensor:
    tensor = value if isinstance(value, torch.Tensor) else to_torch(to_numpy(value))
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta:
        raise ConversionError("an example must be an ordinary dense tensor with data: convert it with to_dense()")
    return tensor.detach().resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)


def axes_of(example: Example) -> list[Axis]:
    return [(key, axis) for key, x in example.items() for axis in range(x.ndim)]


def size_at(example: Example, axis: Axis) -> int:
    return example[axis[0]].shape[axis[1]]


def resized(example: Example, axes: Sequence[Axis], size: int) -> Example:
    """The example with this size on these axes. Its first slice is repeated, so that its values stay valid."""
    changed = dict(example)
    for key, axis in axes:
        x = changed[key]
        shape = [size if each == axis else length for each, length in enumerate(x.shape)]
        changed[key] = x.narrow(axis, 0, 1).expand(shape).contiguous() if x.shape[axis] else x.new_zeros(shape)
    return changed
