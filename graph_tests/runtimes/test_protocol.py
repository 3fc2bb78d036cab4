"""A user's own runtime, here one that gets an op wrong on purpose."""

from dataclasses import dataclass

import numpy as np
import pytest
import tensorflow as tf

import tfops
from graph_tests.planted import Narrowing, Truncating
from tfops.graph import Graph, GraphBuilder
from tfops.runtimes import UnsupportedError
from tfops.testing import assert_valid

X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)


@dataclass
class Homemade:
    swaps: tuple = ("", "")
    refuses: str = ""
    name: str = "homemade"
    loads: int = 0

    def load(self, graph):
        self.loads += 1
        if self.refuses in graph.op_types:
            raise UnsupportedError("no, thank you")
        graph_def = tf.compat.v1.GraphDef.FromString(graph.graph_def.SerializeToString())
        for node in graph_def.node:
            node.op = self.swaps[1] if node.op == self.swaps[0] else node.op
        session = tf.compat.v1.Session(graph=tf.Graph())
        with session.graph.as_default():
            tf.graph_util.import_graph_def(graph_def, name="")
        fetches = {key: spec.name for key, spec in graph.outputs.items()}
        return lambda inputs: session.run(fetches, {graph.inputs[key].name: x for key, x in inputs.items()})


def branching_graph(length, fault_at):
    """Two strands that cross at every step, so that a cut always severs several tensors."""
    with GraphBuilder() as b:
        left = right = b.placeholder(tf.float32, [2, 3])
        for step in range(length):
            bent = tf.sin(left, name="fault") if step == fault_at else tf.tanh(left)
            left, right = bent * 0.1 + right, left
        return b.build({"fine": -b.placeholder(tf.float32, []), "wrong": left + right})


def test_a_right_runtime_matches_and_is_loaded_once():
    runtime = Homemade()
    assert_valid(lambda x: (x + 1, None), X, dynamic=[X.T], runtimes=[runtime])
    assert runtime.loads == 1


@pytest.mark.parametrize("fault_at", [0, 17, 39])
def test_bisection_finds_the_first_wrong_node_in_few_runs(fault_at):
    runtime = Homemade(swaps=("Sin", "Cos"))
    result = tfops.validate(branching_graph(40, fault_at), X, runtimes=[runtime]).results["homemade"]
    assert (result.node, result.op) == ("fault", "Sin")
    assert runtime.loads <= 9


def test_bisection_can_be_turned_off():
    runtime = Homemade(swaps=("Sin", "Cos"))
    assert tfops.validate(branching_graph(3, 1), runtimes=[runtime], locate=False).results["homemade"].node is None
    assert runtime.loads == 1


def test_no_node_is_blamed_when_the_reference_is_the_odd_one_out():
    result = tfops.validate(lambda x: tf.sin(x) + 1, X, expected=X, runtimes=["function"]).results["function"]
    assert (result.status, result.node) == ("mismatch", None)


def test_a_fault_in_a_v1_loop_shows_at_its_exit():
    tf.compat.v1.disable_control_flow_v2()
    try:
        with GraphBuilder() as b:
            start = [0, b.placeholder(tf.float32, [2, 3]) * 2]
            graph = b.build(tf.while_loop(lambda n, x: n < 3, lambda n, x: (n + 1, tf.sin(x)), start)[1] + 1)
    finally:
        tf.compat.v1.enable_control_flow_v2()
    assert tfops.validate(graph, runtimes=[Homemade(swaps=("Sin", "Cos"))]).results["homemade"].op == "Exit"


def test_a_refusal_that_names_no_op_is_bisected_too():
    result = tfops.validate(branching_graph(9, 4), runtimes=[Homemade(refuses="Sin")]).results["homemade"]
    assert (result.status, result.reason, result.node) == ("unsupported", "no, thank you", "fault")


@pytest.mark.parametrize(
    ("run", "status", "text"),
    [
        (lambda inputs: {"output_0": inputs["x"]}, "mismatch", "output[1]: is missing"),
        (lambda inputs: dict.fromkeys(["output_0", "output_1", "more"], inputs["x"]), "mismatch", "'more': is not an"),
        (lambda inputs: 1 / 0, "error", "division by zero"),
    ],
    ids=["missing", "extra", "raises"],
)
def test_a_runtime_that_misbehaves(run, status, text):
    runtime = Homemade()
    runtime.load = lambda graph: run
    report = tfops.validate(Graph.from_function(lambda x: (x, x), X), runtimes=[runtime, "function"])
    assert [result.status for result in report.results.values()] == [status, "match"]
    assert text in str(report)


def test_a_runtime_cannot_take_a_built_in_name():
    with pytest.raises(ValueError, match="'session' is taken"):
        tfops.validate(tf.identity, X, runtimes=[Homemade(name="session")])


def test_a_wrong_remainder_is_found_among_200_nodes():
    def chain(x):
        for _ in range(50):
            x = tf.tanh(x) + x
        return x

    with GraphBuilder() as b:
        x = chain(b.placeholder(tf.float32, [None]))
        remainder = tf.math.floormod(-1, tf.shape(x)[0], name="remainder")
        graph = b.build(chain(x + tf.cast(remainder, tf.float32)))
    assert len(graph.graph_def.node) > 200
    report = tfops.validate(graph, X[0], runtimes=[Truncating()])
    assert "first wrong node: 'remainder' (FloorMod)" in str(report)


def test_a_wrong_node_is_found_inside_a_savedmodel(tmp_path):
    tfops.export(lambda x: x // 6, tmp_path, tf.TensorSpec([None], tf.int32))
    result = tfops.validate(tmp_path, np.int32([-9]), runtimes=[Truncating()]).results["truncating"]
    assert "expected -2, got -1" in result.mismatches[0].message
    assert result.op == "FloorDiv"


def test_narrowed_integers_get_a_hint():
    result = tfops.validate(lambda x: x + 0, np.array([2**40 + 1]), runtimes=[Narrowing(np.int32)]).results["narrowing"]
    assert "expected 1099511627777, got 1" in result.mismatches[0].message
    assert result.mismatches[0].hint == "narrowed to 32 bits"
