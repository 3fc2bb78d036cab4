"""Several signatures in one file: converted, proved, and checked afterwards."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from ai_edge_litert.interpreter import Interpreter
from torch import nn

import tfops
from graph_tests.devices.alone import run_on
from tfops import Signature
from tfops.cli import main
from tfops.frontend.capture.tensors import SharedWeights

SPEC = tf.TensorSpec([2])


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def alone(path):
    """Runs a signature with the file's own runtime, and returns its one output."""
    if path.endswith(".tflite"):
        interpreter = Interpreter(path)
        return lambda key, **x: next(iter(interpreter.get_signature_runner(key)(**x).values()))
    root = tf.saved_model.load(path)
    return lambda key, **x: next(iter(root.signatures[key](**tf.nest.map_structure(tf.constant, x)).values())).numpy()


def body_and_whole():
    body = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256))
    return body, nn.Sequential(body, nn.Linear(256, 4))


def decibels(found, right):
    return 10 * np.log10(right.var(0).mean() / np.mean((found - right) ** 2))


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def add(self, x):
        self.total += x
        return x * 2

    def read(self, x):
        return self.total * x


def counter_in(library):
    if library == "torch":
        module = Counter()
        return {"add": Signature(module.add, torch.ones(2)), "read": Signature(module.read, torch.ones(2))}
    total = tf.Variable([0.0, 0.0])
    return {"add": Signature(lambda x: total.assign_add(x), SPEC), "read": Signature(lambda x: total * x, SPEC)}


@pytest.mark.parametrize("path", ["m.tflite", "m"])
def test_shared_weights_are_stored_once_and_each_signature_has_a_row(path):
    (body, whole), x = body_and_whole(), torch.randn(5, 256)
    signatures = {"embed": Signature(body, x[:2], dynamic=True), "classify": Signature(whole, x[:2], dynamic=[x[:3]])}
    report = tfops.convert(signatures, path)
    assert {name: result.status for name, result in report.results.items()} == {
        f"{path}[embed]": "match",
        f"{path}[classify]": "match",
    }
    assert json.loads(report.to_json())["signatures"] == ["embed", "classify"]
    assert "not run" not in str(report)
    assert report.file_size < 1.1 * sum(weight.nbytes for weight in whole.parameters())
    run, x = alone(path), torch.randn(7, 256)
    for key, module in {"embed": body, "classify": whole}.items():
        np.testing.assert_allclose(run(key, input=x.numpy()), module(x).detach(), atol=1e-5)


@pytest.mark.parametrize("path", ["m.tflite", "m"])
@pytest.mark.parametrize("library", ["torch", "tensorflow"])
def test_state_is_shared_and_proved_by_calls_in_turn(library, path):
    signatures = counter_in(library)
    report = tfops.convert(signatures, path)
    assert report.results[f"{path}[calls in turn]"].status == "match"
    run, ones = alone(path), np.ones(2, np.float32)
    run("add", x=np.float32([1, 2]))
    run("add", x=np.float32([10, 20]))
    assert run("read", x=ones).tolist() == [11, 22]
    original = signatures["read"].subject
    assert np.asarray(original(torch.ones(2) if library == "torch" else ones)).tolist() == [0, 0]


def test_a_file_whose_signatures_do_not_share_their_state_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(SharedWeights, "lend", lambda *_: None)
    with pytest.raises(tfops.ConversionError, match="read is wrong after calls of the other signatures"):
        tfops.convert(counter_in("torch"), "m.tflite")
    assert not list(tmp_path.iterdir())


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory, self.gain, self.table = torch.zeros(2), 1.0, None

    def remember(self, x):
        self.memory = x * 2
        return x + 1

    def turn_up(self, x):
        self.gain = 2.0
        return x + 1

    def recall(self, x):
        if self.table is None:
            self.table = torch.arange(2.0)
        return (x + self.table + self.memory) * self.gain


@pytest.mark.parametrize("write", [tfops.export, tfops.convert])
@pytest.mark.parametrize(("method", "name"), [("remember", "memory"), ("turn_up", "gain")])
def test_state_outside_the_buffers_is_refused(write, method, name):
    module, x = Remembering(), torch.zeros(2)  # With zeros the example itself does not show the memory.
    with pytest.raises(tfops.ConversionError, match=f"'recall': it depends on .*{name}, which another signature"):
        write({"recall": Signature(module.recall, x), "write": Signature(getattr(module, method), x)}, "m")
    assert (module.gain, module.table) == (1, None)


def test_a_cache_that_two_signatures_fill_alike_is_no_state():
    module, x = Remembering(), torch.ones(2)
    tfops.export({"a": Signature(module.recall, x), "b": Signature(lambda x: -module.recall(x), x)}, "m")
    assert alone("m")("b", x=np.float32([5, 5])).tolist() == [-5, -6]


def test_a_signature_that_the_converter_refuses_is_named():
    signatures = {"good": Signature(tf.abs, SPEC), "bad": Signature(tf.strings.lower, tf.TensorSpec([2], tf.string))}
    with pytest.raises(tfops.ConversionError, match=r"m.tflite\[bad\] +unsupported") as raised:
        tfops.convert(signatures, "m.tflite")
    assert raised.value.refusals[0].op == "StringLower"


@pytest.mark.parametrize(
    ("path", "target"), [*((f"m.{x}", "cpu") for x in ("onnx", "xml", "keras", "pb")), ("m.tflite", "micro")]
)
def test_a_format_for_one_signature_says_which_hold_several(path, target):
    with pytest.raises(ValueError, match=r"holds one signature.*a SavedModel or a \.tflite file holds several"):
        tfops.convert(counter_in("tensorflow"), path, target=target)


@pytest.mark.parametrize(
    ("quantize", "share"),
    [("dynamic", 0.3), ("int8", 0.32), pytest.param("float16", 0.55, marks=pytest.mark.slow)],
)
def test_quantised_signatures_share_their_weights(quantize, share):
    body, whole = body_and_whole()
    examples = list(torch.randn(40, 1, 256))
    modules = {"embed": body, "classify": whole}
    signatures = {key: Signature(one, examples[0], dynamic=True, calibration=examples) for key, one in modules.items()}
    report = tfops.convert(signatures, "m.tflite", quantize=quantize)
    assert report.file_size < share * sum(weight.nbytes for weight in whole.parameters())
    run, x = alone("m.tflite"), torch.randn(50, 256)
    for key, module in modules.items():
        assert report.results[f"m.tflite[{key}]"].quantization == quantize
        assert decibels(run(key, input=x.numpy()), module(x).detach().numpy()) > 15


def test_the_search_serves_the_signature_that_falls_short():
    body, whole = body_and_whole()
    x = torch.randn(16, 256)
    signatures = {"embed": Signature(body, x), "classify": Signature(whole, x)}

    def metric(run):
        return float(decibels(run["classify"](x.numpy()), whole(x).detach().numpy() + 1e-4))

    report = tfops.convert(signatures, "m.tflite", quantize="int4", metric=metric, max_drop=30, keep_float="0.0")
    assert report.quantization.score >= report.quantization.original_score - 30
    assert [layer.name for layer in report.quantization.layers if layer.is_kept] == ["0.0"]
    assert any(layer.is_raised for layer in report.quantization.layers)


def test_integer_activations_need_calibration_for_each_signature():
    body, whole = body_and_whole()
    x = torch.randn(8, 256)
    signatures = {"embed": Signature(body, x, calibration=[x]), "classify": Signature(whole, x)}
    with pytest.raises(ValueError, match="in the signature 'classify': \"int8\" needs calibration"):
        tfops.convert(signatures, "m.tflite", quantize="int8")


@pytest.mark.slow
@pytest.mark.parametrize(("target", "quantize"), [("gpu", None), ("gpu", "float16"), ("web", None)])
def test_signatures_on_a_device(target, quantize, tmp_path):
    (body, whole), x = body_and_whole(), torch.randn(8, 256)
    signatures = {"embed": Signature(body, x), "classify": Signature(whole, x)}
    report = tfops.convert(signatures, "m.tflite", target=target, quantize=quantize)
    assert list(report.devices) == ["m.tflite[embed]", "m.tflite[classify]"]
    assert report.file_size < (0.6 if quantize else 1.1) * sum(weight.nbytes for weight in whole.parameters())
    x = torch.randn(8, 256)
    (found,) = run_on(target, tmp_path / "m.tflite", {"input": x.numpy()})  # An app's default is the first.
    first = body if found["output"].shape[1] == 256 else whole
    assert decibels(found["output"], first(x).detach().numpy()) > 30


def test_a_keras_model_beside_a_function_of_it():
    model = keras.Sequential([keras.Input([128]), keras.layers.Dense(128)])
    labels = Signature(lambda x: tf.argmax(model(x), 1), tf.TensorSpec([None, 128]))
    report = tfops.convert({"scores": Signature(model), "labels": labels}, "m.tflite")
    assert report.file_size < 1.1 * 4 * model.count_params()
    x = np.random.default_rng(0).normal(size=(3, 128)).astype(np.float32)
    assert alone("m.tflite")("labels", x=x).tolist() == (x @ model.get_weights()[0]).argmax(1).tolist()


class TestStoredSignatures:
    @pytest.fixture(autouse=True)
    def stored(self, in_a_folder_of_its_own):
        tfops.export({"serving_default": Signature(tf.sin, SPEC), "other": Signature(tf.cos, SPEC)}, "default")
        tfops.export(counter_in("tensorflow"), "counter")

    def test_all_are_checked_on_request_or_if_none_is_the_default(self):
        assert tfops.validate("default", runtimes=["session", "xla"]).unchecked_signatures == ["other"]
        report = tfops.validate("default", signature="all", runtimes=["session", "xla"])
        assert (report.ok, report.unchecked_signatures) == (True, [])
        assert list(report.results) == ["session", "xla", "session[other]", "xla[other]"]
        assert tfops.validate("counter", runtimes=["session", "savedmodel"]).signatures == ["add", "read"]
        assert tfops.validate("counter", signature="add", runtimes=["session", "xla"]).unchecked_signatures == ["read"]

    def test_a_fault_in_any_signature_of_a_file_is_found(self, capfd, tmp_path):
        tfops.convert({"serving_default": Signature(tf.sin, SPEC), "other": Signature(tf.tanh, SPEC)}, "wrong.tflite")
        assert main(["check", "default", "--runtime=wrong.tflite"]) == 0
        assert main(["check", "default", "--runtime=wrong.tflite", "--signature=all", "--save-failure=failure"]) == 1
        assert "FAILED: mismatch in wrong.tflite[other]" in capfd.readouterr().out
        assert (tmp_path / "failure/inputs.npz").exists()

    def test_a_signature_that_a_file_lacks_is_an_error(self):
        tfops.convert(tf.sin, "one.tflite", SPEC)
        report = tfops.validate("default", signature="all", runtimes=["one.tflite"])
        assert "no signature 'other'" in report.results["one.tflite[other]"].reason

    def test_every_signature_that_ships_is_proved(self, capfd):
        assert list(tfops.convert("default", "both.tflite").results) == ["both.tflite", "both.tflite[other]"]
        report = tfops.convert("default", "one.tflite", signature="other")
        assert list(Interpreter("one.tflite").get_signature_list()) == ["other"]
        assert "leaves out the signatures ['serving_default']" in str(report)
        assert main(["convert", "counter", "counter.tflite"]) == 0
        assert "counter.tflite[calls in turn]  match" in capfd.readouterr().out
        assert main(["convert", "counter", "counter.onnx"]) == 2
        assert "choose one" in capfd.readouterr().err

    def test_a_dict_is_validated_too(self):
        report = tfops.validate(counter_in("tensorflow"), runtimes=["session", "function"])
        assert str(report).endswith("OK: 2 signatures match session")
