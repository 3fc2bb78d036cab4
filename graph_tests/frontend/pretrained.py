"""Convert pretrained models as their users call them, and validate each. It downloads them."""

import sys
import time

import numpy as np
import torch
import transformers as hf

import tfops

SENTENCES = ["The quick brown fox jumps over", "A model is only as good as the data", "Hello"]


def pictures(batch, height, width):
    """Smooth, as photographs are."""
    coarse = torch.randn(batch, 3, 12, 12)
    return {"pixel_values": torch.nn.functional.interpolate(coarse, (height, width), mode="bicubic")}


def texts():
    tokenizer = hf.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer.pad_token = tokenizer.eos_token
    batches = (SENTENCES[:2], [sentence * 2 for sentence in SENTENCES], SENTENCES[2:])
    return [{**tokenizer(batch, padding=True, return_tensors="pt"), "use_cache": False} for batch in batches]


def recordings():
    extractor = hf.AutoFeatureExtractor.from_pretrained("openai/whisper-tiny")
    seconds = np.arange(32000) / 16000

    def call(batch, length):
        tones = [np.sin(2 * np.pi * 200 * (1 + number) * seconds**2) for number in range(batch)]
        features = extractor(tones, sampling_rate=16000, return_tensors="pt").input_features
        tokens = torch.tensor([[50258, 50259, 50359, 50363][:length]] * batch)
        return {"input_features": features, "decoder_input_ids": tokens, "use_cache": False}

    return [call(2, 3), call(3, 4), call(1, 1)]


def photographs():
    return [pictures(2, 224, 224), pictures(3, 252, 196), pictures(1, 140, 280)]


MODELS = {
    "facebook/dinov2-small": (hf.AutoModel, photographs),
    "distilbert/distilgpt2": (hf.AutoModelForCausalLM, texts),
    "microsoft/resnet-50": (hf.AutoModelForImageClassification, photographs),
    "openai/whisper-tiny": (hf.AutoModelForSpeechSeq2Seq, recordings),
}


def matches(name):
    kind, make_calls = MODELS[name]
    module, (first, second, unseen) = kind.from_pretrained(name), make_calls()
    start = time.perf_counter()
    model = tfops.from_torch(module, kwargs=first, dynamic=[second])
    print(f"\n{name}: converted in {time.perf_counter() - start:.0f} s")
    runtimes = ["session", "function", "xla"]
    report = tfops.validate(model, kwargs=first, dynamic=[second, unseen], reference=module, runtimes=runtimes)
    print(report, flush=True)
    return report.ok


if __name__ == "__main__":
    torch.manual_seed(0)
    sys.exit(not all(list(map(matches, sys.argv[1:] or MODELS))))
