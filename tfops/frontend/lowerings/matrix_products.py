"""Matrix products, from `linear` to `einsum`."""

import collections
import string
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfops.core.primitives import reshape
from tfops.core.sizes import product, size_of, sizes_of
from tfops.core.target import replaceable
from tfops.frontend.execute import axis_order
from tfops.frontend.execute.promotion import Factor
from tfops.frontend.execute.registry import lowering
from tfops.frontend.lowerings.arithmetic import scaled


def _kernel_as_it_lies(lower: axis_order.Lower, arguments: axis_order.Arguments) -> Any:
    """A product can read the kernel in either order, and is faster with the inputs first."""
    kernel, order = axis_order.stored(arguments["kernel"])
    if order == axis_order.kernel_order(2):
        arguments = arguments | {"kernel": kernel, "inputs_first": True}
    return lower(axis_order.plain(arguments))


@lowering("aten.linear.default", order=axis_order.Rule(_kernel_as_it_lies, ("inputs_first",), kernel="kernel"))
def linear(x: Factor, kernel: Factor, bias: Factor | None = None, *, inputs_first: bool = False) -> tf.Tensor:
    if kernel.shape.rank == 1:
        return matmul(x, kernel) if bias is None else matmul(x, kernel) + bias
    if bias is None or bias.shape.rank == 1:
        return times_kernel(x, kernel, bias, not inputs_first)
    return times_kernel(x, kernel, None, not inputs_first) + bias


@replaceable
def times_kernel(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None, transpose: bool) -> tf.Tensor:
    """As one product of matrices. The bias is a vector."""
    *batch, features = sizes_of(x)
    rows = _product(x if len(batch) == 1 else reshape(x, [product(batch), features]), kernel, transpose)
    # Straight after the product, TensorFlow fuses the bias with it. Its optimiser would break a `BiasAdd` that a
    # constant follows.
    rows = rows if bias is None else rows + bias
    return rows if len(batch) == 1 else reshape(rows, [*batch, size_of(kernel, 0 if transpose else 1)])


@lowering("aten.matmul.default", "aten.mm.default", "aten.bmm.default", "aten.mv.default", "aten.dot.default")
def matmul(x: Factor, y: Factor) -> tf.Tensor:
    if y.shape.rank == 1:
        return tf.squeeze(matmul(x, tf.expand_dims(y, 1)), -1)
    if x.shape.rank == 1:
        return tf.squeeze(tf.matmul(tf.expand_dims(x, 0), y), -2)
    return _product(x, y)


@replaceable
def stock_product(x: tf.Tensor, y: tf.Tensor, transpose_b: bool) -> tf.Tensor:
    return tf.matmul(x, y, transpose_b=transpose_b)


def _product(x: tf.Tensor, y: tf.Tensor, transpose_b: bool = False) -> tf.Tensor:
    result = stock_product(x, y, transpose_b)
    # A sum of no terms, once oneDNN has fused it with a bias, aborts the process.
    return tf.zeros(tf.shape(result), result.dtype) if x.shape[-1] == 0 else result


@lowering("aten.addmm.default", "aten.baddbmm.default", "aten.addmv.default")
def add_product(addend: Factor, x: Factor, y: Factor, *, beta: Any = 1, alpha: Any = 1) -> tf.Tensor:
    return _added(addend, matmul(x, y), beta, alpha)


@lowering("aten.addbmm.default")
def add_products(addend: Factor, x: Factor, y: Factor, *, beta: Any = 1, alpha: Any = 1) -> tf.Tensor:
    return _added(addend, tf.reduce_sum(tf.matmul(x, y), 0), beta, alpha)


def _added(addend: tf.Tensor, result: tf.Tensor, beta: Any, alpha: Any) -> tf.Tensor:
    is_ignored = not tf.is_tensor(beta) and beta == 0  # Even if it holds NaN.
    return scaled(result, alpha) if is_ignored else scaled(result, alpha) + scaled(addend, beta)


@lowering("aten._grouped_mm.default", "transformers.grouped_mm_fallback.default")
def grouped_product(rows: Factor, weights: Factor, ends: tf.Tensor | None) -> tf.Tensor:
    """Each run of rows times a matrix of its own, as in a mixture of experts. Rows past the last run give zeros."""
    if ends is None or (rows.shape.rank, weights.shape.rank) != (2, 3) or weights.shape[0] is None:
        raise NotImplementedError("only runs of rows with a fixed number of matrices are converted")
    stops = tf.unstack(tf.cast(ends, tf.int32), weights.shape[0])
    runs = zip([0, *stops], stops, tf.unstack(weights), strict=False)
    result = tf.concat([tf.matmul(rows[start:stop], matrix) for start, stop, matrix in runs], 0)
    return tf.pad(result, [[0, sizes_of(rows)[0] - stops[-1]], [0, 0]])


@lowering("aten.bilinear.default")
def bilinear(x: Factor, y: Factor, weight: Factor, bias: Factor | None) -> tf.Tensor:
    result = tf.einsum("...i,oij,...j->...o", x, weight, y)
    return result if bias is None else result + bias


@lowering("aten.einsum.default")
def einsum(equation: str, tensors: Sequence[Factor], *, path: Sequence[int] | None = None) -> tf.Tensor:
    terms, output = explicit_terms(equation, [x.shape.rank for x in tensors])
    # PyTorch broadcasts an axis of size 1, and TensorFlow does not. Without that axis the meaning is the same.
    sizes = [size for x in tensors for size in x.shape]
    longer = {letter for letter, size in zip("".join(terms), sizes, strict=True) if size != 1}
    operands, kept_terms = [], []
    for term, x in zip(terms, tensors, strict=True):
        kept = [axis for axis, letter in enumerate(term) if x.shape[axis] != 1 or letter not in longer]
        operands.append(x if len(kept) == len(term) else reshape(x, [sizes_of(x)[axis] for axis in kept]))
        kept_terms.append("".join(term[axis] for axis in kept))
    return tf.einsum(f"{','.join(kept_terms)}->{output}", *operands)


def explicit_terms(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with none left to an ellipsis or to the default."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)[: max(hidden)]
    if not arrow:
        counts = collections.Counter(filter(str.isalpha, left))
        output = "..." + "".join(sorted(letter for letter, count in counts.items() if count == 1))
    terms = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, hidden, strict=True)]
    return terms, output.replace("...", spare)
