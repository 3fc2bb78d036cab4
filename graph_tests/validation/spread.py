"""Right and subtly wrong subjects, on which the default tolerance is calibrated.

Each is a function that gives the subject, its inputs and the options for `validate`.
"""

import functools

import keras
import numpy as np
import tensorflow as tf
import torch

from graph_tests.validation.twins import ConvNet, Torch, Transformer, normal

RIGHT, WRONG = {}, {}


def right(make):
    RIGHT[make.__name__] = make
    return make


def wrong(make):
    WRONG[make.__name__] = make
    return make


def for_each(table, *values):
    def add(make):
        table.update({f"{make.__name__}[{value}]": functools.partial(make, value) for value in values})

    return add


def in_float64(function):
    return lambda *arrays: np.float32(function(*(np.float64(array) for array in arrays)))


def softmax(x):
    return np.exp(x - x.max(-1, keepdims=True)) / np.exp(x - x.max(-1, keepdims=True)).sum(-1, keepdims=True)


@right
def large_matmul():
    inputs = [normal(64, 512, scale=1000), normal(512, 512, scale=1000)]
    return tf.matmul, inputs, dict(reference=in_float64(np.matmul))


@right
def relu_after_a_large_offset():
    w = normal(256, 256, scale=3)
    reference = in_float64(lambda x: np.maximum(x @ w - 100, 0))
    return lambda x: tf.nn.relu(x @ w - 100), [normal(64, 256, scale=3)], dict(reference=reference)


@right
def long_sum():
    return lambda x: tf.reduce_sum(x), [tf.TensorSpec([4_000_000])], dict(runtimes=["xla"])


@for_each(RIGHT, 0, 1)
def long_sum_in_order(mean):
    return lambda x: tf.reduce_sum(x), [normal(4_000_000) + mean], dict(reference=lambda x: np.cumsum(x)[-1])


@right
def long_dot_product_in_order():
    inputs = [normal(1, 1_000_000), normal(1_000_000, 1)]
    return tf.matmul, inputs, dict(reference=lambda a, b: np.cumsum(a * b.T, 1)[:, -1:])


@right
def wide_softmax():
    return lambda x: tf.nn.softmax(x), [normal(2, 250_000, scale=3)], dict(reference=in_float64(softmax))


@right
def cancellation():
    return lambda x: (x + 1000) - 1000, [normal(100, scale=0.01)], dict(reference=np.copy, runtimes=["eager", "xla"])


@right
def large_terms_of_opposite_sign():
    x = np.float32([[3e9, 100, -3e9]])
    return lambda x: x @ tf.ones([3, 1]), [x], dict(reference=lambda x: np.float32([[100]]), runtimes=["session"])


@right
def variance_far_from_zero():
    def variance(x):
        return tf.reduce_mean(x * x, 1) - tf.reduce_mean(x, 1) ** 2

    return variance, [normal(16, 64) + 30], dict(reference=in_float64(lambda x: x.var(1)))


@right
def channels_of_every_scale():
    w = normal(64, 12) * np.float32(10.0 ** np.arange(-8, 4))
    return lambda x: x @ w, [normal(32, 64)], dict(reference=in_float64(lambda x: x @ w))


@right
def tails_of_activations():
    def activations(library):
        return lambda x: [getattr(library, name)(x) for name in ("gelu", "sigmoid", "softplus", "elu", "silu", "tanh")]

    options = dict(reference=Torch(activations(torch.nn.functional)), gradients=True)
    return activations(tf.nn), [normal(16, 16) - np.arange(16, dtype="float32") * 2], options


@right
def resizing():
    def in_torch(x):
        return torch.nn.functional.interpolate(x.permute(0, 3, 1, 2), (333, 301), mode="bilinear").permute(0, 2, 3, 1)

    return lambda x: tf.image.resize(x, [333, 301]), [normal(1, 500, 470, 1)], dict(reference=Torch(in_torch))


@right
def spectrum():
    x = np.sin(np.arange(256, dtype=np.float32) * np.float32(np.pi / 8))
    return lambda x: tf.signal.rfft(x), [x], dict(reference=lambda x: np.complex64(np.fft.rfft(np.float64(x))))


@right
def transformer():
    module = Transformer(6)
    return module.port(), [normal(2, 9, 32)], dict(reference=module, gradients=True, runtimes=["session"])


@right
def convolutions_with_folded_norms():
    module = ConvNet()
    return module.port(folded=True), [normal(4, 3, 16, 16)], dict(reference=module, gradients=True)


@right
def a_long_loop():
    w = normal(16, 16, scale=0.3)

    def in_numpy(xs):
        return functools.reduce(lambda h, x: np.sin(h @ w + x * 300), xs)

    def loop(xs):
        return tf.foldl(lambda h, x: tf.sin(h @ w + x * 300), xs)

    return loop, [normal(50, 4, 16)], dict(reference=in_float64(in_numpy))


def keras_transformer(policy):
    keras.utils.set_random_seed(0)
    x = inputs = keras.Input([16, 32])
    for _ in range(4):
        normed = keras.layers.LayerNormalization(dtype=policy)(x)
        x = keras.layers.Add(dtype=policy)([x, keras.layers.MultiHeadAttention(2, 16, dtype=policy)(normed, normed)])
        hidden = keras.layers.Dense(64, "gelu", dtype=policy)(keras.layers.LayerNormalization(dtype=policy)(x))
        x = keras.layers.Add(dtype=policy)([x, keras.layers.Dense(32, dtype=policy)(hidden)])
    return keras.Model(inputs, x)


@for_each(RIGHT, "mixed_float16", "mixed_bfloat16")
def half_precision_transformer(policy):
    return keras_transformer(policy), [normal(4, 16, 32)], dict(runtimes=["xla"])


@right
def image_rounded_to_bytes():
    kernel = normal(5, 5, 3, 3, scale=0.3)

    def filtered(x):
        return tf.cast(tf.round(tf.sigmoid(tf.nn.conv2d(x, kernel, 1, "SAME")) * 255), tf.uint8)

    def in_torch(x):
        y = torch.conv2d(x.permute(0, 3, 1, 2).double(), torch.tensor(kernel).permute(3, 2, 0, 1).double(), padding=2)
        return (y.sigmoid() * 255).round().permute(0, 2, 3, 1).byte()

    return filtered, [normal(1, 512, 512, 3)], dict(reference=Torch(in_torch), runtimes=["session", "xla"])


@right
def top_k_of_a_flat_softmax():
    w = normal(64, 1000, scale=1e-6)

    def reference(x):
        return np.int32(np.argsort(-np.float64(x) @ w)[:, :50])

    return lambda x: tf.math.top_k(tf.nn.softmax(x @ w), 50).indices, [normal(16, 64)], dict(reference=reference)


@right
def floats_chosen_by_near_ties():
    w, table = normal(64, 500), normal(500, 8)

    def reference(x):
        return table[np.argmax(np.float64(x) @ w * 1e-6 + 1, 1)]

    return lambda x: tf.gather(table, tf.argmax(x @ w * 1e-6 + 1, 1)), [normal(256, 64)], dict(reference=reference)


@right
def floats_rounded_to_a_grid():
    w = normal(256, 256)
    reference = in_float64(lambda x: np.round(x @ w * 64) / 64)
    return lambda x: tf.round(x @ w * 64) / 64, [normal(256, 256)], dict(reference=reference)


@for_each(RIGHT, 6, 8)
def small_values_recorded_as_text(decimals):
    x = np.float64(normal(4, 3))
    return lambda x: x / 700, [x], dict(expected=np.round(x / 700, decimals))


@wrong
def small_values_recorded_in_full():
    x = np.float64(normal(4, 3))
    return lambda x: x / 700, [x], dict(expected=x / 700 + 4e-9)


@for_each(RIGHT, "cumsum", "sum", "pool")
def equal_terms(op):
    x = np.full((1, 56, 56, 3), 0.1, np.float32)
    function = {
        "cumsum": lambda x: tf.cumsum(tf.reshape(x, [-1])),
        "sum": lambda x: tf.reduce_sum(x, [1, 2]),
        "pool": lambda x: tf.nn.avg_pool2d(x, 56, 56, "VALID"),
    }
    return function[op], [x], dict(runtimes=["xla"])


@right
def spectrum_of_whole_numbers():
    x = np.tile(np.float32([1, 2, 3, 4, 5]), 20)
    return lambda x: tf.signal.rfft(x), [x], dict(expected=np.complex64(np.fft.rfft(np.float64(x))))


@for_each(RIGHT, "float16", "bfloat16")
def half_precision_on_the_way(dtype):
    def rounded(x):
        return tf.cast(tf.cast(x, dtype) * 3, tf.float32)

    return rounded, [np.float32([1.0002, 257, 171, 2049])], dict(reference=lambda x: x * 3)


@wrong
def sign_of_a_tiny_tensor():
    return lambda x: x * 1e-6, [normal(4, 5)], dict(reference=lambda x: -x * np.float32(1e-6))


@for_each(WRONG, ("bfloat16", 100), ("float16", 1000), ("float32", 250_000))
def reversed_softmax(kind):
    dtype, classes = kind
    x = normal(2, classes, scale=0.5).astype(dtype)
    return lambda x: tf.nn.softmax(x), [x], dict(expected=softmax(np.float64(x))[:, ::-1].astype(dtype))


@wrong
def half_of_a_tiny_gradient():
    options = dict(reference=Torch(lambda x: (x * x).mean()), gradients=True)
    return lambda x: tf.reduce_mean(x * tf.stop_gradient(x)), [normal(2, 224, 224, 3)], options


@wrong
def untrained_mobilenet_against_zeros():
    keras.utils.set_random_seed(0)
    model = keras.applications.MobileNetV2((32, 32, 3), alpha=0.35, include_top=False, weights=None)
    return model, [normal(1, 32, 32, 3)], dict(expected=np.zeros((1, 1, 1, 1280), np.float32))


@for_each(WRONG, "last", "first")
def one_tiny_channel(order):
    w = normal(32, 8) * np.float32([1, 1, 1, 1e-6, 1, 1, 1, 1])
    axes = [0, 1, 2] if order == "last" else [0, 2, 1]
    reference = in_float64(lambda x: (x @ w * [1, 1, 1, 1.01, 1, 1, 1, 1]).transpose(axes))
    return lambda x: tf.transpose(x @ w, axes), [normal(2, 9, 32)], dict(reference=reference)


@wrong
def one_value_in_many():
    def reference(x):
        y = x @ x.T
        y[7, 7] *= 1.001
        return y

    return lambda x: tf.matmul(x, x, transpose_b=True), [normal(200, 64)], dict(reference=in_float64(reference))


@wrong
def long_sum_without_its_end():
    return lambda x: tf.reduce_sum(x[:-2000]), [normal(4_000_000) + 1], dict(reference=in_float64(np.sum))


@wrong
def biased_variance():
    reference = in_float64(lambda x: x.var(1, ddof=1))
    return lambda x: tf.math.reduce_variance(x, 1), [normal(8, 4096)], dict(reference=reference)


@for_each(WRONG, "gelu", "scale")
def transformer_with_a_wrong(fault):
    module = Transformer(12)
    return module.port(fault, at=7), [normal(2, 9, 32)], dict(reference=module)


@wrong
def transformer_with_a_wrong_epsilon():
    module = Transformer(2)
    return module.port("epsilon", at=0), [normal(2, 9, 32, scale=0.3)], dict(reference=module)


@wrong
def layer_norm_with_a_wrong_epsilon():
    def normalised(x):
        mean, variance = tf.nn.moments(x, [1], keepdims=True)
        return (x - mean) * tf.math.rsqrt(variance + 1e-5)

    return normalised, [normal(8, 64, scale=0.5)], dict(reference=torch.nn.LayerNorm(64, 1e-6).eval())


@wrong
def batch_norm_with_a_wrong_epsilon():
    module = ConvNet()
    return module.port("epsilon"), [normal(2, 3, 8, 8)], dict(reference=module)


@for_each(WRONG, ("mixed_float16", 1.03), ("mixed_bfloat16", 1.25))
def half_precision_transformer_scaled(kind):
    policy, factor = kind
    model, x = keras_transformer(policy), normal(4, 16, 32)
    expected = np.float32(keras_transformer("float32")(x)) * factor
    return model, [x], dict(expected=expected.astype(model.output.dtype))


@wrong
def truncated_instead_of_rounded():
    reference = lambda x: np.uint8(np.round(255 / (1 + np.exp(-x))))  # noqa: E731
    return lambda x: tf.cast(tf.sigmoid(x) * 255, tf.uint8), [normal(64, 64)], dict(reference=reference)


@wrong
def true_ties_rounded_the_other_way():
    return lambda x: tf.round(x * 0.5), [np.float32([1, 2, 5, 6])], dict(expected=np.float32([1, 1, 3, 3]))


@wrong
def last_instead_of_first_of_equal_maxima():
    return lambda x: tf.argmax(tf.exp(x)), [np.float32([0.3, 0.7, 0.7])], dict(expected=np.int64(2))


@wrong
def a_fault_after_computed_indices():
    def upsampled(x):
        rows = tf.floor(tf.range(21.0) * (tf.cast(tf.shape(x)[0], tf.float32) / 21))
        return tf.reduce_sum(tf.gather(x, tf.cast(rows, tf.int32)), 0)

    return upsampled, [normal(7, 8)], dict(reference=lambda x: x.sum(0) * 3.01, dynamic=True)


@wrong
def a_size_one_too_small():
    def positions(x):
        return tf.cast(tf.floor(tf.cast(tf.size(x), tf.float32) * 0.5), tf.int32)

    return positions, [normal(10)], dict(expected=np.int32(4), dynamic=True)


@wrong
def a_wrong_step_beside_one_near_tie():
    x = np.float32([1 / 3.1, 0.25, 0.6, 0.9])
    return lambda x: tf.floor(x * 3.1), [x], dict(expected=np.float32([1, 1, 2, 3]))


@wrong
def a_fault_beside_an_exact_mask_in_half_precision():
    def masked(x):
        return x * 1.002 * tf.cast(1 - tf.cast(x > 0, tf.bfloat16), tf.float32)

    return masked, [normal(8, 8)], dict(reference=lambda x: x * (x <= 0))
