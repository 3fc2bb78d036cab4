import collections
import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfops

X = np.arange(6, dtype=np.float32).reshape(2, 3)
State = collections.namedtuple("State", "hidden cell")


def as_lists(nest):
    return tf.nest.map_structure(lambda leaf: None if leaf is None else np.asarray(leaf).tolist(), nest)


def signature_keys(path):
    signature = tf.saved_model.load(str(path)).signatures["serving_default"]
    return sorted(signature.structured_input_signature[1]), sorted(signature.structured_outputs)


class Decoder(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = keras.layers.Dense(2, kernel_initializer="ones")
        self.dropout = keras.layers.Dropout(0.5)

    def call(self, x, cache):
        y = self.dropout(self.dense(x))
        return y, (None if cache is None else cache + y)


def test_the_same_nest_comes_back(tmp_path):
    def function(x):
        return (x, x + 1), None, x + 2, {"z": [None, x * 2], "class-ids": State(x, None)}

    tfops.export(function, tmp_path, X)
    result = tfops.load(tmp_path)(X)
    assert as_lists(result) == as_lists(function(X))
    assert list(result[3]) == ["z", "class-ids"]
    assert result[3]["class-ids"].cell is None


def test_input_keys_come_from_arguments_dict_keys_and_spec_names(tmp_path):
    def function(p, skipped, pair, *rest):
        return p["a"] - p["b"] + p["B"] * pair[1] + rest[0]

    named = tf.TensorSpec([2, 3], name="bias")
    tfops.export(function, tmp_path, {"a": X, "b": X, "B": X}, None, (None, X), named, X)
    assert signature_keys(tmp_path) == (["bias", "p_B_2", "p_a", "p_b", "pair_1", "rest_1"], ["output"])
    result = tfops.load(tmp_path)({"B": X, "b": 2 * X, "a": 7 * X}, None, [None, X + 1], X + 2, X)
    np.testing.assert_array_equal(result, 5 * X + X * (X + 1) + X + 2)


def test_twelve_outputs_keep_their_order(tmp_path):
    tfops.export(lambda x: tuple(x + n for n in range(1, 13)), tmp_path, 0.0)
    assert signature_keys(tmp_path)[1] == [f"output_{n:02}" for n in range(12)]
    assert as_lists(tfops.load(tmp_path)(100.0)) == tuple(range(101, 113))


def test_a_functional_model_needs_no_inputs(tmp_path):
    inputs = {"a": keras.Input([3], name="a"), "b": keras.Input([3], name="b")}
    total = keras.layers.Dense(1, kernel_initializer="ones")(inputs["a"] - inputs["b"])
    tfops.export(keras.Model(inputs, {"total": total, "both": [inputs["a"] * 2, total]}), tmp_path)
    assert signature_keys(tmp_path) == (["a", "b"], ["both_0", "both_1", "total"])
    result = tfops.load(tmp_path)({"a": 2 * X[:1], "b": X[:1]})
    assert as_lists(result) == {"total": [[3]], "both": [[[0, 4, 8]], [[3]]]}


@pytest.mark.parametrize(("cache", "new_cache"), [(None, None), (X[:, :2], [[3, 4], [15, 16]])])
def test_a_subclassed_model_with_none_on_both_sides(tmp_path, cache, new_cache):
    tfops.export(Decoder(), tmp_path, tf.TensorSpec([None, 3]), cache)
    assert as_lists(tfops.load(tmp_path)(X, cache)) == ([[3, 3], [12, 12]], new_cache)


def test_gradients_reach_inputs_and_variables_after_a_reload(tmp_path):
    scale = tf.Variable(3.0)
    tfops.export(lambda x: (None, scale * x), tmp_path, X)
    model, x = tfops.load(tmp_path), tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        _, y = tf.function(model)(x)
    assert as_lists(tape.gradient(y, [x, *model.variables])) == [[[3] * 3] * 2, 15]


def test_a_table_travels_with_its_file(tmp_path):
    words = tmp_path / "words.txt"
    words.write_text("ant\nbee\n")
    table = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(str(words), tf.string, -2, tf.int64, -1), -1)
    tfops.export(lambda word: table.lookup(word), tmp_path / "model", tf.TensorSpec([None], tf.string))
    words.unlink()
    assert as_lists(tfops.load(tmp_path / "model")(np.array(["bee", "cow"]))) == [1, -1]


def test_an_export_holds_no_local_path(tmp_path):
    tfops.export(Decoder(), tmp_path, X, None)
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    for folder in (tmp_path, Path(__file__).parent, Path(tfops.__file__).parent, Path(keras.__file__).parent):
        assert bytes(folder) not in stored


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ((X,), TypeError, "takes 2 arguments, got 1"),
        ((X, X), ValueError, r"inputs\[1\] is a tensor, expected None"),
        ((X.astype(np.float64), None), ValueError, "'x' must be float32 of shape .2, 3., got float64"),
        ((X.T, None), ValueError, r"got float32 of shape \(3, 2\)"),
    ],
)
def test_a_wrong_call_names_the_argument(tmp_path, inputs, error, message):
    tfops.export(lambda x, mask: x, tmp_path, X, None)
    with pytest.raises(error, match=message):
        tfops.load(tmp_path)(*inputs)


@pytest.mark.parametrize(
    ("function", "inputs", "error", "message"),
    [
        (lambda x: None, X, ValueError, "returns no tensor"),
        (lambda x: (x, object()), X, TypeError, r"output\[1\] must be a dense tensor or None"),
        (lambda x: {(1, 2): x}, X, TypeError, "only str and int dict keys"),
        (lambda x: x, tf.RaggedTensorSpec([None, None]), TypeError, "got RaggedTensorSpec"),
        ("model", X, TypeError, "expected a function or a Keras model"),
    ],
)
def test_what_cannot_be_exported_leaves_nothing_behind(tmp_path, function, inputs, error, message):
    with pytest.raises(error, match=message):
        tfops.export(function, tmp_path / "model", inputs)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_an_export_runs_without_tfops_in_tf2_and_in_a_v1_session(tmp_path, run_script):
    tfops.export(Decoder(), tmp_path / "model", tf.TensorSpec([None, 3]), None)
    printed = run_script("""
        import json, sys
        sys.modules["tfops"] = None
        import tensorflow as tf

        x = [[1.0, 2.0, 4.0]]
        tf2 = tf.saved_model.load("model").signatures["serving_default"](x=tf.constant(x))["output_0"].numpy()
        with tf.compat.v1.Session(graph=tf.Graph()) as session:
            signature = tf.compat.v1.saved_model.load(session, ["serve"], "model").signature_def["serving_default"]
            v1 = session.run(signature.outputs["output_0"].name, {signature.inputs["x"].name: x})
        print(json.dumps([tf2.tolist(), v1.tolist()]))
    """)
    assert json.loads(printed) == [[[7, 7]], [[7, 7]]]
