"""Nodes that make a failed check fail in runtimes that drop `Assert`, as XLA and the converters do.

A trap yields 0 when its condition holds, and cannot be executed when it does not. Its name is the problem in words,
because runtimes quote the name of the node that failed.
"""

import re

import numpy as np
import tensorflow as tf

from tfops.core.shortcut import with_transpose
from tfops.core.sizes import shape_tensor, sizes_of
from tfops.core.target import current_target


def size_trap(ok: tf.Tensor, problem: str) -> tf.Tensor:
    """For a condition on shapes. XLA settles it while it compiles."""
    zero, _ = tf.split([0], tf.stack([1, _failed(ok)]), name=_node_name(problem))
    return tf.reduce_max(zero)


def value_trap(ok: tf.Tensor, problem: str) -> tf.Tensor:
    """For a condition on data, which must not make a shape depend on it."""
    # [0][0] is 0, and [-1][1] is out of range. Of the gathers, only GatherNd then fails in OpenVINO.
    # Its table cannot be a constant in tf.vectorized_map, nor the very tensor of its index in tf2onnx.
    failed = tf.where(ok, [0], [1])
    return tf.gather_nd(-failed, failed, name=_node_name(problem))


def after(trap: tf.Tensor, result: tf.Tensor) -> tf.Tensor:
    """The result, made to depend on a trap."""
    # A slice of everything is free in TensorFlow and, unlike a reshape, is never optimised away by a converter.
    sliceable = result if 0 < result.shape.rank <= current_target().max_rank else tf.reshape(result, [-1])
    begin = tf.stack([trap, *[0] * (sliceable.shape.rank - 1)])
    whole = tf.slice(sliceable, begin, [-1] * sliceable.shape.rank)
    return tf.reshape(whole, shape_tensor(sizes_of(result)))  # Tells the converters again what is known.


def nan_unless(ok: tf.Tensor, result: tf.Tensor) -> tf.Tensor:
    """The result, or else NaN throughout (an extreme integer, or False): compiled XLA code has no way to fail."""
    dtype = result.dtype
    if dtype == tf.string:  # XLA compiles no strings, so the check itself fails.
        return result
    if dtype.is_integer:
        fill = tf.constant(dtype.max if dtype.is_unsigned else dtype.min, dtype)
    else:
        fill = tf.constant(False if dtype.is_bool else np.nan, dtype)
    return with_transpose(lambda y: tf.where(ok, y, fill), lambda gradient: gradient, result)


def _failed(ok: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.logical_not(ok), tf.int32)


def _node_name(problem: str) -> str:
    return "_".join(re.findall(r"\w+", problem, re.ASCII))
