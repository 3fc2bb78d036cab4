"""Faults that the first set of generated inputs hides, and graphs that bolder inputs must not fail."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import tfops
from graph_tests.planted import Narrowing, Truncating
from graph_tests.validation.twins import Torch, array
from tfops.graph import Graph
from tfops.testing import assert_valid

FLOATS, INTEGERS = tf.TensorSpec([4, 5]), tf.TensorSpec([6], tf.int32)
FLOAT, INTEGER = tf.TensorSpec([]), tf.TensorSpec([], tf.int32)
WORDS = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1000, 70000], [1, 2]), 0)
DENSE = tf.lookup.experimental.DenseHashTable(tf.int64, tf.int64, 0, empty_key=0, deleted_key=-1)
DENSE.insert(np.int64([7, 1000]), np.int64([1, 2]))


def test_a_seed_gives_the_same_inputs_again_and_another_seed_others():
    first, again, other = (tfops.run(lambda x: x, FLOATS, seed=seed) for seed in (5, 5, 6))
    np.testing.assert_array_equal(first, again)
    assert np.all(first != other)


# A port, the inputs to generate, its right twin, and a twin that the first set cannot tell from it.
HIDDEN = {
    "past a threshold": (
        lambda x: tf.nn.relu(x - 5),
        FLOATS,
        lambda x: np.maximum(x - 5, 0),
        lambda x: 3 * np.maximum(x - 9, 0),
    ),
    "nothing selected": (
        lambda x: x[x > 5],
        FLOATS,
        lambda x: x[x > 5],
        lambda x: -x[x > 9],
    ),
    "only NaN": (
        lambda x: tf.math.log(x - 5),
        FLOATS,
        lambda x: np.log(x - 5),
        lambda x: np.sqrt(x - 5),
    ),
    "a clip far out": (
        lambda x: tf.minimum(x / 255, 20),
        FLOATS,
        lambda x: np.minimum(x / 255, 20),
        lambda x: x / 255,
    ),
    "a clip left out": (
        lambda x: x * 2,
        FLOAT,
        lambda x: x * 2,
        lambda x: np.maximum(x, -100) * 2,
    ),
    "a clamp left out": (
        tf.sqrt,
        FLOATS,
        np.sqrt,
        lambda x: np.sqrt(np.maximum(x, 0)),
    ),
    "on a threshold": (
        lambda x: x > 0.3,
        FLOATS,
        lambda x: x > np.float32(0.3),
        lambda x: x >= np.float32(0.3),
    ),
    "a negative integer": (
        lambda n: tf.truncatediv(n, 4),
        INTEGER,
        lambda n: np.int32(n / 4),
        lambda n: n // 4,
    ),
    "a special token": (
        lambda n: tf.where(n == 50256, 0, n),
        INTEGERS,
        lambda n: np.where(n == 50256, 0, n),
        np.copy,
    ),
    "a key of a table": (
        lambda n: WORDS.lookup(n),
        INTEGERS,
        lambda n: np.int32((n == 1000) + 2 * (n == 70000)),
        lambda n: np.int32(n == 1000),
    ),
    "a key of a dense table": (
        lambda n: DENSE.lookup(n),
        tf.TensorSpec([3], tf.int64),
        lambda n: np.int64((n == 7) + 2 * (n == 1000)),
        lambda n: np.int64(n == 7),
    ),
    "a word": (
        lambda word: word == "cat",
        tf.TensorSpec([2], tf.string),
        lambda word: word == b"cat",
        lambda word: word == b"dog",
    ),
    "axes mixed up": (
        lambda x: x / tf.cast(tf.shape(x)[1], tf.float32),
        tf.TensorSpec([None, None, None]),
        lambda x: x / x.shape[1],
        lambda x: x / x.shape[2],
    ),
    "the other flag": (
        lambda flag: tf.where(flag, 1, 2),
        tf.TensorSpec([], tf.bool),
        lambda flag: np.int32(2 - flag),
        lambda flag: np.int32(1),
    ),
}


@pytest.mark.parametrize("name", HIDDEN)
def test_a_hidden_fault_shows(name):
    port, spec, right, wrong = HIDDEN[name]
    assert_valid(port, spec, reference=right, runtimes="session")
    assert tfops.validate(port, spec, reference=wrong, runtimes="session").results["session"].status == "mismatch"


def test_same_padding_with_a_stride_differs_at_even_sizes():
    module = torch.nn.Conv2d(3, 4, 3, 2, 1).eval()
    model = keras.Sequential([keras.Input([None, None, 3]), keras.layers.Conv2D(4, 3, 2, "same")])
    model.set_weights([array(module.weight).transpose(2, 3, 1, 0), array(module.bias)])
    reference = Torch(lambda x: module(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))
    report = tfops.validate(model, reference=reference, runtimes="session")
    assert report.results["session"].mismatches[0].path == "output with generated set 2"
    assert [one["arrays"]["inputs"]["shape"] for one in report.inputs] == [[3, 3, 3, 3], [2, 8, 10, 3], [5, 7, 9, 3]]


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_attention_must_heed_its_mask(dtype):
    def attention(x, bias):
        return tf.nn.softmax(tf.matmul(x, x, transpose_b=True) + bias) @ x

    def heeding(x, mask):
        return attention(x, (1 - tf.cast(mask[:, None], tf.float32)) * -1e9)

    def ignoring(x, mask):
        return attention(x, 0)

    def in_torch(x, mask):
        return (x @ x.mT).masked_fill(mask[:, None] == 0, -torch.inf).softmax(-1) @ x

    specs = [tf.TensorSpec([None, None, 4]), tf.TensorSpec([None, None], dtype)]
    assert "mask is taken for a mask" in str(assert_valid(heeding, *specs, reference=Torch(in_torch), runtimes="xla"))
    assert not tfops.validate(ignoring, *specs, reference=Torch(in_torch), runtimes="function").ok


def test_a_runtime_that_truncates_negative_quotients_is_found():
    result = tfops.validate(lambda n: n // 4, INTEGERS, runtimes=[Truncating()]).results["truncating"]
    assert (result.status, result.op) == ("mismatch", "FloorDiv")


NARROW = {
    "logarithm": (lambda x: tf.reduce_max(tf.math.log(x), 1), [FLOATS]),
    "arc cosine": (lambda x: tf.argmax(tf.acos(x), 1), [FLOATS]),
    "overflow": (lambda x: tf.exp(x) / tf.reduce_sum(tf.exp(x)), [FLOATS]),
    "cast": (lambda x: tf.cast(x * 100, tf.int8), [FLOATS]),
    "assertion": (lambda x: tf.tuple([x], control_inputs=[tf.debugging.assert_less(x, 1.0)]), [FLOATS]),
    "underflow": (lambda x: tf.math.log(tf.nn.softmax(x)), [FLOATS]),
    "cast in a loop": (
        lambda x: tf.map_fn(lambda row: tf.cast(row * 100, tf.int8), x, fn_output_signature=tf.int8),
        [FLOATS],
    ),
    "divisor": (lambda a, b: a // b, [INTEGERS, INTEGERS]),
    "count": (lambda x: tf.range(tf.cast(tf.exp(x) + 2, tf.int32)), [FLOAT]),
    "shift": (lambda n: tf.bitwise.left_shift(1, n), [tf.TensorSpec([None, None], tf.int32)]),
    "length": (lambda x, n: x[:n], [FLOATS, INTEGER]),
    "equal sizes": (lambda a, b: a @ b + a, [tf.TensorSpec([None, None])] * 2),
    "one size only": (lambda x: tf.reshape(x, [9]), [tf.TensorSpec([None, None])]),
}


@pytest.mark.parametrize("name", NARROW)
def test_a_narrow_domain_is_no_failure(name):
    function, specs = NARROW[name]
    assert_valid(function, *specs, runtimes=["eager", "xla"])


def test_sizes_too_small_for_a_model_are_passed_over():
    def port(x):
        return tf.reduce_mean(tf.nn.max_pool2d(tf.nn.max_pool2d(x, 2, 2, "VALID"), 2, 2, "VALID"), [1, 2])

    spec = tf.TensorSpec([None, None, None, 1])
    reference = Torch(lambda x: torch.max_pool2d(x.permute(0, 3, 1, 2), 4).mean([2, 3]))
    assert_valid(port, spec, reference=reference, runtimes="function")
    assert_valid(port, spec, runtimes="onnx")

    def cropped(x):  # oneDNN's pooling raises on a small image, where the plain kernel returns nothing, as this does.
        return tf.reduce_mean(x[:, 3:, 3:], [1, 2])

    assert "set 1 was skipped" in str(assert_valid(cropped, spec, runtimes="onnx"))


def test_integers_that_are_ranked_get_no_ties():
    reference = Torch(lambda n: n.topk(2).indices.int())
    assert_valid(lambda n: tf.math.top_k(n, 2).indices, INTEGERS, reference=reference, runtimes="session")


def test_what_the_reference_refuses_is_skipped_and_noted():
    def reference(x):
        if x.max() > 1:
            raise ValueError("probabilities only")
        return -x

    report = assert_valid(tf.negative, FLOATS, reference=reference, runtimes="function")
    assert "the reference raised: probabilities only" in str(report)
    assert max(one["arrays"]["x"]["max"] for one in report.inputs) <= 1


def test_a_fixed_tolerance_still_passes_the_rounding_of_wider_inputs():
    w = np.random.default_rng(0).standard_normal((5, 64))
    options = dict(reference=lambda x: np.float32(x @ w), rtol=0, atol=1e-6, runtimes="session")
    assert_valid(lambda x: x @ np.float32(w), FLOATS, **options)


@pytest.mark.parametrize(
    ("function", "how"),
    [
        (lambda x: tf.nn.relu(-x * x), "all zeros"),
        (lambda x: tf.sqrt(-1 - x * x), "all NaN"),
        (lambda x: x[x * x < 0], "empty"),
    ],
    ids=["zeros", "NaN", "empty"],
)
def test_blank_outputs_of_generated_inputs_prove_nothing(function, how):
    @tf.function
    def with_a_constant(x):
        return function(x), tf.constant(1.0)

    report = tfops.validate(with_a_constant, FLOATS, runtimes="function")
    assert not report.ok
    assert "give real inputs" in str(report).splitlines()[-1]
    assert f"output[0] is {how}" in str(assert_valid(with_a_constant, np.float32([1]), runtimes="function"))
    assert_valid(lambda x: (function(x), x), FLOATS, runtimes="function")


@pytest.mark.parametrize(
    ("function", "spec", "runtime"),
    [
        (lambda x: tf.argmax(x, 1), FLOATS, "xla"),
        (lambda x: tf.cast(tf.abs(x) * 2, tf.uint8), FLOATS, "xla"),
        (lambda n: tf.abs(n) // 90, INTEGERS, Narrowing(np.float32)),
    ],
    ids=["argmax of NaN", "cast of 300", "large integers"],
)
def test_extremes_show_where_runtimes_part(function, spec, runtime):
    assert_valid(function, spec, runtimes=runtime)
    (result,) = tfops.validate(function, spec, runtimes=runtime, extremes=True, locate=False).results.values()
    assert "with extremes" in result.mismatches[0].path


def test_extremes_are_put_into_given_arrays_but_never_into_indices():
    def last_maximum(x, rows):
        return x.shape[1] - 1 - np.argmax(np.nan_to_num(x[rows, ::-1], nan=-np.inf), 1)

    def port(x, rows):
        return tf.argmax(tf.gather(tf.where(tf.math.is_nan(x), -np.inf, x), rows), 1)

    inputs = np.arange(20, dtype=np.float32).reshape(4, 5), np.int32([3, 0, 1, 2])
    assert_valid(port, *inputs, reference=last_maximum, runtimes="session")
    report = tfops.validate(port, *inputs, reference=last_maximum, runtimes="session", extremes=True)
    assert report.results["session"].status == "mismatch"
    assert {(one["arrays"]["rows"]["min"], one["arrays"]["rows"]["max"]) for one in report.inputs} == {(0, 3)}


def test_only_the_sizes_that_vary_are_freed():
    def depthwise(x):
        return tf.nn.depthwise_conv2d(x, tf.ones([3, 3, 2, 1]), [1] * 4, "SAME")

    first, second = np.ones((1, 4, 4, 2), np.float32), np.ones((2, 5, 6, 2), np.float32)
    assert_valid(depthwise, first, dynamic=[second], runtimes="litert")
    report = assert_valid(Graph.from_function(depthwise, first), first, dynamic=[second], runtimes="function")
    assert report.repairs == ["the graph's sizes are fixed; tfops checked a copy with x to float32[?, ?, ?, 2]"]


def test_scores_that_underflow_make_no_ties():
    reference = Torch(lambda x: x.topk(5).indices.int())
    assert_valid(lambda x: tf.math.top_k(tf.nn.softmax(x), 5).indices, FLOATS, reference=reference, runtimes="session")


def test_a_mask_of_bools_hides_no_whole_row():
    def in_torch(x, hidden):
        return x.masked_fill(hidden, -torch.inf).softmax(-1)

    specs = [tf.TensorSpec([None, 2]), tf.TensorSpec([None, 2], tf.bool)]
    options = dict(reference=Torch(in_torch), runtimes="session")
    for seed in range(4):
        assert_valid(lambda x, hidden: tf.nn.softmax(tf.where(hidden, -1e9, x)), *specs, seed=seed, **options)


def test_flags_are_also_set_one_by_one():
    flags = [tf.TensorSpec([], tf.bool)] * 2
    assert not tfops.validate(lambda a, b: a & b, *flags, reference=np.logical_or, runtimes="session").ok


def test_extremes_include_a_size_of_one():
    options = dict(reference=lambda x: x[:, 0], runtimes="session", extremes=True)
    report = tfops.validate(lambda x: tf.squeeze(x[:, :1]), tf.TensorSpec([None, 4]), **options)
    assert "sizes of 1: shape is [], expected [1]" in str(report)


def test_a_fixed_tolerance_grows_with_the_inputs():
    assert_valid(lambda x: x * x * 1.0005, FLOATS, reference=np.square, atol=1e-3, runtimes="session")
    assert not tfops.validate(tf.nn.relu6, FLOATS, reference=lambda x: x.clip(0), atol=1e-3, runtimes="session").ok


@pytest.mark.parametrize("name", ["tanh", "softmax"])
def test_saturated_gradients_are_compared_at_the_scale_of_ordinary_ones(name):
    reference = {"tanh": torch.nn.Tanh(), "softmax": torch.nn.Softmax(-1)}[name]
    spec = tf.TensorSpec([8, 12], tf.float64)
    assert_valid(lambda x: getattr(tf.nn, name)(x), spec, reference=reference, gradients=True, runtimes="session")


def test_a_keras_layers_own_keys_are_tried():
    lookup = keras.layers.IntegerLookup(vocabulary=[1000, 70000])
    spec = tf.TensorSpec([4], tf.int64)
    assert tfops.validate(lookup, spec, reference=lambda x: (x == 1000) + 2 * (x == 70000), runtimes="session").ok
    assert not tfops.validate(lookup, spec, reference=lambda x: np.int64(x == 1000), runtimes="session").ok


@pytest.mark.parametrize("is_masked", [True, False])
def test_a_time_step_of_zeros_is_tried_where_keras_masks_it(is_masked):
    model = keras.Sequential([keras.Input([5, 3]), keras.layers.Masking(), keras.layers.GlobalAveragePooling1D()])

    def reference(x):
        steps = x.any(-1, keepdims=True).sum(1) if is_masked else 5
        return np.float32(x.sum(1) / steps)

    assert tfops.validate(model, reference=reference, runtimes="session").ok == is_masked


@pytest.mark.slow
def test_generated_sizes_reach_the_least_length_of_an_audio_model(tmp_path):
    convolution = torch.nn.Conv1d(1, 2, 400, 160)
    examples = torch.zeros(1, 1, 800), torch.zeros(2, 1, 1000)
    model = tfops.from_torch(convolution, examples[0], dynamic=examples[1:])
    tfops.export(model, tmp_path / "audio")
    for subject in (model, tmp_path / "audio"):
        assert tfops.validate(subject, reference=convolution, runtimes="session").ok


def test_generated_sizes_meet_a_converted_models_own_conditions():
    def sevens(x):
        return x.view(len(x), -1, 7, 4).sum(1)

    model = tfops.from_torch(sevens, torch.zeros(2, 14, 4), dynamic=[torch.zeros(3, 21, 4)])
    assert tfops.validate(model, runtimes=["session", "function"]).ok
