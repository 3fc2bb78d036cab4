"""`convert` from a module, an exported program or a .pt2 file, in Python and on the command line."""

import dataclasses
import json

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch import nn

import tfops
from graph_tests.shipping.standalone import decibels, run_alone
from tfops.cli import main


@dataclasses.dataclass
class Output:
    logits: torch.Tensor
    nothing: None = None


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.GELU(), nn.Dropout())
        self.head = nn.Linear(8, 4)

    def forward(self, image, scale=1.0):
        return Output(self.head(self.body(image).mean((2, 3))) * scale)


def images(*sizes):
    return torch.randn(sizes[0], 3, *sizes[1:], generator=torch.Generator().manual_seed(sum(sizes)))


@pytest.mark.parametrize("name", ["m.tflite", "m.onnx", "m.xml", "m.pb", "m", "m.keras"])
def test_a_module_in_training_mode_ships_as_in_eval_mode_and_is_left_alone(name, tmp_path):
    module, path = Classifier(), tmp_path / name
    further = [((images(2, 9, 12),), {"scale": 2.0})]
    report = tfops.convert(module, path, images(1, 8, 8), kwargs={"scale": 2.0}, dynamic=further)
    assert report.reference == "the reference"
    assert all(submodule.training for submodule in module.modules())
    assert not module._forward_hooks

    x = images(3, 5, 7)
    outputs = keras.models.load_model(path)(x) if name == "m.keras" else run_alone(path, image=x)
    np.testing.assert_allclose(outputs["logits"], module.eval()(x, 2.0).logits.detach(), atol=1e-5)


def test_a_module_goes_to_int8_from_its_calibration_examples_alone(tmp_path):
    module, calibration = Classifier(), list(images(32, 8, 8).split(1))
    report = tfops.convert(module, tmp_path / "m.tflite", quantize="int8", calibration=calibration)
    assert report.results[str(tmp_path / "m.tflite")].snr[0].decibels > 20
    unseen = images(31, 8, 8)
    found = [run_alone(tmp_path / "m.tflite", image=image[None])["logits"][0] for image in unseen]
    assert decibels(found, module.eval()(unseen).logits.detach()) > 20


@pytest.mark.slow
def test_a_function_of_tensors_with_a_lowering_of_ones_own(tmp_path):
    lowerings = {"aten.special_bessel_j0.default": tf.math.special.bessel_j0}
    tfops.convert(lambda x: torch.special.bessel_j0(x), tmp_path / "m.keras", torch.ones(2), lowerings=lowerings)
    x = torch.tensor([-0.5, 7])
    found = keras.models.load_model(tmp_path / "m.keras", custom_objects=lowerings)(x.numpy())
    np.testing.assert_allclose(found, torch.special.bessel_j0(x), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["m.tflite", "m.onnx", "m.xml"])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_recurrent_layer_ships_with_an_unknown_length(kind, name, tmp_path):
    torch.manual_seed(0)
    module = kind(3, 4, 2, batch_first=True, bidirectional=True)
    tfops.convert(module, tmp_path / name, torch.randn(2, 5, 3), dynamic=[torch.randn(3, 7, 3)])
    for x in (torch.randn(1, 1, 3), torch.randn(4, 19, 3)):
        np.testing.assert_allclose(run_alone(tmp_path / name, input=x)["output_0"], module(x)[0].detach(), atol=1e-5)


@pytest.mark.slow
def test_a_pt2_file_needs_permission_and_keeps_its_unknown_batch(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = nn.Sequential(nn.Linear(3, 2), nn.Tanh())
    program = torch.export.export(module, (torch.randn(4, 3),), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    torch.export.save(program, "m.pt2")
    assert main(["convert", "m.pt2", "m.onnx"]) == 2
    assert "pickle" in capsys.readouterr().err

    x = torch.randn(7, 3)
    np.savez("in.npz", input=x)
    assert main(["convert", "m.pt2", "m.onnx", "--allow-unsafe"]) == 0
    assert main(["convert", "m.pt2", "m.onnx", "--allow-unsafe", "--inputs", "in.npz", "--overwrite"]) == 0
    assert "given: input [7, 3]" in capsys.readouterr().out
    np.testing.assert_allclose(run_alone(tmp_path / "m.onnx", input=x[:5])["output"], module(x[:5]).detach(), atol=1e-6)

    (tmp_path / "m.pt2").write_bytes((tmp_path / "m.pt2").read_bytes()[:999])
    with pytest.raises(ValueError, match="is truncated"):
        tfops.convert("m.pt2", "n.onnx", allow_unsafe=True)


@pytest.mark.slow
def test_the_command_converts_and_checks_with_the_exit_codes_of_check(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keras.Sequential([keras.Input([32], name="x"), keras.layers.Dense(64)]).save("m.keras")
    np.savez("rows.npz", x=np.random.default_rng(0).normal(size=(20, 32)))
    int8 = ["convert", "m.keras", "m.tflite", "--quantize", "int8", "--calibration", "rows.npz"]
    assert main([*int8, "--integer-only", "--min-snr", "90"]) == 1
    assert "m.tflite was not written" in capsys.readouterr().out
    assert main([*int8, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["file_size"] == (tmp_path / "m.tflite").stat().st_size
    assert main(int8) == 2
    assert "--overwrite" in capsys.readouterr().err

    assert main(["check", "m.keras", "--runtime", "m.tflite", "--inputs", "rows.npz"]) == 0
    assert main(["check", "m.keras", "--runtime", "m.tflite", "--min-snr", "90", "--save-failure", "failure"]) == 1
    replay = capsys.readouterr().out.rpartition("replay: tfops ")[2].split()
    assert main(replay) == 1
    assert main(["check", "m.keras", "--runtime", "other.tflite"]) == 2
    assert main(["convert", "m.keras", "m.pb", "--no-check"]) == 0
    assert "UNPROVED" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("function", [lambda x: x.sum(-1) / x.shape[1], lambda x: torch.ones(x.shape[1])])
def test_a_saved_models_signature_fails_on_another_size_or_rank(function, tmp_path):
    tfops.convert(function, tmp_path / "model", torch.randn(2, 3), dynamic=[torch.randn(4, 3)])
    x = np.ones((5, 3), np.float32)
    np.testing.assert_allclose(run_alone(tmp_path / "model", x=x)["output"], function(torch.from_numpy(x)))
    for shape in [(2, 5), (2, 3, 3)]:
        with pytest.raises(tf.errors.InvalidArgumentError, match="is not compatible with expected shape"):
            run_alone(tmp_path / "model", x=np.ones(shape, np.float32))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["m.tflite", "m.onnx", "m.xml"])
def test_such_a_saved_model_still_goes_through_the_converters(name, tmp_path):
    tfops.export(tfops.from_torch(lambda x: x.sum(1) / x.shape[1], torch.randn(2, 3)), tmp_path / "model")
    tfops.convert(tmp_path / "model", tmp_path / name)
    np.testing.assert_allclose(run_alone(tmp_path / name, x=np.full((2, 3), 4, np.float32))["output"], [4, 4])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["m.tflite", "m.onnx", "m.xml"])
def test_a_uint8_image_is_resized_to_the_very_level(name, tmp_path):
    def resized(x):
        return nn.functional.interpolate(x, (7, 20), mode="bilinear", antialias=True)

    example, unseen = torch.randint(256, (2, 1, 3, 17, 13), dtype=torch.uint8)
    tfops.convert(resized, tmp_path / name, example)
    np.testing.assert_array_equal(run_alone(tmp_path / name, x=unseen)["output"], resized(unseen), strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["m.onnx", "m.xml"])
def test_a_mask_may_select_nothing(name, tmp_path):
    tfops.convert(lambda x: x[x[:, 0] > 1], tmp_path / name, torch.arange(24.0).reshape(8, 3))
    assert run_alone(tmp_path / name, x=np.zeros((8, 3), np.float32))["output"].shape == (0, 3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["m.tflite", "m.onnx", "m.xml", "m.pb", "m"])
def test_a_string_among_the_results_is_an_output_of_the_file(name, tmp_path):
    tfops.convert(lambda x: {"y": x + 1, "kind": "logits"}, tmp_path / name, torch.randn(3))
    found = run_alone(tmp_path / name, x=np.float32([1, 2, 4]))
    assert found["y"].tolist() == [2, 3, 5]
    assert tf.compat.as_text(np.asarray(found["kind"]).item()) == "logits"


@pytest.mark.slow
def test_resizing_is_not_refused_where_extreme_values_cancel(tmp_path):
    module = torch.nn.Upsample(scale_factor=2, mode="bilinear")
    example, unseen = torch.randn(2, 1, 2, 4, 4, generator=torch.Generator().manual_seed(0))
    tfops.convert(module, tmp_path / "m.onnx", example, extremes=True)
    np.testing.assert_allclose(run_alone(tmp_path / "m.onnx", input=unseen)["output"], module(unseen), atol=1e-6)
