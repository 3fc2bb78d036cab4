import contextlib
import shutil
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import tfops
from tfops.graph import Graph, GraphBuilder

v1 = tf.compat.v1
FORMATS = r"; give a \.pb, \.pbtxt, \.meta or \.keras file, or a SavedModel$"
X = np.float32([[1, 2, 3], [4, 5, 6]])
KERNEL = np.float32([[1, 0], [0, 1], [1, 1]])


def only(nest):
    (value,) = tf.nest.flatten(nest)
    return value.tolist()


def save_v1(folder, graphs):
    """`graphs` maps tags to a function of `x`."""
    builder = v1.saved_model.Builder(str(folder))
    for number, (tags, function) in enumerate(graphs.items()):
        with v1.Session(graph=tf.Graph()) as session:
            x = v1.placeholder(tf.float32, [], "x")
            signatures = {"serving_default": v1.saved_model.predict_signature_def({"x": x}, {"y": function(x)})}
            session.run(v1.global_variables_initializer())
            if number:
                builder.add_meta_graph(tags, signatures)
            else:
                builder.add_meta_graph_and_variables(session, tags, signatures)
    builder.save()
    return folder


def serve_in_v1(folder, x):
    with v1.Session(graph=tf.Graph()) as session:
        signature = v1.saved_model.load(session, ["serve"], str(folder)).signature_def["serving_default"]
        (fed,), (fetched,) = signature.inputs.values(), signature.outputs.values()
        return session.run(fetched.name, {fed.name: x})


class TestRepairs:
    @pytest.mark.parametrize("device", ["/GPU:7", "/CPU:9", "/job:ps/task:0", "/job:localhost/task:1/CPU:0"])
    def test_an_absent_device(self, device):
        with tf.Graph().as_default() as graph, tf.device(device):
            tf.negative(v1.placeholder(tf.float32, [], "x"), "y")
        with pytest.raises(tf.errors.InvalidArgumentError, match="Cannot assign a device"):
            v1.Session(graph=graph, config=v1.ConfigProto()).run("y:0", {"x:0": 1})
        loaded = Graph.from_graph_def(graph.as_graph_def())
        (repair,) = loaded.repairs
        assert repair.startswith("node 'x' is pinned to /")
        assert tfops.run(loaded, 1.0) == {"y": -1}

    @pytest.mark.parametrize("device", ["", "/cpu:0", "/device:CPU:*", "/job:localhost/replica:0/task:0/device:CPU:0"])
    def test_a_device_that_is_here_needs_none(self, device):
        with GraphBuilder() as b, tf.device(device):
            assert b.build(-b.placeholder(tf.float32)).repairs == ()

    def test_colocation_with_a_node_that_was_cut_out(self):
        with tf.Graph().as_default() as graph:
            tf.constant(1.0, name="y")
        graph_def = graph.as_graph_def()
        graph_def.node[0].attr["_class"].list.s.append(b"loc:@gone")
        with tf.Graph().as_default(), pytest.raises(ValueError, match="colocated with unknown node"):
            tf.graph_util.import_graph_def(graph_def)
        assert "a stock import fails" in Graph.from_graph_def(graph_def).repairs[0]

    def test_a_table_with_no_main_op(self, tmp_path):
        def look_up(x):
            return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [7]), 0)[tf.cast(x, tf.int32)]

        graph = Graph.load(save_v1(tmp_path, {("serve",): look_up}))
        with pytest.raises(tf.errors.FailedPreconditionError, match="not initialized"):
            serve_in_v1(tmp_path, 1.0)
        (repair,) = graph.repairs
        assert "no main op, so the v1 loader leaves the table 'hash_table' unfilled" in repair
        assert tfops.run(graph, 1.0) == {"y": 7}

    def test_a_model_tagged_only_train(self, tmp_path):
        (repair,) = Graph.load(save_v1(tmp_path, {("train",): tf.negative})).repairs
        assert repair.endswith("tfops took the one tagged ['train']")
        assert Graph.load(tmp_path, tags="train").repairs == ()

    def test_a_sound_model_needs_none_and_names_its_other_signatures(self, tmp_path):
        signatures = {
            key: tf.function(lambda x: {"y": -x}, [tf.TensorSpec([])]) for key in ("serving_default", "a", "b")
        }
        tf.saved_model.save(tf.Module(), str(tmp_path), signatures)
        graph = Graph.load(tmp_path, signature="a")
        assert (graph.repairs, graph.notes, graph.v1_loader_failure) == ((), (), None)
        assert graph.other_signatures == ("b", "serving_default")


def test_tags_choose_a_graph(tmp_path):
    save_v1(tmp_path, {("train",): lambda x: x + 1, ("serve", "gpu"): lambda x: x + 2, ("serve",): lambda x: x + 3})
    for tags, y in [("train", 1), (["gpu", "serve"], 2), ({"serve"}, 3), (None, 3)]:
        assert tfops.run(Graph.load(tmp_path, tags=tags), 0.0, runtime="savedmodel") == {"y": y}
    assert "only the graph tagged ['serve'] was checked" in Graph.load(tmp_path).notes[0]
    with pytest.raises(ValueError, match=r"no graph with the tags \['gpu'\]; choose one of \[\['train'\], \["):
        Graph.load(tmp_path, tags="gpu")


def dense_model():
    model = keras.Sequential([keras.Input([3], name="x"), keras.layers.Dense(2), keras.layers.Dropout(0.5)])
    model.set_weights([KERNEL, np.float32([10, 20])])
    return model


@pytest.mark.parametrize("has_own_signature", [False, True])
def test_a_keras_3_model_stored_with_tf_saved_model_save(tmp_path, has_own_signature):
    model = dense_model()
    signature = tf.function(lambda x: model(x), [tf.TensorSpec([None, 3])]) if has_own_signature else None
    tf.saved_model.save(model, str(tmp_path), signature)
    with pytest.raises(tf.errors.FailedPreconditionError, match="Could not find variable"):
        serve_in_v1(tmp_path, X)
    graph = Graph.load(tmp_path)
    assert "model.export" in graph.v1_loader_failure
    for runtime in ("function", "savedmodel"):
        assert only(tfops.run(graph, X, runtime=runtime)) == [[14, 25], [20, 31]]


class TestFilesUnderOtherNames:
    @pytest.fixture
    def folder(self, tmp_path):
        return save_v1(tmp_path / "model", {("serve",): lambda x: x * v1.Variable(3.0)})

    def test_a_renamed_saved_model(self, folder):
        graph = Graph.load((folder / "saved_model.pb").rename(folder / "best.pb"))
        assert graph.repairs == (
            "stock loaders look for a binary saved_model.pb and fail; tfops read best.pb as it is",
        )
        assert tfops.run(graph, 2.0, runtime="savedmodel") == {"y": 6}

    def test_a_saved_model_in_text_form_named_pb(self, folder):
        file = folder / "saved_model.pb"
        file.write_text(text_format.MessageToString(SavedModel.FromString(file.read_bytes())))
        graph = Graph.load(folder)
        assert "look for a binary saved_model.pb" in graph.repairs[0]
        assert tfops.run(graph, 2.0, runtime="savedmodel") == {"y": 6}

    def test_a_saved_model_without_its_variables(self, folder):
        shutil.rmtree(folder / "variables")
        with pytest.raises(ValueError, match=r"weights are missing: there is no .*variables\.index"):
            Graph.load(folder)

    @pytest.mark.parametrize(("name", "is_text"), [("g.pb", True), ("g.pbtxt", False), ("g", True), ("g.keras", False)])
    def test_a_graph_def(self, tmp_path, name, is_text):
        graph_def = Graph.from_function(lambda x: -x, X).graph_def
        content = text_format.MessageToString(graph_def).encode() if is_text else graph_def.SerializeToString()
        (tmp_path / name).write_bytes(content)
        assert only(tfops.run(tmp_path / name, X)) == (-X).tolist()

    def test_a_graph_def_named_like_a_saved_model(self, tmp_path):
        Graph.from_function(lambda x: -x, X).save(tmp_path / "saved_model.pb")
        assert "read it as a bare GraphDef" in Graph.load(tmp_path).repairs[0]

    def test_a_keras_file(self, tmp_path):
        dense_model().save(tmp_path / "m.keras")
        assert only(tfops.run((tmp_path / "m.keras").rename(tmp_path / "m.zip"), X)) == [[14, 25], [20, 31]]

    @pytest.mark.parametrize("as_text", [False, True])
    def test_a_meta_file_with_and_without_its_checkpoint(self, tmp_path, as_text):
        with v1.Session(graph=tf.Graph()) as session:
            weight = v1.Variable(1.0, name="weight")
            tf.multiply(v1.placeholder(tf.float32, [], "x"), weight, "y")
            weight.load(3.0, session)
            saver = v1.train.Saver()
            saver.save(session, str(tmp_path / "model.ckpt"), write_meta_graph=False)
            saver.export_meta_graph(str(tmp_path / "model.ckpt.meta"), as_text=as_text)
        graph = Graph.load(tmp_path / "model.ckpt.meta")
        assert (tfops.run(graph, 2.0), graph.has_initial_values) == ({"y": 6}, False)
        for name in ("model.ckpt", "model.ckpt.index", "model.ckpt.data-00000-of-00001"):
            with pytest.raises(ValueError, match=r"a checkpoint, which holds weights but no graph: give its \.meta"):
                Graph.load(tmp_path / name)
        with pytest.raises(ValueError, match=r"try .*model\.ckpt\.meta"):
            Graph.load(tmp_path)
        (tmp_path / "model.ckpt.index").unlink()
        graph = Graph.load(tmp_path / "model.ckpt.meta")
        assert (tfops.run(graph, 2.0), graph.has_initial_values) == ({"y": 2}, True)

    @pytest.mark.parametrize("form", ["zip", "gztar", "tar", "bztar"])
    def test_an_archive(self, folder, tmp_path, form):
        with pytest.raises(ValueError, match=FORMATS):
            Graph.load(shutil.make_archive(tmp_path / "packed", form, folder))


def write_torch_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", b"")


@pytest.mark.parametrize(
    ("name", "write", "what"),
    [
        ("a.ckpt", write_torch_zip, "a PyTorch file"),
        ("a.xml", b'<?xml version="1.0"?>\n<net name="m">', "an OpenVINO model"),
        ("a.txt", b"Dear diary", "text that holds no graph"),
        ("a.bin", b"\x7fELF\x02\x01\x01\0", "a binary file of an unknown kind"),
    ],
)
def test_another_file_is_named_for_what_it_is(tmp_path, name, write, what):
    path = tmp_path / name
    write(path) if callable(write) else path.write_bytes(write)
    with pytest.raises(ValueError, match=f"{name} is {what}"):
        Graph.load(path)


OTHER_FILES = {
    "a.npz": lambda path: np.savez(path, x=X),
    "a.npy": lambda path: np.save(path, X),
    "old.pth": b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19",
    "a.pkl": b"\x80\x04\x95\x05\0\0\0\0\0\0\0]\x94K\x01a.",
    "a.safetensors": b'\x08\x01\0\0\0\0\0\0{"w":{"dtype":"F32"}}',
    "page.pb": b"\n<!DOCTYPE html><html>",
    "model.json": b'{"format": "graph-model"}',
    "checkpoint": b'model_checkpoint_path: "model.ckpt"',
    "fingerprint.pb": b"\x08\xd5\xe3\x91\x01\x10\x05",
    "latin.txt": "négation".encode("latin-1"),
}


@pytest.mark.parametrize("name", OTHER_FILES)
def test_for_any_other_file_the_error_lists_the_formats(tmp_path, name):
    path, write = tmp_path / name, OTHER_FILES[name]
    write(path) if callable(write) else path.write_bytes(write)
    with pytest.raises(ValueError, match=f"{name} .*{FORMATS}"):
        Graph.load(path)


@keras.saving.register_keras_serializable("test_loading")
class TwoArguments(keras.Model):
    def __init__(self, joins, **options):
        super().__init__(**options)
        self.joins, self.dense = joins, keras.layers.Dense(2, use_bias=False)

    def call(self, a, b, training=False):
        return self.dense(keras.ops.concatenate([a, b], -1)) if self.joins else self.dense(a) + b

    def get_config(self):
        return {"joins": self.joins}


@keras.saving.register_keras_serializable("test_loading")
class TwoBuiltArguments(TwoArguments):
    def build(self, a_shape, b_shape):
        self.dense.build(a_shape)


@keras.saving.register_keras_serializable("test_loading")
class NestedArgument(keras.Model):
    def call(self, inputs):
        return inputs["a"] - inputs["b"][0] * inputs["b"][1]


@keras.saving.register_keras_serializable("test_loading")
class Reversal(keras.layers.Layer):
    def call(self, x):
        return tf.custom_gradient(lambda x: (tf.identity(x), lambda dy: -dy))(x)


class TestKerasFiles:
    @pytest.mark.parametrize(
        ("kind", "joins", "a", "b", "y", "is_repaired"),
        [
            (TwoArguments, False, X, X[:, :2], [[5, 7], [14, 16]], True),
            (TwoBuiltArguments, False, X, X[:, :2], [[5, 7], [14, 16]], False),
        ],
    )
    def test_a_subclassed_model_with_two_arguments(self, tmp_path, kind, joins, a, b, y, is_repaired):
        model = kind(joins)
        model(a, b)
        model.set_weights([KERNEL])
        model.save(tmp_path / "m.keras")
        graph = Graph.load(tmp_path / "m.keras")
        assert only(tfops.run(graph, a, b)) == y
        assert any("new random weights" in repair for repair in graph.repairs) == is_repaired
        assert tfops.validate(graph, runtimes=["function"]).ok

    def test_an_unrecorded_input_of_its_own_width_is_refused_with_the_remedy(self, tmp_path):
        model, a, b = TwoArguments(joins=True), X[:, :1], X[:, 1:]
        model(a, b)
        model.set_weights([KERNEL])
        model.save(tmp_path / "m.keras")
        with pytest.raises(ValueError, match=r"does not record the inputs \['b'\]: load it with Keras, call it once"):
            Graph.load(tmp_path / "m.keras")

        loaded = keras.saving.load_model(tmp_path / "m.keras")
        loaded(a, b)
        loaded.load_weights(tmp_path / "m.keras")
        assert only(tfops.run(loaded, a, b)) == [[4, 5], [10, 11]]

    def test_a_subclassed_model_with_a_nest(self, tmp_path):
        model, inputs = NestedArgument(), {"a": X, "b": [X, X[:, :1]]}
        model(inputs)
        model.save(tmp_path / "m.keras")
        assert only(tfops.run(tmp_path / "m.keras", inputs)) == [[0, 0, 0], [-12, -15, -18]]

    @pytest.mark.parametrize("outputs", [None, ["back"], ["back", "twice"]])
    def test_the_trace_keeps_custom_gradients(self, tmp_path, outputs):
        x = keras.Input([3])
        keras.Model(x, {"twice": x * 2, "back": Reversal()(x)}).save(tmp_path / "m.keras")
        graph, x = Graph.load(tmp_path / "m.keras", outputs=outputs), tf.constant(X)
        with tf.GradientTape() as tape:
            tape.watch(x)
            results = graph.traced.concrete(x)
        assert results.keys() == graph.outputs.keys() == set(outputs or ["back", "twice"])
        assert np.all(tape.gradient(results["back"], x) == -1)

    def test_allow_unsafe_loads_a_lambda(self, tmp_path):
        keras.Sequential([keras.Input([3]), keras.layers.Lambda(lambda x: x + 1)]).save(tmp_path / "m.keras")
        with pytest.raises(ValueError, match=r"a Lambda, which runs Python code\. If you trust it, pass allow_unsafe"):
            Graph.load(tmp_path / "m.keras")
        assert only(tfops.run(tmp_path / "m.keras", X, allow_unsafe=True)) == (X + 1).tolist()

    def test_a_layer_that_loads_another_model_is_refused(self, tmp_path):
        tfops.export(lambda x: -x, tmp_path / "inner", tf.TensorSpec([None, 3]))
        layer = keras.layers.TFSMLayer(str(tmp_path / "inner"), "serving_default")
        keras.Sequential([keras.Input([3]), layer]).save(tmp_path / "m.keras")
        with pytest.raises(ValueError, match="its TFSMLayer loads a SavedModel from elsewhere"):
            Graph.load(tmp_path / "m.keras")


@pytest.mark.parametrize("name", ["model", "g.pb", "m.keras"])
def test_an_output_that_does_not_exist_lists_those_that_do(tmp_path, name):
    x = keras.Input([3])
    model = keras.Model(x, {"low": x - 1, "high": x + 1})
    (model if name == "m.keras" else Graph.from_function(model)).save(tmp_path / name)
    with pytest.raises(ValueError, match=r"no node 'arr_0'; its outputs are \[('low', 'high'|'high', 'low')\]"):
        Graph.load(tmp_path / name, outputs=["arr_0"])


@pytest.fixture(params=["a default graph", "eager execution disabled"])
def enter_graph_mode(request):
    with contextlib.ExitStack() as undo:

        def enter():
            if request.param == "a default graph":
                undo.enter_context(tf.Graph().as_default())
            else:
                v1.disable_eager_execution()
                undo.callback(v1.enable_eager_execution)
                undo.callback(v1.reset_default_graph)

        yield enter


def test_every_way_to_a_graph_works_in_graph_mode(tmp_path, enter_graph_mode):
    dense_model().save(tmp_path / "m.keras")
    tf.saved_model.save(dense_model(), str(tmp_path / "stored"))
    enter_graph_mode()
    from_keras = Graph.load(tmp_path / "m.keras")
    from_keras.save(tmp_path / "model")
    from_keras.save(tmp_path / "g.pb")
    with GraphBuilder() as b:
        y = b.placeholder(tf.float32, [None, 3]) @ tf.Variable(KERNEL) + [10, 20]
    graphs = [
        from_keras,
        *(Graph.load(tmp_path / name) for name in ("stored", "model", "g.pb")),
        Graph.from_graph_def(from_keras.graph_def),
        Graph.from_function(lambda x: x @ KERNEL + [10, 20], X),
        b.build(y),
    ]
    for graph in graphs:
        assert only(tfops.run(graph, X, runtime="function")) == [[14, 25], [20, 31]]
    assert not tf.executing_eagerly()
    assert v1.get_default_graph().get_operations() == []
