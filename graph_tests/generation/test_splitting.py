"""The steps and the loop against the model's own `generate`, before anything is converted."""

import numpy as np
import pytest
import torch
import transformers as hf

import tfops
from graph_tests.generation.families import FAMILIES, prompt, tiny
from tfops.generation.loop import Decoder, Step, greedy

WITHOUT_KEYS_AND_VALUES = ("lfm2", "mamba")


def decoded(signatures, inputs, count):
    def step(signature):
        def run(arrays):
            with torch.no_grad():
                return {
                    k: y.numpy()
                    for k, y in signature.subject(**{k: torch.tensor(x) for k, x in arrays.items()}).items()
                }

        return Step(dict.fromkeys(signature.kwargs), run)

    steps, settings = {key: step(one) for key, one in signatures.items()}, signatures["decode"].generation.settings
    return greedy(Decoder(steps, settings, {key: x.numpy() for key, x in inputs.items()}), settings, count).tolist()


@pytest.mark.parametrize(
    ("family", "max_length"),
    [(one, size) for one in FAMILIES for size in (None, 32) if not (size and one in WITHOUT_KEYS_AND_VALUES)],
)
def test_the_steps_give_the_tokens_of_generate(family, max_length):
    model = tiny(family)
    signatures = tfops.generation_signatures(model, max_length, **prompt(model, 3, 5))
    assert list(signatures) == ["encode", "prefill", "decode"][0 if model.config.is_encoder_decoder else 1 :]
    for length in (1, 11):
        inputs = prompt(model, 3, length, seed=1)
        assert decoded(signatures, inputs, 14) == model.generate(**inputs, max_new_tokens=14).tolist()


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gpt2", dict(repetition_penalty=1.7)),
        ("gpt2", dict(no_repeat_ngram_size=2)),
        ("gpt2", dict(no_repeat_ngram_size=1)),
        ("gpt2", dict(bad_words_ids=[[13], [10, 10], [54, 54]])),
        ("llama", dict(eos_token_id=list(range(20, 40)), pad_token_id=1)),
        ("llama", dict(eos_token_id=list(range(20, 50)), min_new_tokens=5)),
        ("llama", dict(eos_token_id=list(range(20, 50)), min_length=11)),
        ("llama", dict(suppress_tokens=list(range(30)), begin_suppress_tokens=list(range(30, 55)))),
        ("bart", dict(forced_bos_token_id=9, forced_eos_token_id=4, begin_suppress_tokens=list(range(5, 60)))),
        ("t5", dict(decoder_input_ids=torch.tensor([[0, 9, 8]] * 3))),
        ("whisper", dict(language="de", task="translate")),
        ("whisper", dict(eos_token_id=35, pad_token_id=35)),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else value,
)
def test_the_options_of_generate_are_followed(family, options):
    model = tiny(family)
    signatures = tfops.generation_signatures(model, **prompt(model, 3, 5), **options)
    inputs = prompt(model, 3, 7, seed=1)
    right = model.generate(**inputs, **options, max_new_tokens=14).tolist()
    assert right != model.generate(**inputs, max_new_tokens=14).tolist()
    assert decoded(signatures, inputs, 14) == right


def test_a_model_that_samples_by_default_is_left_as_it_was():
    model = tiny("gpt2").train()
    model.generation_config.update(do_sample=True, num_beams=3, num_return_sequences=2)
    signatures = tfops.generation_signatures(model)
    assert (model.training, model.generation_config.num_beams) == (True, 3)
    ids = torch.tensor([[0, 0, 5, 6]])  # Without a mask, generate takes the pad tokens for padding.
    right = model.eval().generate(ids, max_new_tokens=9, do_sample=False, num_beams=1, num_return_sequences=1)
    assert decoded(signatures, {"input_ids": ids}, 9) == right.tolist()


@pytest.mark.parametrize(
    ("family", "arguments", "message"),
    [
        ("llama", dict(num_beams=2), "greedy, so leave out num_beams"),
        ("llama", dict(do_sample=True), "greedy, so leave out do_sample"),
        ("llama", dict(sequence_bias=[[[5], 1.0]]), "would use SequenceBiasLogitsProcessor"),
        ("llama", dict(max_length=6), "prompt of 6 leaves no room"),
        ("llama", dict(input_ids=np.array([1, 2])), r"must be \[batch, length\]"),
        ("llama", dict(input_ids=np.array([[1, 999]])), "fails on this example"),
        ("llama", dict(colour="red"), "colour"),
        ("gpt2", dict(max_length=65), "the model has 64 positions"),
        ("gpt2", dict(input_ids=[[5, 6]], token_type_ids=[[0, 1]]), "token_type_ids has a value for each token"),
        ("mamba", dict(max_length=20), "max_length is for caches of keys and values"),
        ("whisper", {}, "give an example of input_features"),
        ("whisper", dict(input_features=torch.ones(1, 8, 20), return_timestamps=True), "WhisperTimeStampLogits"),
    ],
)
def test_what_a_file_cannot_do_is_refused(family, arguments, message):
    with pytest.raises((ValueError, tfops.ConversionError), match=message):
        tfops.generation_signatures(tiny(family), **arguments)


def test_other_models_are_refused():
    with pytest.raises(TypeError, match="a transformers model that has `generate`"):
        tfops.generation_signatures(torch.nn.Linear(2, 2))
    with pytest.raises(ValueError, match=r"torch\.bfloat16: load it with dtype=torch\.float32"):
        tfops.generation_signatures(tiny("llama").bfloat16())


def test_a_generate_that_does_more_than_the_loop_is_refused():
    class Reversing(hf.LlamaForCausalLM):
        def _update_model_kwargs_for_generation(self, *args, **kwargs):
            updated = super()._update_model_kwargs_for_generation(*args, **kwargs)
            return updated | {"position_ids": updated["position_ids"] * 0}

    model = tiny("llama")
    model.__class__ = Reversing
    with pytest.raises(tfops.ConversionError, match="does more than a file's steps and loop can"):
        tfops.generation_signatures(model)


def test_an_example_in_bfloat16_keeps_its_fractions():
    features = torch.linspace(-1, 1, 160).reshape(1, 8, 20).bfloat16()
    signatures = tfops.generation_signatures(tiny("whisper"), input_features=features)
    torch.testing.assert_close(signatures["encode"].kwargs["input_features"], features.float(), rtol=0, atol=0)
