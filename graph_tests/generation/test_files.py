"""Generative models as files."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import transformers as hf
from ai_edge_litert.interpreter import Interpreter

import tfops
from graph_tests.generation.families import DECODER, FAMILIES, prompt, tiny
from tfops.generation import files
from tfops.generation.loop import Step
from tfops.shipping.proof import Proof

ROOT = Path(__file__).parents[2]
STORED = ROOT / "savedmodels/generating"


def in_the_manual():
    """Its loop, which has nothing of tfops's."""
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```$", (ROOT / "docs/generating.md").read_text(encoding="utf-8"))
    source, names = next(block for block in blocks if "def decode(" in block), {}
    assert len(source.splitlines()) < 25
    assert "import tfops" not in source
    exec(source, names)
    return names["decode"]


def converted(family, path, max_length=None, **options):
    model = tiny(family)
    return model, tfops.convert(tfops.generation_signatures(model, max_length, **prompt(model, 1, 5)), path, **options)


def assert_same_tokens(model, path, sizes, count=10, **options):
    for batch, length in sizes:
        inputs = prompt(model, batch, length, seed=3)
        right = model.generate(**inputs, max_new_tokens=count)
        assert tfops.generate(path, max_new_tokens=count, **inputs, **options).tolist() == right.tolist()


@pytest.mark.slow(sample=2)
@pytest.mark.parametrize("name", ["m.tflite", "m"])
@pytest.mark.parametrize("family", [one for one in FAMILIES if one != "mamba"])
def test_families(family, name, tmp_path):
    model, _ = converted(family, tmp_path / name)
    assert_same_tokens(model, tmp_path / name, [(1, 1), (3, 7), (1, 12)])


@pytest.mark.slow
@pytest.mark.xfail(raises=tfops.ConversionError, reason="its prefill is a Python loop over the prompt")
def test_mamba(tmp_path):
    model, _ = converted("mamba", tmp_path / "m.tflite")
    assert_same_tokens(model, tmp_path / "m.tflite", [(3, 7)])


@pytest.mark.slow
def test_a_length_at_which_the_model_starts_anew_is_refused(tmp_path):
    """Phi-3 drops its cache where its rotary embedding changes."""
    rope = dict(rope_type="longrope", rope_theta=1e4, short_factor=[1.0] * 4, long_factor=[4.0] * 4)
    config = hf.Phi3Config(
        max_position_embeddings=256, original_max_position_embeddings=48, rope_parameters=rope, **DECODER
    )
    model = hf.Phi3ForCausalLM(config).eval()
    tfops.convert(tfops.generation_signatures(model), tmp_path / "m.tflite")
    assert_same_tokens(model, tmp_path / "m.tflite", [(1, 38)])
    with pytest.raises(RuntimeError, match="more tokens than the model can take"):
        tfops.generate(tmp_path / "m.tflite", max_new_tokens=12, min_new_tokens=12, **prompt(model, 1, 44))


def test_a_file_is_proved_by_decoding_and_serves_the_manuals_loop(tmp_path):
    path = tmp_path / "m.tflite"
    model, report = converted("whisper", path)
    assert list(report.results) == [f"{path}[{key}]" for key in ("encode", "prefill", "decode", "greedy decoding")]
    assert_same_tokens(model, path, [(1, 0), (5, 0)])
    inputs = prompt(model, 1, 0, seed=4)
    with pytest.raises(ValueError, match="treats its end token in a way of its own"):
        tfops.generate(path, eos_token_id=[3, 4], **inputs)
    found = in_the_manual()(str(path), 10, input_features=inputs["input_features"].numpy())
    assert found == model.generate(**inputs, max_new_tokens=10)[0].tolist()


@pytest.mark.slow
def test_errors_that_add_up_from_step_to_step_are_found(tmp_path, monkeypatch):
    steps_of = Proof._steps

    def forgetful(proof):
        steps = steps_of(proof)
        run = steps["decode"].run
        return steps | {"decode": Step(steps["decode"].shapes, lambda x: run(x) | {"position": x["position"]})}

    monkeypatch.setattr(Proof, "_steps", forgetful)
    with pytest.raises(tfops.ConversionError, match=r"FAILED: mismatch in \S+\[greedy decoding\]$"):
        converted("llama", tmp_path / "m.tflite", 16)


@pytest.mark.slow
def test_a_tiny_llama_decodes_wholly_on_the_gpu(tmp_path):
    path = tmp_path / "m.tflite"
    model, report = converted("llama", path, 24, target="gpu")
    assert [device["target"] for device in report.devices.values()] == ["gpu", "gpu"]
    assert_same_tokens(model, path, [(1, 1), (1, 14)], target="gpu")
    with pytest.raises(ValueError, match="15 tokens and 10 new ones would pass the end of the cache, which holds 24"):
        tfops.generate(path, max_new_tokens=10, target="gpu", **prompt(model, 1, 15))
    decode = files.opened(path, "gpu", None).steps["decode"]
    state = {name: np.zeros(shape, np.int32) for name, shape in decode.shapes.items()}
    with pytest.raises(RuntimeError, match="out of range"):
        decode.run(state | {"length": np.int32([24])})


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("family", ["gpt2", "mistral", "t5", "whisper"])
def test_a_cache_of_fixed_size(family, tmp_path):
    model, _ = converted(family, tmp_path / "m.tflite", 24)
    assert_same_tokens(model, tmp_path / "m.tflite", [(1, 2), (1, 14)])
    decode = Interpreter(str(tmp_path / "m.tflite")).get_signature_runner("decode")
    state = {name: np.zeros(one["shape_signature"], one["dtype"]) for name, one in decode.get_input_details().items()}
    decode(**state | {"length": np.int64([23])})
    with pytest.raises(RuntimeError, match="out of bounds"):
        decode(**state | {"length": np.int64([24])})


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("quantize", ["dynamic", "int8"])
def test_quantised_with_prompts_for_calibration(quantize, tmp_path):
    model = tiny("llama")
    prompts = [prompt(model, 1, 4 + seed % 5, seed) for seed in range(16)]
    converted("llama", tmp_path / "m.tflite", quantize=quantize, calibration=prompts, min_snr=20)
    inputs = prompt(model, 40, 6, seed=99)
    found = tfops.generate(tmp_path / "m.tflite", max_new_tokens=1, **inputs)
    assert np.mean(found[:, -1] == model.generate(**inputs, max_new_tokens=1)[:, -1].numpy()) >= 0.7


@pytest.mark.slow
def test_an_export_is_checked_and_converted_later(tmp_path):
    model = tiny("gpt2")
    tfops.export(tfops.generation_signatures(model), tmp_path / "saved")
    assert tfops.validate(tmp_path / "saved", runtimes=["session", "savedmodel"]).ok
    tfops.convert(tmp_path / "saved", tmp_path / "m.tflite")
    assert_same_tokens(model, tmp_path / "m.tflite", [(2, 4)])


@pytest.mark.parametrize("name", ["model", "model.tflite"])
class TestStoredFiles:
    def test_it_gives_the_recorded_tokens(self, name):
        recorded = dict(np.load(STORED / "recorded.npz"))
        right = recorded.pop("tokens")
        assert tfops.generate(STORED / name, max_new_tokens=8, do_sample=False, **recorded).tolist() == right.tolist()

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            (dict(input_ids=[5, 6]), r"must be integers of \[batch, length\]"),
            (dict(input_ids=[[]]), "must be integers"),
            (dict(input_ids=[[5]], attention_mask=[[1, 1]]), r"attention_mask is \[1, 2\]"),
            (dict(input_ids=[[5]], pixels=[1]), "'pixels' is no input or option: the file takes attention_mask"),
            ({}, "is missing"),
            (dict(input_ids=[[5]], do_sample=True), "was made for do_sample=False"),
            (dict(input_ids=[[5]], max_new_tokens=0), "above 0"),
            (dict(input_ids=[[5]], eos_token_id="2"), "eos_token_id cannot be '2'"),
            (dict(input_ids=[[5]], repetition_penalty=0.0), "repetition_penalty cannot be"),
            (dict(input_ids=[[5]], bad_words_ids=[5, 6]), "bad_words_ids cannot be"),
            (dict(inputs=[[5, 20]], temperature=0.7), "'prefill' fails, most likely because a token is out of range"),
        ],
    )
    def test_wrong_inputs_are_named(self, name, arguments, message):
        with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
            tfops.generate(STORED / name, **arguments)


def test_a_file_that_cannot_decode_says_why(tmp_path):
    inputs, folder = {"input_ids": [[5]]}, tmp_path / "model"
    (tmp_path / "cut.tflite").write_bytes((STORED / "model.tflite").read_bytes()[:40])
    with pytest.raises(ValueError, match="truncated, damaged or no LiteRT model"):
        tfops.generate(tmp_path / "cut.tflite", **inputs)
    shutil.copytree(STORED / "model", folder)
    (folder / "assets.extra/tfops_generation.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(ValueError, match=r"format version 2.*upgrade tfops"):
        tfops.generate(folder, **inputs)
    tfops.export(tf.abs, folder, 1.0, overwrite=True)  # The old model's settings must go with it.
    with pytest.raises(ValueError, match=r"not made from tfops\.generation_signatures"):
        tfops.generate(folder, **inputs)
