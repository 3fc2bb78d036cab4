"""The roles that an op's annotations give its arguments.

Any other argument, such as a dim or a mode, is a plain Python value. To define an op that breaks one of these
rules raises a `TypeError`:

- Every argument can be passed by name, since that is how a layer stores the call. There is no `*args` or `**kwargs`.
- An argument has at most one role.
- A `Fill` needs a `Data` argument, whose dtype it takes: the one named `input`, or else the first.
- `DataList` is an argument and `Pieces` is a result. No argument is `Pieces`.
"""

import enum
import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias

import tensorflow as tf

from tfops.core.arguments import Integer, Integers, TensorLike


class Role(enum.Enum):
    DATA = enum.auto()
    DATA_LIST = enum.auto()
    FILL = enum.auto()
    AMOUNT = enum.auto()
    INDEX = enum.auto()
    UNREAD = enum.auto()


Data: TypeAlias = Annotated[TensorLike, Role.DATA]
"""What the op works on. The op receives a tensor of known rank."""
DataList: TypeAlias = Annotated[Sequence[TensorLike], Role.DATA_LIST]
"""Any number of `Data` tensors, but at least one."""
Fill: TypeAlias = Annotated[TensorLike | None, Role.FILL]
"""A value to write into the data. A Python scalar arrives as a tensor of the data's dtype."""
Amount: TypeAlias = Annotated[Integer, Role.AMOUNT]
"""A size, count, shift or padding: an integer that may be given as a tensor."""
OptionalAmount: TypeAlias = Annotated[Integer | None, Role.AMOUNT]
Amounts: TypeAlias = Annotated[Integers, Role.AMOUNT]
"""One `Amount`, or a list of them whose length is known while tracing."""
OptionalAmounts: TypeAlias = Annotated[Integers | Sequence[Integer | None] | None, Role.AMOUNT]
Index: TypeAlias = Annotated[TensorLike, Role.INDEX]
"""An integer tensor of any size: indices or counts."""
OptionalIndex: TypeAlias = Annotated[TensorLike | None, Role.INDEX]
Unread: TypeAlias = Annotated[TensorLike, Role.UNREAD]
"""Data that the op reads itself, since it may also be None or a list of tensors."""

Pieces: TypeAlias = Annotated[tuple[tf.Tensor, ...], "pieces"]
"""Not a role, but a result whose length depends on the arguments."""


def read_roles(function: Callable[..., Any]) -> dict[str, Role]:
    """The role of each argument that has one."""
    hints = typing.get_type_hints(function, include_extras=True)
    hints.pop("return", None)
    return {name: roles[0] for name, hint in hints.items() if (roles := _roles_in(hint))}


def check_roles(function: Callable[..., Any]) -> None:
    hints, roles = typing.get_type_hints(function, include_extras=True), read_roles(function)
    problems = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            problems.append(f"`{name}` cannot be passed by name")
        if hints.get(name) == Pieces:
            problems.append(f"`{name}` is annotated with Pieces, which is a result; a list of inputs is a DataList")
        if len(_roles_in(hints.get(name))) > 1:
            problems.append(f"`{name}` has more than one role")
    if Role.FILL in roles.values() and Role.DATA not in roles.values():
        problems.append("it has a Fill but no Data to take the dtype from")
    if problems:
        raise TypeError(f"tfops: the op {function.__name__} breaks a rule: {'; '.join(problems)}.")


def returns_pieces(function: Callable[..., Any]) -> bool:
    return typing.get_type_hints(function, include_extras=True).get("return") == Pieces


def _roles_in(hint: Any) -> list[Role]:
    return [note for note in getattr(hint, "__metadata__", ()) if isinstance(note, Role)]
