"""Python's arithmetic on sizes: in Python where they are known, and as nodes where they are not."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import tensorflow as tf

from tfops.core.checks import MAX_SIZE
from tfops.core.sizes import all_of, any_of
from tfops.frontend.program import Expression, Formula, Symbol

Number: TypeAlias = bool | int | float | tf.Tensor

_NARROW_TO_WIDE = (tf.bool, tf.int32, tf.int64, tf.float64)


@dataclass(frozen=True)
class Function:
    python: Callable[..., Any]
    tensorflow: Callable[..., Any]
    sign: str | None = None
    """What stands between the operands in a message."""
    operands: int = 2


def _in_floats(function: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    return lambda *operands: function(*(tf.cast(x, tf.float64) for x in operands))


def _to_integer(rounding: Callable[[tf.Tensor], tf.Tensor]) -> Callable[[tf.Tensor], tf.Tensor]:
    return lambda x: tf.cast(rounding(x), tf.int64) if x.dtype.is_floating else x


FUNCTIONS = {
    "add": Function(operator.add, tf.add, "+"),
    "sub": Function(operator.sub, tf.subtract, "-"),
    "mul": Function(operator.mul, tf.multiply, "*"),
    "truediv": Function(operator.truediv, _in_floats(tf.divide), "/"),
    "floordiv": Function(operator.floordiv, tf.math.floordiv, "//"),
    "mod": Function(operator.mod, tf.math.floormod, "%"),
    "pow": Function(operator.pow, tf.pow, "**"),
    "eq": Function(operator.eq, tf.equal, "=="),
    "ne": Function(operator.ne, tf.not_equal, "!="),
    "lt": Function(operator.lt, tf.less, "<"),
    "le": Function(operator.le, tf.less_equal, "<="),
    "gt": Function(operator.gt, tf.greater, ">"),
    "ge": Function(operator.ge, tf.greater_equal, ">="),
    "and": Function(all_of, all_of, "and"),
    "or": Function(any_of, any_of, "or"),
    "min": Function(min, tf.minimum),
    "max": Function(max, tf.maximum),
    "not": Function(operator.not_, tf.logical_not, operands=1),
    "abs": Function(abs, tf.abs, operands=1),
    "float": Function(float, _in_floats(tf.identity), operands=1),
    "int": Function(int, lambda x: tf.cast(x, tf.int64), operands=1),
    "floor": Function(math.floor, _to_integer(tf.floor), operands=1),
    "ceil": Function(math.ceil, _to_integer(tf.math.ceil), operands=1),
    "round": Function(round, _to_integer(tf.round), operands=1),
    "sqrt": Function(math.sqrt, _in_floats(tf.sqrt), operands=1),
    "log2": Function(math.log2, _in_floats(lambda x: tf.math.log(x) / math.log(2)), operands=1),
}


class Numbers:
    """The values of symbols, and of each formula that has been computed from them."""

    def __init__(self, symbols: Mapping[Symbol, Number]) -> None:
        self.symbols = dict(symbols)
        self._computed: dict[str, Number] = {}

    def copy(self) -> "Numbers":
        """For a branch or a loop, whose nodes cannot be used outside it."""
        inner = Numbers(self.symbols)
        inner._computed.update(self._computed)
        return inner

    def evaluate(self, expression: Expression) -> Number:
        if isinstance(expression, Symbol):
            return self.symbols[expression]
        if not isinstance(expression, Formula):
            return expression
        key = repr(expression)  # Unlike the formula itself, it tells 2 from 2.0.
        if key not in self._computed:
            operands = [self.evaluate(operand) for operand in expression.operands]
            self._computed[key] = apply(expression.function, *operands)
        return self._computed[key]


def apply(name: str, *operands: Number) -> Number:
    function = FUNCTIONS[name]
    if name in ("and", "or") or not any(map(tf.is_tensor, operands)):
        return function.python(*operands)
    dtype = max(map(dtype_of, operands), key=_NARROW_TO_WIDE.index)
    result = function.tensorflow(*(tf.cast(x, dtype) if tf.is_tensor(x) else tf.constant(x, dtype) for x in operands))
    return result.numpy().item() if tf.executing_eagerly() else result


def dtype_of(number: Number) -> tf.DType:
    if tf.is_tensor(number):
        return number.dtype  # type: ignore[union-attr]
    if isinstance(number, bool):
        return tf.bool
    if isinstance(number, float):
        return tf.float64
    return tf.int32 if abs(number) <= MAX_SIZE else tf.int64


def formula(name: str, *operands: Expression) -> Expression:
    """A function of two operands may be given more, and takes them from the left."""
    if FUNCTIONS[name].operands == 1:
        return Formula(name, operands)
    return functools.reduce(lambda left, right: Formula(name, (left, right)), operands)


def parts(expression: Expression) -> Iterator[Expression]:
    yield expression
    if isinstance(expression, Formula):
        for operand in expression.operands:
            yield from parts(operand)


def spell(expression: Expression, *, is_operand: bool = False) -> str:
    """As Python would write it."""
    if isinstance(expression, Symbol):
        return expression.symbol
    if not isinstance(expression, Formula):
        return repr(expression)
    sign = FUNCTIONS[expression.function].sign
    if sign is None:
        return f"{expression.function}({', '.join(map(spell, expression.operands))})"
    text = f" {sign} ".join(spell(operand, is_operand=True) for operand in expression.operands)
    return f"({text})" if is_operand else text
