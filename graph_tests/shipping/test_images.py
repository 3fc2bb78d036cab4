"""`tfops.Image` and `channels_last_outputs`."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch import nn
from torch.nn import functional

import tfops
from graph_tests.sampling import slow_except
from graph_tests.shipping.file_ops import ops_in
from graph_tests.shipping.standalone import decibels, run_alone

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Conv2d(3, 6, 3, padding=1), nn.ReLU(), nn.Conv2d(6, 2, 1))
        self.requires_grad_(False)

    def forward(self, picture, gain=None):
        scores = self.body(picture) if gain is None else self.body(picture) * gain
        return {"scores": scores, "means": scores.mean((2, 3))}


def frame(batch, height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (batch, height, width, 3), np.uint8)


def prepared(pixels, size=None):
    x = torch.from_numpy(pixels).permute(0, 3, 1, 2).float()
    x = x if size is None else functional.interpolate(x, size, mode="bilinear")
    return (x / 255 - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None]


def assert_segments(found, module, x):
    expected = module(x)
    np.testing.assert_allclose(found["scores"], expected["scores"].permute(0, 2, 3, 1), atol=1e-4)
    np.testing.assert_allclose(found["means"], expected["means"], atol=1e-4)


@pytest.mark.parametrize("suffix", slow_except([".tflite", ".onnx", ".xml", ".pb", ""], ".tflite"))
@pytest.mark.parametrize("size", [None, pytest.param((12, 16), marks=pytest.mark.slow)])
def test_every_format_takes_frames_of_any_size(suffix, size, tmp_path):
    module, path = Segmenter(), tmp_path / f"m{suffix}"
    image = tfops.Image(frame(1, 20, 24), MEAN, STD, size=size)
    tfops.convert(module, path, image, dynamic=[frame(2, 9, 31)], channels_last_outputs=True)
    fresh = frame(3, 37, 14, seed=1)
    assert_segments(run_alone(path, picture=fresh), module, prepared(fresh, size))
    if suffix == ".tflite":
        assert "TRANSPOSE" not in ops_in(path)


def test_a_keras_model_keeps_the_modules_names_and_is_stored(tmp_path):
    module, fresh = Segmenter(), frame(1, 8, 10, seed=1)
    kwargs = {"gain": torch.tensor(3.0), "picture": tfops.Image(torch.from_numpy(frame(1, 8, 10)), MEAN, STD)}
    model = tfops.from_torch(module, kwargs=kwargs, channels_last_outputs=True)
    assert list(model.state_dict()) == list(module.state_dict())
    assert "Transpose" not in tfops.graph.Graph.from_function(model).op_types
    model.save(tmp_path / "m.keras")
    loaded = keras.models.load_model(tmp_path / "m.keras")
    assert_segments(loaded(picture=fresh, gain=np.float32(1)), module, prepared(fresh))


def test_a_module_that_views_its_input_and_an_exported_program():
    module, fresh = nn.Sequential(nn.Conv2d(3, 2, 1)).requires_grad_(False), frame(1, 5, 6, seed=1)
    image = tfops.Image(frame(1, 5, 6), MEAN, STD)
    np.testing.assert_allclose(tfops.from_torch(lambda x: x.view(-1), image)(fresh), prepared(fresh).ravel(), atol=1e-5)
    program = torch.export.export(module, (prepared(fresh).contiguous(),))
    np.testing.assert_allclose(tfops.from_torch(program, image)(fresh), module(prepared(fresh)), atol=1e-5)


@pytest.mark.slow
def test_calibration_examples_are_plain_pixels(tmp_path):
    module, path, fresh = Segmenter(), tmp_path / "m.tflite", frame(8, 20, 20, seed=2)
    options = dict(dynamic=[frame(2, 24, 16)], quantize="int8", channels_last_outputs=True)
    image = tfops.Image(frame(1, 20, 20), MEAN, STD, size=12)
    tfops.convert(
        lambda x: module.body(x),
        path,
        tfops.Image(torch.tensor(image.example), MEAN, STD, size=12),
        calibration=frame(30, 20, 20, seed=1),
        **options,
    )
    expected = module.body(prepared(fresh, 12)).permute(0, 2, 3, 1)
    assert decibels(run_alone(path, x=fresh)["output"], expected) > 20
    with pytest.raises(ValueError, match=r"calibration\[0\].* do not give it a float image"):
        tfops.convert(module, tmp_path / "n.tflite", image, calibration=[prepared(fresh)], **options)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["converted", "stored", "keras"])
def test_a_model_that_is_tensorflows_already(kind, tmp_path):
    module, path, fresh = Segmenter(), tmp_path / "m.tflite", frame(1, 20, 24, seed=1)
    subject = tfops.from_torch(module, prepared(fresh, 8))
    if kind == "stored":
        tfops.export(subject, subject := tmp_path / "stored")
    if kind == "keras":
        picture = keras.Input([8, 8, 3], name="picture")
        scores = keras.layers.Permute((2, 3, 1))(subject(keras.layers.Permute((3, 1, 2))(picture))["scores"])
        subject = keras.Model(picture, {"scores": scores, "means": keras.ops.mean(scores, (1, 2))})
    tfops.convert(
        subject, path, tfops.Image(frame(1, 20, 24), MEAN, STD, size=8), channels_last_outputs=kind != "keras"
    )
    assert_segments(run_alone(path, picture=fresh), module, prepared(fresh, 8))


@pytest.mark.parametrize(
    ("example", "options", "message"),
    [
        (frame(1, 8, 8).transpose(0, 3, 1, 2), {}, "looks channels-first"),
        (frame(1, 4, 4).transpose(0, 3, 1, 2), {"mean": MEAN}, "looks channels-first"),
        (frame(1, 8, 8) / 255, {}, "float image from .* to .*, which looks scaled or normalised already"),
        (prepared(frame(1, 8, 8)).permute(0, 2, 3, 1), {}, "float image"),
        (frame(1, 8, 8)[0], {}, "add a batch axis"),
        (frame(1, 8, 8), {"std": 0}, "std must not be 0"),
        (frame(1, 8, 8), {"mean": (1, 2)}, "one for each of the example's 3 channels"),
        (frame(1, 8, 8), {"size": (0, 4)}, "size must be"),
    ],
)
def test_a_mistaken_example(example, options, message):
    with pytest.raises(ValueError, match=message):
        tfops.Image(example, **options)


def test_floats_that_are_meant_so_are_taken():
    pixels = frame(1, 8, 8).astype(np.float32)
    for example, scale in [(pixels, 1 / 255), (pixels / 255, 1)]:
        model = tfops.from_torch(lambda x: x.sum(1), tfops.Image(example, scale=scale))
        np.testing.assert_allclose(model(example), pixels.sum(3) / 255, rtol=1e-5)


def test_a_mistaken_image_later_on():
    image, first = tfops.Image(frame(1, 8, 8)), frame(1, 8, 8).transpose(0, 3, 1, 2)
    with pytest.raises(ValueError, match=r"picture in dynamic\[0\] .* looks channels-first"):
        tfops.from_torch(Segmenter(), image, dynamic=[first])
    model = tfops.from_torch(Segmenter(), image)
    with pytest.raises(ValueError, match="looks channels-first"):
        model(first)
    with pytest.raises(TypeError, match="do not give it a float image"):
        model(frame(1, 8, 8) / 255)
    with pytest.raises(TypeError, match="Image is for from_torch and convert"):
        tfops.validate(tf.identity, image)
