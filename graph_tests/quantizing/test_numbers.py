"""Rounding weights and choosing ranges, against NumPy."""

import numpy as np
import pytest
import torch

from tfops.targets.litert.quantizing.grids import INT8, INT16, Grid
from tfops.targets.litert.quantizing.learning import rounding
from tfops.targets.litert.quantizing.learning.statistics import Histogram


def noise_on(inputs, weights, rounded):
    return np.var(inputs @ (weights - rounded.values).T, 0).mean()


@pytest.mark.parametrize("to_bits", [rounding.to_8_bits, rounding.to_4_bits])
def test_feedback_gains_on_fresh_inputs_that_are_alike_and_costs_little_on_others(to_bits):
    random = np.random.default_rng(0)
    weights, mixing = random.normal(size=(40, 128)).astype(np.float32), random.normal(size=(8, 128))
    free = random.normal(size=(1100, 128)).astype(np.float32)
    alike = (random.normal(size=(1100, 8)) @ mixing + 0.2 * free).astype(np.float32)
    plain = to_bits(weights, None)
    assert noise_on(alike[100:], weights, to_bits(weights, alike[:100])) < noise_on(alike[100:], weights, plain) / 3
    assert noise_on(free[100:], weights, to_bits(weights, free[:100])) < noise_on(free[100:], weights, plain) * 1.5


def test_rounded_weights_stay_within_what_the_kernels_take():
    random = np.random.default_rng(1)
    weights = random.normal(size=(6, 64)).astype(np.float32) * np.float32([[0], [1e-30], [1], [1], [1e3], [1e-4]])
    inputs = np.repeat(random.normal(size=(50, 1)), 64, 1).astype(np.float32)
    for given in (None, inputs, np.zeros_like(inputs)):
        eight, four = rounding.to_8_bits(weights, given), rounding.to_4_bits(weights, given)
        assert eight.integers.min() >= -127
        assert -8 <= four.integers.min() <= four.integers.max() <= 7
        assert min(eight.scales.min(), four.scales.min()) > 0
        np.testing.assert_array_equal(four.scales.astype(np.float16), four.scales)
        assert (np.abs(eight.values - weights)[2:].max(1) < 3 * np.abs(weights[2:]).max(1) / 127).all()


@pytest.mark.parametrize(("per_row", "limit"), [(True, 127), (False, 127), (True, 7)])
def test_the_scales_of_trained_weights_are_found_again(per_row, limit):
    weights = torch.randn(5, 40, generator=torch.Generator().manual_seed(0))
    scales = (weights.abs().amax(1) if per_row else weights.abs().max().expand(5)) / (limit * 0.9)
    trained = torch.fake_quantize_per_channel_affine(weights, scales, torch.zeros(5).int(), 0, -limit, limit).numpy()
    found = rounding.as_trained(trained)
    np.testing.assert_allclose(found.scales[:, 0], scales, rtol=5e-3)
    np.testing.assert_allclose(found.values, trained, atol=1e-6)
    assert rounding.as_trained(weights.numpy()) is None


def error_on(values, low, high):
    grid = Grid.spanning(low, high, INT8)
    return np.mean(np.square((grid.integers(values).astype(float) - grid.zero_point) * grid.scale - values))


@pytest.mark.parametrize("count", [30, 1_000_000])
def test_a_range_beats_the_examples_extremes_on_fresh_values(count):
    """Few values have not shown how far they go, and of very many the last few are not worth their steps."""
    random, ours, plain = np.random.default_rng(0), 0, 0
    for _ in range(20 if count < 100 else 1):
        seen, fresh = random.laplace(size=count).astype(np.float32), random.laplace(size=200_000)
        histogram = Histogram()
        histogram.add(seen)
        histogram.flush()
        ours += error_on(fresh, *histogram.best_range(255, may_clip=True))
        plain += error_on(fresh, seen.min(), seen.max())
    assert ours < 0.95 * plain


def test_values_with_a_limit_get_no_room_beyond_it():
    histogram = Histogram()
    histogram.add(np.random.default_rng(0).normal(3, 4, 1000).clip(0, 6).astype(np.float32))
    histogram.flush()
    assert histogram.best_range(255, may_clip=False) == (0, 6)


@pytest.mark.parametrize("dtype", [INT8, INT16])
@pytest.mark.parametrize("limits", [(-1.3, 7.1), (2, 5), (-4, -1), (0, 0)])
def test_a_grid_holds_its_range_and_zero(limits, dtype):
    grid, values = Grid.spanning(*limits, dtype), np.float32([*limits, 0])
    found = (grid.integers(values).astype(float) - grid.zero_point) * grid.scale
    np.testing.assert_allclose(found, values, atol=grid.scale * 0.51)
    assert found[2] == 0
