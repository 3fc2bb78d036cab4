"""What an export assumed about the sizes of its inputs, as conditions."""

import functools
import operator
from collections.abc import Iterator
from typing import Any

import sympy
import torch
from torch.export.graph_signature import InputKind

from tfops.base import structure
from tfops.frontend.capture import origins
from tfops.frontend.capture.examples import Axis
from tfops.frontend.capture.export.exporting import Export, all_nodes
from tfops.frontend.capture.subject import Subject
from tfops.frontend.capture.translate.formulas import from_sympy, from_text
from tfops.frontend.ir.expressions import formula, parts
from tfops.frontend.ir.program import Condition, Expression, Symbol, size_symbol

_SQUEEZES = (torch.ops.aten.squeeze.dim, torch.ops.aten.squeeze.dims)


def input_sizes(export: Export) -> dict[Axis, Any]:
    """The size of each axis of each input, as a SymPy expression."""
    placeholders = export.program.graph.find_nodes(op="placeholder")
    specs = export.program.graph_signature.input_specs
    inputs = [node for node, spec in zip(placeholders, specs, strict=True) if spec.kind is InputKind.USER_INPUT]
    return {
        (key, axis): as_sympy(size)
        for key, node in zip(export.input_keys, inputs, strict=True)
        if key
        for axis, size in enumerate(node.meta["val"].shape)
    }


def as_sympy(size: Any) -> Any:
    return sympy.sympify(size) if isinstance(size, int | float) else size.node.expr


def name_symbols(sizes: dict[Axis, Any]) -> dict[Any, Expression]:
    """Each of PyTorch's symbols in terms of the first axis that tells its value."""
    symbols: dict[Any, Expression] = {}
    for axis, size in sorted(sizes.items(), key=lambda item: not item[1].is_Symbol):
        if size.is_Symbol:
            symbols.setdefault(size, size_symbol(*axis))
        elif len(size.free_symbols - symbols.keys()) == 1:  # As in `2 * s0 + 1`, where no input has the size s0.
            (symbol,) = size.free_symbols - symbols.keys()
            rest, factor = size.subs(symbol, 0), sympy.diff(size, symbol)
            difference = formula("sub", size_symbol(*axis), from_sympy(rest, symbols))
            symbols[symbol] = formula("floordiv", difference, from_sympy(factor, symbols))
    return symbols


def conditions_of(export: Export, subject: Subject, symbols: dict[Any, Expression]) -> list[Condition]:
    """Those on axes of a fixed size are among them."""
    sizes = input_sizes(export)
    found = []
    for axis, size in sizes.items():
        if (expression := from_sympy(size, symbols)) != size_symbol(*axis):
            found.append(Condition(formula("eq", size_symbol(*axis), expression)))
    found += _stored_guards(export, subject, symbols) if export.is_adopted else _guards(export, symbols)
    found += _squeezes(export, symbols)
    found += [Condition(from_sympy(_as_replaced(holds, export), symbols), step) for holds, step in export.on_memory]
    on_inputs = {size_symbol(*axis) for axis in sizes}
    distinct: dict[Expression, Condition] = {}
    for condition in found:
        named = {part for part in parts(condition.holds) if isinstance(part, Symbol)}
        if named and named <= on_inputs:  # A condition on data is an assertion in the graph.
            distinct.setdefault(condition.holds, condition)
    return list(distinct.values())


def shape_environment(export: Export) -> Any:
    values = (node.meta.get("val") for node in export.program.graph.find_nodes(op="placeholder"))
    sizes: Iterator[Any] = (size for value in values if isinstance(value, torch.Tensor) for size in value.shape)
    return next((size.node.shape_env for size in sizes if isinstance(size, torch.SymInt)), None)


def _as_replaced(expression: Any, export: Export) -> Any:
    """With one symbol for sizes that turned out to be equal."""
    shapes = shape_environment(export)
    return shapes.replace(expression) if shapes else expression


def _guards(export: Export, symbols: dict[Any, Expression]) -> Iterator[Condition]:
    shapes = shape_environment(export)
    for index, guard in enumerate(shapes.guards if shapes else ()):
        yield Condition(from_sympy(_as_replaced(guard.expr, export), symbols), export.guards.branches.get(index, ""))


def _stored_guards(export: Export, subject: Subject, symbols: dict[Any, Expression]) -> Iterator[Condition]:
    """What the user's export itself checks in a call. It does not record where a guard came from."""
    assert subject.program is not None
    for symbol, bounds in subject.program.range_constraints.items():
        if symbol not in symbols:
            continue
        if bounds.lower > 2:  # Like PyTorch, take 2 for the default that it mostly is.
            yield Condition(formula("ge", symbols[symbol], int(bounds.lower)))
        if bounds.upper.is_Integer:
            yield Condition(formula("le", symbols[symbol], int(bounds.upper)))
    args, kwargs = structure.split_keywords(subject.signature.layout)
    by_name = {"args": args} | dict(zip(subject.signature.parameters, args, strict=False)) | kwargs

    def size_of(subscripts: list[Any], axis: int) -> Expression:
        return size_symbol(functools.reduce(operator.getitem, subscripts, by_name), axis)  # type: ignore[arg-type]

    for text in subject.program._guards_code:
        yield Condition(from_text(text, size_of))


def _squeezes(export: Export, symbols: dict[Any, Expression]) -> Iterator[Condition]:
    """`squeeze` branches on a size, and leaves no guard."""
    for node in all_nodes(export.program):
        if node.target in _SQUEEZES and (shape := node.args[0].meta["val"].shape):  # type: ignore[union-attr]
            dims: Any = node.args[1]
            for dim in dims if isinstance(dims, list) else [dims]:
                size = as_sympy(shape[dim])
                if size.free_symbols and size.free_symbols <= symbols.keys():
                    where = origins.file_and_line(origins.source_of(node))
                    yield Condition(formula("ne", from_sympy(size, symbols), 1), f"the squeeze in {where}")


def where_fixed(export: Export, axis: Axis) -> tuple[str, str] | None:
    """The submodule and the user's line at which an unknown size became fixed."""
    ending = f"[{export.input_keys.index(axis[0])}].size()[{axis[1]}]"
    return next((where for name, where in export.guards.fixed.items() if name.endswith(ending)), None)
