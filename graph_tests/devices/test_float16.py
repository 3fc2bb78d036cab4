"""Norms, means and masks stay within float16. What does not is refused, at the submodule in which it happens."""

import keras
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import tfops
from graph_tests.devices.alone import DEVICES, assert_near, run_on
from graph_tests.shipping.standalone import decibels

pytestmark = pytest.mark.slow

LOWEST = torch.finfo(torch.float32).min


def norms(x):
    return {
        "layer": functional.layer_norm(x, x.shape[-1:], eps=1e-12),
        "group": functional.group_norm(x, 2),
        "instance": functional.instance_norm(x),
        "rms": functional.rms_norm(x, x.shape[-1:], eps=1e-6),
        "by_hand": x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6),
        "by_deviation": (x - x.mean(-1, keepdim=True)) / (x.std(-1, keepdim=True) + 1e-12),
        "unit": functional.normalize(x, dim=-1),
        "pooled": functional.adaptive_avg_pool2d(x.abs(), 1),
        "sum_for_a_mean": x.abs().sum((2, 3)) / x[0, 0].numel(),
        "tiny_factor": x * 1e-6 * 4,
    }


def test_norms_and_means_take_large_small_and_equal_values(tmp_path):
    torch.manual_seed(0)
    path, x = tmp_path / "m.tflite", torch.randn(2, 4, 24, 64)
    tfops.convert(norms, path, x, target="gpu", check=False)
    calls = {"large": x * 3000, "small": x / 300, "zeros": x * 0, "outliers": x + 20_000 * (x > 3)}
    for (name, given), found in zip(
        calls.items(), run_on("gpu", path, *({"x": x} for x in calls.values())), strict=True
    ):
        for key, expected in norms(given).items():
            if key != "tiny_factor" or name == "large":  # Else the result itself is too small.
                assert_near(found[key], expected.numpy(), "gpu", name=f"{key} of {name}")


def test_the_norms_of_keras_take_large_values(tmp_path):
    path, x = tmp_path / "m.tflite", np.random.default_rng(0).normal(size=(2, 8, 32)).astype(np.float32)
    model = keras.Sequential([keras.Input([8, 32], name="x"), keras.layers.LayerNormalization()])
    tfops.convert(model, path, x, target="gpu")
    (found,) = run_on("gpu", path, {"x": x * 2000})
    assert_near(found["output"], (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True), "gpu")


def masked(scores, mask):
    keep, causal = mask[:, None, None, :], torch.ones(6, 6, dtype=torch.bool).tril()
    additive, future = (1.0 - keep.float()) * LOWEST, torch.zeros(6, 6).masked_fill(~causal, LOWEST)
    query = scores[..., :4] / 8
    return {
        "product": (scores + additive).softmax(-1),
        "filled": scores.masked_fill(keep == 0, -1e9).softmax(-1),
        "two_masks": (scores + future + additive).softmax(-1),
        "with_a_bias": (scores + (scores.flip(-1) + additive)).softmax(-1),
        "infinite": (scores + additive).masked_fill(~causal.T, -torch.inf).softmax(-1),
        "fused": functional.scaled_dot_product_attention(query, query, query, keep.bool() & causal),
        "fused_additive": functional.scaled_dot_product_attention(query, query, query, additive),
        "mean_of_tokens": (scores * keep).sum(-1) / keep.sum(-1).clamp(min=1e-9),
        "maximum": scores.masked_fill(keep == 0, -torch.inf).amax(-1),
    }


@pytest.mark.parametrize("device", DEVICES)
def test_masks_on_the_left_on_the_right_and_on_a_whole_row(device, tmp_path):
    torch.manual_seed(0)
    path, scores = tmp_path / "m.tflite", (torch.randn(3, 2, 6, 6) * 160).round() / 8
    tfops.convert(masked, path, scores, torch.ones(3, 6, dtype=torch.int64), target=device, check=False)
    call = {"scores": scores.flip(0), "mask": torch.tensor([[0, 0, 0, 0, 0, 1], [1, 1, 0, 0, 0, 0], [0] * 6])}
    (found,) = run_on(device, path, call)
    for key, value in masked(**call).items():
        assert_near(found[key], value.numpy(), device, name=key)


@pytest.mark.parametrize("device", ["gpu", "web"])
def test_a_given_mask_that_starts_with_an_infinity(device, tmp_path):
    """A file for the web must be right on a GPU too."""
    path, x, mask = tmp_path / "m.tflite", torch.randn(2, 12), torch.zeros(2, 12)
    tfops.convert(lambda x, mask: (x + mask).softmax(-1), path, x, mask, target=device, check=False)
    mask[:, :9] = -torch.inf
    (found,) = run_on("gpu", path, {"x": x, "mask": mask}, float32=device == "web")
    assert_near(found["output"], (x + mask).softmax(-1).numpy(), "gpu")


class Cube(nn.Module):
    def forward(self, x):
        return (x * 200) ** 3


class TwoBranches(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.cube = nn.Linear(8, 8), Cube()
        self.wide = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8), nn.ReLU(), nn.LayerNorm(8))
        self.wide[2].weight.data = torch.full((8, 8), 30_000.0) * torch.randn(8, 8).sign()

    def forward(self, x):
        x = self.stem(x)
        return functional.normalize(self.cube(x)), self.wide(x * 9)


def test_every_overflow_is_listed_with_its_submodule_and_line(tmp_path):
    torch.manual_seed(0)
    with pytest.raises(tfops.ConversionError, match="overflow float16") as caught:
        tfops.convert(TwoBranches(), tmp_path / "m.tflite", torch.randn(16, 8), target="gpu")
    refusals = caught.value.refusals
    assert [one.submodule for one in refusals] == ["cube", "wide.2"]
    assert refusals[0].source.endswith("return (x * 200) ** 3")
    assert caught.value.report.results[str(tmp_path / "m.tflite")].submodule == "cube"
    assert not list(tmp_path.iterdir())


def test_rounding_is_told_from_overflow(tmp_path):
    torch.manual_seed(0)
    with pytest.raises(tfops.ConversionError, match="no value overflows, and in float32 the GPU is right"):
        tfops.convert(lambda x: (x + 1000).sin(), tmp_path / "m.tflite", torch.randn(16, 8), target="gpu")


@pytest.mark.parametrize(
    ("layer", "shape"),
    [(lambda: nn.Linear(4096, 64), (32, 4096)), (lambda: nn.Conv2d(512, 64, 3, stride=2), (512, 15, 15))],
    ids=["linear", "convolution"],
)
def test_long_sums_are_cut_only_where_the_plain_file_is_too_coarse(layer, shape, tmp_path):
    """Positive terms are the worst case: the sum outgrows them, until they are rounded away."""
    torch.manual_seed(0)
    module = layer().requires_grad_(False)
    for weight in module.parameters():
        weight.abs_()
    x, fresh = torch.rand(2, 8, *shape) * torch.rand(2, 8, *[1] * len(shape))
    plain, finer = tmp_path / "plain.tflite", tmp_path / "finer.tflite"
    assert "in parts" not in str(tfops.convert(module, plain, x, target="gpu", min_snr=10))
    assert "adds up its long sums in parts" in str(tfops.convert(module, finer, x, target="gpu", min_snr=45))
    ratios = [decibels(run_on("gpu", path, {"input": fresh})[0]["output"], module(fresh)) for path in (plain, finer)]
    assert ratios[0] < 45 < ratios[1]


def test_weights_that_fill_more_than_one_buffer_in_float32(tmp_path):
    torch.manual_seed(0)
    module, path = nn.Sequential(nn.Embedding(2**17, 260), nn.Linear(260, 2**17)), tmp_path / "m.tflite"
    ids = torch.tensor([[0, 2**16, 2**17 - 1]])
    tfops.convert(module, path, ids.flip(1), target="web", check=False)
    assert_near(run_on("gpu", path, {"input": ids}, float32=True)[0]["output"], module(ids).detach().numpy(), "web")
