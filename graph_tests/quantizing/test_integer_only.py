"""Files without a float, on a CPU and on devices; and the scales of quantisation-aware training."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from torch import nn
from torch.ao import quantization
from torch.nn import functional

import tfops
from graph_tests.devices.alone import run_on
from graph_tests.frontend.quantizers import trained
from graph_tests.quantizing.files import dense, dtypes_in, fresh_decibels, outputs, quantize, rows, runner, tensors_in
from graph_tests.quantizing.test_models import Recurrent
from graph_tests.shipping.file_ops import ops_in
from graph_tests.shipping.standalone import decibels, load_alone

pytestmark = pytest.mark.slow


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.tflite"


def test_more_precision_means_16_bits(path):
    module = dense(64, 128, 32)
    quantize(module, path, rows(100, 64), integer_only=True)
    assert dtypes_in(path) == {"int8", "int32"}
    quantize(module, path, rows(100, 64), integer_only=True, min_snr=39, overwrite=True)
    assert dtypes_in(path) == {"int8", "int16", "int32"}
    assert fresh_decibels(path, module, rows(100, 64, seed=1)) > 39


def convolutional():
    torch.manual_seed(0)
    first = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.Hardtanh(), nn.MaxPool2d(3, 2, 1)
    second = nn.Conv2d(8, 8, 3, groups=8), nn.GELU(), nn.Conv2d(8, 16, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(16, 10)).eval()


@pytest.mark.parametrize(("device", "kind"), [("micro", "int8"), ("micro", "int16"), ("gpu", "int8"), ("web", "int8")])
def test_from_pixels_to_integer_scores_on_a_device(device, kind, path):
    module, random = convolutional(), np.random.default_rng(0)
    frames = (random.random((90, 1, 16, 16, 3)) * random.integers(256, size=(90, 1, 1, 1, 3))).astype(np.uint8)
    options = dict(quantize=kind, calibration=list(frames[:60]), integer_only=True, target=device)
    tfops.convert(module, path, tfops.Image(frames[0], (0.4, 0.5, 0.3), (0.2, 0.3, 0.25)), **options)
    assert "float32" not in dtypes_in(path)
    scores = np.concatenate([y["output"] for y in run_on(device, path, *({"input": x} for x in frames[60:]))])
    assert scores.dtype == ("uint8" if device == "web" else kind)
    scale, zero_point = load_alone(path).args[0].get_output_details()[0]["quantization"]
    images = (frames[60:, 0] / 255 - (0.4, 0.5, 0.3)) / (0.2, 0.3, 0.25)
    right = module(torch.from_numpy(images).float().permute(0, 3, 1, 2)).detach()
    assert decibels((scores.astype(float) - zero_point) * scale, right) > 15


class Ending(nn.Module):
    def __init__(self, last):
        super().__init__()
        self.body, self.last = dense(16, 32, 12), last

    def forward(self, x):
        return self.last(self.body(x) * 4)


ENDINGS = {
    "softmax": lambda y: y.softmax(-1),
    "normalize": functional.normalize,
    "amax": lambda y: y.view(-1, 4, 3).amax(-1),
    "silu": functional.silu,
    "negation": lambda y: torch.cat([-y, y.tanh()], -1),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_usual_last_steps(name, path):
    module = Ending(ENDINGS[name])
    quantize(module, path, rows(100, 16), integer_only=True)
    assert "float32" not in dtypes_in(path)
    assert fresh_decibels(path, module, rows(100, 16, seed=1)) > 20


def test_a_label_as_the_output(path):
    module = Ending(lambda y: y.argmax(-1))
    quantize(module, path, rows(100, 16), integer_only=True, min_snr=6)
    assert "float32" not in dtypes_in(path)
    assert np.mean(np.equal(*outputs(path, module, rows(200, 16, seed=1)))) > 0.9


def test_an_op_without_an_integer_form_is_refused_with_its_place(path):
    with pytest.raises(tfops.ConversionError, match=r"(?s)this SIN has no form in integers.*test_integer_only\.py"):
        quantize(Ending(lambda y: y.sin()), path, rows(20, 16), integer_only=True)
    with pytest.raises(tfops.ConversionError, match=r"(?s)WHILE.*unroll.*submodule 'rnn'"):
        quantize(Recurrent(nn.LSTM, 8), path, rows(20, 30, 4), integer_only=True)
    assert not path.exists()


def test_a_recurrent_layer_is_unrolled_for_a_microcontroller(path):
    module = Recurrent(nn.LSTM, 8)
    quantize(module, path, rows(60, 6, 4), integer_only=True, target="micro")
    assert "float32" not in dtypes_in(path)
    assert fresh_decibels(path, module, rows(60, 6, 4, seed=1)) > 20


def has_scales(path, wanted):
    found = [tensor["quantization_parameters"]["scales"] for tensor in tensors_in(path)]
    return any(
        np.allclose(scales, wanted, rtol=1e-3) for scales in found if len(scales) >= len(wanted) in (1, len(scales))
    )


def trained_with_batch_norm():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 36, 10)
    module = nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub())
    module.qconfig = quantization.get_default_qat_qconfig("qnnpack")
    module = quantization.prepare_qat(quantization.fuse_modules_qat(module, [["1", "2", "3"]]))
    for _ in range(5):
        module(torch.randn(8, 3, 8, 8))
    return module.apply(quantization.disable_observer).eval()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_calibrated", [False, True], ids=["uncalibrated", "calibrated on other ranges"])
@pytest.mark.parametrize("make", [lambda: trained(is_fused=False), trained_with_batch_norm], ids=["x86", "qnnpack"])
def test_a_module_that_was_trained_with_fake_quantisation_keeps_its_scales(make, is_calibrated, path):
    module, x = make(), torch.cat(rows(16, 3, 8, 8))
    calibration = [x.roll(n, 2) * 0.8 for n in range(8)] if is_calibrated else None
    tfops.convert(module, path, x, quantize="int8", calibration=calibration, integer_only=True)
    for quantizer in (one for one in module.modules() if isinstance(one, quantization.FakeQuantize)):
        assert has_scales(path, quantizer.scale.numpy())
    assert "ROUND" not in ops_in(path)
    fresh = 1.5 * torch.cat(rows(16, 3, 8, 8, seed=1))
    step = load_alone(path).args[0].get_output_details()[0]["quantization"][0]
    assert np.abs(runner(path)(fresh) - module(fresh).detach().numpy()).max() < 2.5 * step


def test_tensorflows_fake_quantisation_keeps_its_scales(path):
    weights, x, fresh = np.random.default_rng(0).normal(size=(3, 32, 32)).astype(np.float32)
    fake = tf.quantization.fake_quant_with_min_max_vars

    def function(x):
        return fake(fake(x, -2.0, 3.1) @ fake(weights, -2.54, 2.54, narrow_range=True), -20.0, 31.0)

    tfops.convert(function, path, x, quantize="int8", integer_only=True)
    assert all(has_scales(path, [scale]) for scale in (0.02, 0.2))
    assert np.abs(runner(path)(fresh) - function(fresh)).max() < 0.21
