"""A target replaces lowerings and runs passes, and no other target pays for that."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
import torch
from torch import nn

import tfops
from graph_tests.shipping.standalone import run_alone
from savedmodels.adversarial import recipe as adversarial
from tfops.core import primitives
from tfops.core.target import TENSORFLOW, XLA, current_target, replaceable, targeting
from tfops.frontend.execute.axis_order import elementwise
from tfops.frontend.execute.promotion import Operand
from tfops.frontend.execute.registry import lowering
from tfops.graph import Graph
from tfops.targets.inference import inference_target
from tfops.targets.litert.target import LITERT
from tfops.targets.onnx.target import ONNX
from tfops.targets.openvino.target import OPENVINO

X, UNSEEN = (torch.randn(rows, 3, generator=torch.Generator().manual_seed(rows)) for rows in (4, 7))


def ops_for(target, function, *inputs):
    with targeting(target):
        return Graph.from_function(function, *inputs).op_types


def convert(function, path, **options):
    return tfops.convert(function, path, X, dynamic=True, **options)


@pytest.fixture
def spare_lowerings():
    before = dict(ONNX.lowerings)
    yield
    ONNX.lowerings.clear()
    ONNX.lowerings.update(before)


def test_a_replacement_serves_its_targets_alone():
    which = replaceable(lambda: "default")
    which.on(LITERT, XLA)(lambda: "replaced")
    seen = []
    tf.function(lambda: seen.append(which()), jit_compile=True).get_concrete_function()
    for target in (LITERT, ONNX):
        with targeting(target):
            seen.append(which())
    assert [*seen, which()] == ["replaced", "replaced", "default", "default"]
    with pytest.raises(ValueError, match="is replaced already for litert"):
        which.on(LITERT)(lambda: "again")


def test_one_converter_does_not_pay_for_the_workaround_of_another():
    def broadcast(x):
        return tfops.expand(x, 2, 3)

    x = np.float16([1, 2, 3])
    has_node = {one.name: "BroadcastTo" in ops_for(one, broadcast, x) for one in (LITERT, ONNX, OPENVINO)}
    assert has_node == {"litert": False, "onnx": True, "openvino": True}


def test_a_stored_graph_still_suits_the_stock_litert_converter(tmp_path):
    tfops.from_torch(lambda x: x.abs().split([1, 2])[1], torch.tensor([1, 2, 3])).export(str(tmp_path / "m"))
    (tmp_path / "m.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "m")).convert())
    from ai_edge_litert.interpreter import Interpreter

    (output,) = Interpreter(str(tmp_path / "m.tflite")).get_signature_runner()(x=np.int64([5, -6, 7])).values()
    assert output.tolist() == [6, 7]


def test_a_target_limits_the_rank():
    model = tfops.from_torch(lambda x: x[:, :, 1:], torch.ones(2, 3, 4, 5))
    with targeting(replace(inference_target("flat"), max_rank=3)):
        concrete = tf.function(model).get_concrete_function(tf.TensorSpec([2, 3, 4, 5]))
    assert [op.inputs[0].shape.rank for op in concrete.graph.get_operations() if "Slice" in op.type] == [3]
    x = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)
    np.testing.assert_array_equal(concrete(tf.constant(x)), x[:, :, 1:])


def test_a_target_runs_its_passes_in_turn():
    def renaming(old, new):
        return lambda block: replace(
            block, nodes=tuple(replace(node, op=new) if node.op == old else node for node in block.nodes)
        )

    passes = renaming("aten.sin.default", "aten.cos.default"), renaming("aten.cos.default", "aten.tanh.default")
    model = tfops.from_torch(torch.sin, X)
    assert {"Sin", "Cos", "Tanh"} & ops_for(inference_target("odd", *passes), model) == {"Tanh"}
    np.testing.assert_allclose(model(X), X.sin(), rtol=1e-6)


class ForGradients(nn.Module):
    def __init__(self):
        super().__init__()
        self.critic, self.table = adversarial.module(), nn.Embedding(5, 2, padding_idx=0)

    def forward(self, x, tokens):
        score = torch.maximum(self.critic(x), self.table(tokens))
        return score.norm(dim=1) + score.std(1).detach()


@pytest.mark.parametrize("target", [LITERT, ONNX, OPENVINO], ids=lambda target: target.name)
def test_a_graph_for_inference_has_no_node_that_only_serves_gradients(target):
    module, tokens = ForGradients().eval(), torch.tensor([0, 1, 4, 0])
    model = tfops.from_torch(module, X, tokens, training=False)
    assert {"StopGradient", "IdentityN", "Equal"} <= ops_for(TENSORFLOW, model)
    with targeting(target):
        graph = Graph.from_function(model)
    assert not {"StopGradient", "IdentityN", "Equal"} & graph.op_types
    np.testing.assert_allclose(tfops.run(graph, -X.numpy(), tokens.numpy()), module(-X, tokens).detach(), rtol=1e-5)


@pytest.mark.parametrize("name", ["m.pb", "m", "m.tflite", pytest.param("m.onnx", marks=pytest.mark.slow)])
def test_a_module_is_traced_once(name, tmp_path):
    targets = []

    def sine(x):
        targets.append(current_target().name)
        return tf.sin(x)

    convert(torch.sin, tmp_path / name, lowerings={"aten.sin.default": sine})
    assert targets == [{"m.tflite": "litert", "m.onnx": "onnx"}.get(name, "tensorflow")]


def test_a_function_without_our_ops_is_traced_once(tmp_path):
    calls = []

    def sine(x):
        calls.append(x)
        return tf.sin(x)

    tfops.convert(sine, tmp_path / "m.tflite", tf.TensorSpec([None, 3]))
    assert len(calls) == 1
    np.testing.assert_allclose(run_alone(tmp_path / "m.tflite", x=UNSEEN)["output"], UNSEEN.sin(), atol=1e-6)


def test_converting_leaves_no_inference_trace_in_the_function_of_a_user(tmp_path):
    model = tfops.from_torch(lambda x: x * x.detach(), X)
    function = tf.function(lambda x: model(x), input_signature=[tf.TensorSpec([4, 3])])
    tfops.convert(function, tmp_path / "m.tflite")
    x = tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    np.testing.assert_allclose(tape.gradient(y, x), X)


def test_a_function_inside_a_lowering_is_traced_for_any_caller(tmp_path):
    pool = tf.function(lambda x: tfops.max_pool2d(x, 2))
    lowerings = {"aten.max_pool2d.default": lambda x, window, stride: pool(x)}
    tfops.convert(nn.MaxPool2d(2), tmp_path / "m.tflite", X[:2, :2].reshape(1, 1, 2, 2), lowerings=lowerings)
    assert np.isnan(pool(tf.constant([[[[np.nan, 1], [2, 3]]]]))).all()


@pytest.mark.slow
@pytest.mark.parametrize("op", ["tanh", "mish"], ids=["replaced", "kept whole"])
def test_a_lowering_for_one_target_reaches_that_file_alone(op, spare_lowerings, tmp_path):
    import onnx

    @lowering(f"aten.{op}.default", order=elementwise, targets=[ONNX])
    def by_sigmoid(x: Operand) -> tf.Tensor:
        inner = x if op == "tanh" else tf.math.log(1 + tf.exp(x))
        tanh = 2 * tf.sigmoid(2 * tf.abs(inner)) - 1
        return tf.sign(x) * tanh if op == "tanh" else x * tanh

    function = getattr(nn.functional, op)
    convert(lambda x: function(x + 4), tmp_path / "m.onnx")
    assert "Tanh" not in {node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node}
    np.testing.assert_allclose(run_alone(tmp_path / "m.onnx", x=UNSEEN)["output"], function(UNSEEN + 4), rtol=1e-5)
    assert "Tanh" in ops_for(LITERT, tfops.from_torch(function, X))


@pytest.mark.parametrize(("name", "hint"), [("aten.atann.default", "op$"), ("aten.add.default_", "are Tensor, Scalar")])
def test_a_misspelt_name_of_a_lowering_is_refused(name, hint, spare_lowerings, tmp_path):
    lowering(name, targets=[ONNX])(lambda x: x)
    with pytest.raises(ValueError, match=f"{name}, but PyTorch has no such .*{hint}"):
        convert(torch.sin, tmp_path / "m.onnx")


@pytest.mark.slow
def test_a_wrong_lowering_of_a_target_is_refused_and_named(spare_lowerings, tmp_path):
    lowering("aten.tanh.default", targets=[ONNX])(lambda x: tf.sigmoid(x))
    module = nn.Sequential(nn.Linear(3, 3), nn.Tanh())
    with pytest.raises(tfops.ConversionError, match="mismatch"):
        convert(tfops.from_torch(module, X, dynamic=True), tmp_path / "m.onnx")
    with pytest.raises(tfops.ConversionError, match="mismatch") as caught:
        convert(module, tmp_path / "m.onnx")
    assert caught.value.report.first_wrong_submodule == "1"
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_search_for_a_node_looks_at_the_graph_that_the_target_was_given(monkeypatch):
    def with_betainc(x, sizes):
        return tf.broadcast_to(tf.math.betainc(1.0, 1.0, x), sizes)

    monkeypatch.setitem(primitives.broadcast._replacements, LITERT, with_betainc)
    report = tfops.validate(lambda x: tfops.expand(x, 2, 4, 3), X.numpy(), runtimes=["litert"])
    assert (report.results["litert"].status, report.results["litert"].op) == ("unsupported", "Betainc")


class NamedLikeAnOp(nn.Module):
    """The nodes of `tfops.pad`, which the module calls itself, have a name scope that is a submodule's too."""

    def __init__(self):
        super().__init__()
        self.inner = nn.ModuleDict({"pad": nn.Tanh()})
        self.pad = nn.Linear(3, 3)

    def forward(self, x):
        return self.inner["pad"](self.pad(nn.functional.pad(x, (0, 0, 1, 1))))


class Refusing:
    name = "refusing"

    def __init__(self, op):
        self.op = op

    def load(self, graph):
        raise tfops.runtimes.UnsupportedError(f"no {self.op}")


@pytest.mark.parametrize(("op", "submodule"), [("PadV2", None), ("MatMul", "pad"), ("Tanh", "inner.pad")])
def test_a_node_knows_its_submodule(op, submodule):
    model = tfops.from_torch(NamedLikeAnOp(), X)
    result = tfops.validate(model, runtimes=[Refusing(op)]).results["refusing"]
    assert (result.op, result.submodule) == (op, submodule)


def test_a_node_in_a_loop_knows_its_submodule():
    module = nn.ModuleDict({"memory": nn.GRU(3, 2)})
    model = tfops.from_torch(lambda x: module["memory"](x)[0], X)
    assert tfops.validate(model, runtimes=[Refusing("Tanh")]).results["refusing"].submodule == "module.memory"


def test_a_failed_write_is_reported_without_running_anything(tmp_path):
    calls = []
    with pytest.raises(tfops.ConversionError) as caught:
        tfops.convert(lambda x: tf.math.betainc(x, x, x), tmp_path / "m.tflite", X.numpy(), reference=calls.append)
    (result,) = caught.value.report.results.values()
    assert (result.status, result.op, calls, list(tmp_path.iterdir())) == ("unsupported", "Betainc", [], [])
