"""Gradients are the model's own, in every runtime that has them."""

from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import tfops
from tfops.graph import Graph, GraphBuilder
from tfops.runtimes import UnsupportedError
from tfops.runtimes.gradients import gradient_graph
from tfops.validation import catalogue

X = np.float32([[0.3, -1.6, 2.2]])
W = np.float32([[1, 10, 100]])
runtimes = pytest.mark.parametrize("runtime", ["session", "function", "xla", "savedmodel"])


def gradient(runtime, graph, x=X, weight=W):
    run = catalogue.resolve(runtime, 60).load_gradients(graph)
    (result,) = run(dict.fromkeys(graph.inputs, x), dict.fromkeys(graph.outputs, weight)).values()
    return result


def exported(function, folder, x=X):
    tfops.export(function, folder, x)
    return Graph.load(folder)


def relaxed(graph):
    shapes = {key: tf.TensorShape([None, None]) for key in graph.inputs}
    return replace(graph, frozen=graph.frozen.with_inputs(shapes), origin=None)


@tf.custom_gradient
def straight_through(x):
    return tf.round(x), lambda dy: dy


@tf.custom_gradient
def times_own_value(x):
    y = x + 1
    return y, lambda dy: dy * y


@keras.saving.register_keras_serializable("gradient_tests")
class Reversal(keras.layers.Layer):
    def call(self, x):
        return tf.custom_gradient(lambda x: (tf.identity(x), lambda dy: -dy))(x)


@runtimes
def test_an_export_and_its_graph_def(runtime, tmp_path):
    graph = exported(lambda x: x * x, tmp_path)
    for form in (graph, Graph.from_graph_def(graph.graph_def), relaxed(graph)):
        np.testing.assert_allclose(gradient(runtime, form), [[0.6, -32, 440]], rtol=1e-6)


@pytest.fixture(scope="module")
def lstm(tmp_path_factory):
    torch.manual_seed(0)
    module = torch.nn.LSTM(2, 3, batch_first=True)
    kernel, recurrent, bias, more_bias = (p.detach().numpy() for p in module.parameters())
    model = keras.Sequential([keras.Input([4, 2]), keras.layers.LSTM(3)])
    model.set_weights([kernel.T, recurrent.T, bias + more_bias])
    x = torch.randn(1, 4, 2, requires_grad=True)
    module(x)[0][:, -1].backward(torch.from_numpy(W))
    return exported(model, tmp_path_factory.mktemp("lstm"), x.detach().numpy()), x.detach().numpy(), x.grad.numpy()


# XLA cannot compile the gradient of a stored loop, not even of one that `tf.saved_model.load` gives.
@pytest.mark.parametrize("runtime", ["session", "function", "savedmodel"])
def test_an_exported_lstm(runtime, lstm):
    graph, x, expected = lstm
    np.testing.assert_allclose(gradient(runtime, graph, x), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("runtime", ["session", "function", "savedmodel"])
def test_a_call_inside_a_loop(runtime):
    square = tf.function(lambda x: x * x)
    graph = Graph.from_function(lambda x: tf.while_loop(lambda x: True, square, [x], maximum_iterations=2)[0], X)
    np.testing.assert_allclose(gradient(runtime, graph), 4 * X**3 * W, rtol=1e-5)


@runtimes
def test_a_stored_custom_gradient(runtime, tmp_path):
    graph = exported(lambda x: times_own_value(straight_through(x)), tmp_path)
    np.testing.assert_array_equal(gradient(runtime, graph), [[1, -10, 300]])


@runtimes
@pytest.mark.parametrize("layer", [straight_through, tf.identity], ids=["custom", "plain"])
def test_a_frozen_graph_keeps_its_weights_and_the_user_keeps_theirs(runtime, layer):
    scale = tf.Variable(2.0)
    graph = Graph.from_function(lambda x: layer(x) * scale, X)
    scale.assign(7.0)
    np.testing.assert_array_equal(gradient(runtime, graph), 2 * W)
    assert scale.numpy() == 7


@runtimes
def test_a_custom_gradient_at_other_sizes(runtime):
    graph = relaxed(Graph.from_function(lambda x: straight_through(x) + tf.reduce_sum(x), X))
    np.testing.assert_array_equal(gradient(runtime, graph, X.T, W.T), W.T + 111)


def test_gradient_reversal_in_a_keras_file(tmp_path):
    keras.Sequential([keras.Input([3]), Reversal()]).save(tmp_path / "m.keras")
    report = tfops.validate(tmp_path / "m.keras", X, reference=torch.nn.Identity(), gradients=True)
    assert {result.status for result in report.results.values()} == {"mismatch"}
    np.testing.assert_array_equal(gradient("session", Graph.load(tmp_path / "m.keras")), -W)


@runtimes
def test_a_custom_gradient_that_cannot_be_had_is_refused(runtime, tmp_path):
    function = tf.function(straight_through).get_concrete_function(tf.TensorSpec(X.shape))
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(tf.Module(), tmp_path, function, options)
    for graph in (Graph.load(tmp_path), Graph.from_graph_def(function.graph.as_graph_def())):
        with pytest.raises(UnsupportedError, match=r"IdentityN' \(IdentityN\) has a custom gradient"):
            catalogue.resolve(runtime, 60).load_gradients(graph)


def test_a_custom_gradient_of_weights_alone_does_not_matter():
    with GraphBuilder() as b:
        graph = b.build(b.placeholder(tf.float32, X.shape) * straight_through(tf.constant(2.2)))
    np.testing.assert_array_equal(gradient("session", graph), 2 * W)


@runtimes
def test_a_gradient_that_is_overridden_by_name(runtime):
    with GraphBuilder() as b, tf.compat.v1.get_default_graph().gradient_override_map({"Sign": "Identity"}):
        graph = b.build(tf.sign(b.placeholder(tf.float32, X.shape)))
    np.testing.assert_array_equal(gradient(runtime, graph), W)


def test_a_v1_loop_is_refused():
    tf.compat.v1.disable_control_flow_v2()
    try:
        with GraphBuilder() as b:
            start = [0, b.placeholder(tf.float32, X.shape)]
            graph = b.build(tf.while_loop(lambda n, x: n < 2, lambda n, x: (n + 1, x * x), start)[1])
    finally:
        tf.compat.v1.enable_control_flow_v2()
    with pytest.raises(UnsupportedError, match="starts a v1 loop"):
        gradient_graph(graph)


def test_the_gradient_graph_keeps_the_keys_and_their_order():
    with GraphBuilder() as b:
        z, n, a = (b.placeholder(t, [], name) for t, name in [("float32", "z"), ("int32", "n"), ("float32", "a/b")])
        backward = gradient_graph(b.build((z * a, n, a)))
    assert list(backward.outputs) == ["z", "a/b"]
    assert tfops.run(backward, 2.0, 1, 3.0, 10.0, 100.0) == {"z": 30, "a/b": 120}
