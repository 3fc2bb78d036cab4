"""Fake quantisation gives PyTorch's very bits, its gradients, and the state of an observer that is still on."""

import math

import numpy as np
import pytest
import tensorflow as tf
import torch
from torch.ao import quantization
from torch.ao.quantization._learnable_fake_quantize import _LearnableFakeQuantize

import tfops
from graph_tests.frontend.comparing import assert_same, in_pytorch, randn
from graph_tests.frontend.quantizers import SCALES, functions, near_ties, pairs, trained
from tfops.core.observing import scale_and_zero_point


def assert_same_gradients(module, x, **options):
    model = tfops.from_torch(module, x, training=False, **options)
    source, tracked = tf.constant(x.numpy()), x.clone().requires_grad_()
    weights = randn(*in_pytorch(module, x).shape)
    with tf.GradientTape() as tape:
        tape.watch(source)
        total = tf.reduce_sum(model(source) * weights.numpy())
    parameters = [one for one in getattr(module, "parameters", list)() if one.requires_grad]
    expected = torch.autograd.grad((module(tracked) * weights).sum(), [tracked, *parameters])
    assert all(gradient.any() for gradient in expected)
    assert_same(tape.gradient(total, [source, *model.trainable_variables]), list(expected), 1e-4)


@pytest.mark.parametrize("function", [functions, pairs])
def test_ties_round_as_in_pytorch(function):
    model = tfops.from_torch(function, near_ties(2), dynamic=[near_ties(3)])
    assert_same(model(near_ties(40)), function(near_ties(40)), tolerance=0)


def test_nan_and_infinities_become_the_limits():
    def function(x):
        return torch.fake_quantize_per_tensor_affine(x, 0.5, 1, -4, 4)

    model = tfops.from_torch(function, randn(3))
    assert model(np.float32([math.nan, math.inf, -math.inf])).numpy().tolist() == [-2.5, 1.5, -2.5]


def test_the_gradient_passes_only_within_the_levels():
    def stacked(x):
        fractional = torch.fake_quantize_per_channel_affine(x, SCALES, SCALES * 7, 1, -8, 7)
        return torch.stack([fractional, *(y for y in functions(x).values() if y.shape == x.shape)])

    assert_same_gradients(stacked, randn(4, 3, 20))


@pytest.mark.parametrize("channels", [-1, 3], ids=["per tensor", "per channel"])
def test_a_learnable_quantizer_has_pytorchs_gradients(channels):
    by_channel = {"ch_axis": 1, "qscheme": torch.per_channel_affine} if channels > 0 else {}
    watcher = quantization.PerChannelMinMaxObserver if by_channel else quantization.MinMaxObserver
    module = _LearnableFakeQuantize(watcher, 0, 15, 0.1, 6.3, channels, use_grad_scaling=True, **by_channel)
    assert_same_gradients(module.enable_param_learning().eval(), randn(3, 3, 40), dynamic=[randn(2, 3, 40)])


@pytest.mark.parametrize("observes", [False, True], ids=["off", "on"])
@pytest.mark.parametrize("is_fused", [True, False], ids=["fused", "unfused"])
@pytest.mark.slow
def test_a_trained_module_and_its_observers(is_fused, observes):
    module = trained(is_fused=is_fused, observes=observes)
    model = tfops.from_torch(module, randn(2, 3, 8, 8), dynamic=[randn(3, 3, 9, 10)])
    before = {name: x.clone() for name, x in module.state_dict().items()}
    for factor in (5, 0.1, 2):
        x = randn(1, 3, 6, 12) * factor
        assert_same(model(x), in_pytorch(module, x))
        assert_same(dict(model.state_dict()), dict(module.state_dict()))
    assert any(not torch.equal(x, before[name]) for name, x in module.state_dict().items()) == observes


def test_a_fused_quantizer_takes_its_scale_from_its_range():
    module = quantization.FusedMovingAvgObsFakeQuantize()
    module.disable_fake_quant()
    module(randn(50))
    assert_same(tfops.from_torch(module.apply(quantization.disable_observer), randn(9))(randn(9) * 3), randn(9) * 3)
    module.enable_fake_quant()
    model = tfops.from_torch(module, randn(9))
    assert module.scale.item() == 1
    assert_same(model(randn(9) * 3), in_pytorch(module, randn(9) * 3), tolerance=0)


@pytest.mark.parametrize("is_symmetric", [False, True])
@pytest.mark.parametrize(("low", "high"), [(0, 255), (0, 127), (-128, 127), (-127, 127), (0, 65535)])
def test_a_scale_and_a_zero_point_are_those_of_the_fused_observer(low, high, is_symmetric):
    ends = randn(2, 2000).abs() * 10 ** (2 * randn(2000) - 1)
    least = torch.cat([-ends[0], -ends[0], ends[0] * 0, -ends[0], ends.amin(0), torch.zeros(1)])
    most = torch.cat([ends[1], ends[0], ends[1], ends[1] * 0, ends.amax(0), torch.zeros(1)])
    scale, zero_point, flags = least.clone(), least.int(), torch.tensor([[0], [1]])
    torch.fused_moving_avg_obs_fake_quant(
        least[:, None], *flags, least, most, scale, zero_point, 0, low, high, 0, True, is_symmetric
    )
    found = tf.function(scale_and_zero_point)(tf.constant(least), tf.constant(most), low, high, is_symmetric)
    assert_same(found, (scale, zero_point.float()), tolerance=0)


def test_what_cannot_be_captured_is_refused_with_its_remedy():
    class OwnObserver(quantization.MinMaxObserver):
        pass

    with pytest.raises(tfops.ConversionError, match=r"OwnObserver is still observing.*disable_observer"):
        tfops.from_torch(quantization.FakeQuantize(OwnObserver), randn(9))
    with pytest.raises(tfops.ConversionError, match="run the module on some data first"):
        tfops.from_torch(quantization.default_fused_per_channel_wt_fake_quant(), randn(3, 4))
