"""Whole networks, unedited, at the sizes of their examples and at others, in a v1 session, TF2 and XLA."""

import numpy as np
import pytest
import tensorflow as tf
import torch
import transformers as hf

import tfops
from graph_tests.frontend.architectures import ARCHITECTURES, COMMON, FURTHER
from graph_tests.frontend.comparing import arrays, assert_same, in_pytorch
from savedmodels.fine_tuning.recipe import fine_tune
from tfops.base import structure
from tfops.validation import catalogue

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:the backward of")]

WITH_SIZES_FROM_DATA = ["Mixtral"]


@pytest.mark.slow(sample=4)
@pytest.mark.parametrize("name", [*COMMON, *(pytest.param(name, id=f"further: {name}") for name in FURTHER)])
def test_matches_pytorch(name):
    module, calls = ARCHITECTURES[name].module(), ARCHITECTURES[name].calls()
    model = tfops.from_torch(module, kwargs=calls[0], dynamic=calls[1:2])
    graph = tfops.graph.Graph.from_function(model)
    runtimes = ["session", "function"] if name in WITH_SIZES_FROM_DATA else ["session", "function", "xla"]
    loaded = [catalogue.resolve(runtime, 240).load(graph) for runtime in runtimes]
    for call in calls:
        expected = list(structure.leaves(in_pytorch(module, **call)).values())
        for run in loaded:
            outputs = run({key: call[key].numpy() for key in graph.inputs})
            assert_same([outputs[key] for key in graph.outputs], expected, 1e-4)

    # Or any port would pass.
    first, other = (in_pytorch(module, **ARCHITECTURES[name].calls()[0]) for _ in range(2))
    first, other = (next(iter(structure.leaves(outputs).values())) for outputs in (first, other))
    assert (first - other).abs().max() > 1e-3 * first.abs().max()


@pytest.mark.parametrize("name", ["Llama", "T5", "wav2vec2", "ConvNeXt", "Swin", "U-Net", "LSTM"])
def test_has_pytorchs_gradients(name):
    module, call = ARCHITECTURES[name].module(), ARCHITECTURES[name].calls()[0]
    model = tfops.from_torch(module, kwargs=call)
    result = next(iter(structure.leaves(module(**call)).values()))
    weights = torch.randn_like(result)
    result.backward(weights)
    with tf.GradientTape() as tape:
        found = next(iter(structure.leaves(model(**arrays(call))).values()))
    gradients = tape.gradient(found, model.trainable_weights, tf.constant(weights.numpy()))
    for weight, gradient in zip(model.trainable_weights, gradients, strict=True):
        # So that `state_dict` gives it PyTorch's name and order.
        weight.assign(tf.zeros_like(weight) if gradient is None else gradient)

    state = model.state_dict()
    expected = {key: x.grad for key, x in module.named_parameters() if x.grad is not None}
    scale = max(x.abs().max().item() for x in expected.values())
    for key, gradient in expected.items():
        np.testing.assert_allclose(state[key], gradient, rtol=1e-3, atol=1e-5 * scale, err_msg=key)


def test_a_cache_object_gets_advice(monkeypatch):
    monkeypatch.delitem(torch.utils._pytree.SUPPORTED_NODES, hf.DynamicCache, raising=False)  # Another test's doing.
    with pytest.raises(tfops.ConversionError, match=r'is a DynamicCache.*"use_cache": False'):
        tfops.from_torch(ARCHITECTURES["GPT-2"].module(), torch.tensor([[1, 2]]))


def test_the_recipe_fine_tunes_a_model_from_a_folder(tmp_path):
    torch.manual_seed(0)
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], num_labels=5)
    hf.ResNetForImageClassification(config).save_pretrained(tmp_path / "source")
    losses, report = fine_tune(str(tmp_path / "source"), tmp_path / "target", size=32, epochs=10)
    assert losses[-1] < losses[0]
    assert report.ok, report
