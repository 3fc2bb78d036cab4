"""The losses whose decompositions have no finite gradient where PyTorch's own ops do."""

import tensorflow as tf

from tfops.frontend.execute.promotion import Operand
from tfops.frontend.execute.registry import lowering
from tfops.frontend.lowerings.arithmetic import except_at_zero

_REDUCTIONS = (tf.identity, tf.reduce_mean, tf.reduce_sum)
_LOWEST_LOG = -100


@lowering("aten.binary_cross_entropy.default")
def binary_cross_entropy(
    probabilities: Operand, targets: Operand, weights: Operand | None, reduction: int
) -> tf.Tensor:
    of_ones = except_at_zero(tf.math.log, probabilities, _LOWEST_LOG)
    is_certain = tf.equal(probabilities, 1)
    of_zeros = tf.math.log1p(-tf.where(is_certain, tf.zeros([], probabilities.dtype), probabilities))
    of_zeros = tf.where(is_certain, tf.constant(_LOWEST_LOG, probabilities.dtype), of_zeros)
    losses = (targets - 1) * of_zeros - targets * tf.maximum(of_ones, _LOWEST_LOG)
    return _REDUCTIONS[reduction](losses if weights is None else losses * weights)
