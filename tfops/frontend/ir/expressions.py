"""Python's arithmetic on sizes: in Python where they are known, and as nodes where they are not."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import tensorflow as tf

from tfops.core import exact
from tfops.core.checks import MAX_SIZE
from tfops.core.scaling import scaled_size
from tfops.core.sizes import all_of, any_of
from tfops.core.target import replaceable
from tfops.frontend.ir.program import Expression, Formula, Symbol

Number: TypeAlias = bool | int | float | tf.Tensor

Bounds: TypeAlias = tuple[float, float]

_NARROW_TO_WIDE = (tf.bool, tf.int32, tf.int64, tf.float64)
# A little is kept free, so that the usual `length + 2 * padding` needs no more than int32.
_SIZES: Bounds = (0, MAX_SIZE - 2**16)
_UNBOUNDED: Bounds = (-(2**63), 2**63)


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


@replaceable
def floor_divide(dividend: tf.Tensor, divisor: tf.Tensor) -> tf.Tensor:
    return dividend // divisor


def _power(base: tf.Tensor, exponent: tf.Tensor) -> tf.Tensor:
    """The converters raise integers to a power in floats, or not at all."""
    constant = tf.get_static_value(exponent)
    if base.dtype.is_integer and constant is not None and 0 < constant < 64:
        return functools.reduce(tf.multiply, [base] * int(constant))
    return tf.pow(base, exponent)


def _integer_root(square: tf.Tensor) -> tf.Tensor:
    root = tf.cast(tf.round(tf.sqrt(tf.cast(square, tf.float32))), square.dtype)
    return root - tf.cast(root * root > square, square.dtype)


FUNCTIONS = {
    "add": Function(operator.add, tf.add, "+"),
    "sub": Function(operator.sub, tf.subtract, "-"),
    "mul": Function(operator.mul, tf.multiply, "*"),
    "truediv": Function(operator.truediv, _in_floats(exact.divide), "/"),
    "floordiv": Function(operator.floordiv, floor_divide, "//"),
    "mod": Function(operator.mod, tf.math.floormod, "%"),
    "pow": Function(operator.pow, _power, "**"),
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
    "abs": Function(abs, lambda x: tf.maximum(x, -x), operands=1),
    "float": Function(float, _in_floats(tf.identity), operands=1),
    "int": Function(int, lambda x: tf.cast(x, tf.int64), operands=1),
    "floor": Function(math.floor, _to_integer(tf.floor), operands=1),
    "ceil": Function(math.ceil, _to_integer(tf.math.ceil), operands=1),
    "round": Function(round, _to_integer(tf.round), operands=1),
    "sqrt": Function(math.sqrt, _in_floats(tf.sqrt), operands=1),
    "log2": Function(math.log2, _in_floats(lambda x: exact.logarithm(x, 2)), operands=1),
}


_MAY_GROW = ("add", "sub", "mul", "pow")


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
            self._computed[key] = self._compute(expression)
        return self._computed[key]

    def _compute(self, expression: Formula) -> Number:
        if expression.function in ("int", "floor", "ceil") and (whole := self._without_floats(expression)) is not None:
            return whole
        operands = [self.evaluate(operand) for operand in expression.operands]
        if not any(map(tf.is_tensor, operands)) or not all(dtype_of(x).is_integer for x in operands):
            return apply(expression.function, *operands)
        # Python's integers never wrap around. In int64 they do not either, as long as PyTorch takes the result.
        fits = all(abs(bound) <= MAX_SIZE for bound in self._bounds(expression))
        if not fits and expression.function in _MAY_GROW:
            operands = [tf.cast(x, tf.int64) if tf.is_tensor(x) else x for x in operands]
        result = apply(expression.function, *operands)
        return tf.cast(result, tf.int32) if fits and dtype_of(result) == tf.int64 else result

    def _bounds(self, expression: Expression) -> Bounds:
        """The least and the greatest value that an integer can have."""
        if not isinstance(expression, Formula):
            value = self.evaluate(expression)
            if not tf.is_tensor(value):
                return value, value
            return _SIZES if dtype_of(value) == tf.int32 else _UNBOUNDED
        name, bounds = expression.function, list(map(self._bounds, expression.operands))
        if name in ("add", "sub", "mul", "min", "max") or (name == "floordiv" and bounds[1][0] > 0):
            corners = [FUNCTIONS[name].python(*corner) for corner in itertools.product(*bounds)]
            return min(corners), max(corners)
        if name in ("floordiv", "mod", "abs"):
            largest = max(map(abs, bounds[-1 if name == "mod" else 0]))
            is_positive = name == "abs" or min(low for low, _ in bounds) >= 0
            return 0 if is_positive else -largest, largest
        if name == "pow" and bounds[0][0] >= 0:
            return 0, _UNBOUNDED[1]
        return _UNBOUNDED

    def _without_floats(self, rounding: Formula) -> Number | None:
        """A rounded quotient, share or root of sizes, to the same result without the float64 that few files have."""
        (inner,) = rounding.operands
        symbols = [part for part in parts(inner) if isinstance(part, Symbol)]
        if not isinstance(inner, Formula) or not any(tf.is_tensor(self.symbols.get(part)) for part in symbols):
            return None
        operands = sorted(inner.operands, key=_is_constant) if inner.function == "mul" else inner.operands
        size, other = self._as_integer(operands[0]), operands[-1]
        if size is None:
            return None
        if inner.function == "mul" and isinstance(other, float) and (other * 2**16).is_integer():  # No bit is lost.
            numerator, denominator = other.as_integer_ratio()
            return self._rounded_quotient(rounding.function, formula("mul", size, numerator), denominator)
        if inner.function == "truediv" and (divisor := self._as_integer(other)) is not None:
            return self._rounded_quotient(rounding.function, size, divisor)
        value = self.evaluate(size)
        if rounding.function == "ceil" or not tf.is_tensor(value):
            return None
        if inner.function == "sqrt" or (inner.function == "pow" and other == 0.5):
            return _integer_root(tf.cast(value, tf.int64))
        is_size = dtype_of(value) == tf.int32 and self._bounds(size)[0] >= 0
        if inner.function == "mul" and isinstance(other, float) and is_size and 0 < other < 2**8:
            return tf.cast(scaled_size(tf.minimum(value, int(_SIZES[1] / max(other, 1))), other), tf.int64)
        return None

    def _rounded_quotient(self, rounding: str, dividend: Expression, divisor: Expression) -> Number:
        down = formula("floordiv", dividend, divisor)
        up = formula("mul", -1, formula("floordiv", formula("mul", -1, dividend), divisor))
        if rounding == "ceil":
            return self.evaluate(up)
        if rounding == "floor" or min(self._bounds(dividend)[0], self._bounds(divisor)[0]) >= 0:
            return self.evaluate(down)
        return self.evaluate(formula("max", down, formula("min", up, 0)))

    def _as_integer(self, expression: Expression) -> Expression | None:
        """The same number as an integer, if it is one or a float that was made of one."""
        if isinstance(expression, float):
            return int(expression) if expression.is_integer() else None
        if isinstance(expression, Formula) and expression.function == "float":
            return self._as_integer(expression.operands[0])
        if isinstance(expression, Formula) and expression.function in ("add", "sub", "mul"):
            operands = [self._as_integer(operand) for operand in expression.operands]
            return None if None in operands else Formula(expression.function, tuple(operands))  # type: ignore[arg-type]
        return expression if dtype_of(self.evaluate(expression)).is_integer else None


def _is_constant(expression: Expression) -> bool:
    return not isinstance(expression, Symbol | Formula)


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


def format_expression(expression: Expression, *, is_operand: bool = False) -> str:
    """As Python would write it."""
    if isinstance(expression, Symbol):
        return expression.symbol
    if not isinstance(expression, Formula):
        return repr(expression)
    sign = FUNCTIONS[expression.function].sign
    if sign is None:
        return f"{expression.function}({', '.join(map(format_expression, expression.operands))})"
    text = f" {sign} ".join(format_expression(operand, is_operand=True) for operand in expression.operands)
    return f"({text})" if is_operand else text
