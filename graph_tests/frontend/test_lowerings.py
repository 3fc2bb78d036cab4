"""The protocol of a lowering: what it declares, and what a stored program may hand it."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import tfops
from tfops.core.target import TENSORFLOW
from tfops.frontend.execute.axis_order import along, channels_last
from tfops.frontend.execute.registry import LOWERINGS, lowering

X = torch.arange(24.0).reshape(1, 2, 3, 4).sin()


def test_every_call_that_version_1_stored_still_fits_its_lowering():
    _, *rows = Path(__file__).with_name("version_1_arguments.txt").read_text().splitlines()
    assert len(rows) == 390
    for op, count, *keywords in map(str.split, rows):
        entry = LOWERINGS[op]
        assert all(map(entry.takes, [*range(int(count)), *keywords])), op
        entry.signature.bind(*range(int(count)), **dict.fromkeys([*keywords, *entry.asks]))


@pytest.mark.parametrize("roles", [{"order": along("dim")}, {"order": channels_last(kernel="w")}, {"asks": ["shape"]}])
def test_a_role_must_name_a_parameter(roles):
    with pytest.raises(TypeError, match=r"has the parameters \['x', 'axis'\]"):
        lowering("aten.nothing.default", **roles)(lambda x, axis: x)
    assert "aten.nothing.default" not in LOWERINGS


@pytest.mark.parametrize(
    ("name", "roles", "message"),
    [
        ("aten.atan", {}, "the name of an overload"),
        (torch.ops.aten.atan.default, {}, "the name of an overload"),
        ("aten.atan.default", {}, "has a lowering already by default; pass `targets`"),
        ("aten.abs.default", {"targets": [TENSORFLOW]}, "has a lowering already for tensorflow"),
        ("aten.atan.default", {"targets": ["litert"]}, "a list of Target objects"),
        ("aten.atan.default", {"order": along}, "must be a rule"),
    ],
)
def test_a_slip_in_the_decorator_is_named(name, roles, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lowering(name, **roles)(lambda x: x)


def test_a_name_alone_gives_a_parameter_no_role():
    def scaled(x, kernel, *, shape=None, count=None):
        assert (shape, count) == (None, None)
        return x * kernel

    module = torch.nn.Module()
    module.scale = torch.nn.Parameter(X[0, 0].clone())
    model = tfops.from_torch(lambda x: x * module.scale, X, lowerings={"aten.mul.Tensor": scaled})
    assert model.weights[0].shape == (3, 4)


def test_a_lowering_of_the_user_may_ask_for_the_dtype():
    lowerings = {"aten.gt.Scalar": lambda x, y, *, dtype: tf.cast(tf.nn.relu(x - y), dtype)}
    model = tfops.from_torch(lambda x: x > 0.5, X, lowerings=lowerings)
    np.testing.assert_array_equal(model(-X), -X > 0.5)


def reloaded(function, path, stored_with, loaded_with):
    tfops.from_torch(function, X, lowerings={"aten.add.Tensor": stored_with}).save(path)
    return keras.saving.load_model(path, custom_objects={"aten.add.Tensor": loaded_with})


def plain_sum(x, y):
    return x + y


def weighted_sum(x, y, *, alpha):
    return x + alpha * y


def test_a_stored_program_does_not_depend_on_the_parameters_of_its_lowering(tmp_path):
    model = reloaded(lambda x: x + x, tmp_path / "m.keras", plain_sum, weighted_sum)
    np.testing.assert_allclose(model(X), 2 * X)


def test_an_argument_that_matters_is_never_dropped(tmp_path):
    model = reloaded(lambda x: torch.add(x, x, alpha=3), tmp_path / "m.keras", weighted_sum, plain_sum)
    with pytest.raises(NotImplementedError, match="does not take the argument 'alpha'"):
        model(X)


def test_the_noise_of_a_graph_does_not_hide_a_wrong_op():
    with pytest.raises(tfops.ConversionError, match=r"aten\.tanh\.default is the first op that differs"):
        tfops.from_torch(
            lambda x: (x.tanh() + 1e5) - 1e5, X, lowerings={"aten.tanh.default": lambda x: 1.01 * tf.tanh(x)}
        )
