"""A format's refusal: complete, early, placed in the user's source, and with remedies that apply."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch import nn

import tfops
from graph_tests.shipping.standalone import run_alone
from tfops.frontend.capture.check.checking import Checker
from tfops.shipping.quantizing.quantizing import Quantizing
from tfops.validation.refusals import rehearsal

pytestmark = pytest.mark.slow

formats = pytest.mark.parametrize("suffix", [".tflite", ".onnx", ".xml"], ids=["litert", "onnx", "openvino"])
X = np.float32([[2, 1, 0], [1, 3, 1], [0, 1, 4]])


@torch.library.custom_op("refused::root", mutates_args=())
def root(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


root.register_fake(torch.empty_like)


def beta(x, name=None):
    """No converter has this op, nor the square root of a matrix. PyTorch has neither, so tfops does not add them."""
    return tf.math.betainc(x, x, x, name=name)


LOWERINGS = {"refused.root.default": tf.linalg.sqrtm, "aten.linalg_matrix_exp.default": beta}


class Root(nn.Module):
    def forward(self, x):
        return root(x)


class Odd(nn.Module):
    def __init__(self, width=3):
        super().__init__()
        self.up, self.down = nn.Linear(3, width), nn.Linear(width, 3)
        self.first, self.second = Root(), Root()

    def forward(self, x):
        x = self.down(self.up(x))
        return self.first(x) + self.second(x), torch.matrix_exp(x)


def refused(subject, path, *inputs, **options):
    with pytest.raises(tfops.ConversionError) as caught:
        tfops.convert(subject, path, *inputs, **options)
    assert not path.exists()
    return caught.value


def forbid(monkeypatch, owner, method):
    monkeypatch.setattr(owner, method, lambda *_: pytest.fail(f"the refusal waited for {owner.__name__}.{method}"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suffix", "quantize"), [(".tflite", None), (".onnx", None), (".xml", None), (".tflite", "dynamic")]
)
def test_a_large_module_is_refused_with_every_line_before_the_long_work(suffix, quantize, tmp_path, monkeypatch):
    forbid(monkeypatch, Checker, "check")
    forbid(monkeypatch, Checker, "check_module")
    if quantize:  # Its converter would get all the weights.
        forbid(monkeypatch, Quantizing, "first_file")
    error = refused(Odd(2**18), tmp_path / f"m{suffix}", torch.tensor(X), lowerings=LOWERINGS, quantize=quantize)
    assert sorted((one.op, one.torch_op, one.submodule or "") for one in error.refusals) == [
        ("Betainc", "aten.linalg_matrix_exp.default", ""),
        ("MatrixSquareRoot", "refused.root.default", "first"),
        ("MatrixSquareRoot", "refused.root.default", "second"),
    ]
    assert str(error).count("test_refusals.py:") == 3
    for part in ("return root(x)", "torch.matrix_exp(x)", "submodule 'second'", "'Odd/second/MatrixSquareRoot'"):
        assert part in str(error)
    assert "Remedy" not in str(error)
    (result,) = json.loads(error.report.to_json())["results"].values()
    assert [one["node"] for one in result["refusals"]] == [one.node for one in error.refusals]


def test_a_small_module_is_refused_before_its_capture_is_checked(tmp_path, monkeypatch):
    forbid(monkeypatch, Checker, "check")
    assert len(refused(Odd(), tmp_path / "m.xml", torch.tensor(X), lowerings=LOWERINGS, locate=False).refusals) == 3


@pytest.mark.parametrize("width", [3, 2**18])
def test_the_capture_is_checked_all_the_same(width, tmp_path):
    module = nn.Sequential(nn.Linear(3, width), nn.Linear(width, 3), nn.Tanh())
    error = refused(module, tmp_path / "m.xml", torch.tensor(X), lowerings={"aten.tanh.default": lambda x: 7 * x})
    assert "is the first op that differs from PyTorch" in str(error)


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("suffix", [".tflite", ".onnx"], ids=["litert", "onnx"])
def test_an_op_that_the_converter_folds_away_is_not_refused_early(suffix, tmp_path):
    """One root is of a large weight, and the other of a size that is fixed."""
    fours = tf.constant(np.tile(4 * np.eye(3, dtype=np.float32), (2**17, 1, 1)))

    def function(x):
        size = tf.cast(tf.shape(x, out_type=tf.int64)[0], tf.float32)
        return tf.reduce_max(tf.linalg.sqrtm(fours) * x, 0) + tf.linalg.sqrtm([[size]])

    assert not rehearsal.is_quick(tfops.graph.Graph.from_function(function, X).frozen)
    tfops.convert(function, tmp_path / f"m{suffix}", X, check=False)
    expected = 2 * np.eye(3) * (X + 1) + 3**0.5
    np.testing.assert_allclose(run_alone(tmp_path / f"m{suffix}", x=X + 1)["output"], expected, rtol=1e-6)


def test_onnx_is_refused_without_the_check_too(tmp_path):
    error = refused(lambda x: beta(x, name="beta"), tmp_path / "m.onnx", X, check=False, locate=False)
    assert [(one.node, one.op) for one in error.refusals] == [("beta", "Betainc")]


@pytest.mark.slow(sample=1)
@formats
def test_a_stored_graph_has_its_nodes_listed_in_calls_and_loops_too(suffix, tmp_path):
    def function(x, count):
        looped = tf.while_loop(lambda n, _: n < count, lambda n, y: (n + 1, tf.linalg.sqrtm(y, name="inner")), [0, x])
        return tf.function(lambda y: beta(y, name="beta"))(looped[1])

    tfops.export(function, tmp_path / "stored", X, np.int32(1))
    error = refused(tmp_path / "stored", tmp_path / f"m{suffix}", X, np.int32(1))
    assert sorted((one.op, one.node.rpartition("/")[2]) for one in error.refusals) == [
        ("Betainc", "beta"),
        ("MatrixSquareRoot", "inner"),
    ]


def test_what_a_later_step_of_the_converter_would_refuse_is_listed_too(tmp_path):
    layers = [keras.layers.LSTM(2, name="memory"), keras.layers.Lambda(beta, name="odd")]
    first, second = refused(keras.Sequential([keras.Input([4, 3]), *layers]), tmp_path / "m.tflite").refusals
    assert ("memory" in first.node, "fixed sizes" in first.remedy) == (True, True)
    assert ("odd" in second.node, second.remedy) == (True, None)


def test_all_nodes_that_onnx_runtime_has_no_kernel_for_are_listed(tmp_path):
    def function(x):
        return tf.math.tan(tf.math.tan(x, name="a"), name="b"), tf.math.tan(tf.cast(x, tf.float32), name="fine")

    error = refused(function, tmp_path / "m.onnx", np.float64(X))
    assert [(one.node, one.remedy) for one in error.refusals] == [
        (node, "compute it in float32 instead of float64") for node in "ab"
    ]


def test_a_remedy_is_given_only_where_it_applies(tmp_path):
    def function(x, z):
        wide = tf.cast(x, tf.float64)
        return tf.sigmoid(wide, name="a"), beta(wide, name="b"), tf.math.real(z[:, :-1]), x[..., None]

    specs = tf.TensorSpec([None, None]), tf.TensorSpec([None, None], tf.complex128)
    remedies = {one.node: one.remedy for one in refused(function, tmp_path / "m.tflite", *specs).refusals}
    assert remedies == {
        "a": "compute it in float32 instead of float64",
        "b": None,
        "strided_slice": None,
        "strided_slice_1": "for x[..., None], use tf.expand_dims",
    }


def test_an_opset_is_suggested_only_if_it_has_the_op(tmp_path):
    def function(x):
        return tf.bitwise.bitwise_and(x, 3, name="a"), beta(tf.cast(x, tf.float32), name="b")

    error = refused(function, tmp_path / "m.onnx", np.int32(X), opset=15)
    assert {one.node: one.remedy for one in error.refusals} == {"a": "pass opset=18 (--opset 18)", "b": None}


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("name", ["m.tflite", "m.pb", "m"])
def test_no_file_holds_the_path_of_the_source(name, tmp_path):
    lowerings = {"refused.root.default": lambda x: x + 1}
    tfops.convert(Root(), tmp_path / name, torch.tensor(X), lowerings=lowerings, check=False)
    contents = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert contents
    assert not any(b"test_refusals" in content for content in contents)
