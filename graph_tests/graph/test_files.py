import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf import saved_model_pb2

import tfops
from tfops.graph import Graph, GraphBuilder
from tfops.testing import assert_valid

v1 = tf.compat.v1
X = np.array([[1.0], [4.0]], np.float32)


def save_v1(folder, build):
    """`build` returns the signatures as {key: (inputs, outputs)}, and the op to run on loading."""

    def infos(tensors):
        return tf.nest.map_structure(v1.saved_model.build_tensor_info, tensors)

    with v1.Session(graph=tf.Graph()) as session:
        signatures, main_op = build()
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {key: v1.saved_model.build_signature_def(*map(infos, ends)) for key, ends in signatures.items()},
            assets_collection=v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
            main_op=main_op,
        )
        builder.save()
    return folder


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    path = tmp_path_factory.mktemp("words") / "words.txt"
    path.write_text("ant\nbee\n")
    return str(path)


def word_table(path):
    return tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(path, tf.string, -2, tf.int64, -1), -1)


@pytest.fixture(scope="module")
def tf1_model(tmp_path_factory, words):
    def build():
        examples = v1.placeholder(tf.string, None, "examples")
        x = tf.identity(
            tf.io.parse_example(tf.reshape(examples, [-1]), {"x": tf.io.FixedLenFeature([1], tf.float32)})["x"], "x"
        )
        y = tf.add(x * v1.Variable(0.5, use_resource=False), 2.0, "y")
        word = v1.placeholder(tf.string, [None], "word")
        signatures = {
            "serving_default": ({"x": x}, {"y": y}),
            "regress": ({"inputs": examples}, {"outputs": y}),
            "lookup": ({"word": word}, {"id": word_table(words).lookup(word)}),
        }
        return signatures, v1.tables_initializer()

    return save_v1(tmp_path_factory.mktemp("tf1") / "model", build)


def test_a_signature_may_feed_a_tensor_in_the_middle(tf1_model):
    assert_valid(tf1_model, {"x": X}, expected={"y": X / 2 + 2}, runtimes=["session", "function", "xla", "savedmodel"])


def test_serialised_examples_are_generated(tf1_model):
    graph = Graph.load(tf1_model, signature="regress")
    assert_valid(graph, runtimes=["function", "savedmodel"])
    assert len(np.unique(tfops.run(graph)["outputs"])) == 9


def test_a_tf1_table_is_filled_from_its_asset(tf1_model):
    graph = Graph.load(tf1_model, signature="lookup")
    assert_valid(graph, np.array(["bee", "cow"]), expected=[1, -1], runtimes=["session", "function", "savedmodel"])
    assert sorted(tfops.run(graph)["id"]) == [-1, 0, 1]


@pytest.mark.slow
def test_a_tf2_model_with_a_table_an_asset_and_two_signatures(tmp_path, words):
    module = tf.Module()
    module.table, module.notes = word_table(words), tf.saved_model.Asset(words)
    lookup = tf.function(lambda word: {"id": module.table.lookup(word)}, [tf.TensorSpec([None], tf.string)])
    read = tf.function(lambda: {"text": tf.io.read_file(module.notes)}, [])
    tf.saved_model.save(module, str(tmp_path), {"lookup": lookup, "read": read})
    assert_valid(Graph.load(tmp_path, signature="lookup"), np.array(["bee"]), expected=[1])
    assert_valid(Graph.load(tmp_path, signature="read"), expected=b"ant\nbee\n")
    for signature, message in [(None, "no default signature"), ("other", "no signature 'other'")]:
        with pytest.raises(ValueError, match=rf"{message}; choose one of \['lookup', 'read'\]"):
            Graph.load(tmp_path, signature=signature)


def test_a_savedmodel_in_text_form_given_by_its_file(tf1_model, tmp_path):
    folder = shutil.copytree(tf1_model, tmp_path / "mon modèle")
    message = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    (folder / "saved_model.pb").unlink()
    (folder / "saved_model.pbtxt").write_text(text_format.MessageToString(message))
    assert_valid(folder / "saved_model.pbtxt", X, expected=X / 2 + 2)
    assert_valid(tf1_model / "saved_model.pb", X, expected=X / 2 + 2)


def test_any_tensor_of_a_savedmodel_can_be_an_output(tf1_model):
    assert_valid(Graph.load(tf1_model, outputs=["y", "mul"]), X, expected=[X / 2 + 2, X / 2])


def test_a_tf1_counter_is_stateful_and_not_a_mismatch(tmp_path):
    def build():
        counter = v1.Variable(5.0, use_resource=False)
        return {"next": ({}, {"count": v1.assign_add(counter, 1.0)})}, None

    report = assert_valid(save_v1(tmp_path / "model", build), expected=6.0)
    assert report.results["function"].status == "match"
    assert "tf.saved_model.load cannot load it" in report.results["savedmodel"].reason
    assert "stateful because of node 'AssignAdd'" in str(report)


def test_an_export_keeps_its_nests_as_a_graph(tmp_path):
    tfops.export(lambda p, none: (p["b"] - p["a"], None), tmp_path, {"b": X, "a": X}, None)
    assert_valid(tmp_path, {"a": X, "b": 3 * X}, None, expected=(2 * X, None))
    assert_valid(tmp_path, {"p_a": X, "p_b": 3 * X}, reference=lambda p, none: (2 * p["a"], None))


def test_a_graph_outlives_its_folder(tmp_path):
    tfops.export(lambda x: -x, tmp_path / "model", X)
    graph = Graph.load(tmp_path / "model")
    tfops.export(lambda x: x, tmp_path / "model", X, overwrite=True)
    assert_valid(graph, X, expected=-X, runtimes=["savedmodel"])


def test_a_keras_file_with_an_upper_case_suffix(tmp_path):
    model = keras.Sequential([keras.Input([1], name="x"), keras.layers.Dense(2, kernel_initializer="ones", name="d")])
    model.save(tmp_path / "model.keras")
    path = (tmp_path / "model.keras").rename(tmp_path / "Modèle 1.KERAS")
    assert_valid(path, {"x": X}, expected=[[1, 1], [4, 4]])
    assert_valid(path, {"x": X}, expected={"output": np.hstack([X, X])}, runtimes=["session"])


def test_a_keras_file_loads_in_safe_mode(tmp_path):
    keras.Sequential([keras.Input([1]), keras.layers.Lambda(lambda x: x + 1)]).save(tmp_path / "model.keras")
    with pytest.raises(ValueError, match=r"Keras cannot load .*[lL]ambda"):
        Graph.load(tmp_path / "model.keras")


def test_a_text_graph_saved_on_windows(tmp_path):
    with GraphBuilder() as b:
        text = text_format.MessageToString(b.build(-b.placeholder(tf.float32, [2, 1])).graph_def)
    (tmp_path / "Graph.PBTXT").write_text(f"# négation\n{text}", encoding="utf-8-sig", newline="\r\n")
    assert_valid(tmp_path / "Graph.PBTXT", X, expected=-X, runtimes=["session"])


class TestUnsafeGraphs:
    @pytest.fixture
    def target(self, tmp_path):
        return tmp_path / "written.txt"

    @pytest.mark.parametrize("place", ["graph", "function", "branch", "init op"])
    def test_writing_is_refused_wherever_it_hides(self, place, target):
        def write():
            with tf.control_dependencies([tf.io.write_file(str(target), "hello", name="sneaky")]):
                return tf.identity(1.0)

        with tf.Graph().as_default() as graph:
            ways = {
                "graph": write,
                "function": tf.function(write),
                "branch": lambda: tf.cond(v1.placeholder_with_default(True, []), write, lambda: 0.0),
                "init op": lambda: v1.Variable(write()) + 0,
            }
            tf.identity(ways[place](), "out")
        with pytest.raises(ValueError, match=r"sneaky' \(WriteFile\) writes files.*allow_unsafe"):
            tfops.validate(graph.as_graph_def())
        assert not target.exists()
        assert tfops.run(graph.as_graph_def(), allow_unsafe=True) == {"out": 1.0}
        assert target.read_text() == "hello"

    @pytest.mark.parametrize(
        ("make", "message"),
        [
            (lambda path: tf.io.read_file(path), "reads files"),
            (lambda path: word_table(path).lookup(tf.constant("a")), "reads files"),
            (lambda path: tf.py_function(lambda: 1.0, [], tf.float32), "calls Python"),
            (lambda path: tf.numpy_function(lambda: 1.0, [], tf.float64), "calls Python"),
            (lambda path: tf.tuple([1.0], control_inputs=[tf.print(1, output_stream=f"file://{path}")]), "writes"),
        ],
        ids=["read", "table", "py_function", "numpy_function", "print"],
    )
    def test_other_ways_out_are_refused(self, make, message, target):
        with GraphBuilder() as b, pytest.raises(ValueError, match=message):
            b.build(make(str(target)))

    def test_a_savedmodel_may_not_read_other_files_nor_write_on_loading(self, tmp_path, words, target):
        def build():
            return {"serving_default": ({}, {"one": tf.constant(1)})}, tf.io.write_file(str(target), "hello")

        tfops.export(lambda: tf.io.read_file(words), tmp_path / "reader")
        for path, message in [(tmp_path / "reader", "reads"), (save_v1(tmp_path / "writer", build), "writes")]:
            with pytest.raises(ValueError, match=f"{message} files"):
                Graph.load(path)
        assert not target.exists()

    def test_an_asset_cannot_lie_outside_the_model(self, tmp_path, words):
        table = word_table(words)
        tfops.export(lambda word: table.lookup(word), tmp_path, "ant")
        message = saved_model_pb2.SavedModel.FromString((tmp_path / "saved_model.pb").read_bytes())
        message.meta_graphs[0].asset_file_def[0].filename = words
        (tmp_path / "saved_model.pb").write_bytes(message.SerializeToString())
        with pytest.raises(ValueError, match="lies outside"):
            Graph.load(tmp_path)

    def test_the_users_own_function_needs_no_permission(self):
        def negate(x):
            return tf.ensure_shape(tf.numpy_function(np.negative, [x], tf.float32), x.shape)

        assert_valid(negate, X, expected=-X, runtimes=["session", "function"])
