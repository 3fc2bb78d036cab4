"""The nodes of a step that fail on bad data. XLA drops or clamps them, so they run beside the compiled step."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

from tfops.base.errors import UnsupportedError
from tfops.base.structure import Nest

_ON_INDICES = re.compile(r"Assert|.*Gather.*|.*Scatter.*|.*Segment.*|.*Bincount|SparseSoftmax.*|InTopK.*|CTCLoss.*")
_ON_INTEGERS = re.compile(r"(Floor|Truncate)?(Div|Mod)|Pow")
_ON_FLOATS = re.compile(r"Cholesky|Lu|Svd|.*Eig.*|Matrix.*(Inverse|Solve.*|Root|Logarithm)|.*Tri.*Solve|Histogram.*")
_HARMLESS_STATE = re.compile(r"ReadVariableOp|VariableShape|Assert|ResourceGather.*")
_CHANGING = re.compile(r"Assign.*VariableOp|Random(Uniform.*|StandardNormal)")
_PRODUCTS = re.compile(r".*MatMul.*|.*Conv[23].*|Einsum")


def checks_of(forward: Callable[[Nest], Any], example: Nest) -> Callable[[Nest], None]:
    """A cheap function that raises for each batch of this shape for which `forward` would, and changes nothing.

    Raises `UnsupportedError` if there is none, or if XLA would not do all that the graph does.
    """
    leaves = tf.nest.flatten(example)

    def traced(*tensors: tf.Tensor) -> None:
        given = iter(tensors)
        forward(tf.nest.pack_sequence_as(example, [None if x is None else next(given) for x in leaves]))

    specs = [tf.TensorSpec(x.shape, x.dtype) for x in leaves if x is not None]
    whole = tf.compat.v1.wrap_function(traced, specs)
    nodes, inputs = whole.graph.get_operations(), whole.inputs[: len(specs)]
    for node in nodes:
        _require_compilable(node)

    varying = _after(nodes, (node for node in nodes if node.type == "Placeholder" or _CHANGING.fullmatch(node.type)))
    costly = _after(nodes, (node for node in nodes if _PRODUCTS.fullmatch(node.type) or _CHANGING.fullmatch(node.type)))
    failing = [node for node in nodes if any(x.op in varying for x in _deciding_inputs(node))]
    for node in failing:
        if any(x.op in costly for x in _deciding_inputs(node)) or not costly.isdisjoint(node.control_inputs):
            raise UnsupportedError(f"{node.name} may fail on values that the model computes")
    if not failing:
        return lambda batch: None

    # Of an operand such as the logits of a loss, only the shape matters.
    operands = list({x.ref(): x for node in failing for x in node.inputs if x.op in costly}.values())
    zeros = [tf.zeros(x.shape, x.dtype) for x in operands]
    checks = whole.prune([*inputs, *operands], [node.outputs[0] if node.outputs else node for node in failing])

    def check(batch: Nest) -> None:
        checks(*(x for x in tf.nest.flatten(batch) if x is not None), *zeros)

    return check


def _require_compilable(node: tf.Operation) -> None:
    if not all(x.shape.is_fully_defined() for x in node.outputs):
        raise UnsupportedError(f"the size of {node.name} may depend on the data")
    has_effect = node.op_def.is_stateful and not (
        _HARMLESS_STATE.fullmatch(node.type) or _CHANGING.fullmatch(node.type)
    )
    calls_function = any(attribute.type in ("func", "list(func)") for attribute in node.op_def.attr)
    if has_effect or calls_function or _ON_FLOATS.fullmatch(node.type):
        raise UnsupportedError(f"{node.name} is a {node.type}, which may do less under XLA")


def _deciding_inputs(node: tf.Operation) -> list[tf.Tensor]:
    """Those on whose values it may fail."""
    if _ON_INDICES.fullmatch(node.type):
        inputs = node.inputs[:1] if node.type == "Assert" else node.inputs
        return [x for x in inputs if x.dtype.is_integer or x.dtype.is_bool]
    return [x for x in node.inputs[1:] if x.dtype.is_integer] if _ON_INTEGERS.fullmatch(node.type) else []


def _after(nodes: Iterable[tf.Operation], sources: Iterable[tf.Operation]) -> set[tf.Operation]:
    """The sources, and the nodes that wait for one of them."""
    found = set(sources)
    for node in nodes:
        if any(x.op in found for x in node.inputs) or not found.isdisjoint(node.control_inputs):
            found.add(node)
    return found
