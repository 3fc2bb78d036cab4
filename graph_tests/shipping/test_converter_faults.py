"""What a converter or its runtime, left to itself, gets wrong or refuses among PyTorch's ops."""

import math

import keras
import numpy as np
import pytest
import torch

import tfops
from graph_tests.frontend.comparing import assert_same, randn
from graph_tests.shipping.standalone import run_alone

pytestmark = pytest.mark.slow

formats = pytest.mark.parametrize("suffix", [".tflite", ".onnx", ".xml"])


def assert_ships(function, path, example, fresh, **options):
    tfops.convert(function, path, example, check=False, **options)
    assert_same(run_alone(path, x=fresh), function(fresh))


@pytest.mark.slow(sample=1)
@formats
def test_reductions_keep_a_nan(suffix, tmp_path):
    def reductions(x):
        names = ("amax", "amin", "argmax", "argmin", "logsumexp")
        return {name: getattr(x, name)(1) for name in names} | {"median": x.nanmedian(1).values}

    x = randn(4, 5, seed=1)
    x[0, 2] = x[1, 4] = math.nan
    x[1, 0], x[2, 0], x[2, 1] = math.inf, -math.inf, math.inf
    assert_ships(reductions, tmp_path / f"m{suffix}", randn(4, 5), x)


@pytest.mark.slow(sample=1)
@formats
def test_products_and_masks_of_unknown_sizes(suffix, tmp_path):
    def products(x):
        return {
            "zeros": x * 0,
            "dot": x[0] @ x[1],
            "row": x[:, 0] @ x,
            "einsum": torch.einsum("ab,cb,a->c", x, x, x[:, 1]),
            "selected": x[0].masked_select(x > 0),
            "constant": torch.arange(3.0),
        }

    assert_ships(products, tmp_path / f"m{suffix}", randn(4, 5), randn(7, 3), dynamic=[randn(3, 6)])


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
