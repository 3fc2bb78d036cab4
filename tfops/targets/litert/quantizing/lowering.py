"""Give a float graph the form that quantises best. It computes the same, but for NaN in a file without floats."""

import copy
import math
from dataclasses import replace

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType

from tfops.graph.nodes import reachable
from tfops.targets.litert.building import (
    FLOAT32,
    add,
    axes_of,
    binary,
    clip,
    constant,
    either_way,
    make,
    multiply,
    subtract,
    unary,
)
from tfops.targets.litert.quantizing import trained
from tfops.targets.litert.quantizing.grids import LARGEST
from tfops.targets.litert.quantizing.plans import Precision, Recipe
from tfops.targets.litert.quantizing.structure import activations
from tfops.targets.litert.quantizing.weights import Product, is_float_constant, values_of
from tfops.targets.litert.rewriting import Results, Rule, rewrite, rule
from tfops.targets.litert.subgraph import Op, Subgraph, Tensor


def lower(graph: Subgraph, recipe: Recipe) -> None:
    rewrite(graph, [trained.rounded_weights])
    if recipe.is_calibrated:
        rewrite(graph, [_without_nan_choice(recipe), _by_reciprocal(graph, recipe), _without_nan_term])
        rewrite(graph, [trained.fake_quantization, trained.signed, _negation])
        rewrite(graph, [_fused_into_products(graph)])
    if Precision.INT16 in recipe.ladder:
        rewrite(graph, [_square, _mean_of_squares])
    if recipe.is_integer_only:
        rewrite(graph, [_without_nan_test, _never_infinite, *([] if recipe.has_gelu else [_gelu])])


def _is_nan_test(op: Op | None) -> bool:
    return bool(op and op.kind in ("EQUAL", "NOT_EQUAL") and op.inputs[0] is op.inputs[1])


def _without_nan_choice(recipe: Recipe) -> Rule:
    """The barrier of `rounded_here` has served in the converter. Any other such choice has no use among integers."""

    def chosen(op: Op) -> Results:
        test = op.inputs[0].producer
        if not (test and _is_nan_test(test)):
            return None
        for_numbers, for_nan = op.inputs[1:] if test.kind == "EQUAL" else op.inputs[:0:-1]
        is_barrier = for_nan.is_single_constant and np.isnan(values_of(for_nan)).all()
        has_its_shape = for_numbers.value is None and for_numbers.shape == op.output.shape == test.output.shape
        return for_numbers if has_its_shape and (is_barrier or recipe.is_integer_only) else None

    return Rule(chosen, ["SELECT_V2", "SELECT"])


@rule("EQUAL", "NOT_EQUAL")
def _without_nan_test(op: Op) -> Results:
    """The quantiser leaves such a test in float."""
    x = op.inputs[0]
    if not _is_nan_test(op) or x.dtype != FLOAT32:
        return None
    return binary("LESS_EQUAL" if op.kind == "EQUAL" else "LESS", x, x)


@rule("ADD")
def _without_nan_term(op: Op) -> Results:
    """What `extreme_with_nan` adds to a maximum is 0 for any number."""
    for x, term in either_way(op):
        for kind in ("SQRT", "NEG", "CAST"):
            term = made.inputs[0] if (made := term.made_by(kind)) else x
        if _is_nan_test(term.made_by("NOT_EQUAL")) and x.shape == op.output.shape and not op.activation:
            return x
    return None


def _by_reciprocal(graph: Subgraph, recipe: Recipe) -> Rule:
    """Of a constant, even one that `exact.divide` has hidden. What is not to be rounded keeps its last bit."""
    to_be_rounded = activations(graph)

    def multiplied(op: Op) -> Results:
        x, divisor = op.inputs
        choice = divisor.made_by("SELECT_V2", "SELECT")
        if choice and (test := choice.inputs[0].made_by("EQUAL")) and test.inputs == [x, x]:
            divisor = choice.inputs[1]
        is_usable = is_float_constant(divisor) and np.abs(values_of(divisor)).min() > 1 / LARGEST
        if not (is_usable and (op.output in to_be_rounded or recipe.is_integer_only)):
            return None
        factors = constant(1 / values_of(divisor), FLOAT32)
        return make("MUL", [x, factors], op.output.shape, fusedActivationFunction=op.activation)

    return Rule(multiplied, ["DIV"])


def _fused_into_products(graph: Subgraph) -> Rule:
    """A factor or a term for each channel, as of a batch norm, that a barrier has kept from the converter."""
    shared = {x for x, readers in graph.readers().items() if len(readers) > 1} | set(graph.outputs)

    def fused(op: Op) -> Results:
        x, other = op.inputs if op.inputs[0].value is None else op.inputs[::-1]
        product = Product.of(x.producer) if x.producer and x not in shared and x.shape == op.output.shape else None
        is_by_channel = is_float_constant(other) and other.count in (1, *other.shape[-1:])
        if not (product and is_by_channel and product.weights not in shared):
            return None
        numbers, weights, bias = values_of(other).ravel(), product.weights, product.bias
        before = product.op.activation
        passes_relu = before == ActivationFunctionType.RELU and op.kind == "MUL" and (numbers > 0).all()
        if (before and (op.activation or not passes_relu)) or not np.abs(numbers).max() < LARGEST:
            return None
        if op.kind == "MUL":
            weights = product.weights_from(product.matrix * numbers[:, None])
        bias = bias * numbers if op.kind == "MUL" else bias + numbers
        options = copy.copy(product.op.options)
        options.fusedActivationFunction = before or op.activation
        inputs = product.inputs_with(weights, constant(bias, FLOAT32))
        result = replace(product.op, inputs=inputs, outputs=[replace(op.output)], options=options).output
        shared.update([result] if op.output in shared else [])
        op.output.name = f"{x.name};{op.output.name}" if op.output not in graph.outputs else op.output.name
        return result

    return Rule(fused, ["MUL", "ADD"])


@rule("NEG")
def _negation(op: Op) -> Results:
    """LiteRT has none for quantised numbers."""
    return multiply(op.inputs[0], -1) if op.output.dtype == FLOAT32 else None


@rule("EQUAL")
def _never_infinite(op: Op) -> Results:
    """In integers a mask's finite fill would pass for -inf, and a row of those would be shut out."""
    x, other = op.inputs
    if other.number != -math.inf or x.shape != op.output.shape:
        return None

    def sources(one: Tensor) -> list[Tensor]:
        made = one.producer
        return [each for each in made.inputs if each.dtype == FLOAT32] if made and not Product.of(made) else []

    ends = [one for one in reachable([x], sources) if not one.producer]
    return binary("LESS", x, x) if all(one.value is not None and np.isfinite(one.value).all() for one in ends) else None


@rule("SQUARE", "SQUARED_DIFFERENCE")
def _square(op: Op) -> Results:
    """LiteRT has neither in 16 bits."""
    if op.output.dtype != FLOAT32:
        return None
    x = op.inputs[0] if op.kind == "SQUARE" else subtract(*op.inputs)
    return multiply(x, x)


@rule("MEAN")
def _mean_of_squares(op: Op) -> Results:
    """As a row's product with itself, in which only the sum is rounded. By themselves, small squares would become 0."""
    squares = op.inputs[0].made_by("MUL")
    if not squares or squares.inputs[0] is not squares.inputs[1] or squares.activation or not op.options.keepDims:
        return None
    x = squares.inputs[0]
    if axes_of(*op.inputs) != [x.rank - 1] or not 0 < x.rank < 4 or x.dtype != FLOAT32:
        return None
    rows = make("EXPAND_DIMS", [x, constant(x.rank - 1)], (*x.shape[:-1], 1, x.size(-1)))
    total = make("BATCH_MATMUL", [rows, rows], (*x.shape[:-1], 1, 1), adjY=True)
    return multiply(make("SQUEEZE", [total], op.output.shape, squeezeDims=[x.rank]), 1 / x.size(-1))


@rule("GELU")
def _gelu(op: Op) -> Tensor:
    """Its form with tanh, which is within 5e-4 of the other."""
    (x,) = op.inputs
    factor = 2 * math.sqrt(2 / math.pi)
    near = clip(x, -4, 4)  # Beyond, the sigmoid is constant, and the cube would take all the range.
    slope = add(multiply(multiply(near, near), 0.044715 * factor), factor)
    return multiply(x, unary("LOGISTIC", multiply(near, slope)))
