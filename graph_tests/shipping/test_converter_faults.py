"""What a converter or its runtime, left to itself, gets wrong or refuses among PyTorch's ops."""

import math

import keras
import numpy as np
import pytest
import torch

import tfops
from graph_tests.frontend.comparing import assert_same, randn
from graph_tests.shipping.standalone import run_alone, run_apart

pytestmark = pytest.mark.slow

formats = pytest.mark.parametrize("suffix", [".tflite", ".onnx", ".xml"])


def assert_ships(function, path, example, fresh, **options):
    tfops.convert(function, path, example, check=False, **options)
    assert_same(run_alone(path, x=fresh), function(fresh))


@pytest.mark.slow(sample=1)
@formats
def test_reductions_and_comparisons_know_a_nan(suffix, tmp_path):
    def reductions(x):
        names = ("amax", "amin", "argmax", "argmin", "logsumexp")
        comparisons = {name: getattr(x, name)(0.5) for name in ("gt", "ge", "lt", "le", "eq", "ne")}
        return {name: getattr(x, name)(1) for name in names} | {"median": x.nanmedian(1).values} | comparisons

    x = randn(4, 5, seed=1)
    x[0, 2] = x[1, 4] = math.nan
    x[1, 0], x[2, 0], x[2, 1] = math.inf, -math.inf, math.inf
    assert_ships(reductions, tmp_path / f"m{suffix}", randn(4, 5), x)


@pytest.mark.slow
def test_openvinos_fused_kernels_are_right_without_avx512(monkeypatch, tmp_path):
    def steps(x):
        masked = torch.where(x > 0, x, math.nan)
        return {
            "median": masked.nanmedian(1).values,
            "numbers": -(2 * x).nan_to_num(1, 2, 3),
            "finite": torch.where((2 * x).isfinite(), 2 * x, 5),
            "remainder": 7 % x[2:],
            "rounded": (2 * x).bfloat16().float(),
        }

    x = randn(4, 50, seed=1)
    x[0, :3] = torch.tensor([math.nan, math.inf, -math.inf])
    tfops.convert(steps, tmp_path / "m.xml", randn(4, 50), check=False)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    assert_same(run_apart(tmp_path / "m.xml", {"x": x.numpy()}), steps(x))


@pytest.mark.slow(sample=1)
@formats
def test_products_and_masks_of_unknown_sizes(suffix, tmp_path):
    def products(x):
        return {
            "zeros": x * 0,
            "filled": x * torch.zeros(()),
            "dot": x[0] @ x[1],
            "row": x[:, 0] @ x,
            "einsum": torch.einsum("ab,cb,a->c", x, x, x[:, 1]),
            "selected": x[0].masked_select(x > 0),
            "constant": torch.arange(3.0),
            "no_columns": x[:, x[0] > 9].flip(0),
        }

    assert_ships(products, tmp_path / f"m{suffix}", randn(4, 5), randn(7, 3), dynamic=[randn(3, 6)])


def test_an_einsum_without_a_sum_or_without_columns_in_litert(tmp_path):
    def products(x):
        return {"outer": torch.einsum("ij,ab->ijab", x[0], x[1].T), "rows": torch.einsum("ijk,ik->j", x, x[:, 0])}

    assert_ships(products, tmp_path / "m.tflite", randn(2, 3, 4), randn(2, 3, 4))


@pytest.mark.parametrize("rows", [0, 5000])
def test_segments_in_onnx_may_be_empty_or_long(rows, tmp_path):
    def pooled(x):
        bins = (x[:, :1] > 3).long().expand(-1, 2) * 9999
        start = torch.ones(10_000, 2)
        return {how: start.scatter_reduce(0, bins, x.round(), how) for how in ("sum", "amax", "amin")}

    assert_ships(pooled, tmp_path / "m.onnx", randn(4, 2), randn(rows, 2), dynamic=[randn(7, 2)])


def test_bfloat16_does_not_become_float16_in_onnx(tmp_path):
    with pytest.raises(tfops.ConversionError, match="would turn bfloat16 into float16"):
        tfops.convert(lambda x: x.bfloat16().float(), tmp_path / "m.onnx", torch.ones(3), check=False)


def test_the_exact_gelu_of_keras_reaches_onnx(tmp_path):
    x = keras.Input([4], name="x")
    tfops.convert(keras.Model(x, keras.activations.gelu(x)), tmp_path / "m.onnx")
    (found,) = run_alone(tmp_path / "m.onnx", x=3 * randn(9, 4)).values()
    np.testing.assert_allclose(found, torch.nn.functional.gelu(3 * randn(9, 4)), atol=1e-6)


@pytest.mark.parametrize("dynamic", [False, [randn(2, 3, 4)]], ids=["fixed", "unknown"])
def test_litert_keeps_a_constant_before_a_transposed_operand(dynamic, tmp_path):
    row, table = randn(1, 1, 3), randn(4, 5, 3)

    def from_constants(x):
        return {
            "difference": 1 - x.permute(2, 0, 1),
            "quotient": torch.div(3, x.permute(1, 2, 0) + 9),
            "reciprocal": x.permute(2, 1, 0).reciprocal(),
            "row": row - x.permute(0, 2, 1),
            "table": table.exp() / (2 * x[:1, :, :1].expand(5, 3, 4).permute(2, 0, 1)),
            "sorted": (x * 9).long().sort(0).values,
        }

    assert_ships(from_constants, tmp_path / "m.tflite", randn(5, 3, 4), randn(5, 3, 4, seed=1), dynamic=dynamic)


@pytest.mark.slow(sample=1)
@formats
def test_integers_are_multiplied_and_reduced_exactly(suffix, tmp_path):
    def combined(x):
        return {
            "product": x[0] @ x[1].T,
            "batched": x @ x.mT,
            "clamped": torch.stack([x.clamp(0, 6), x.clamp(0, 1), x.clamp(-1, 1), torch.nn.functional.relu6(x)]),
            "least": x.amin(1) * 3,
            "greatest": (x - 20).amax(1) * 3,
            "masked": x.masked_fill(x > x.amin(1, keepdim=True), 2**63 - 1).amin(1),
        }

    example, other, fresh = ((4 * randn(*sizes)).long() for sizes in [(4, 5, 6), (3, 4, 5), (5, 5, 30)])
    assert_ships(combined, tmp_path / f"m{suffix}", example, fresh, dynamic=[other])


@pytest.mark.parametrize("then", [lambda y: y, lambda y: y // 2, lambda y: y.float()], ids=["out", "half", "float"])
def test_openvino_fails_where_a_limit_of_int64_is_left_over(then, tmp_path):
    def greatest_negative(x):
        return {"y": then(x.masked_fill(x >= 0, -(2**63)).amax(1))}

    path = tmp_path / "m.xml"
    assert_ships(greatest_negative, path, -torch.ones(2, 2).long(), torch.tensor([[-8, 3], [-2, -5]]))
    with pytest.raises(RuntimeError, match="an_integer_is_too_large"):
        run_alone(path, x=[[-8, 3], [2, 5]])


@pytest.mark.slow(sample=1)
@formats
def test_the_mean_of_nothing_is_nan(suffix, tmp_path):
    def means(x):
        return {"none": x[x > 9].mean(), "some": x[x > 0].mean()}

    assert_ships(means, tmp_path / f"m{suffix}", 9 * randn(20), randn(20))


def test_a_tangent_in_litert_is_right_near_its_poles(tmp_path):
    x = torch.cat([torch.arange(-9, 9) * math.pi / 2 + gap for gap in (1e-3, 1e-1, 1)])
    assert_ships(lambda x: {"y": x.tan()}, tmp_path / "m.tflite", x.cos(), x)


def test_openvino_keeps_the_sizes_of_a_select_that_broadcasts(tmp_path):
    def selected(x):
        rows, columns = x[:, None], x[None]
        return {"y": torch.where(columns > 0, rows * columns, rows + columns)}

    assert_ships(selected, tmp_path / "m.xml", randn(4, 5), randn(7, 3), dynamic=[randn(3, 6)])


class Gated(torch.nn.Module):
    def __init__(self, is_residual):
        super().__init__()
        self.gate, self.is_residual = torch.nn.Parameter(torch.zeros(5)), is_residual

    def forward(self, x):
        gated = self.gate.tanh() * x.sin()
        return {"y": x + gated if self.is_residual else gated}


@torch.no_grad()
def test_a_gate_that_is_shut_is_right_in_litert_or_refused(tmp_path):
    assert_ships(Gated(True), tmp_path / "m.tflite", randn(4, 5), randn(7, 5), dynamic=[randn(3, 5)])
    with pytest.raises(tfops.ConversionError, match="was not written"):
        tfops.convert(Gated(False), tmp_path / "n.tflite", randn(4, 5), dynamic=[randn(3, 5)])


@pytest.mark.xfail(strict=True, reason="the converter makes an empty constant of a product with a weight of zeros")
@torch.no_grad()
def test_a_product_with_a_weight_of_zeros_keeps_unknown_sizes_in_litert(tmp_path):
    assert_ships(Gated(False), tmp_path / "m.tflite", randn(4, 5), randn(7, 5), dynamic=[randn(3, 5)])


def test_onnx_keeps_an_empty_axis_inside_a_branch(tmp_path):
    def running(x):
        return {"y": torch.masked.cumprod(x, -1, mask=x[0] > 0)}

    assert_ships(running, tmp_path / "m.onnx", randn(5, 0, 0), randn(6, 0, 0), dynamic=True)


@pytest.mark.parametrize(
    "suffix",
    [
        pytest.param(".tflite", marks=pytest.mark.xfail(strict=True, reason="its two ops pass over NaN")),
        ".onnx",
        ".xml",
    ],
)
def test_an_extreme_with_its_position_keeps_a_nan(suffix, tmp_path):
    def extremes(x):
        return dict(zip(("max", "at_max", "min", "at_min"), (*x.max(1), *x.min(1)), strict=True))

    x = randn(4, 5, seed=1)
    x[0, 2] = x[1, 4] = math.nan
    assert_ships(extremes, tmp_path / f"m{suffix}", randn(4, 5), x)
