"""Which of an op's arguments its lowering is given."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch

from tfops.frontend.execute.registry import Lowering

# Where a tensor lives, and how it lies in memory, changes none of its values.
_PLACEMENT = ("layout", "device", "pin_memory", "memory_format", "non_blocking")


@dataclass(frozen=True)
class Supplied:
    value: Any
    is_size: bool = False
    """Whether the schema has it as an integer, and not as an operand."""


def supplied_arguments(node: torch.fx.Node, lowering: Lowering) -> tuple[list[Supplied], dict[str, Supplied]]:
    """All that the lowering takes, defaults included. Raises NotImplementedError if another one is not its default."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return [Supplied(value) for value in node.args], {name: Supplied(value) for name, value in node.kwargs.items()}
    parameters = lowering.signature.parameters.values()
    kinds = [parameter.kind for parameter in parameters]
    places = kinds.count(inspect.Parameter.POSITIONAL_ONLY) + kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD)
    args, kwargs = [], {}
    for position, argument in enumerate(node.target._schema.arguments):
        is_positional = position < len(node.args)
        value = node.args[position] if is_positional else node.kwargs.get(argument.name, argument.default_value)
        given = Supplied(value, is_size="int" in str(argument.type).lower())
        # The program records the dtype of each result, and the interpreter casts to it.
        is_recorded = argument.name == "dtype" and node.target.namespace == "aten"
        if argument.kwarg_only and (argument.name in _PLACEMENT or is_recorded):
            continue
        if not argument.kwarg_only and (position < places or inspect.Parameter.VAR_POSITIONAL in kinds):
            args.append(given)
        elif argument.kwarg_only and _takes_keyword(lowering, argument.name):
            kwargs[argument.name] = given
        elif not argument.has_default_value() or value != argument.default_value:
            shown = "" if isinstance(value, torch.fx.Node) else f"={value!r}"
            raise NotImplementedError(f"its lowering does not take the argument {argument.name}{shown}")
    return args, kwargs


def _takes_keyword(lowering: Lowering, name: str) -> bool:
    parameters = lowering.signature.parameters
    return name in parameters or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
