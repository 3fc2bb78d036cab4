"""The committed models must keep opening, and the recipes must keep making models like them."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import tfops
from savedmodels.adversarial import recipe as adversarial
from savedmodels.converted import recipe as converted
from savedmodels.demo import recipe as demo
from savedmodels.demo.twin import in_pytorch
from savedmodels.record import PORT_RECIPES
from tfops.base import structure
from tfops.cli import main
from tfops.testing import assert_valid

ROOT = Path(__file__).parents[1] / "savedmodels"

STORED = [
    "demo/export",
    "demo/body.keras",
    "every_layer/layers.keras",
    "spatial_layers/layers.keras",
    "causal_video/causal_video",
    "grouped_attention/grouped_attention",
    "grouped_attention/grouped_attention_no_cache",
    "length_regulator/length_regulator",
    "converted/model.keras",
    "converted/export",
    "adversarial/model.keras",
    "adversarial/version_3.keras",
]


def recorded(name):
    return [dict(np.load((ROOT / name).with_suffix(f".{kind}.npz"))) for kind in ("inputs", "expected")]


def test_every_stored_model_is_listed():
    found = [*ROOT.glob("*/*.keras"), *(file.parent for file in ROOT.glob("*/*/saved_model.pb"))]
    assert sorted(found) == sorted(ROOT / name for name in [*STORED, "counter/export", "generating/model"])


def test_stored_signatures_keep_their_nests_and_their_state():
    model = tfops.load(ROOT / "counter/export")
    for _ in range(2):
        model["add"]({"by": [1, 2]})
    total, nothing = model["read"]()
    assert (total.numpy().tolist(), nothing) == ([2, 4], None)


@pytest.mark.parametrize("name", STORED)
def test_a_stored_model_gives_its_recorded_outputs(name):
    inputs, expected = recorded(name)
    model = keras.saving.load_model(ROOT / name) if name.endswith(".keras") else tfops.load(ROOT / name)
    if hasattr(model, "input_signature"):
        arguments = structure.map_leaves(lambda spec: inputs[spec.name], model.input_signature)
        args, kwargs = structure.plain_arguments(arguments)
        outputs = model(*args, **kwargs)
    else:
        outputs = model(tf.nest.pack_sequence_as(model.input, list(inputs.values())))
    present = [output for output in tf.nest.flatten(outputs) if output is not None]
    for actual, wanted in zip(present, expected.values(), strict=True):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", STORED)
def test_the_command_reproduces_a_stored_model(name):
    path = ROOT / name
    files = [f"--{kind}={path.with_suffix(f'.{kind}.npz')}" for kind in ("inputs", "expected")]
    assert main(["check", str(path), *files, "--runtime=session"]) == 0


def test_a_stored_export_keeps_its_nest():
    _, nothing, named = tfops.load(ROOT / "demo/export")(demo.example(1))
    assert nothing is None
    assert (list(named), type(named["halves"])) == (["edges", "halves"], tuple)
    assert tfops.load(ROOT / "grouped_attention/grouped_attention_no_cache").input_signature[1] is None


def test_a_stored_converted_model_keeps_its_branches_and_its_training_mode():
    model, (image, tokens) = keras.saving.load_model(ROOT / "converted/model.keras"), converted.example(1, 9, 2)
    module = converted.Captioner().eval()
    module.load_state_dict(model.state_dict())
    expected = module(torch.tensor(image), torch.tensor(tokens), **converted.CONSTANTS)[0]
    np.testing.assert_allclose(model(image, tokens)[0], expected.detach(), rtol=1e-4, atol=1e-5)
    model(image, tokens, training=True)
    assert model.state_dict()["eye.1.num_batches_tracked"] == 1


@pytest.mark.parametrize("name", ["model.keras", "version_3.keras"])
def test_a_stored_converted_model_keeps_its_own_backward_and_what_was_frozen(name):
    model, (features,) = keras.saving.load_model(ROOT / "adversarial" / name), adversarial.example()
    x = tf.constant(features)
    with tf.GradientTape() as tape:
        tape.watch(x)
        score = tf.reduce_sum(model(x))
    tensor = torch.tensor(features, requires_grad=True)
    expected = torch.autograd.grad(adversarial.module()(tensor).sum(), tensor)[0]
    np.testing.assert_allclose(tape.gradient(score, x), expected, rtol=1e-4, atol=1e-6)
    assert (model.get_layer("encoder").trainable, len(model.trainable_weights)) == (False, 2)
    with pytest.raises(ValueError, match="converted in eval mode only"):
        model(x, training=True)


def test_the_demo_runs_and_equals_pytorch(tmp_path, capsys):
    assert demo.main(tmp_path / "demo") == 0
    assert "OK: 4 runtimes match" in capsys.readouterr().out
    image = demo.example(3)
    expected = in_pytorch(torch.tensor(image), *demo.build_body().get_weights())[1]
    assert_valid(tmp_path / "demo", image, expected=expected)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", PORT_RECIPES, ids=lambda recipe: recipe.__name__.split(".")[1])
def test_a_port_equals_pytorch_in_all_eight_runtimes(recipe, tmp_path):
    for port in recipe.ports():
        assert "OK: 7 runtimes match" in port.prove(tmp_path / port.name)
