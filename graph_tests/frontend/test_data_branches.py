"""Python code that branches on a size which depends on data."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import tfops
from tfops.frontend.ir import program
from tfops.frontend.model import executor_of

# From no positive number to six of them.
ROWS = [torch.arange(6.0) - shift + 0.5 for shift in range(6, -1, -1)]


def returns_early(x):
    chosen = x[x > 0]
    if chosen.numel() == 0:
        return x.new_zeros(0), torch.tensor(-1)
    return chosen - chosen.max(), chosen.argmax()


def goes_on_afterwards(x):
    chosen = x[x > 0]
    if len(chosen) > 3:
        chosen = chosen.topk(3).values
    if not chosen.shape[0]:
        chosen = x[:1]
    return chosen * chosen.shape[0] + x.sum()


def asks_about_a_size_found_on_one_side(x):
    chosen = x[x > 0]
    if chosen.shape[0] == 0:
        return x
    large = chosen[chosen > 2]
    return large.cumsum(0) if len(large) + len(chosen) > 4 and len(chosen) != 0 else -chosen


def has_a_cond_of_its_own(x):
    chosen = x[x > 0]
    total = torch.cond(x.sum() > 0, lambda x: x.sum(), lambda x: x.min(), (x,))
    return chosen + total if len(chosen) % 2 else chosen * total


def assert_same(model, function, x):
    for found, expected in zip(tf.nest.flatten(model(x.numpy())), tf.nest.flatten(function(x)), strict=True):
        np.testing.assert_array_equal(found, expected.numpy(), strict=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "dynamic"),
    [
        (returns_early, True),
        (goes_on_afterwards, False),
        (asks_about_a_size_found_on_one_side, False),
        (has_a_cond_of_its_own, False),
    ],
)
def test_every_side_is_converted_and_stored(function, dynamic, tmp_path):
    tfops.from_torch(function, ROWS[0], dynamic=dynamic).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    for x in [*ROWS, *([torch.ones(1), -torch.ones(9)] if dynamic else [])]:
        assert_same(model, function, x)


@pytest.mark.slow
def test_the_work_before_the_branch_is_done_once_and_both_sides_have_gradients():
    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.factor = torch.nn.Parameter(torch.tensor([2.0]))

        def forward(self, x):
            y = x.sinh() * self.factor
            return y[y > 0].sum() * self.factor if len(y[y > 0]) else y[:1]

    module = Scaled()
    model = tfops.from_torch(module, ROWS[3])
    (variant,) = executor_of(model).program.inference.variants
    assert [node.op for node in program.all_nodes(variant.block)].count("aten.sinh.default") == 1
    for x in (ROWS[0], ROWS[4]):
        with tf.GradientTape() as tape:
            y = model(x.numpy())
        expected = torch.autograd.grad(module(x), module.factor)
        np.testing.assert_allclose(tape.gradient(y, model.trainable_weights), np.array(expected), rtol=1e-6)


def insists_on_some(x):
    chosen = x[x > 0]
    if chosen.shape[0] == 0:
        raise ValueError("nothing was found")
    return chosen


def loops_over_many(x):
    chosen = x[x > 0]
    return torch.stack(list(chosen)[::-1]) if chosen.shape[0] > 4 else chosen


@pytest.mark.slow
@pytest.mark.parametrize(("function", "refused"), [(insists_on_some, ROWS[0]), (loops_over_many, ROWS[5])])
def test_a_side_that_raises_or_that_only_many_elements_reach_fails_when_it_is_reached(function, refused):
    model = tfops.from_torch(function, ROWS[2])
    assert_same(model, function, ROWS[4])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"side of the branch at test_data_branches.py:\d+"):
        model(refused.numpy())


def loops_over_any(x):
    chosen = x[x > 0]
    return torch.stack(list(chosen)) if chosen.shape[0] else chosen


def returns_none(x):
    chosen = x[x > 0]
    return x, chosen if chosen.shape[0] else None


def counts_up(x):
    count, chosen = 0, x[x > 0]
    while count < chosen.sum().expand(chosen.shape[0] * 100).shape[0]:
        count += 1
    return x * count


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (loops_over_any, "Python code needs the value of a tensor"),
        (lambda x: x if x.sum() > 0 else -x, "Python code needs the value of a tensor"),
        (returns_none, r"differ in structure, dtype or number of axes after the branch at test_data_branches.py"),
        (counts_up, "more than 32 ways"),
    ],
)
def test_what_is_refused(function, message):
    with pytest.raises(tfops.ConversionError, match=message):
        tfops.from_torch(function, ROWS[0])
