"""`save_failure` writes the smallest graph that shows a fault, and a test that fails until the runtime is mended."""

import os
import runpy
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest
import tensorflow as tf

import tfops
from graph_tests.planted import Narrowing, Truncating
from tfops.graph import Graph, GraphBuilder
from tfops.runtimes import CrashError
from tfops.runtimes.session import Session

X = np.float32([[-7, 2, 5], [3, -4, 9]])


@dataclass(frozen=True)
class Fusing:
    """It takes a sum of a product for a difference, if nothing else reads the product and one factor is constant."""

    name: str = "fusing"
    crashes: bool = False

    def load(self, graph):
        index = graph.frozen.flat_index
        graph_def, ends = index.rebuilt(index.nodes.values()), {spec.name for spec in graph.outputs.values()}
        for node in (node for node in graph_def.node if node.op == "AddV2"):
            product = index.producer(node.input[0])
            is_private = len(index.consumers(product.name)) == 1 and f"{product.name}:0" not in ends
            if product.op == "Mul" and is_private and index.producer(product.input[1]).op == "Const":
                if self.crashes:
                    raise CrashError("the runtime's process died: Segmentation fault")
                node.op = "Sub"
        return Session(60).load(Graph(replace(graph.frozen, graph_def=graph_def)))


def long_chain(x):
    for n in range(12):
        x = tf.sin(x) + tf.tanh(x) if n != 7 else tf.cos(x) * [2.0, 3.0, 4.0] + [1.0, 5.0, 6.0]
    return x


def saved(folder, function, *inputs, **options):
    report = tfops.validate(function, *inputs, **options)
    assert not report.ok
    report.save_failure(folder)
    return (folder / "README.txt").read_text(encoding="utf-8")


def ops_in(folder):
    (file,) = folder.glob("smallest_*/graph.pb*")
    return sorted(node.op for node in Graph.load(file).graph_def.node)


def run_test_in(folder):
    (file,) = folder.glob("test_*.py")
    runpy.run_path(str(file))["test_the_runtime_agrees_with_a_session"]()


@pytest.fixture(autouse=True)
def _own_search_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_one_node_with_the_inputs_that_reached_it(tmp_path, monkeypatch):
    def function(x):
        return tf.abs(tf.cast(x * 3, tf.int32) // tf.cast(x[::-1], tf.int32)) + 1

    assert "truncating: shrunk to one node (FloorDiv)" in saved(tmp_path, function, X, runtimes=[Truncating()])
    assert ops_in(tmp_path) == ["FloorDiv", "Placeholder", "Placeholder"]
    arrays = {name: dict(np.load(tmp_path / f"smallest_truncating/{name}.npz")) for name in ("inputs", "expected")}
    assert [x.tolist() for x in arrays["inputs"].values()] == [(X * 3).tolist(), X[::-1].tolist()]
    assert arrays["expected"]["floordiv"].tolist() == (X * 3 // X[::-1]).tolist()
    with pytest.raises(AssertionError, match=r"truncating +mismatch"):
        run_test_in(tmp_path)
    monkeypatch.setattr(Truncating, "load", lambda self, graph: Session(60).load(graph))
    run_test_in(tmp_path)


@pytest.mark.parametrize("locate", [True, False])
@pytest.mark.parametrize("crashes", [False, True])
def test_a_fusion_keeps_its_nodes_and_the_constant_that_it_needs(crashes, locate, tmp_path):
    saved(tmp_path, long_chain, X, runtimes=[Fusing(crashes=crashes)], locate=locate)
    assert ops_in(tmp_path) == ["AddV2", "Const", "Mul", "Placeholder", "Placeholder"]
    with pytest.raises(AssertionError, match=f"{'crash' if crashes else 'mismatch'} in fusing"):
        run_test_in(tmp_path)


def test_a_variable_a_call_and_unknown_sizes(tmp_path):
    divisor = tf.Variable([2, 3, 4])
    inner = tf.function(lambda x: tf.identity(x) % divisor)
    saved(tmp_path, lambda x: inner(x - 1) + 1, np.int32(X), dynamic=True, runtimes=[Truncating()])
    assert ops_in(tmp_path) == ["Const", "FloorMod", "Placeholder"]
    (spec,) = Graph.load(tmp_path / "smallest_truncating/graph.pbtxt").inputs.values()
    assert spec.shape.as_list() == [None, None]


@pytest.mark.parametrize(("start", "op"), [(-7, "FloorDiv"), (3, "StatelessWhile")], ids=["first_round", "later_round"])
def test_a_loop_in_a_branch_is_opened_if_its_first_round_shows_the_fault(start, op, tmp_path):
    def loop(x):
        return -tf.while_loop(lambda n, _: n < 2, lambda n, y: (n + 1, y // 2 - 4), [0, x])[1]

    def function(x):
        return tf.cond(x[0] > 9, lambda: x, lambda: loop(x))

    assert f"one node ({op})" in saved(tmp_path, function, np.int32([start]), runtimes=[Truncating()])
    with pytest.raises(AssertionError, match="mismatch in truncating"):
        run_test_in(tmp_path)


def test_a_v1_conditional_around_the_node(tmp_path):
    with GraphBuilder() as b:
        x = b.placeholder(tf.int32, [2, 3])
        otherwise, then = tf.raw_ops.Switch(data=x, pred=tf.reduce_sum(x) > 0)
        graph = b.build(tf.raw_ops.Merge(inputs=[-otherwise, then // (then * then)]).output)
    assert "shrunk to one node (FloorDiv)" in saved(tmp_path, graph, np.int32(X), runtimes=[Truncating()])


def test_each_runtime_gets_its_own_test(tmp_path):
    runtimes = [Truncating("a b"), Narrowing(np.int8, "a-b"), "function"]
    saved(tmp_path, lambda x: x * 100 // 7, np.int32(X) * 30, runtimes=runtimes)
    assert sorted(path.name for path in tmp_path.glob("*.py")) == ["test_a_b.py", "test_a_b_2.py"]
    with pytest.raises(AssertionError, match="mismatch in a-b"):
        runpy.run_path(str(tmp_path / "test_a_b_2.py"))["test_the_runtime_agrees_with_a_session"]()


def test_inputs_that_an_npz_file_has_no_dtype_for(tmp_path):
    x = (X / 8).astype(tf.bfloat16.as_numpy_dtype)
    saved(tmp_path, lambda x: x * 3 + x, x, runtimes=[Fusing()])
    with pytest.raises(AssertionError, match="mismatch in fusing"):
        run_test_in(tmp_path)


@pytest.mark.slow
def test_the_file_runs_from_any_folder_and_names_stay_text(tmp_path):
    name, folder = "\"\"\"'\\\nraise SystemExit('é') # {x} \ud800", tmp_path / 'it\'s {a} "folder" é'
    saved(folder, lambda x: tf.math.floordiv(x, 2, name="class.1/a-b>c"), np.int32(X), runtimes=[Truncating(name)])
    (file,) = folder.glob("test_*.py")
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", str(file)],
        cwd=tmp_path.anchor,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert "1 failed" in done.stdout
    assert "output['class.1/a-b>c']: 1 of 6 values differ" in done.stdout
    text = file.read_text(encoding="utf-8")
    assert f"tensorflow {tf.__version__}" in text
    assert str(tmp_path) not in text


def test_a_runtime_that_cannot_be_made_again_is_asked_for(tmp_path):
    class Local(Truncating):
        pass

    assert "once you have put the runtime into it" in saved(tmp_path, lambda x: x // 2, np.int32(X), runtimes=[Local()])
    with pytest.raises(pytest.fail.Exception, match="Replace this call by the runtime truncating"):
        run_test_in(tmp_path)


class Whole(Truncating):
    can_be_bisected = False


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"runtimes": [Whole()]}, "cannot be given a part of the graph"),
        ({"runtimes": ["session", "function"], "reference": np.negative}, "function: not shrunk: the graph itself"),
        ({"runtimes": ["function"], "reference": np.negative}, "does not fail so against a session"),
    ],
)
def test_it_says_why_there_is_no_test(options, reason, tmp_path):
    assert reason in saved(tmp_path, lambda x: x // 2, np.int32(X), **options)
    assert not list(tmp_path.glob("*.py"))


def test_a_refusal_of_xla(tmp_path):
    notes = saved(
        tmp_path, lambda x: tf.math.bessel_i0(x) + tf.linalg.sqrtm(x @ tf.transpose(x))[0, 0], X, runtimes="xla"
    )
    assert "xla: shrunk to one node" in notes
    with pytest.raises(AssertionError, match="XLA has no kernel"):
        run_test_in(tmp_path)


@pytest.mark.slow
def test_openvino_computes_float64_in_float32(tmp_path):
    """A real fault. The converted file lies beside the graph, for those who have no tfops."""
    saved(tmp_path, lambda x: tf.sqrt(tf.abs(tf.transpose(x)))[1:], np.float64(X), runtimes="openvino")
    assert ops_in(tmp_path) == ["Placeholder", "Sqrt"]
    assert (tmp_path / "smallest_openvino/model.xml").exists()
    with pytest.raises(AssertionError, match="mismatch in openvino"):
        run_test_in(tmp_path)


@pytest.mark.slow
def test_a_file_that_litert_refuses(tmp_path):
    with pytest.raises(tfops.ConversionError) as caught:
        tfops.convert(lambda x: tf.linalg.sqrtm(x @ tf.transpose(x)) + 1, tmp_path / "m.tflite", X, locate=False)
    caught.value.report.save_failure(tmp_path / "saved")
    assert ops_in(tmp_path / "saved") == ["MatrixSquareRoot", "Placeholder"]
    with pytest.raises(AssertionError, match="no builtin op for MatrixSquareRoot"):
        run_test_in(tmp_path / "saved")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "quantize", "reason"), [("m.onnx", None, "made elsewhere"), ("m.tflite", "float16", "a quantised file")]
)
def test_a_file_that_cannot_be_cut(name, quantize, reason, tmp_path):
    weights = np.linspace(1, 2, 3 * 1024, dtype=np.float32).reshape(3, -1)
    tfops.convert(lambda x: x @ weights, tmp_path / name, X, quantize=quantize, check=False)
    notes = saved(tmp_path / "saved", lambda x: x @ -weights, X, runtimes=[tmp_path / name])
    assert reason in notes
    assert str(tmp_path) not in notes
