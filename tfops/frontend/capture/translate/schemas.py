"""The arguments of an exported node, by PyTorch's schema."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

# Where a tensor lives, and how it lies in memory, changes none of its values.
_PLACEMENT = ("layout", "device", "pin_memory", "memory_format", "non_blocking")


@dataclass(frozen=True)
class SchemaArgument:
    name: str
    value: Any
    is_size: bool = False
    """Whether the schema has it as an integer."""
    is_default: bool = False

    def __str__(self) -> str:
        return self.name if isinstance(self.value, torch.fx.Node) else f"{self.name}={self.value!r}"


def schema_arguments(node: torch.fx.Node) -> dict[int | str, SchemaArgument]:
    """By position, or by keyword where the schema takes one in no other way. Defaults are included."""
    if not isinstance(node.target, torch._ops.OpOverload):
        given: dict[Any, Any] = dict(enumerate(node.args)) | dict(node.kwargs)
        return {key: SchemaArgument(str(key), value) for key, value in given.items()}
    found: dict[int | str, SchemaArgument] = {}
    for position, argument in enumerate(node.target._schema.arguments):
        # The program records the dtype of each result, and the interpreter casts to it.
        is_recorded = argument.name == "dtype" and node.target.namespace == "aten"
        if argument.kwarg_only and (argument.name in _PLACEMENT or is_recorded):
            continue
        is_positional = position < len(node.args)
        value = node.args[position] if is_positional else node.kwargs.get(argument.name, argument.default_value)
        found[argument.name if argument.kwarg_only else position] = SchemaArgument(
            argument.name,
            value,
            is_size="int" in str(argument.type).lower(),
            is_default=argument.has_default_value() and value == argument.default_value,
        )
    return found


def require_overloads(names: Iterable[str]) -> None:
    """A lowering under a misspelt name would never be called. Other libraries' ops may not be loaded, so they pass."""
    for name in names:
        library, op, overload = (*name.split("."), "")[:3]
        if library == "aten" and not hasattr(getattr(torch.ops.aten, op, None), overload):
            known = getattr(torch.ops.aten, op).overloads() if hasattr(torch.ops.aten, op) else ()
            hint = f"; the overloads of aten.{op} are {', '.join(known)}" if known else ""
            raise ValueError(f"there is a lowering for {name}, but PyTorch has no such op{hint}")
