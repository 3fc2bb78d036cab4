import keras
import numpy as np
import pytest
import tensorflow as tf

import tfops
from tfops.graph import Graph, GraphBuilder
from tfops.testing import assert_valid

v1 = tf.compat.v1
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def graph_def_of(build):
    with tf.Graph().as_default() as graph:
        build()
    return graph.as_graph_def()


def test_a_builder_keeps_to_its_own_graph():
    before = len(v1.get_default_graph().get_operations())
    with GraphBuilder() as b:
        x, unused = b.placeholder(tf.float32, [None, 3]), b.placeholder("int32", [], name="unused")
        graph = b.build({"sum": (x + 1, None), "same": x})
    assert tf.executing_eagerly()
    assert len(v1.get_default_graph().get_operations()) == before
    assert graph.inputs == {
        "input0": tf.TensorSpec([None, 3], name=x.name),
        "unused": tf.TensorSpec([], "int32", unused.name),
    }
    assert list(graph.outputs) == ["sum_0", "same"]
    assert graph.op_types == {"Placeholder", "Const", "AddV2"}
    assert_valid(graph, {"input0": X}, expected={"sum": (X + 1, None), "same": X})


def test_a_builder_names_its_mistakes():
    with GraphBuilder() as other:
        foreign = other.placeholder(tf.float32)
    with GraphBuilder() as b:
        b.placeholder(tf.float32, name="x")
        with pytest.raises(ValueError, match="already has an input called 'x'"):
            b.placeholder(tf.float32, name="x")
        with pytest.raises(ValueError, match=r"output\[1\] belongs to another graph"):
            b.build((None, foreign))
        with pytest.raises(TypeError, match="must be a dense tensor or None, got Operation"):
            b.build(tf.no_op())


def test_default_outputs_are_every_port_of_each_unconsumed_node():
    def build():
        x = v1.placeholder(tf.float32, [2, 3], "x")
        tf.unstack(x * tf.Variable(2.0), name="rows")
        tf.identity(x, "copy")
        v1.global_variables_initializer()
        v1.train.Saver()

    graph = Graph.from_graph_def(graph_def_of(build))
    assert_valid(graph, X, expected={"rows": 2 * X[0], "rows:1": 2 * X[1], "copy:0": X})
    assert tfops.run(Graph.from_graph_def(graph_def_of(build), ("rows:1", None)), X)[0].tolist() == [6, 8, 10]


def test_a_graph_from_a_model_is_frozen_at_its_present_weights():
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(1, kernel_initializer="ones")])
    graph = Graph.from_function(model)
    model.weights[0].assign(np.zeros((3, 1)))
    assert_valid(graph, X, expected=[[3], [12]])
    with v1.Session(graph=tf.Graph()) as session:
        tf.graph_util.import_graph_def(graph.graph_def, name="")
        assert session.run(graph.outputs["output"].name, {graph.inputs["inputs"].name: X}).tolist() == [[3], [12]]


@pytest.mark.parametrize("name", ["graph.pb", "GRAPH.PBTXT", "saved model"])
def test_a_saved_graph_loads_with_its_weights_and_tables(tmp_path, name):
    scale = tf.Variable([2.0, 3.0])
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([7, 8], [0, 1]), -1)

    def function(x, code):
        scaled = x * scale[0]
        return {"scaled": scaled, "picked": scaled + tf.gather(scale, table.lookup(code))}

    graph = Graph.from_function(function, X, 8)
    graph.save(tmp_path / name)
    assert_valid(Graph.load(tmp_path / name), X, 8, expected={"scaled": 2 * X, "picked": 2 * X + 3})
    with pytest.raises(FileExistsError, match="overwrite=True"):
        graph.save(tmp_path / name)


@pytest.mark.parametrize("use_resource", [False, True])
def test_two_graphs_share_neither_variables_nor_functions(use_resource):
    def counter(start, step):
        def build():
            total = v1.get_variable("total", initializer=start, use_resource=use_resource)
            tf.identity(tf.function(lambda x: x * step)(v1.assign_add(total, 1.0) + 0), "out")
            v1.global_variables_initializer()

        graph_def = graph_def_of(build)
        graph_def.library.function[0].signature.name = "same_name"
        next(node for node in graph_def.node if "f" in node.attr).attr["f"].func.name = "same_name"
        return Graph.from_graph_def(graph_def, "out")

    first, second = counter(10.0, 2.0), counter(100.0, 3.0)
    for graph, right in [(first, 22.0), (second, 303.0), (first, 22.0)]:
        assert_valid(graph, expected=right, runtimes=["session", "function"])


@pytest.fixture
def v1_control_flow():
    v1.disable_control_flow_v2()
    yield
    v1.enable_control_flow_v2()


@pytest.mark.usefixtures("v1_control_flow")
def test_v1_control_flow_runs_wherever_it_can():
    with GraphBuilder() as b:
        doubled = tf.while_loop(lambda n: n < 100, lambda n: n * 2, [b.placeholder(tf.int32, [])])[0]
        graph = b.build(tf.cond(doubled > 110, lambda: doubled + 1, lambda: doubled - 1))
    report = assert_valid(graph, 7, expected=113, expect_ops=["Enter", "Switch"])
    assert {name: result.status for name, result in report.results.items()} == {
        "session": "match",
        "function": "match",
        "xla": "unsupported",
        "savedmodel": "match",
    }
    assert report.results["xla"].op in ("Enter", "Switch", "Merge")


def test_absent_devices_unknown_ranks_and_strings():
    def build():
        with tf.device("/job:trainer/device:GPU:3"):
            tf.strings.join([v1.placeholder(tf.string, None, "word"), "!"], name="loud")

    assert_valid(graph_def_of(build), np.array(["é", "b"]), expected=np.array(["é!".encode(), b"b!"]))


def test_a_default_placeholder_is_optional():
    def build():
        x = v1.placeholder(tf.float32, [2, 3], "x")
        tf.multiply(x, v1.placeholder_with_default(tf.reduce_max(x), [], "scale"), "y")

    assert_valid(graph_def_of(build), X, expected=5 * X)
    assert_valid(graph_def_of(build), {"x": X, "scale": 2.0}, expected=2 * X)


def test_a_graph_without_inputs():
    assert_valid(graph_def_of(lambda: tf.range(3) * 2), expected=[0, 2, 4])


@pytest.mark.parametrize("has_init_op", [True, False])
def test_random_initial_values_are_the_same_in_every_runtime(has_init_op):
    def build():
        weights = v1.get_variable("weights", [3, 2], use_resource=False)
        tf.matmul(v1.placeholder(tf.float32, [2, 3]), weights)
        if has_init_op:
            v1.global_variables_initializer()

    assert "initial values" in str(assert_valid(graph_def_of(build), runtimes=["function", "xla", "savedmodel"]))


def without(graph_def, name):
    graph_def.node.remove(next(node for node in graph_def.node if node.name == name))
    return graph_def


def frozen_with_an_assign():
    graph_def = graph_def_of(lambda: v1.assign(v1.Variable(1.0, use_resource=False, name="v"), 2.0, name="reset"))
    frozen = graph_def_of(lambda: tf.constant(1.0, name="v"))
    without(without(graph_def, "v"), "v/Assign").node.extend(frozen.node)
    return graph_def


def with_an_unknown_op():
    graph_def = graph_def_of(lambda: tf.negative(1.0, "custom"))
    graph_def.node[-1].op = "FusedMystery"
    return graph_def


def with_a_wrong_loop_type():
    graph_def = graph_def_of(lambda: tf.while_loop(lambda n: n < 3, lambda n: n + 1, [0], name="loop"))
    for function in graph_def.library.function:
        function.signature.input_arg[0].type = tf.float32.as_datatype_enum
    return graph_def


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (frozen_with_an_assign, r"'reset' \(Assign\) writes to 'v', which is a constant: the graph was frozen"),
        (with_an_unknown_op, "'custom' has the op 'FusedMystery'"),
        (with_a_wrong_loop_type, "cannot run: .*int32.*loop"),
        (lambda: without(graph_def_of(lambda: tf.negative(1.0, "n")), "n/x"), r"'n' \(Neg\) reads 'n/x'"),
        (lambda: without(graph_def_of(lambda: -tf.Variable(1.0, name="v")), "v/Assign"), "'v' .* no initializer"),
        (lambda: graph_def_of(tf.no_op), "no outputs"),
    ],
    ids=["frozen Assign", "unknown op", "loop types", "missing node", "no value", "no outputs"],
)
def test_a_broken_graph_names_the_node_and_the_cause(make, message):
    with pytest.raises(ValueError, match=message):
        tfops.validate(make())


@pytest.mark.parametrize(
    ("outputs", "message"), [("logit", r"no node 'logit'; similar names are \['logits'"), ("logits:1", "has 1 outputs")]
)
def test_a_wrong_output_name(outputs, message):
    with pytest.raises(ValueError, match=message):
        Graph.from_graph_def(graph_def_of(lambda: tf.constant(1, name="logits")), outputs)


def test_a_model_past_the_protobuf_limit_runs_where_it_can(monkeypatch):
    monkeypatch.setattr("tfops.graph.frozen.PROTOBUF_LIMIT", 4000)
    weights = tf.Variable(tf.ones([1000]))
    graph = Graph.from_function(lambda x: x * tf.reduce_sum(weights), X)
    report = assert_valid(graph, X, expected=1000 * X, runtimes="all")
    refused = [name for name, result in report.results.items() if "limit of 2 GiB" in str(result.reason)]
    assert refused == ["litert", "onnx"]  # So small a weight counts as a part of the graph.
    assert report.results["openvino"].status == "match"
    with pytest.raises(tfops.runtimes.UnsupportedError, match="limit of 2 GiB"):
        _ = graph.graph_def


def test_a_model_past_the_protobuf_limit_keeps_the_status_of_any_other_failure(monkeypatch):
    class Broken:
        name = "broken"

        def load(self, graph):
            raise RuntimeError("out of luck")

    monkeypatch.setattr("tfops.graph.frozen.PROTOBUF_LIMIT", 4000)
    weights = tf.Variable(tf.ones([1000]))
    result = tfops.validate(lambda x: x * tf.reduce_sum(weights), X, runtimes=[Broken()]).results["broken"]
    assert (result.status, result.reason) == ("error", "out of luck")
