"""What tf2onnx needs of the ops and the lowerings.

What the stock converter needs of a stored graph is registered for `TENSORFLOW` too.
"""

import numpy as np
import tensorflow as tf

from tfops.core import sizes
from tfops.core.primitives import elements_at, flat_positions, reshape
from tfops.core.sizes import Size, all_of, known, maximum, product, select, sizes_of
from tfops.core.spatial import maxima
from tfops.core.spatial.maxima import Maxima
from tfops.core.target import TENSORFLOW
from tfops.frontend.execute import conditions
from tfops.targets.inference import inference_target
from tfops.targets.onnx.decompositions import DECOMPOSITIONS

ONNX = inference_target("onnx", decompositions=DECOMPOSITIONS)


@sizes.remainder.on(ONNX, TENSORFLOW)
def remainder(a: Size, n: Size) -> Size:
    """After conversion, `1 % n` and remainders of negative numbers come out wrong."""
    if known(a, n):
        return a % n
    magnitude = abs(a)
    rest = select(magnitude < n, magnitude, maximum(magnitude - n, 0) % n)
    return select(all_of(a < 0, rest > 0), n - rest, rest)


@conditions.weight_in_branch.on(ONNX, TENSORFLOW)
def weight_in_branch(weight: tf.Tensor) -> tf.Tensor:
    """Inside a branch, tf2onnx learns the shape in no other way."""
    return tf.reshape(weight, weight.shape)


@maxima.winning_values.on(ONNX, TENSORFLOW)
def winning_values(earlier: tf.Tensor, later: tf.Tensor, later_wins: tf.Tensor) -> tf.Tensor:
    """Left to itself, tf2onnx makes a sum of products of `where`, which would turn a padding of -inf into NaN."""
    return tf.maximum(earlier, later) if later.dtype.is_floating else tf.where(later_wins, later, earlier)


@maxima.settled.on(ONNX, TENSORFLOW)
def read_again(image: tf.Tensor, best: Maxima) -> Maxima:
    """The very elements that the indices name. A Maximum node takes either of two zeros, and gives NaN no gradient."""
    if best.indices is None or not image.dtype.is_floating:
        return best
    batch, *lengths, channels = sizes_of(image)
    pooled = sizes_of(best.values)
    # A dilated window can miss the image altogether. Its index then lies outside, and its value is -inf.
    inside = reshape(tf.minimum(best.indices, product(lengths) - 1), [batch, product(pooled[1:-1]), channels])
    values = reshape(elements_at(image, flat_positions(inside, [batch, product(lengths), channels], 1)), pooled)
    lowest = tf.constant(-np.inf, image.dtype)
    return Maxima(tf.where(tf.equal(best.values, lowest), lowest, values), best.indices)
