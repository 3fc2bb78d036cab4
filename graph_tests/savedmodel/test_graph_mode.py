"""The entry points, called from a v1 graph or a v1 session test."""

import contextlib

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfops
from tfops.graph import Graph
from tfops.testing import assert_valid

v1 = tf.compat.v1
X = np.float32([[1, 2, 3]])


@contextlib.contextmanager
def untouched():
    graph = v1.get_default_graph()
    before = graph.as_graph_def(), graph.collections
    yield
    assert (graph.as_graph_def(), graph.collections) == before


@pytest.fixture
def session():
    with tf.Graph().as_default(), v1.Session() as session:
        yield session


def summing():
    return keras.Sequential([keras.Input([3]), keras.layers.Dense(1, kernel_initializer="ones")])


def test_tfops_ops_and_an_eager_model(tmp_path):
    model = summing()
    with tf.Graph().as_default(), untouched():
        assert_valid(lambda x: tfops.roll(x, 1, 1), X, expected=X[:, [2, 0, 1]], gradients=True)
        tfops.export(model, tmp_path, X)
    assert tfops.load(tmp_path)(X).numpy() == 6


def test_a_model_of_the_session_has_the_sessions_weights(session, tmp_path):
    model, scale, shift = summing(), v1.Variable(1.0, use_resource=False), tf.constant(0.5)
    session.run(v1.global_variables_initializer())
    session.run([model.weights[1].value.assign([4.0]), scale.assign(2.0)])
    with untouched():
        assert_valid(lambda x: model(x) * scale + shift, X, expected=np.float32([[20.5]]), gradients=True)
        assert tfops.run(Graph.from_function(model, X), X) == 10
        tfops.export(model, tmp_path)
        assert tfops.run(tmp_path, X) == 10


def test_a_loaded_model_joins_the_graph(tmp_path):
    tfops.export(summing(), tmp_path)
    eager = tfops.load(tmp_path)
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 3])
        y = tfops.load(tmp_path)(x)
        (slope,) = tf.gradients(y * y, x)
        session.run(v1.global_variables_initializer())
        assert [value.tolist() for value in session.run([y, slope], {x: X})] == [[[6]], [[12, 12, 12]]]
        with pytest.raises(RuntimeError, match="load it inside that graph"):
            eager(x)


def test_a_symbolic_input_is_evaluated(session):
    x, variable = tf.constant(X) * 2, tf.Variable(X)
    session.run(variable.initializer)
    with untouched():
        np.testing.assert_array_equal(tfops.run(tf.add, x, variable), 3 * X)


def test_what_has_no_value_names_the_remedy(session):
    variable, placeholder = tf.Variable(1.0, name="w"), v1.placeholder(tf.float32, [], "p")
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [2]), 0)
    with pytest.raises(ValueError, match=r"'w:0' belongs to a v1 graph.*global_variables_initializer"):
        Graph.from_function(lambda x: x * variable, X)
    with pytest.raises(ValueError, match=r"'p:0' belongs to a v1 graph.*give an array"):
        Graph.from_function(lambda x: x * placeholder, X)
    with pytest.raises(ValueError, match=r"'p:0' belongs to a v1 graph.*give an array"):
        tfops.run(tf.negative, placeholder)
    with pytest.raises(ValueError, match="GraphBuilder"):
        Graph.from_function(lambda keys: table.lookup(keys), np.int32([1]))


@pytest.mark.slow
def test_with_v2_behavior_disabled(run_script):
    printed = run_script("""
        import keras, numpy as np, tensorflow.compat.v1 as tf, tfops
        tf.disable_v2_behavior()
        x = np.float32([[1, 2, 3]])
        model = keras.Sequential([keras.Input([3]), keras.layers.Dense(1, kernel_initializer="ones")])
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            session.graph.finalize()
            tfops.export(lambda x: model(tfops.roll(x, 1, 1)), "m", x)
            for subject in (model, "m"):
                print(tfops.validate(subject, x, expected=np.float32([[6]]), gradients=True).ok)
    """)
    assert printed.split() == ["True", "True"]
