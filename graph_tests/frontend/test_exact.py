"""Where a result is rounded, compared or taken for a phase, and where it is a size, the last bit is PyTorch's."""

import math

import numpy as np
import pytest
import tensorflow as tf
import torch
from torch.nn import functional as F

import tfops
from graph_tests.frontend.comparing import assert_same
from graph_tests.shipping.standalone import run_alone
from tfops.base import structure

PLACES = ["tensorflow", *(pytest.param(name, marks=pytest.mark.slow) for name in ("m.tflite", "m.onnx", "m.xml"))]


def assert_right(function, first, second, calls, place, tmp_path, tolerance=0):
    """Converted unchecked, so that the arithmetic alone is judged."""
    if place == "tensorflow":
        model = tfops.from_torch(function, first, dynamic=[second], check=False)
        runners = [model, tf.function(lambda x: model(x), jit_compile=True)]
    else:
        tfops.convert(function, tmp_path / place, first, dynamic=[second], check=False)
        runners = [lambda x: run_alone(tmp_path / place, x=x)]
    for x in calls:
        expected = structure.map_leaves(torch.as_tensor, function(x))
        for run in runners:
            assert_same(run(x.numpy()), expected, tolerance)


def relative_bucket(distance):
    """As T5 has it."""
    return (torch.log(distance.clamp(min=1) / 8) / math.log(128 / 8) * 8).long()


def rounded(x):
    windows = x.view(1, -1, 1).expand(1, -1, 49)
    return dict(
        quotient=(x / 41).long(),
        truncated=torch.div(x, 49, rounding_mode="trunc"),
        halves=(x / 82).round(),
        tenths=(x * 0.1 / 0.1).floor(),
        inverse=(x * x.reciprocal()).floor(),
        merged=(x * 0.7 * 10).floor(),
        shifted=(x * 0.1 + 0.3 + 0.7).floor(),
        fused=x * 0.1 - x / 10 > 0,
        twice=(x / 7 / 3).ceil(),
        compared=x / 255 >= 0.2,
        digits=x.log10().floor(),
        bits=x.log2().ceil(),
        by_logarithms=(x.log() / math.log(10)).floor(),
        bucket=relative_bucket(x),
        root=(x * x).sqrt().floor(),
        nearly_root=(x * x - 1).sqrt().floor(),
        inverse_root=((x * x).rsqrt() * x).floor(),
        power=(3 ** (x % 13)).floor(),
        doubled=(x % 20).exp2().long(),
        norm=torch.stack([3 * x, 4 * x]).clamp(max=2000).norm(dim=0).floor(),
        mean=windows.mean(2).floor(),
        pooled=F.avg_pool1d(windows, 49).floor(),
        decimals=(x / 8).round(decimals=2),
        tenth_sums=torch.full_like(x, 0.1).cumsum(0).floor(),
    )


@pytest.mark.slow
@pytest.mark.parametrize("place", PLACES)
def test_a_whole_number_comes_out_whole(place, tmp_path):
    calls = [torch.arange(1.0, 2049), torch.tensor([10.0, 100, 1e3, 2025])]
    assert_right(rounded, torch.tensor([5.0, 50]), torch.tensor([2.0, 30, 500]), calls, place, tmp_path)


@pytest.mark.parametrize("place", PLACES)
def test_the_logarithm_of_every_power_is_whole(place, tmp_path):
    def digits(x):
        return dict(of_ten=x.log10().clamp(-99, 99).floor(), of_two=x.log2().clamp(-999, 999).ceil())

    powers = [10.0**n for n in range(-37, 39)] + [2.0**n for n in range(-125, 128)]
    calls = [torch.tensor([*powers, 999999, 9999999, 0, math.inf])]
    assert_right(digits, torch.ones(2), torch.ones(3), calls, place, tmp_path)


@pytest.mark.parametrize("place", PLACES)
def test_a_certain_class_and_an_even_split_are_exact(place, tmp_path):
    def shares(x):
        return dict(certain=x.softmax(1).floor(), at_least_half=x.softmax(1) >= 0.5)

    scores = torch.tensor([[3, -200, -200], [0.7, 0.7, -200], [1, 2, 4]])
    assert_right(shares, torch.randn(2, 3), torch.randn(5, 3), [scores, scores.repeat(20, 1)], place, tmp_path)


def test_nan_is_not_at_least_zero_even_after_a_square(tmp_path):
    def signs(x):
        return x.abs() >= 0, x.relu() >= 0, torch.zeros(()) <= x * x

    assert_right(signs, torch.randn(2), torch.randn(5), [torch.tensor([math.nan, 0, -1])], "tensorflow", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("place", PLACES)
def test_the_phase_of_a_long_sum(place, tmp_path):
    def tone(x):
        steps = x / 24000
        return dict(wave=torch.sin(2 * math.pi * steps.cumsum(0)), end=torch.cos(2 * math.pi * steps.sum()))

    calls = [torch.full([length], 220.0) for length in (1, 1025, 240000)]
    assert_right(tone, torch.ones(200), torch.ones(300), calls, place, tmp_path, 0.01)


def test_a_running_sum_keeps_its_infinities_and_its_gradient():
    model = tfops.from_torch(lambda x: x.cumsum(1), torch.ones(2, 3), dynamic=True)
    x = torch.tensor([[1, -math.inf, 2], [math.inf, 1, -math.inf]])
    assert_same(model(x), x.cumsum(1))
    assert model(np.ones((2, 0))).shape == (2, 0)
    x = tf.ones([1, 2000])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = model(x)
    assert_same(tape.gradient(y, x), torch.arange(2000.0, 0, -1)[None])


def of_sizes(x):
    n = x.shape[0]
    return dict(
        by_float=x[: int(n / 49)],
        share=x[: int(n * 0.7)],
        more=x.new_ones(int(n * 1.1)),
        half_more=x.new_ones(math.ceil(n * 1.5)),
        rounded_up=x[: math.ceil(n / 49)],
        negative=x[:1] * int((200 - n) / 49),
        root=x[: int(n**0.5)],
        resampled=x[: n * 16000 // 22051],
        scaled=x[:1] / (4 * 64**2 * (n * n)),
    )


@pytest.mark.parametrize("place", PLACES)
def test_sizes_are_pythons_integers(place, tmp_path):
    calls = [torch.ones(length) for length in (49, 147, 170, 50176, 220510)]
    assert_right(of_sizes, torch.ones(120), torch.ones(200), calls, place, tmp_path, 1e-6)


@pytest.mark.parametrize("place", PLACES[:3])
def test_sizes_beyond_32_bits(place, tmp_path):
    def cubes(x):
        n = x.shape[0]
        return dict(quotient=n**3 // 7, remainder=n**3 % 1009, is_large=n * n > 2**33, all=x[: n * n])

    calls = [torch.ones(length) for length in (3, 50000, 2000003)]
    assert_right(cubes, torch.ones(120), torch.ones(200), calls, place, tmp_path)
