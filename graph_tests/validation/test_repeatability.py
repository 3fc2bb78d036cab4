import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import tfops
from graph_tests.planted import Narrowing
from tfops.graph import Graph
from tfops.testing import assert_valid

X = np.arange(1, 7, dtype=np.float32)


def test_a_random_graph_is_reported_as_random():
    report = tfops.validate(Graph.from_function(lambda x: x + tf.random.normal([6], seed=1, name="noise"), X))
    assert not report.ok
    assert {result.status for result in report.results.values()} == {"unsupported"}
    assert "output is random because of node 'noise/RandomStandardNormal'" in str(report)


def test_outputs_that_are_not_random_are_still_compared():
    dropout = keras.layers.Dropout(0.5)
    seed_state = dropout.seed_generator.state.numpy()

    def function(x):
        return dropout(x, training=True), x + 1

    def reference(offset):
        return lambda x: (x * np.random.rand(6).astype("float32"), x + offset)

    assert list(assert_valid(function, X).not_compared) == ["output[0]"]
    assert list(assert_valid(function, X, reference=reference(1), runtimes=["function"]).not_compared) == ["output[0]"]
    assert not tfops.validate(function, X, reference=reference(2), runtimes=["function"]).ok
    np.testing.assert_array_equal(dropout.seed_generator.state, seed_state)


def test_randomness_that_is_switched_off_excuses_nothing():
    def function(x, training):
        return tf.cond(training, lambda: tf.nn.dropout(x, 0.5), lambda: x)

    assert (
        tfops.validate(function, X, False, expected=-X, runtimes=["function"]).results["function"].status == "mismatch"
    )


def test_each_runtime_starts_from_the_same_state_and_leaves_it_alone():
    total = tf.Variable(10.0)
    seen = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)

    def function(x, key):
        seen.insert(key, seen.lookup(key) + 1)
        return total.assign_add(tf.reduce_sum(x)), seen.lookup(key)

    report = assert_valid(function, X, np.int64(3), expected=(31.0, 1), dynamic=[(X[:2], np.int64(3))])
    assert "stateful" in str(report)
    assert (float(total), int(seen.size())) == (10, 0)


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["onnx", "openvino"])
def test_a_converter_that_loses_state_is_a_mismatch(runtime):
    model = keras.Sequential([keras.Input([3, 2], batch_size=1), keras.layers.GRU(2, stateful=True, unroll=True)])
    result = tfops.validate(model, X.reshape(1, 3, 2) / 9, runtimes=[runtime]).results[runtime]
    assert (result.status, result.mismatches[0].path) == ("mismatch", "output in call 2")
    assert "does not keep state" in result.reason


@pytest.mark.parametrize(
    ("runtime", "x", "function"),
    [
        ("xla", np.float32([0.3, -0.9]), lambda x, count: tf.cast(x * 1000, tf.int8)),
        (Narrowing(np.int32), np.array([2**40 + 1]), lambda x, count: x + count),
    ],
    ids=["xla", "narrowing"],
)
def test_state_excuses_no_other_fault(runtime, x, function):
    calls = tf.Variable(np.int64(0))
    report = tfops.validate(lambda x: function(x, calls.assign_add(1)), x, runtimes=[runtime], locate=False)
    assert [result.status for result in report.results.values()] == ["mismatch"]


def test_a_graph_that_allows_only_one_call_is_called_only_once():
    calls = tf.Variable(0)

    def once(x):
        tf.debugging.assert_equal(calls.assign_add(1), 1)
        return -x

    assert "the calls ended before call 2" in str(assert_valid(once, X, expected=-X, runtimes="function"))


class Total(torch.nn.Module):
    def __init__(self, decay):
        super().__init__()
        self.decay = decay
        self.register_buffer("total", torch.zeros(6))

    def forward(self, x):
        return self.total.mul_(self.decay).add_(x)


def test_a_reference_with_state_gets_the_same_calls_and_keeps_none_of_them():
    total, right, wrong = tf.Variable(tf.zeros(6)), Total(0.5), Total(0.4)

    def port(x):
        return total.assign(total * 0.5 + x)

    assert_valid(port, tf.TensorSpec([6]), reference=right, runtimes=["session", "function"])
    report = tfops.validate(port, X, reference=wrong, runtimes=["function"])
    assert report.results["function"].mismatches[0].path == "output in call 2"
    assert right.total.tolist() == wrong.total.tolist() == [0] * 6


def test_a_keras_reference_runs_as_predict_does():
    image = np.arange(64, dtype=np.float32).reshape(16, 2, 2, 1)
    assert_valid(tf.identity, image, reference=keras.layers.RandomFlip(), runtimes="session")


def test_a_keras_reference_keeps_its_state_too():
    model = keras.Sequential([keras.Input([3, 2], batch_size=1), keras.layers.GRU(2, stateful=True, unroll=True)])
    assert_valid(Graph.from_function(model), X.reshape(1, 3, 2) / 9, reference=model, runtimes=["session"])
    assert model.layers[0].states[0].numpy().tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"expected": (np.int32([1, 2, 3, 4]), X)}, "output[0]: dtype is float32, expected int32"),
        ({"expected": (X[:2], X)}, "output[0]: is random because of node 'random_uniform/RandomUniform'"),
        ({"reference": lambda x: (x[:2], x)}, "output[0]: is random because of node"),
        ({"reference": lambda x: (np.random.rand(3).astype("float32"), x)}, "output[0]: shape is [2], expected [3]"),
    ],
    ids=["dtype", "recorded", "reference", "shape"],
)
def test_a_random_output_is_wrong_where_the_answer_shows_it(options, message):
    report = tfops.validate(lambda x: (tf.random.uniform([2]), x), X, runtimes=["function"], **options)
    assert report.results["function"].status == "mismatch"
    assert message in str(report)


def test_values_that_mean_nothing_are_not_compared():
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [3, 2])
        tf.raw_ops.Svd(input=x, compute_uv=False, name="svd")
        tf.raw_ops.NonDeterministicInts(shape=[2], name="ints")
    report = assert_valid(graph.as_graph_def(), X.reshape(3, 2))
    assert list(report.not_compared) == ["output['svd:1']", "output['svd:2']", "output['ints']"]


@pytest.mark.parametrize(
    ("function", "node"),
    [
        (lambda x: tf.nn.dropout(x, 0.5), "RandomUniform"),
        (lambda x: tf.compat.v1.nn.fused_batch_norm(x, [1.0], [0.0])[0], "FusedBatchNormV3"),
        (functools.partial(keras.layers.BatchNormalization(), training=True), "moments/mean"),
    ],
    ids=["dropout", "fused batch norm", "Keras batch norm"],
)
def test_a_graph_in_training_mode_is_named_with_the_remedy(function, node):
    graph = Graph.from_function(lambda x: function(x), X.reshape(2, 3, 1, 1))
    notes = tfops.validate(graph, X.reshape(2, 3, 1, 1), runtimes="function").notes
    assert any(node in note and "training=False" in note for note in notes)


def test_a_layer_norm_is_not_taken_for_training_mode():
    assert assert_valid(keras.layers.LayerNormalization(), X.reshape(2, 3), runtimes="function").notes == []
