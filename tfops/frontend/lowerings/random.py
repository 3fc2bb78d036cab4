"""Random numbers. They have PyTorch's distributions, and come from TensorFlow's generator."""

from collections.abc import Sequence

import tensorflow as tf

from tfops.core.sizes import Size, shape_tensor, sizes_of
from tfops.frontend.execute.axis_order import elementwise
from tfops.frontend.execute.promotion import Compared, Operand, widened
from tfops.frontend.execute.registry import lowering


@lowering("aten.rand.default", asks=["dtype"])
def uniform(sizes: Sequence[Size], *, dtype: tf.DType) -> tf.Tensor:
    return tf.random.uniform(shape_tensor(sizes), dtype=dtype)


@lowering("aten.randn.default", asks=["dtype"])
def normal(sizes: Sequence[Size], *, dtype: tf.DType) -> tf.Tensor:
    return tf.random.normal(shape_tensor(sizes), dtype=widened(dtype))


@lowering("aten.rand_like.default", "aten.uniform.default", order=elementwise, asks=["dtype"])
def uniform_like(x: tf.Tensor, low: float = 0, high: float = 1, *, dtype: tf.DType) -> tf.Tensor:
    return tf.random.uniform(shape_tensor(sizes_of(x)), low, high, dtype)


@lowering("aten.randn_like.default", "aten.normal_functional.default", order=elementwise, asks=["dtype"])
def normal_like(x: tf.Tensor, mean: float = 0, deviation: float = 1, *, dtype: tf.DType) -> tf.Tensor:
    return tf.random.normal(shape_tensor(sizes_of(x)), mean, deviation, widened(dtype))


@lowering("aten.normal.Tensor_Tensor", "aten.normal.Tensor_float", "aten.normal.float_Tensor", order=elementwise)
def normal_around(mean: Operand, deviation: Operand) -> tf.Tensor:
    return tf.stop_gradient(mean + deviation * normal_like(mean + deviation, dtype=mean.dtype))


@lowering("aten.randint.low")
def integers(low: Size, high: Size, sizes: Sequence[Size]) -> tf.Tensor:
    return tf.random.uniform(shape_tensor(sizes), tf.cast(low, tf.int64), tf.cast(high, tf.int64), tf.int64)


@lowering("aten.randint.default")
def integers_below(high: Size, sizes: Sequence[Size]) -> tf.Tensor:
    return integers(0, high, sizes)


@lowering("aten.randperm.default")
def permutation(count: Size) -> tf.Tensor:
    return tf.argsort(uniform([count], dtype=tf.float64))  # XLA shuffles no tensor of unknown size.


@lowering("aten.bernoulli.default", order=elementwise)
def bernoulli(probabilities: Compared) -> tf.Tensor:
    return uniform_like(probabilities, dtype=probabilities.dtype) < probabilities


@lowering("aten.bernoulli.p", order=elementwise)
def bernoulli_like(x: tf.Tensor, probability: float) -> tf.Tensor:
    return uniform_like(x, dtype=tf.float32) < probability


@lowering("aten.native_dropout.default", order=elementwise)
def dropout(x: Operand, rate: float, training: bool | None) -> list[tf.Tensor]:
    if training is False or rate == 0:
        return [x, tf.ones_like(x, tf.bool)]
    kept = bernoulli_like(x, 1 - rate)
    return [x * tf.cast(kept, x.dtype) * (0 if rate == 1 else 1 / (1 - rate)), kept]
