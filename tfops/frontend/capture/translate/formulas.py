"""PyTorch's expressions of sizes, which are SymPy's or Python text, as those of a program."""

import ast
from collections.abc import Callable, Mapping
from typing import Any

import sympy

from tfops.frontend.errors import ConversionError
from tfops.frontend.ir.expressions import FUNCTIONS, formula
from tfops.frontend.ir.program import Expression, Symbol

_FUNCTIONS = {
    **dict(Add="add", Mul="mul", Pow="pow", PowByNatural="pow", FloatPow="pow", Min="min", Max="max", Abs="abs"),
    **dict(FloorDiv="floordiv", CleanDiv="floordiv", Mod="mod", PythonMod="mod"),
    **dict(IntTrueDiv="truediv", FloatTrueDiv="truediv", ToFloat="float", TruncToInt="int", RoundToInt="round"),
    **dict(FloorToInt="floor", floor="floor", CeilToInt="ceil", ceiling="ceil"),
    **dict(OpaqueUnaryFn_sqrt="sqrt", OpaqueUnaryFn_log2="log2", And="and", Or="or", Not="not"),
    **dict(Equality="eq", Unequality="ne", StrictLessThan="lt", LessThan="le"),
    **dict(StrictGreaterThan="gt", GreaterThan="ge"),
    # The names of Python's syntax tree, where they differ.
    **dict(Sub="sub", Mult="mul", Div="truediv", Eq="eq", NotEq="ne", Lt="lt", LtE="le", Gt="gt", GtE="ge"),
    **dict(trunc="int", sym_float="float", sym_max="max", sym_min="min", _sym_sqrt="sqrt"),
}


def from_sympy(expression: Any, symbols: Mapping[Any, Expression]) -> Expression:
    if isinstance(expression, bool | int | float):
        return expression
    if expression.is_Symbol:
        return symbols.get(expression, Symbol(expression.name))
    if expression in (sympy.true, sympy.false):
        return bool(expression)
    if expression.is_Number:
        return int(expression) if expression.is_Integer else float(expression)
    kind = type(expression).__name__
    if kind == "Piecewise":  # A bool that is used as a number.
        (if_true, condition), (if_false, _) = expression.args
        chosen = formula("int", from_sympy(condition, symbols))
        return formula("add", from_sympy(if_false, symbols), formula("mul", chosen, int(if_true - if_false)))
    operands = [from_sympy(operand, symbols) for operand in expression.args]
    if kind == "Identity":
        return operands[0]
    if kind == "TruncToFloat":
        return formula("float", formula("int", *operands))
    return formula(_function(kind, expression), *operands)


def from_text(text: str, size_of: Callable[[list[Any], int], Expression]) -> Expression:
    """A guard such as `L['x'].size()[0] % 2 == 0`. `size_of` gets the subscripts of `L`, and the axis."""

    def subscripts(tree: ast.expr) -> list[Any]:
        return [*subscripts(tree.value), ast.literal_eval(tree.slice)] if isinstance(tree, ast.Subscript) else []

    def read(tree: ast.expr) -> Expression:
        match tree:
            case ast.Constant(int() | float() as value):
                return value
            case ast.Subscript(ast.Call(ast.Attribute(tensor, "size")), ast.Constant(int(axis))):
                return size_of(subscripts(tensor), axis)
            case ast.UnaryOp(ast.USub(), operand):
                return formula("mul", -1, read(operand))
            case ast.UnaryOp(sign, operand):
                return formula(_function(type(sign).__name__, text), read(operand))
            case ast.BinOp(left, binary, right):
                return formula(_function(type(binary).__name__, text), read(left), read(right))
            case ast.BoolOp(logical, operands):
                return formula(_function(type(logical).__name__, text), *map(read, operands))
            case ast.Compare(left, signs, others):
                sides = [read(side) for side in (left, *others)]
                pairs = zip(signs, sides, sides[1:], strict=False)
                return formula("and", *(formula(_function(type(sign).__name__, text), a, b) for sign, a, b in pairs))
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), operands):
                return formula(_function(name, text), *map(read, operands))
        raise _unknown(text)

    return read(ast.parse(text, mode="eval").body)


def _function(kind: str, whole: Any) -> str:
    name = _FUNCTIONS.get(kind, kind)
    if name not in FUNCTIONS:
        raise _unknown(whole)
    return name


def _unknown(expression: Any) -> ConversionError:
    return ConversionError(
        f"the module computes {expression} from sizes, which tfops cannot. "
        "Compute it with tensors, or convert with these sizes fixed."
    )
