"""Check that the parts of a program that was read fit each other."""

import base64
import math
from collections.abc import Iterable

import tensorflow as tf

from tfops.base import structure
from tfops.frontend.ir import expressions, program
from tfops.frontend.ir.program import Block, Expression, Mode, Program, Symbol
from tfops.savedmodel import nest_file


def check(source: Program) -> None:
    """Raises ValueError with the first fault."""
    held: list[program.Weight | program.Literal] = [*source.weights, *source.literals]
    for spec in source.inputs:
        _check_type(spec)
    for tensor in held:
        _check_type(tensor)
    for weight in source.weights:
        _require(sorted(weight.order) == list(range(len(weight.shape))), f"weight {weight.name!r} has a bad order")
    for literal in source.literals:
        expected = math.prod(literal.shape) * tf.as_dtype(literal.dtype).size
        _require(len(base64.b64decode(literal.data)) == expected, f"the data of {literal.name!r} has the wrong length")
    stored = [tensor.name for tensor in held]
    _require(len(set(stored)) == len(stored), "two weights have one name")

    layout = nest_file.decode(source.input_layout)
    keys = list(structure.leaves(layout).values())
    _require(isinstance(layout, tuple) and keys == [spec.name for spec in source.inputs], "the inputs are mislabelled")
    _require(len(structure.split_keywords(layout)[0]) <= len(source.parameters), "an argument has no name")
    for mode in source.modes:
        _check_mode(source, mode, set(stored))


def _check_mode(source: Program, mode: Mode, stored: set[str]) -> None:
    sizes = {program.size_symbol(spec.name, axis) for spec in source.inputs for axis in range(len(spec.shape))}
    output_count = len(structure.leaves(nest_file.decode(mode.output_layout)))
    _require(bool(mode.variants), "a mode has no block")
    for variant in mode.variants:
        _require(bool(variant.cases), "a block has no case in which it runs")
        _require(len(variant.block.inputs) == len(source.inputs), "a block has other inputs than the model")
        ranks = [len(spec.shape) for spec in source.inputs]
        _require(list(map(len, variant.example)) == ranks, "a block's example has other axes than the inputs")
        _require(len(variant.block.outputs) == output_count + len(variant.updates), "a block has other outputs")
        _require(set(variant.updates) <= {weight.name for weight in source.weights}, "an unknown weight is updated")
        _check_expressions((condition.holds for case in variant.cases for condition in case), sizes)
        _check_block(variant.block, stored, sizes)


def _check_block(block: Block, stored: set[str], outer_symbols: set[Symbol]) -> None:
    values = stored | {spec.name for spec in block.inputs}
    symbols = outer_symbols | {Symbol(spec.name) for spec in block.inputs}

    def check_arguments(arguments: Iterable[program.Argument]) -> None:
        for argument in arguments:
            match argument:
                case program.Value(name):
                    _require(name in values, f"the value {name!r} is used and never made")
                case program.SymbolicSize(expression) | program.SymbolicNumber(expression):
                    _check_expressions([expression], symbols)
                case program.DType(name):
                    _require(name in program.DTYPES, f"{name!r} is not a dtype")
                case Block():
                    _check_block(argument, stored, symbols)

    for node in block.nodes:
        check_arguments(program.arguments_of(node))
        for spec in filter(None, node.results):
            _check_type(spec)
            values.add(spec.name)
        for measurement in node.measurements:
            result = dict(enumerate(node.results)).get(measurement.result)
            is_there = result is not None and measurement.axis in (None, *range(len(result.shape)))
            _require(is_there, f"{node.op} measures a result that it does not have")
            if isinstance(measurement.equals, Symbol):
                symbols.add(measurement.equals)
            _check_expressions([measurement.equals], symbols)
    check_arguments(program.flat_arguments(block.outputs))


def _check_expressions(found: Iterable[Expression], symbols: set[Symbol]) -> None:
    for part in (part for expression in found for part in expressions.parts(expression)):
        if isinstance(part, Symbol):
            _require(part in symbols, f"the size {part.symbol!r} is used and never defined")
        elif isinstance(part, program.Formula):
            function = expressions.FUNCTIONS.get(part.function)
            is_known = function is not None and function.operands == len(part.operands)
            _require(is_known, f"{part.function!r} is no function of {len(part.operands)} sizes")


def _check_type(tensor: program.Spec | program.Weight | program.Literal) -> None:
    _require(tensor.dtype in program.DTYPES, f"{tensor.dtype!r} is not a dtype")
    _require(all(size is None or size >= 0 for size in tensor.shape), f"{tensor.name!r} has a negative size")


def _require(ok: bool, problem: str) -> None:
    if not ok:
        raise ValueError(problem)
