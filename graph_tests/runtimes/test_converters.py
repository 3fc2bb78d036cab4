"""LiteRT, ONNX Runtime and OpenVINO as runtimes."""

import importlib.metadata
from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfops
from tfops.graph import Graph, GraphBuilder
from tfops.runtimes import UnsupportedError
from tfops.testing import assert_valid
from tfops.validation import catalogue

pytestmark = pytest.mark.slow

X = np.arange(6, dtype=np.float32).reshape(2, 3)
converters = pytest.mark.parametrize("runtime", ["litert", "onnx", "openvino"])


@converters
def test_twelve_outputs_and_none_come_back_in_order(runtime, tmp_path):
    def function(x, skipped):
        return [x + n for n in range(1, 7)], None, *(x + n for n in range(7, 13))

    assert_valid(function, X, None, reference=function, runtimes=[runtime])
    tfops.export(function, tmp_path, X, None)
    assert_valid(tmp_path, X, None, reference=function, runtimes=[runtime])


@converters
def test_twelve_inputs_keep_their_places(runtime):
    assert_valid(
        lambda *xs: tf.stack(xs), *[tf.TensorSpec([2])] * 12, reference=lambda *xs: np.stack(xs), runtimes=[runtime]
    )


@converters
def test_one_artifact_takes_two_sizes(runtime):
    model = keras.Sequential([keras.Input([None, 3]), keras.layers.Dense(1, kernel_initializer="ones")])
    other = tf.TensorSpec([4, 5, 3])
    assert_valid(model, X[None], reference=lambda x: x.sum(-1, keepdims=True), dynamic=[other], runtimes=[runtime])


@converters
def test_unused_repeated_scalar_and_empty_values(runtime):
    def function(x, unused, scale):
        return {"same": x, "again:1": x, "empty": x[:0], "scalar": scale * 2}

    assert_valid(function, X, X, np.float32(3), reference=function, runtimes=[runtime])


@converters
def test_a_graph_with_an_unknown_rank_and_a_v1_variable(runtime):
    with GraphBuilder() as b:
        graph = b.build(b.placeholder(tf.float32) * tf.compat.v1.Variable(2.0, use_resource=False))
    assert_valid(graph, X, expected=2 * X, runtimes=[runtime])


@converters
def test_a_v1_conditional_takes_both_branches(runtime):
    with GraphBuilder() as b:
        x = b.placeholder(tf.float32, [2, 3])
        otherwise, then = tf.raw_ops.Switch(data=x, pred=tf.reduce_sum(x) > 0)
        graph = b.build(tf.raw_ops.Merge(inputs=[-otherwise, then * 2]).output)
    assert_valid(graph, X, expected=X * 2, runtimes=[runtime])
    assert_valid(graph, -X, expected=X, runtimes=[runtime])


@converters
def test_strings(runtime):
    words = np.array(["é", "b"])
    assert_valid(lambda x: tf.gather(x, [1, 0]), words, expected=words[::-1], runtimes=[runtime])


@pytest.mark.parametrize("runtime", ["litert", "onnx"])
def test_scalar_strings(runtime):
    run = catalogue.resolve(runtime, 120).load(Graph.from_function(lambda s: s[None], tf.TensorSpec([], tf.string)))
    for text in ["héllo".encode(), b"", b"a"]:
        assert run({"s": np.array(text, object)})["output"].tolist() == [text]


def test_a_crash_on_freeing_a_model_is_not_blamed_on_the_next():
    """OpenVINO frees a reshaped string twice."""
    assert tfops.run(lambda s: s[None], np.array("a"), runtime="openvino").tolist() == [b"a"]
    assert_valid(tf.negative, X, expected=-X, runtimes=["openvino"], locate=False)


@pytest.mark.parametrize("value", [1.5, [[1.5, -300.0]]])
def test_openvino_takes_and_gives_bfloat16(value):
    x = np.array(value, tf.bfloat16.as_numpy_dtype)
    assert_valid(tf.negative, x, expected=-x, runtimes=["openvino"])


@pytest.mark.parametrize(
    ("runtime", "value", "reason"),
    [
        ("onnx", np.array([b"\xff"], object), "valid UTF-8"),
        ("onnx", np.array([1], tf.bfloat16.as_numpy_dtype), "bfloat16"),
        ("openvino", np.array([b"a\0"], object), "zero byte"),
    ],
)
def test_a_value_that_cannot_be_fed_is_a_refusal(runtime, value, reason):
    with pytest.raises(UnsupportedError, match=reason):
        tfops.run(lambda x: tf.gather(x, [0, 0]), value, runtime=runtime)


@pytest.mark.parametrize("runtime", ["session", "litert", "onnx", "openvino"])
def test_a_file_that_the_v1_loader_fails_on_is_refused(runtime):
    graph = replace(Graph.from_function(tf.negative, X), v1_loader_failure="use model.export")
    with pytest.raises(UnsupportedError, match=r"^use model\.export$"):
        catalogue.resolve(runtime, 120).load(graph)


@converters
def test_the_packages_are_distributions(runtime):
    assert all(map(importlib.metadata.version, catalogue.resolve(runtime, 1).packages or ["none given"]))


@converters
def test_an_unsupported_op_is_named(runtime):
    report = tfops.validate(lambda x: tf.math.betainc(x + 1, 1.0, 0.5, name="odd") * 2, X, runtimes=[runtime])
    result = report.results[runtime]
    assert (result.status, result.node, result.op) == ("unsupported", "odd", "Betainc")
    assert len(result.reason) < 80
    assert not report.ok


def test_litert_names_the_dtype_that_its_builtins_lack():
    result = tfops.validate(tf.sigmoid, np.float64(X), runtimes=["litert"]).results["litert"]
    assert result.reason == "no builtin op for Sigmoid on float64. Remedy: compute it in float32 instead of float64"


def test_openvino_keeps_a_constant_output():
    report = tfops.validate(lambda x: (x + 1, tf.constant(3)), X, runtimes=["openvino"])
    assert report.results["openvino"].status == "match"


def test_a_missing_converter_gives_its_install_command(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    report = assert_valid(tf.identity, X, runtimes="all")
    assert report.results["onnx"].status == "unavailable"
    assert "pip install 'tfops-graph[onnx]'" in str(report)
    assert not tfops.validate(tf.identity, X, runtimes=["function", "onnx"]).ok
