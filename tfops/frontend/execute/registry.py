"""The lowerings, by the exact name of the overload that each stands for."""

import enum
import functools
import inspect
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from inspect import Parameter
from typing import Any, Literal, TypeAlias, TypeVar

from tfops.core.target import Target, current_target
from tfops.frontend.execute.axis_order import Rule, pytorch_order
from tfops.frontend.execute.promotion import Promotion, read_promotions

Function = TypeVar("Function", bound=Callable[..., Any])


class Need(enum.Flag):
    """What an op needs of a float that it is given, beyond ordinary rounding."""

    NOTHING = 0
    LAST_BIT = enum.auto()
    """The result jumps where the float passes some number, so that very number must come out as in PyTorch."""
    LONG_SUMS = enum.auto()
    """What counts is its fraction or its phase, which the rounding of a long sum would spoil."""
    ALL = LAST_BIT | LONG_SUMS


Fact: TypeAlias = Literal["dtype", "shape", "result_count", "needed"]
"""What the program knows of a node besides its arguments: the dtype and the shape of its first result, with None for an
unknown size; the number of its results up to the last that is used; and what later ops need of them."""


@dataclass(frozen=True)
class Lowering:
    """A function of TensorFlow tensors that takes an op's arguments, in the order of PyTorch's schema.

    It may leave out arguments at the end: a call that does not keep their defaults is then refused. It refuses
    anything else by raising `NotImplementedError`. No parameter has a role that is not declared here or annotated.
    """

    function: Callable[..., Any]
    order: Rule = pytorch_order
    needs: Need = Need.NOTHING
    asks: Collection[Fact] = ()

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @functools.cached_property
    def promotions(self) -> dict[str, Promotion]:
        return read_promotions(self.function)

    def takes(self, argument: int | str) -> bool:
        """Whether it has a parameter for the op's argument at this position, or with this keyword."""
        kinds = [parameter.kind for parameter in self.signature.parameters.values()]
        if isinstance(argument, str):
            return argument in self.signature.parameters or Parameter.VAR_KEYWORD in kinds
        places = kinds.count(Parameter.POSITIONAL_ONLY) + kinds.count(Parameter.POSITIONAL_OR_KEYWORD)
        return argument < places or Parameter.VAR_POSITIONAL in kinds


Supplied: TypeAlias = Callable[..., Any] | Lowering
"""A lowering that belongs to one model."""

LOWERINGS: dict[str, Lowering] = {}


def lowering(
    *names: str,
    order: Rule = pytorch_order,
    needs: Need = Need.NOTHING,
    asks: Collection[Fact] = (),
    targets: Collection[Target] = (),
) -> Callable[[Function], Function]:
    """Register a function as the lowering of these overloads.

    Args:
        names: Such as "aten.sigmoid.default".
        order: The orders of axes in which it can work. By default it gets PyTorch's.
        needs: What it needs of the floats that it is given.
        asks: The facts that it is given as keyword arguments of the same names.
        targets: Those for which it replaces the default lowering. With none, it is the default.
    """

    for name in names:
        if not (isinstance(name, str) and re.fullmatch(r"\w+\.\w+\.\w+|higher_order\.\w+", name)):
            raise TypeError(
                f'a lowering is registered under the name of an overload, like "aten.foo.default": {name!r}'
            )
    if not isinstance(order, Rule):
        raise TypeError('`order` must be a rule, such as elementwise or along("dim")')
    if isinstance(targets, Target) or not all(isinstance(target, Target) for target in targets):
        raise TypeError("`targets` must be a list of Target objects, such as [LITERT]")
    tables = {f"for {target.name}": target.lowerings for target in targets}

    def register(function: Function) -> Function:
        entry = Lowering(function, order, needs, asks)
        parameters = list(entry.signature.parameters)
        for role in (*asks, *order.parameters, *filter(None, [order.kernel])):
            if role not in parameters:
                raise TypeError(
                    f"the decorator names {role!r}, but {function.__name__} has the parameters {parameters}"
                )
        for which, table in (tables or {"by default; pass `targets` to replace it for some": LOWERINGS}).items():
            if taken := table.keys() & names:
                raise ValueError(f"{min(taken)} has a lowering already {which}")
            table.update(dict.fromkeys(names, entry))
        return function

    return register


def current_lowerings(supplied: Mapping[str, Supplied]) -> dict[str, Lowering]:
    """A model's own come first, then the current target's, then the defaults."""
    return LOWERINGS | current_target().lowerings | {op: _as_lowering(one) for op, one in supplied.items()}


def _as_lowering(function: Supplied) -> Lowering:
    """A user's function has no decorator, so it asks for the result's dtype by having that keyword-only parameter."""
    if isinstance(function, Lowering):
        return function
    dtype = inspect.signature(function).parameters.get("dtype")
    return Lowering(function, asks=["dtype"] if dtype and dtype.kind is Parameter.KEYWORD_ONLY else [])
