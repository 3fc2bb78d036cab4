"""Run one node of a program in PyTorch, on the values that it had in TensorFlow."""

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
import torch

from tfops.base.arrays import Array, to_numpy, to_torch
from tfops.base.errors import explain
from tfops.compare.comparison import Comparison, compare, distance
from tfops.compare.tolerance import Tolerance, magnitudes_of
from tfops.frontend.errors import ConversionError, place
from tfops.frontend.execute import axis_order
from tfops.frontend.execute.interpreter import failed_node
from tfops.frontend.execute.promotion import Scalar
from tfops.frontend.ir.program import Node

_RTOLS = {"float16": 1e-2, "bfloat16": 4e-2, "float32": 1e-5, "complex64": 1e-5, "float64": 1e-9, "complex128": 1e-9}
# A result may be this many times as far from that in double precision as PyTorch's own is at its worst.
_ROUNDING_MARGIN = 16
# What the first two leave in their results is open,
# the next are checked through the ops inside them, and ours only mark.
_NOT_COMPARED = ("aten.empty", "aten.resize.", "higher_order.", "tfops.")
# Which of several equal values these point to is open, so only the values are compared.
_BREAK_TIES_FREELY = ("aten.topk.", "aten.kthvalue.", "aten.median.", "aten.nanmedian.")


def tolerance_for(array: Array) -> Tolerance:
    return Tolerance(_RTOLS.get(array.dtype.name, 0.0), follows_graph=True)


@contextlib.contextmanager
def blaming_ops() -> Iterator[None]:
    """Turn an error in a lowering into one that names the op."""
    try:
        yield
    except ConversionError:
        raise
    except Exception as error:
        if (node := failed_node(error)) is None:
            raise
        raise ConversionError(_message(node, "cannot be converted", explain(error))) from error


def check_op(node: Node, args: list[Any], kwargs: dict[str, Any], results: list[Any]) -> None:
    if node.op.startswith(_NOT_COMPARED):
        return
    random_state = torch.get_rng_state()
    expected = _run(node, args, kwargs, in_double=False)
    if not torch.equal(random_state, torch.get_rng_state()):
        return
    for index, result in enumerate(results[:1] if node.op.startswith(_BREAK_TIES_FREELY) else results):
        if result is None:
            continue
        actual = to_numpy(axis_order.plain(result))
        right = expected[index] if actual.ndim else expected[index].astype(actual.dtype)
        comparison = compare(f"result {index}", right, actual, tolerance_for(actual))
        if comparison.mismatch and not _is_rounding(comparison, _run(node, args, kwargs, in_double=True)[index]):
            raise ConversionError(_message(node, "is the first op that differs from PyTorch", str(comparison.mismatch)))


def _is_rounding(comparison: Comparison, precise: Array) -> bool:
    assert comparison.mismatch is not None
    expected, actual = comparison.mismatch.expected, comparison.mismatch.actual
    if comparison.wrong is None or expected is None or actual is None or actual.dtype.name not in _RTOLS:
        return False
    own_error = magnitudes_of(distance(precise, expected.astype(precise.dtype))).max()
    last_place = _RTOLS[actual.dtype.name] / 100 * magnitudes_of(precise).max()
    errors = distance(precise, actual.astype(precise.dtype))[comparison.wrong]
    return bool(errors.max() <= _ROUNDING_MARGIN * max(own_error, last_place))


def _run(node: Node, args: list[Any], kwargs: dict[str, Any], *, in_double: bool) -> list[Array]:
    def as_torch(value: Any) -> Any:
        if isinstance(value, list):
            return [as_torch(item) for item in value]
        if isinstance(value, Scalar):
            return value.tensor.numpy().item()
        if isinstance(value, tf.DType):
            return precise(getattr(torch, value.name))
        if not tf.is_tensor(value):
            return value
        tensor = to_torch(to_numpy(value))
        return tensor.to(precise(tensor.dtype))

    def precise(dtype: torch.dtype) -> torch.dtype:
        is_inexact = dtype.is_floating_point or dtype.is_complex
        return torch.promote_types(dtype, torch.float64) if in_double and is_inexact else dtype

    op = operator.attrgetter(node.op)(torch.ops)
    keywords = {name: as_torch(axis_order.plain(value)) for name, value in kwargs.items()}
    if node.results[0] and any(each.name == "dtype" and each.kwarg_only for each in op._schema.arguments):
        keywords.setdefault("dtype", precise(getattr(torch, node.results[0].dtype)))
    results = op(*as_torch(axis_order.plain(args)), **keywords)
    return [to_numpy(x) for x in (results if isinstance(results, list | tuple) else [results])]


def _message(node: Node, what: str, detail: str) -> str:
    return (
        f"{node.op} {what}, {place(node.module, node.source)}\n  {detail}\n"
        f'Write that step another way, or give the op a right lowering with lowerings={{"{node.op}": function}}.'
    )
