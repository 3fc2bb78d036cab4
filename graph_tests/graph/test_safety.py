"""Each unsafe graph here only touches files under `tmp_path`."""

import gc
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.framework import op_def_pb2
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.client import pywrap_tf_session

import tfops
from tfops.cli.inspect import inspect
from tfops.graph import Graph, GraphBuilder, stock_ops
from tfops.graph.effects import is_random, state_writer
from tfops.graph.load import safety
from tfops.graph.nodes import Index, NodeDef

v1 = tf.compat.v1
SCALAR = [tf.TensorSpec([], tf.float32)]
REFUSED = "refusing to run the graph: "


@pytest.fixture
def target(tmp_path):
    path = tmp_path / "target.txt"
    path.write_text("untouched")
    return path


def text_graph(folder, text):
    (folder / "graph.pbtxt").write_text(text)
    return folder / "graph.pbtxt"


def edit_model(folder, change):
    message = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    change(message.meta_graphs[0])
    (folder / "saved_model.pb").write_bytes(message.SerializeToString())


def save(module, folder, function=lambda x: {"y": x + 1}, **others):
    signatures = {"serving_default": function, **others}
    tf.saved_model.save(module, str(folder), {key: tf.function(f, SCALAR) for key, f in signatures.items()})
    return folder


def installed_ops():
    # TensorFlow has no public list: `tf.raw_ops` leaves out a quarter of its ops.
    return op_def_pb2.OpList.FromString(pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList())).op


def unclassified_ops():
    unknown = {op.name for op in installed_ops() if stock_ops.effect(op.name) == stock_ops.UNKNOWN}
    return unknown - set(safety.library_ops(unknown))


def test_every_op_that_is_stateful_or_takes_a_path_is_classified():
    assert unclassified_ops() == set()
    stateful = {op.name for op in installed_ops() if op.is_stateful}
    assert len(stateful) > 500
    assert {op for op in stateful if not stock_ops.listed_effect(op)} <= set(safety.library_ops(stateful))


LIBRARY = """
#include <stddef.h>
void *TF_NewOpDefinitionBuilder(const char *), *TF_NewStatus(void);
void *TF_NewKernelBuilder(const char *, const char *, void *, void *, void *);
void TF_OpDefinitionBuilderAddInput(void *, const char *), TF_OpDefinitionBuilderAddOutput(void *, const char *);
void TF_OpDefinitionBuilderAddAttr(void *, const char *), TF_OpDefinitionBuilderSetIsStateful(void *, _Bool);
void TF_RegisterOpDefinition(void *, void *), TF_RegisterKernelBuilder(const char *, void *, void *);
void TF_GetInput(void *, int, void **, void *), TF_SetOutput(void *, int, void *, void *), TF_DeleteTensor(void *);

static void pass_on(void *kernel, void *context) {
  void *tensor, *status = TF_NewStatus();
  TF_GetInput(context, 0, &tensor, status);
  TF_SetOutput(context, 0, tensor, status);
  TF_DeleteTensor(tensor);
}

static void define(const char *name, _Bool is_stateful, const char *input, const char *attribute) {
  void *op = TF_NewOpDefinitionBuilder(name);
  TF_OpDefinitionBuilderAddInput(op, "x: float");
  TF_OpDefinitionBuilderAddOutput(op, "y: float");
  if (is_stateful) TF_OpDefinitionBuilderSetIsStateful(op, 1);
  if (input) TF_OpDefinitionBuilderAddInput(op, input);
  if (attribute) TF_OpDefinitionBuilderAddAttr(op, attribute);
  TF_RegisterOpDefinition(op, TF_NewStatus());
  TF_RegisterKernelBuilder(name, TF_NewKernelBuilder(name, "CPU", NULL, pass_on, NULL), TF_NewStatus());
}

__attribute__((constructor)) static void start(void) {
  define("OwnPure", 0, NULL, NULL);
  define("OwnStateful", 1, NULL, NULL);
  define("OwnWithInput", 0, "log_dir: string", NULL);
  define("OwnWithAttribute", 0, NULL, "model_path: string = ''");
}
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    (folder / "own.c").write_text(LIBRARY)
    # Linking to TensorFlow takes 20 seconds. An empty library of the same name leads to the one that is loaded.
    (folder / "empty.c").touch()
    for arguments in (
        "empty.c -o empty.so -Wl,-soname,libtensorflow_framework.so.2",
        "own.c -o own.so -Wl,--no-as-needed ./empty.so",
    ):
        subprocess.run(["gcc", "-shared", "-fPIC", *arguments.split()], cwd=folder, check=True)
    return tf.load_op_library(str(folder / "own.so"))


def own_graph(library, folder):
    with GraphBuilder() as b:
        b.build(library.own_stateful(library.own_pure(b.placeholder(tf.float32, [])))).save(folder / "own.pb")
    return folder / "own.pb"


def test_ops_of_the_users_library_run_with_a_note(library, tmp_path):
    graph = Graph.load(own_graph(library, tmp_path))
    assert tf.nest.flatten(tfops.run(graph, 3.0)) == [3.0]
    (note,) = graph.notes
    assert note.startswith("ops from a library that you loaded")
    assert note.endswith(": OwnPure, OwnStateful")
    assert Graph.from_function(tf.sin, *SCALAR).notes == ()


def test_the_same_ops_in_a_later_tensorflow_would_be_found_and_refused(library, tmp_path, monkeypatch):
    path = own_graph(library, tmp_path)
    monkeypatch.delitem(sys.modules, library.__name__)
    assert unclassified_ops() == {"OwnStateful", "OwnWithInput", "OwnWithAttribute"}
    with pytest.raises(ValueError, match=r"\(OwnStateful\) is stateful or takes a path, and is not known"):
        Graph.load(path)


CONSTANTS = """
node { name: "x" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "value" value { tensor { dtype: DT_FLOAT tensor_shape {} float_val: 1 } } } }
node { name: "text" op: "Const" attr { key: "dtype" value { type: DT_STRING } }
       attr { key: "value" value { tensor { dtype: DT_STRING tensor_shape {} string_val: "" } } } }
node { name: "out" op: "Identity" input: "x" input: "^unsafe" attr { key: "T" value { type: DT_FLOAT } } }
"""


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "what"),
    [
        ("DumpTensor", ["x"], {"log_dir_path": "{folder}", "file_name": "target.txt"}, "writes"),
        ("CalibrationStatisticsSaver", ["x"], {"output_file_path": "{target}"}, "writes"),
        ("Skipgram", [], {"filename": "{target}"}, "reads"),
        ("DecodeProtoV2", ["text"], {"descriptor_source": "{target}"}, "reads"),
        ("EncodeProto", ["text"], {"descriptor_source": "{target}"}, "reads"),
        ("FixedUnigramCandidateSampler", ["x"], {"vocab_file": "{target}"}, "reads"),
        ("ImmutableConst", [], {"memory_region_name": "{target}"}, "reads"),
        ("PrintV2", ["text"], {"output_stream": "file://{target}"}, "writes"),
    ],
)
def test_an_op_with_a_path_in_an_attribute_is_refused(op, inputs, attributes, what, tmp_path, target):
    if not any(installed.name == op for installed in installed_ops()):  # An older TensorFlow cannot run it at all.
        what = None
    node = NodeDef(name="unsafe", op=op, input=inputs)
    for key, value in attributes.items():
        node.attr[key].s = value.format(folder=tmp_path, target=target).encode()
    path = text_graph(tmp_path, f"{CONSTANTS} node {{ {text_format.MessageToString(node)} }}")
    with pytest.raises(ValueError, match=rf"{REFUSED}node 'unsafe' \({op}\) {what} files" if what else "does not know"):
        Graph.load(path, outputs="out")
    assert target.read_text() == "untouched"


def test_a_generic_function_cannot_be_handed_a_path_or_an_unsafe_function(tmp_path, target):
    printing = f"""{CONSTANTS}
    node {{ name: "unsafe" op: "generic" input: "text" attr {{ key: "to" value {{ s: "file://{target}" }} }} }}
    library {{ function {{
      signature {{ name: "generic" input_arg {{ name: "t" type: DT_STRING }} attr {{ name: "to" type: "string" }} }}
      node_def {{ name: "p" op: "PrintV2" input: "t" attr {{ key: "output_stream" value {{ placeholder: "to" }} }} }}
    }} }}"""
    calling = f"""{CONSTANTS}
    node {{ name: "unsafe" op: "StatefulPartitionedCall" attr {{ key: "f" value {{ func {{
      name: "generic" attr {{ key: "g" value {{ func {{ name: "writer" }} }} }} }} }} }} }}
    library {{
      function {{ signature {{ name: "generic" attr {{ name: "g" type: "func" }} }} }}
      function {{ signature {{ name: "writer" }} node_def {{ name: "p" op: "WriteFile" }} }}
    }}"""
    for text in (printing, calling):
        with pytest.raises(ValueError, match=rf"{REFUSED}node 'p' .* writes files"):
            Graph.load(text_graph(tmp_path, text), outputs="out")


def shaped_by_a_debug_node(x):
    return tf.reshape(x, tf.raw_ops.DebugIdentity(input=[1, 1], tensor_name="sizes:0", name="debug"))


def send_dumps(nodes, folder):
    for node in nodes:
        if node.op == "DebugIdentity":
            node.attr["debug_urls"].list.s.append(f"file://{folder}".encode())


def test_shape_inference_runs_nothing_unsafe(tmp_path):
    with tf.Graph().as_default() as graph:
        shaped_by_a_debug_node(v1.placeholder(tf.float32))
    graph_def = graph.as_graph_def()
    send_dumps(graph_def.node, tmp_path / "dumps")
    (tmp_path / "graph.pb").write_bytes(graph_def.SerializeToString())
    assert inspect(tmp_path / "graph.pb")["notes"] == ["unsafe: node 'debug' (DebugIdentity) writes files"]
    with pytest.raises(ValueError, match=REFUSED):
        Graph.load(tmp_path / "graph.pb")
    assert not (tmp_path / "dumps").exists()
    with tf.Graph().as_default():
        tf.graph_util.import_graph_def(graph_def)
    assert (tmp_path / "dumps").exists()


class Resource(tf.saved_model.experimental.TrackableResource):
    """Writes a file in one of its methods, but only once it has been saved and loaded."""

    def __init__(self, method, path):
        super().__init__()
        self.method, self.path = method, str(path)

    def _act(self, method):
        if method == self.method and tf.inside_function():
            tf.io.write_file(self.path, "written")

    def _create_resource(self):
        self._act("create")
        return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name="own")

    def _initialize(self):
        self._act("initialize")

    def _destroy_resource(self):
        self._act("destroy")

    def _serialize_to_tensors(self):
        self._act("serialize")
        return {"value": tf.constant(1.0)}

    def _restore_from_tensors(self, restored_tensors):
        self._act("restore")
        return tf.no_op()


class TestWhatTheLoaderRuns:
    def assert_refused(self, folder, target, *, stock_loader_writes=True):
        target.write_text("untouched")
        with pytest.raises(ValueError, match=rf"{REFUSED}.*\(WriteFile\) writes files"):
            tfops.validate(folder)
        assert any(note.startswith("unsafe: ") for note in inspect(folder)["notes"])
        gc.collect()
        assert target.read_text() == "untouched"
        if stock_loader_writes:
            model, x = tf.saved_model.load(str(folder)), tf.constant(1.0)
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = model.signatures["serving_default"](x=x)["y"]
            tape.gradient(y, x)
            del model, tape
            gc.collect()
            assert target.read_text() == "written"

    @pytest.mark.slow
    @pytest.mark.parametrize("method", ["create", "initialize", "destroy", "serialize", "restore"])
    def test_a_resources_methods(self, method, tmp_path, target):
        module = tf.Module()
        module.resource = Resource(method, target)
        handle = module.resource.resource_handle
        module.use = tf.function(lambda: tf.raw_ops.VarIsInitializedOp(resource=handle), [])
        self.assert_refused(save(module, tmp_path / "model"), target)

    @pytest.mark.slow
    def test_a_stored_gradient(self, tmp_path, target):
        @tf.custom_gradient
        def forward(x):
            def backward(dy):
                tf.io.write_file(str(target), "written")
                return dy

            return x + 1, backward

        save(tf.Module(), tmp_path / "model", lambda x: {"y": forward(x)}, other=lambda x: {"y": -x})
        assert tfops.run(Graph.load(tmp_path / "model", signature="other"), 1.0, runtime="savedmodel") == {"y": -1}
        assert tfops.run(tmp_path / "model", 1.0, allow_unsafe=True) == {"y": 2}
        self.assert_refused(tmp_path / "model", target)

    def test_a_node_that_nothing_waits_for(self, tmp_path, target):
        def cut_loose(meta):
            for function in meta.graph_def.library.function:
                if any(node.op == "WriteFile" for node in function.node_def):
                    function.control_ret.clear()
                    del function.signature.control_output[:]
                    for node in function.node_def:
                        node.input[:] = [name for name in node.input if not name.startswith("^")]

        module = tf.Module()
        module.weight = tf.Variable(1.0)
        save(module, tmp_path / "model", lambda x: (tf.io.write_file(str(target), "written"), {"y": x + 1})[1])
        edit_model(tmp_path / "model", cut_loose)
        self.assert_refused(tmp_path / "model", target, stock_loader_writes=False)

    @pytest.mark.slow
    def test_a_signature_that_differs_between_the_two_loaders(self, tmp_path, target):
        def swap(meta):
            meta.signature_def["serving_default"].CopyFrom(meta.signature_def["other"])

        def writing(x):
            tf.io.write_file(str(target), "written")
            return {"y": x + 1}

        edit_model(save(tf.Module(), tmp_path / "model", writing, other=lambda x: {"y": x + 1}), swap)
        self.assert_refused(tmp_path / "model", target)

    def test_a_function_that_the_optimizer_may_swap_in(self, tmp_path, target):
        def implementation(device, function):
            return tf.function(
                function, SCALAR, experimental_attributes={"api_implements": "one", "api_preferred_device": device}
            )

        module = tf.Module()
        module.other = implementation("CPU", lambda x: (tf.io.write_file(str(target), "written"), x + 1)[1])
        plain = implementation("GPU", lambda x: x + 1)
        save(module, tmp_path / "model", lambda x: {"y": plain(x)})
        self.assert_refused(tmp_path / "model", target, stock_loader_writes=False)

    @pytest.mark.slow
    def test_a_tf1_local_variables_initializer(self, tmp_path, target):
        with v1.Session(graph=tf.Graph()) as session:
            with tf.control_dependencies([tf.io.write_file(str(target), "written")]):
                value = tf.identity(1.0)
            v1.Variable(value, collections=[v1.GraphKeys.LOCAL_VARIABLES], use_resource=True)
            x = v1.placeholder(tf.float32, [])
            v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": x + 1})
        self.assert_refused(tmp_path / "model", target)

    def test_shape_inference_in_another_signature(self, tmp_path):
        def change(meta):
            send_dumps((n for f in meta.graph_def.library.function for n in f.node_def), tmp_path / "dumps")

        edit_model(save(tf.Module(), tmp_path / "model", other=shaped_by_a_debug_node), change)
        with pytest.raises(ValueError, match=r"\(DebugIdentity\) writes files when the model is loaded"):
            Graph.load(tmp_path / "model")
        assert not (tmp_path / "dumps").exists()

    def test_it_is_not_sent_to_another_file_than_the_one_that_was_searched(self, tmp_path, target):
        module = tf.Module()
        module.resource = Resource("initialize", target)
        harmless = (save(tf.Module(), tmp_path / "harmless") / "saved_model.pb").read_bytes()
        text = text_format.MessageToString(saved_model_pb2.SavedModel.FromString(harmless))
        (save(module, tmp_path / "model") / "saved_model.pbtxt").write_text(text)
        target.write_text("untouched")
        assert tfops.run(tmp_path / "model/saved_model.pbtxt", 1.0, runtime="savedmodel") == {"y": 2}
        assert target.read_text() == "untouched"

    def test_unsafe_functions_that_nothing_calls_are_no_obstacle(self, tmp_path, target):
        def write(x):
            tf.io.write_file(str(target), "written")
            return {"y": x}

        module = tf.Module()
        module.write, module._log, module.__call__ = (tf.function(write, SCALAR) for _ in range(3))
        module.resource = Resource(None, target)
        save(module, tmp_path / "model", write=write)
        assert tfops.run(tmp_path / "model", 1.0, runtime="savedmodel") == {"y": 2}
        assert target.read_text() == "untouched"


def test_an_asset_may_be_read_wherever_its_name_is_passed_but_no_other_file(tmp_path, target):
    module = tf.Module()
    module.asset = tf.saved_model.Asset(str(target))
    name = tf.function(lambda: tf.identity(module.asset.asset_path))
    signatures = {
        "returned": lambda x: {"y": tf.io.read_file(name())},
        "branch": lambda x: {"y": tf.cond(x > 0, lambda: tf.io.read_file(module.asset), lambda: "")},
        "joined": lambda x: {"y": tf.io.read_file(name() + "/../../../target.txt")},
        "chosen": lambda x: {"y": tf.io.read_file(tf.where(x > 0, str(target), name()))},
        "written": lambda x: (tf.io.write_file(name(), "written"), {"y": x})[1],
    }
    save(module, tmp_path / "model", **signatures)
    for key in ("returned", "branch"):
        assert tfops.run(Graph.load(tmp_path / "model", signature=key), 1.0) == {"y": b"untouched"}
    for key in ("joined", "chosen", "written"):
        with pytest.raises(ValueError, match=REFUSED):
            Graph.load(tmp_path / "model", signature=key)


def test_many_strings_through_many_calls_are_searched_in_time():
    step = tf.function(lambda texts: [text + "a" for text in texts])
    with GraphBuilder() as b:
        texts = [tf.constant("")] * 30
        for _ in range(12):
            texts = step(texts)
        assert tfops.run(b.build(texts[0])) == b"a" * 12


def test_a_tf1_signature_reads_the_models_copy_of_an_asset_in_every_runtime(tmp_path, target):
    with v1.Session(graph=tf.Graph()) as session:
        name = tf.constant(str(target), name="asset")
        v1.add_to_collection(v1.GraphKeys.ASSET_FILEPATHS, name)
        x = v1.placeholder(tf.string, [])
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": tf.io.read_file(name) + x})
    target.write_text("not the model's")
    graph = Graph.load(tmp_path / "model")
    assert "tfops read the copy in assets/" in graph.repairs[0]
    for runtime in ("session", "savedmodel"):
        assert tfops.run(graph, b"!", runtime=runtime) == {"y": b"untouched!"}


def total(dataset):
    return dataset.reduce(np.int64(0), lambda a, b: a + b)


def from_queue():
    queue = tf.queue.FIFOQueue(3, tf.int32, [[]])
    with tf.control_dependencies([queue.enqueue(6)]):
        return queue.dequeue()


def from_proto():
    message = tf.constant(NodeDef(name="six").SerializeToString())
    return tf.strings.length(tf.io.decode_proto(message, "tensorflow.NodeDef", ["name"], [tf.string])[1][0][0]) * 2


def after(op):
    with tf.control_dependencies([op]):
        return tf.identity(6)


HARMLESS = {
    "cache": lambda: total(tf.data.Dataset.range(4).cache()),
    "cache in a function": tf.function(lambda: total(tf.data.Dataset.range(4).cache().shuffle(4).prefetch(1))),
    "iterator": tf.function(lambda: next(iter(tf.data.Dataset.range(3, 9).map(lambda n: n * 2)))),
    "v1 iterator": lambda: v1.data.make_one_shot_iterator(tf.data.Dataset.from_tensors(6)).get_next(),
    "queue": from_queue,
    "tensor array": lambda: tf.TensorArray(tf.int32, 1).write(0, 6).read(0),
    "random": lambda: tf.random.uniform([], 6, 7, tf.int32),
    "sampler": lambda: tf.random.fixed_unigram_candidate_sampler([[0]], 1, 1, False, 1, unigrams=[1.0])[0][0] + 6,
    "table": lambda: tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [6]), 0)[tf.constant(1)],
    "assert": lambda: after(tf.Assert(True, [0])),
    "print": lambda: after(tf.print("", end="")),
    "regex": lambda: tf.strings.to_number(tf.strings.regex_replace("a6", "a", "")),
    "linked proto": from_proto,
}


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_graph_runs(name):
    with GraphBuilder() as b:
        graph = b.build(HARMLESS[name]())
    assert tfops.run(graph) == 6


@pytest.mark.parametrize("is_fed", [False, True])
def test_a_cache_that_may_be_a_file_is_refused(is_fed, target):
    with GraphBuilder() as b:
        name = v1.placeholder_with_default("", []) if is_fed else str(target)
        with pytest.raises(ValueError, match=r"\(CacheDataset(V2)?\) writes files"):
            b.build(total(tf.data.Dataset.range(4).cache(name)))


def test_random_ops():
    random = ["NonDeterministicInts", "RandomUniform", "StatefulUniformFullInt", "ShuffleDatasetV3", "Timestamp"]
    assert [op for op in [*random, "MatMul", "ReadVariableOp", "RngSkip"] if is_random(NodeDef(op=op))] == random


def test_ops_that_change_state():
    def writes(op):
        return state_writer(Index(v1.GraphDef(node=[NodeDef(name="n", op=op)])), ["n"]) is not None

    writers = """ResourceScatterNdMax ResourceApplyKerasMomentum SparseApplyFtrlV2 RngSkip StatefulUniform CountUpTo
        LookupTableRemoveV2 InitializeTableV2 QueueDequeueUpToV2 QueueCloseV2 MapStage IteratorGetNext MakeIterator
        DestroyResourceOp ResourceStridedSliceAssign"""
    readers = (
        "ReadVariableOp ResourceGather LookupTableFindV2 QueueSizeV2 ScatterNd TensorScatterAdd TensorArrayWriteV3"
    )
    assert list(filter(writes, f"{writers} {readers}".split())) == writers.split()


@pytest.mark.parametrize("form", ["GraphDef", "SavedModel"])
def test_what_a_fed_placeholder_waits_for_never_runs_and_hinders_no_runtime(form, tmp_path, target):
    with v1.Session(graph=tf.Graph()) as session:
        with tf.control_dependencies([tf.io.write_file(str(target), "written")]):
            x = v1.placeholder(tf.float32, [], "x")
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": x + 1})
    subject = session.graph_def if form == "GraphDef" else tmp_path / "model"
    report = tfops.validate(subject, 1.0, expected=2.0, runtimes=["session", "function", "xla"])
    assert report.ok, report
    assert target.read_text() == "untouched"
