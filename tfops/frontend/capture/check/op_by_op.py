"""Run one node of a program in PyTorch, on the values that it had in TensorFlow."""

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
import torch

from tfops.base.arrays import Array, is_inexact, to_numpy, to_torch
from tfops.base.errors import explain
from tfops.compare.comparison import compare, distance
from tfops.compare.tolerance import Tolerance, after_arithmetic, magnitudes_of
from tfops.frontend.errors import ConversionError, place
from tfops.frontend.execute import axis_order
from tfops.frontend.execute.interpreter import failed_node
from tfops.frontend.execute.promotion import Scalar
from tfops.frontend.ir.program import Node

# Another library's kernel may be this many times as noisy as PyTorch's.
_OTHER_KERNELS = 11
# What the first two leave in their results is open,
# the next are checked through the ops inside them, and ours only mark.
_NOT_COMPARED = ("aten.empty", "aten.resize.", "higher_order.", "tfops.")
# Which of several equal values these point to is open, so only the values are compared.
_BREAK_TIES_FREELY = ("aten.topk.", "aten.kthvalue.", "aten.median.", "aten.nanmedian.")
_SUMS_OF_PRODUCTS = tuple(f"aten.{op}." for op in ("addmm", "bmm", "convolution", "linear", "matmul", "mm", "mv"))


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
        tolerance = after_arithmetic(actual)
        comparison = compare(f"result {index}", right, actual, tolerance)
        if comparison.wrong is not None and is_inexact(actual):
            in_double = _run(node, args, kwargs, in_double=True)[index]
            is_sum = node.op.startswith(_SUMS_OF_PRODUCTS)
            summed = _run(node, args, kwargs, in_double=True, of_magnitudes=True)[index] if is_sum else in_double
            noise = _noise(right, in_double, summed, tolerance)
            comparison = compare(f"result {index}", right, actual, tolerance, noise)
        if comparison.mismatch:
            raise ConversionError(_message(node, "is the first op that differs from PyTorch", str(comparison.mismatch)))


def _noise(result: Array, in_double: Array, summed: Array, tolerance: Tolerance) -> Array:
    """One op's rounding noise: how far PyTorch's result moves at most, when it is computed in double precision.

    It is at least the last place of what the op has `summed`. A kernel may add its terms up in any order.
    """
    moved = magnitudes_of(distance(in_double, result.astype(in_double.dtype))).max()
    last_place = tolerance.rtol / 100 * magnitudes_of(summed).max()
    return np.full(result.shape, _OTHER_KERNELS * max(moved, last_place))


def _run(
    node: Node, args: list[Any], kwargs: dict[str, Any], *, in_double: bool, of_magnitudes: bool = False
) -> list[Array]:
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
        tensor = tensor.to(precise(tensor.dtype))
        return tensor.abs().to(tensor.dtype) if of_magnitudes else tensor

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
