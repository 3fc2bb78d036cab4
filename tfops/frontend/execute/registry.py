"""The lowerings, by the exact name of the overload that each stands for."""

import enum
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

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


@dataclass(frozen=True)
class Lowering:
    """A function of TensorFlow tensors that takes an op's arguments, in the order of PyTorch's schema.

    It may leave out arguments at the end: a call that does not keep their defaults is then refused. It refuses
    anything else by raising `NotImplementedError`. It may ask for four keyword-only parameters: `dtype` and `shape`,
    those of the first result, with None for an unknown size; `count`, the number of results up to the last that is
    used; and `needed`, what later ops need of its results.
    """

    function: Callable[..., Any]
    order: Rule = pytorch_order
    needs: Need = Need.NOTHING

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @functools.cached_property
    def promotions(self) -> dict[str, Promotion]:
        return read_promotions(self.function)

    def asks_for(self, name: str) -> bool:
        parameter = self.signature.parameters.get(name)
        return parameter is not None and parameter.kind is parameter.KEYWORD_ONLY


LOWERINGS: dict[str, Lowering] = {}


def lowering(*names: str, order: Rule = pytorch_order, needs: Need = Need.NOTHING) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for name in names:
            if name in LOWERINGS:
                raise ValueError(f"{name} has a lowering already")
            LOWERINGS[name] = Lowering(function, order, needs)
        return function

    return register
