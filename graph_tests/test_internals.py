"""One test for each private TensorFlow or Keras call that tfops makes. When a release takes one away, it fails here."""

import inspect

import keras
import pytest
import tensorflow as tf

from tfops import _internals


def test_every_function_has_a_test():
    functions = inspect.getmembers(_internals, inspect.isfunction)
    assert {f"test_{name}" for name, _ in functions} <= set(globals())


def test_eager_mode():
    with tf.Graph().as_default(), _internals.eager_mode():
        assert (tf.constant(1) + 1).numpy() == 2


def test_keras_inference():
    class Outer(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.flip = keras.layers.RandomFlip("horizontal", seed=0)  # It flips unless it is told otherwise.

        def call(self, x):
            return self.flip(x)

    layer, x = Outer(), tf.tile([[[[1.0], [2.0]]]], [32, 1, 1, 1])
    layer(x)
    with _internals.keras_inference(layer):
        assert (layer(x).numpy() == x.numpy()).all()
    assert (layer(x).numpy() != x.numpy()).any()


def test_replace_captures():
    old, new = tf.Variable(1.0), tf.Variable(5.0)
    concrete = tf.function(lambda: old * 2).get_concrete_function()
    _internals.replace_captures(concrete, [new])
    assert concrete().numpy() == 10


def test_resource_of():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [2]), 0)
    assert _internals.resource_of(table.resource_handle) is table


def test_trace_creation():
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
    name = table.name
    assert "MutableHashTableV2" in {node.type for node in _internals.trace_creation(table).graph.get_operations()}
    assert table.name == name


def test_is_registered_gradient():
    assert _internals.is_registered_gradient("Square")
    assert not _internals.is_registered_gradient("NoSuchGradient")


@pytest.mark.parametrize(("custom", "count"), [(True, 1), (False, 0)])
def test_stored_gradients(custom, count, tmp_path):
    module = tf.Module()
    reversed_gradient = tf.custom_gradient(lambda x: (tf.identity(x), tf.negative))
    module.call = tf.function(lambda x: reversed_gradient(x) if custom else x, [tf.TensorSpec([])])
    tf.saved_model.save(module, str(tmp_path))
    assert len(_internals.stored_gradients(tmp_path, ["serve"])) == count


def test_import_with_gradients():
    inner = tf.function(lambda x: x * x)
    concrete = tf.function(lambda x: inner(x)).get_concrete_function(tf.TensorSpec([], name="x"))

    @tf.function(autograph=False)
    def gradient(x):
        (y,) = _internals.import_with_gradients(concrete.graph.as_graph_def(), {"x:0": x}, [concrete.outputs[0].name])
        return tf.gradients(y, x)[0]

    assert gradient(tf.constant(3.0)).numpy() == 6


@pytest.mark.parametrize("jit_compile", [False, True])
def test_under_xla(jit_compile):
    assert tf.function(lambda: tf.constant(_internals.under_xla()), jit_compile=jit_compile)().numpy() == jit_compile
    assert not _internals.under_xla()


def test_in_vectorized_map():
    def ask(x):
        return x + int(_internals.in_vectorized_map())

    assert tf.vectorized_map(ask, tf.constant([0])).numpy().tolist() == [1]
    assert tf.function(ask)(tf.constant(0)).numpy() == 0


def test_function_depth():
    depths = []

    def note():
        depths.append(_internals.function_depth())
        return 0

    @tf.function(autograph=False)
    def outer(flag):
        return note() + tf.cond(flag, note, lambda: 0) + tf.function(note)()

    note()
    outer(tf.constant(True))
    assert depths == [0, 1, 1, 2]


def test_is_taped():
    x, other = tf.constant(1.0), tf.constant(2.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        assert (_internals.is_taped(x), _internals.is_taped(other)) == (True, False)


def test_taped_as_one_step():
    x = tf.constant(1.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = _internals.taped_as_one_step(lambda x: 2 * x, x, lambda gradient, shape: 7 * gradient)
    assert (y.numpy(), tape.gradient(y, x).numpy()) == (2, 7)


def test_in_stateless_scope():
    with keras.StatelessScope():
        assert _internals.in_stateless_scope()
    assert not _internals.in_stateless_scope()


def test_keras_mask():
    steps = keras.layers.Embedding(3, 2, mask_zero=True)(tf.constant([[1, 0]]))
    assert _internals.keras_mask(steps).numpy().tolist() == [[True, False]]


def test_attach_keras_mask():
    steps = tf.constant([[[1.0], [9.0]]])
    _internals.attach_keras_mask(steps, tf.constant([[True, False]]))
    assert keras.layers.GlobalAveragePooling1D()(steps).numpy().tolist() == [[1]]


def test_register_gradient():
    tf.no_gradient("TfopsTestOp")
    for factor in (2.0, 3.0):  # The second finds the first, and leaves it.
        _internals.register_gradient("TfopsTestOp", lambda _, gradient, factor=factor: gradient * factor)
    with tf.Graph().as_default() as graph, graph.gradient_override_map({"Identity": "TfopsTestOp"}):
        x = tf.constant(1.0)
        y = tf.identity(x)
    with graph.as_default(), tf.compat.v1.Session() as session:
        assert session.run(tf.gradients(y, x)) == [2]


@pytest.mark.filterwarnings("ignore:.*tf.lite.Interpreter")
def test_quantize_calibrated():
    from tensorflow.lite.python.interpreter import Interpreter
    from tensorflow.lite.python.optimize.calibrator import Calibrator

    function = tf.function(tf.tanh).get_concrete_function(tf.TensorSpec([4]))
    model = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module()).convert()
    calibrated = Calibrator(model).calibrate(lambda: [[tf.constant([-1.0, 0, 1, 4.1]).numpy()]])
    (port,) = Interpreter(model_content=_internals.quantize_calibrated(calibrated, tf.int8)).get_input_details()
    assert port["quantization"] == (pytest.approx(0.02), -78)


def test_is_meant_to_repeat():
    tf.random.set_seed(0)
    assert _internals.is_meant_to_repeat()
    tf.random.set_seed(None)
    assert not _internals.is_meant_to_repeat()
