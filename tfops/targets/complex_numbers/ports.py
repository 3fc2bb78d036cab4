"""What a format keeps of complex numbers. By default nothing: its inputs and outputs have a last axis of size 2."""

import tensorflow as tf

from tfops.core.target import replaceable
from tfops.targets.complex_numbers.pairs import Pair, packed_shape


@replaceable
def is_builtin(node: tf.Operation) -> bool:
    """Whether the converter takes this complex node. A graph is left as it is if that holds for all of them."""
    return False


@replaceable
def complex_input(like: tf.Tensor) -> tuple[tf.Tensor, Pair]:
    """A placeholder to stand for this one, and its parts."""
    placeholder = tf.compat.v1.placeholder(like.dtype.real_dtype, packed_shape(like.shape))
    return placeholder, Pair.unpacked(placeholder)
