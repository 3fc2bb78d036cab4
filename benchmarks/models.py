"""Race converted models against eager PyTorch: `make bench-models`.

The architectures are full-size, with random weights. Every figure is a ratio of times from this one run.
"""

import argparse
import os
import statistics
import sys

import numpy as np
import tensorflow as tf
import torch
import transformers as hf

import tfops
from benchmarks.race import timed

VIT_SMALL = dict(hidden_size=384, num_attention_heads=6, intermediate_size=1536)
BERT = dict(hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536)
LLAMA = dict(hidden_size=576, num_hidden_layers=8, num_attention_heads=9, num_key_value_heads=3, intermediate_size=1536)
IMAGE = (1, 3, 224, 224)
MODELS = {
    "ResNet-50": (lambda: hf.ResNetModel(hf.ResNetConfig()), IMAGE),
    "MobileNetV2": (lambda: hf.MobileNetV2Model(hf.MobileNetV2Config()), IMAGE),
    "ConvNeXt-tiny": (lambda: hf.ConvNextModel(hf.ConvNextConfig()), IMAGE),
    "ViT-small": (lambda: hf.ViTModel(hf.ViTConfig(**VIT_SMALL)), IMAGE),
    "BERT, 6 layers": (lambda: hf.BertModel(hf.BertConfig(**BERT)), (4, 64)),
    "Llama, 8 layers": (lambda: hf.LlamaModel(hf.LlamaConfig(use_cache=False, **LLAMA)), (1, 128)),
}


def example(shape):
    return torch.randn(shape) if len(shape) == 4 else torch.randint(1, 1000, shape)


def with_real_statistics(module, shape):
    """With the initial batch statistics, a deep network's output hardly depends on its input."""
    module.eval()
    norms = [each for each in module.modules() if isinstance(each, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
    with torch.no_grad():
        module(example((2, *shape[1:])))
    return module.eval()


def race(build, shape, rounds):
    torch.manual_seed(0)
    module, x = with_real_statistics(build(), shape), example(shape)
    model, tensor = tfops.from_torch(module, x), tf.constant(x.numpy())
    weights = torch.randn_like(module(x).last_hidden_state)

    def forward(tensor):
        return model(tensor)["last_hidden_state"]

    def backward(tensor):
        with tf.GradientTape() as tape:
            result = forward(tensor)
        return [each for each in tape.gradient(result, model.trainable_weights, weights.numpy()) if each is not None]

    def ready(function, **options):
        traced = tf.function(function, autograph=False, **options).get_concrete_function(tensor)
        return lambda: traced(tensor)

    parameters = list(module.parameters())
    contestants = {
        "torch": torch.no_grad()(lambda: module(x).last_hidden_state),
        "graph": ready(forward),
        "xla": ready(forward, jit_compile=True),
        "torch backward": lambda: torch.autograd.grad(
            module(x).last_hidden_state, parameters, weights, allow_unused=True
        ),
        "graph backward": ready(backward),
    }
    results = {name: run() for name, run in contestants.items()}
    right = results["torch"].numpy()
    for name in ("graph", "xla"):
        assert np.abs(results[name] - right).max() <= 1e-3 * np.abs(right).max(), f"{name} is wrong"
    return timed(contestants, rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run the models whose names contain one of these words")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if "MALLOC_MMAP_MAX_" not in os.environ:
        sys.exit("Run this through `make bench-models`: with a cold allocator, PyTorch pays for page faults.")

    print("| Model | PyTorch ms | Graph ms | XLA ms | Forward | Forward and backward |\n|---|--:|--:|--:|--:|--:|")
    speedups = []
    for name, (build, shape) in MODELS.items():
        if not options.only or any(word in name for word in options.only):
            times = race(build, shape, options.rounds)
            forward = times["torch"] / min(times["graph"], times["xla"])
            speedups.append((forward, times["torch backward"] / times["graph backward"]))
            cells = [f"{times[each]:.1f}" for each in ("torch", "graph", "xla")] + [f"{x:.2f}x" for x in speedups[-1]]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
    means = (f"{statistics.geometric_mean(column):.2f}x" for column in zip(*speedups, strict=True))
    print(f"| Geometric mean | | | | {' | '.join(means)} |")


if __name__ == "__main__":
    main()
