"""Complex numbers as pairs of reals, and back. tf.bitcast does both, but has no gradient."""

import tensorflow as tf

from tfops.core.checks import check
from tfops.core.primitives import reshape
from tfops.core.sizes import equal, sizes_of
from tfops.ops.composite import builtin
from tfops.ops.composite.op import Arguments, MaskOf, Op
from tfops.ops.composite.roles import Data


def _same_mask(op: Op, arguments: Arguments, mask_of: MaskOf) -> tf.Tensor | None:
    return mask_of(arguments["input"])


def _mask_before_the_pairs(op: Op, arguments: Arguments, mask_of: MaskOf) -> tf.Tensor | None:
    """A mask that reaches the last axis has no place in the result."""
    pairs = arguments["input"]
    mask = tf.convert_to_tensor(mask_of(pairs))
    return mask if mask.shape.rank < len(pairs.shape) else None


@builtin(masks=_same_mask)
def view_as_real(input: Data) -> tf.Tensor:
    """The real and imaginary parts along a new last axis of size 2.

    Args:
        input: A complex tensor.

    >>> tfops.view_as_real([1 + 2j]).numpy().tolist()
    [[1.0, 2.0]]
    """
    check(input.dtype.is_complex, "`input` must be complex", TypeError)
    return tf.stack([tf.math.real(input), tf.math.imag(input)], input.shape.rank)


@builtin(masks=_mask_before_the_pairs)
def view_as_complex(input: Data) -> tf.Tensor:
    """Complex numbers from a last axis of size 2 that holds the real and imaginary parts.

    Args:
        input: A float32 or float64 tensor.

    >>> tfops.view_as_complex([[1.0, 2.0]]).numpy().tolist()
    [(1+2j)]
    """
    check(input.dtype in (tf.float32, tf.float64), "`input` must be float32 or float64", TypeError)
    sizes = sizes_of(input)
    check(bool(sizes) and equal(sizes[-1], 2), "the last axis of `input` must have size 2")
    pairs = input if input.shape[-1] == 2 else reshape(input, [*sizes[:-1], 2])
    return tf.complex(*tf.unstack(pairs, 2, len(sizes) - 1))
