"""Greedy decoding from a .tflite file against `model.generate`, with pretrained models, on one thread each.

It downloads the models. Name some of them to run only those. `--folder` keeps the files, and reuses them.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import transformers as hf

import tfops
from benchmarks import machine
from benchmarks.timing import print_against_target, require_warm_allocator

MODELS = {
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", hf.AutoModelForCausalLM),
    "flan-t5": ("google/flan-t5-small", hf.AutoModelForSeq2SeqLM),
    "whisper": ("openai/whisper-tiny", hf.AutoModelForSpeechSeq2Seq),
}
TARGETS = {None: 1.2, "dynamic": 2.0}
EXAMPLE = "The capital of France is"
PROMPTS = [
    "Translate to German: The house by the river is small, but its garden is large.",
    "Once upon a time",
    "Answer the question. Why do leaves turn brown in the autumn, and what happens to them afterwards?",
]
NEW_TOKENS, ROUNDS, CACHES = 48, 4, (16, 128, 512, 1024)


def inputs_for(processor, text):
    """For Whisper, a gliding tone that is as long as the text."""
    if not hasattr(processor, "feature_extractor"):
        return dict(processor(text, return_tensors="pt"))
    time = np.arange(1000 * len(text)) / 16_000
    sound = 0.3 * np.sin(2 * np.pi * (200 + 100 * time) * time)
    return dict(processor(sound.astype(np.float32), sampling_rate=16_000, return_tensors="pt"))


def seconds(runs):
    """They take turns, and the best time of each counts."""
    times = np.zeros((ROUNDS, len(runs)))
    for round, number in np.ndindex(times.shape):
        start = time.perf_counter()
        runs[number]()
        times[round, number] = time.perf_counter() - start
    return times.min(0)


def race(model, path, inputs, count):
    """In seconds: PyTorch, and the file. Neither may stop early."""
    options = dict(max_new_tokens=count, min_new_tokens=count, **inputs)
    return seconds([lambda: model.generate(**options), lambda: tfops.generate(path, threads=1, **options)])


def per_token(model, path, inputs):
    """In milliseconds, without the prompt's own time."""
    return 1e3 * (race(model, path, inputs, 25) - race(model, path, inputs, 1)) / 24


def measure(key, quantize, folder):
    name, kind = MODELS[key]
    model, processor = kind.from_pretrained(name, dtype=torch.float32), hf.AutoProcessor.from_pretrained(name)
    path = folder / f"{key}_{quantize or 'float'}.tflite"
    print(f"\n{name}, {quantize or 'float'}")
    if not path.exists():
        start = time.perf_counter()
        signatures = tfops.generation_signatures(model, **inputs_for(processor, EXAMPLE))
        report = tfops.convert(signatures, path, quantize=quantize)
        print(f"  converted in {time.perf_counter() - start:.0f} s: {list(report.results.values())[-1].reason}")
    print(f"  size: {path.stat().st_size / sum(weight.nbytes for weight in model.parameters()):.3f}x the weights")

    prompts = [inputs_for(processor, text) for text in PROMPTS]
    pairs = [(model.generate(**x, max_new_tokens=20), tfops.generate(path, threads=1, **x)) for x in prompts]
    print(f"  prompts with PyTorch's tokens: {sum(a.tolist() == b.tolist() for a, b in pairs)} of {len(pairs)}")
    in_pytorch, from_file = race(model, path, prompts[0], NEW_TOKENS)
    print_against_target(f"{NEW_TOKENS} tokens in {from_file:.2f} s", in_pytorch / from_file, TARGETS[quantize])
    print("  ms for a token, in PyTorch and from the file: {:.1f}, {:.1f}".format(*per_token(model, path, prompts[0])))
    for length in () if model.config.is_encoder_decoder else CACHES:
        ids = torch.from_numpy(np.resize(prompts[2]["input_ids"].numpy(), (1, length)))
        print("    after {} tokens: {:.1f}, {:.1f}".format(length, *per_token(model, path, {"input_ids": ids})))


def main():
    require_warm_allocator("make bench BENCHMARK=generation")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    torch.set_num_threads(1)
    hf.logging.set_verbosity_error()
    print(machine.describe())
    with tempfile.TemporaryDirectory() as scratch:
        for key in options.models:
            for quantize in TARGETS:
                measure(key, quantize, options.folder or Path(scratch))


if __name__ == "__main__":
    main()
