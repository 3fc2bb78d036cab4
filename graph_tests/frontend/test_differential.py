"""A few of the random modules, and what the thousands have found: differential.py runs those."""

import math

import numpy as np
import pytest
import tensorflow as tf
import torch
from torch.nn import functional as F

import tfops
from graph_tests.frontend import differential
from graph_tests.frontend.differential import MATCH, PLACES, STEPS, WRONG, compare
from graph_tests.frontend.random_modules import Recipe
from graph_tests.sampling import slow_except

IN_TENSORFLOW, IN_FILES = PLACES[:2], PLACES[2:]


def statuses(recipe, places, folder):
    return {outcome.status for outcome in compare(recipe, places, folder)}


def of_steps(*expressions):
    return Recipe(0, tuple((f"step{number}", expression) for number, expression in enumerate(expressions)))


@pytest.mark.parametrize("seed", slow_except(range(4), 0))
def test_a_random_module_is_right_in_tensorflow(seed, tmp_path):
    assert statuses(Recipe.draw(seed, STEPS), IN_TENSORFLOW, tmp_path) == {MATCH}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4, 7))
def test_a_random_module_is_right_or_refused_in_each_format(seed, tmp_path):
    found = statuses(Recipe.draw(seed, STEPS), IN_FILES, tmp_path)
    assert WRONG not in found
    assert MATCH in found


def test_a_slightly_wrong_lowering_is_noticed(tmp_path, monkeypatch):
    def with_fault(*args, convert=tfops.from_torch, **options):
        return convert(*args, lowerings={"aten.neg.default": lambda x: -1.001 * x}, **options)

    monkeypatch.setattr(differential.tfops, "from_torch", with_fault)
    assert statuses(of_steps("-x"), ["tensorflow"], tmp_path) == {WRONG}


@pytest.mark.slow
def test_nan_is_kept_and_a_running_maximum_takes_unknown_sizes(tmp_path):
    steps = ["x * mask", "y.clamp(y, x)", "torch.maximum(y, x)", "x.amax(2)", "x.logcumsumexp(1)", "x.cummax(2)[0]"]
    steps += ["torch.hypot(y, x)", "torch.hypot(x, x.flip(1))", "torch.complex(x, y).to(torch.cdouble).abs()"]
    steps += ["x.softmax(0)", "x.softmax(2)", "(x * mask).argsort(dim=0, stable=True)"]
    assert statuses(of_steps(*steps), IN_TENSORFLOW, tmp_path) == {MATCH}


@pytest.mark.slow
@pytest.mark.parametrize("place", IN_FILES)
def test_what_converters_fuse_or_move_stays_right(place, tmp_path):
    steps = ["x.log_softmax(1)", "ids.abs()", "F.mish(x)", "F.elu(x)", "y.abs().log1p() * 1e3", "y.expm1() * 1e3"]
    steps += ["F.hardsigmoid(x).frac()", "(y - 20).sigmoid().log()"]
    assert statuses(of_steps(*steps), [place], tmp_path) == {MATCH}


@pytest.mark.parametrize(
    "place",
    [
        "xla",
        pytest.param(
            "tensorflow",
            marks=pytest.mark.xfail(raises=tf.errors.InvalidArgumentError, reason="refused: the kernel would give NaN"),
        ),
        pytest.param("m.onnx", marks=pytest.mark.slow),
        pytest.param("m.xml", marks=pytest.mark.slow),
        pytest.param(
            "m.tflite",
            marks=[pytest.mark.slow, pytest.mark.xfail(raises=RuntimeError, reason="refused, for the same reason")],
        ),
    ],
)
def test_linear_resizing_keeps_an_infinity(place, tmp_path):
    def resized(x):
        return {"y": F.interpolate(x, 6, mode="linear")}

    x = torch.tensor([[[1, -math.inf, 3]]])
    run = differential.runner(tfops.from_torch(resized, torch.ones(1, 1, 3)), place, tmp_path)
    np.testing.assert_array_equal(run({"x": x.numpy()})["y"][0, 0, 1:5], resized(x)["y"][0, 0, 1:5])
