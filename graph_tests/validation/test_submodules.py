"""A hand port against its `torch.nn.Module`."""

import copy
import json

import pytest
import tensorflow as tf
import torch
from torch import nn

import tfops
from graph_tests.validation.twins import ConvNet, Transformer, normal
from tfops.testing import assert_valid


def blamed(port, x, module, **options):
    report = tfops.validate(port, x, reference=module, runtimes="session", **options)
    assert not report.ok
    return report.first_wrong_submodule, report.last_right_submodule


@pytest.mark.slow
def test_the_tanh_gelu_in_one_block_of_twelve():
    module = Transformer(12)
    report = tfops.validate(module.port("gelu", at=7), normal(2, 9, 32), reference=module, runtimes="function")
    assert "first submodule that differs: blocks.7.act\nlast submodule that agrees: blocks.7.up" in str(report)
    assert json.loads(report.to_json())["first_wrong_submodule"] == "blocks.7.act"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "names"), [("epsilon", ("blocks.1.norm1", "blocks.0")), ("scale", ("blocks.1.out", "blocks.1.qkv"))]
)
def test_faults_in_a_transformer(fault, names):
    module = Transformer(2)
    assert blamed(module.port(fault, at=1), normal(2, 9, 32, scale=0.1), module) == names


@pytest.mark.parametrize(
    ("fault", "folded", "names"),
    [
        ("kernel", False, ("1.0", "0")),
        ("epsilon", False, ("1.1", "1.0")),
        ("activation", False, ("1.2", "1.1")),
        ("activation", True, ("1.2", "1.1")),
    ],
)
def test_channels_may_be_last_and_norms_may_be_folded(fault, folded, names):
    module = ConvNet()
    assert blamed(module.port(fault, folded=folded), normal(2, 3, 8, 8), module) == names


def test_the_right_values_in_the_wrong_places_are_not_found():
    def port(x):
        return tf.transpose(tf.nn.depth_to_space(tf.transpose(tf.tanh(x), [0, 2, 3, 1]), 2), [0, 3, 1, 2])

    assert blamed(port, normal(1, 8, 3, 3), nn.Sequential(nn.Tanh(), nn.PixelShuffle(2))) == ("1", "0")


def test_a_fault_after_the_last_submodule_and_one_before_the_first():
    module = nn.Sequential(nn.Tanh(), nn.ReLU(inplace=True))
    assert blamed(lambda x: tf.nn.relu(tf.tanh(x)) * 2, normal(4, 4), module) == (None, "1")
    assert blamed(lambda x: tf.nn.relu(tf.tanh(x * 2)), normal(4, 4), module) == ("0", None)
    assert blamed(lambda x: tf.nn.relu(tf.tanh(x * 2)), normal(4, 4), module, locate=False) == (None, None)


class Restless(nn.Module):
    """It changes all that it can while it runs."""

    def __init__(self):
        super().__init__()
        self.norm, self.dropout = nn.BatchNorm1d(4), nn.Dropout()
        self.calls, self.history = 0, []

    def forward(self, x):
        self.calls += 1
        self.history.append(1)
        self.cache = x
        self.norm.bias.data += 1
        return self.dropout(self.norm(x))


def test_a_reference_in_training_mode_is_named_and_left_as_it_was():
    module = Restless()
    weights, random_state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    report = tfops.validate(tf.identity, tf.TensorSpec([8, 4]), reference=module, gradients=True, runtimes="function")
    assert "the reference is in training mode" in str(report)
    assert report.first_wrong_submodule == "norm"
    torch.testing.assert_close(module.state_dict(), weights, rtol=0, atol=0)
    assert (module.training, module.calls, module.history, hasattr(module, "cache")) == (True, 0, [], False)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert not module.norm._forward_hooks


def test_gradients_leave_no_trace_in_the_reference():
    module = ConvNet(1)
    report = assert_valid(module.port(), normal(1, 3, 4, 4), reference=module, gradients=True, runtimes="function")
    assert report.notes == []
    assert [parameter.grad for parameter in module.parameters()] == [None] * 4
