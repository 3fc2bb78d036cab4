import keras
import numpy as np
import tensorflow as tf

import tfops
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

    assert_valid(function, X, expected=(X, X + 1))
    assert not tfops.validate(function, X, expected=(X, X + 2), runtimes=["function"]).ok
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


def test_a_converter_that_drops_state_is_not_a_mismatch():
    total = tf.Variable(10.0)
    result = tfops.validate(lambda x: x + total.assign_add(1.0), X, runtimes=["openvino"]).results["openvino"]
    assert (result.status, result.op) == ("unsupported", "AssignAddVariableOp")
    assert "stateful" in result.reason
