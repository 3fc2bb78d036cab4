"""Race converted models against eager PyTorch and other rivals: `make bench BENCHMARK=models`.

Every figure is a ratio of times from this one run. Contestants take turns, so a busy moment hits them all alike.
"""

import argparse
import math
import shutil
import statistics
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import torch

import tfops
from benchmarks import machine, shipped
from benchmarks.architectures import ARCHITECTURES, example
from benchmarks.timing import print_against_target, print_ratios, require_warm_allocator, timed

OUTPUT = "last_hidden_state"


def traced(function, x, *, spec=None, jit_compile=False):
    function = tf.function(function, autograph=False, jit_compile=jit_compile)
    concrete = function.get_concrete_function(x if spec is None else spec)
    return lambda: concrete(x)


def forward_passes(module, model, x):
    tensor = tf.constant(x.numpy())
    return {
        "PyTorch": torch.no_grad()(lambda: module(x)[OUTPUT]),
        "graph": traced(lambda x: model(x)[OUTPUT], tensor),
        "XLA": traced(lambda x: model(x)[OUTPUT], tensor, jit_compile=True),
        "eager": lambda: model(tensor)[OUTPUT],
    }


def with_unknown_sizes(module, x, other):
    model = tfops.from_torch(module, x, dynamic=[(other,)])
    tensor = tf.constant(x.numpy())
    shape = [size if size == other_size else None for size, other_size in zip(x.shape, other.shape, strict=True)]
    return traced(lambda x: model(x)[OUTPUT], tensor, spec=tf.TensorSpec(shape, tensor.dtype))


def slow_to_prepare(module, model, x):
    """`torch.compile` and the shipped files."""
    rivals = {}
    if shutil.which("c++"):
        torch.compiler.reset()
        compiled = torch.compile(module)
        rivals["torch.compile"] = torch.no_grad()(lambda: compiled(x)[OUTPUT])
    with tempfile.TemporaryDirectory() as folder:
        for runtime, (suffix, load) in shipped.RUNTIMES.items():
            path = Path(folder, "model").with_suffix(suffix)
            tfops.convert(model, path, check=False)  # `race` compares its result, like every other.
            rivals[runtime] = load(path, x.numpy(), OUTPUT)
    return rivals


def training_steps(module, model, x):
    """Both give the gradient of every parameter, and are seen to agree."""
    weights = torch.randn_like(module(x)[OUTPUT])

    def in_pytorch():
        return torch.autograd.grad(module(x)[OUTPUT], list(module.parameters()), weights, allow_unused=True)

    def in_tensorflow(x):
        with tf.GradientTape() as tape:
            result = model(x)[OUTPUT]
        return tape.gradient(result, model.trainable_weights, tf.constant(weights.numpy()))

    tensor = tf.constant(x.numpy())
    steps = {
        "graph training": traced(in_tensorflow, tensor),
        "XLA training": traced(in_tensorflow, tensor, jit_compile=True),
    }
    # The two libraries order the parameters and their axes differently, which a norm does not see.
    right = torch.nn.utils.get_total_norm([gradient for gradient in in_pytorch() if gradient is not None])
    for name, step in steps.items():
        ours = tf.linalg.global_norm([tf.convert_to_tensor(gradient) for gradient in step() if gradient is not None])
        assert math.isclose(ours, right, rel_tol=1e-2), f"{name}: the gradients have a norm of {ours}, not {right}"
    return {"PyTorch training": in_pytorch, **steps}


def in_keras(architecture, x):
    """The same network written by hand. It has its own random weights, so only its time is compared."""
    image = tf.constant(x.movedim(1, -1).numpy())
    build = getattr(keras.applications, architecture.in_keras)
    model = build(include_top=False, weights=None, input_shape=image.shape[1:])
    return {"Keras": traced(model, image), "Keras XLA": traced(model, image, jit_compile=True)}


def race(architecture, rounds, quick):
    """Milliseconds by contestant. "bound" is the time of the model's products at TensorFlow's bare matmul speed."""
    module, x = architecture.build(), example(architecture.shape)
    model = tfops.from_torch(module, x)
    contestants = forward_passes(module, model, x)
    contestants["unknown"] = with_unknown_sizes(module, x, example(architecture.other_shape))
    if not quick:
        contestants |= slow_to_prepare(module, model, x)
    right = contestants["PyTorch"]().numpy()
    for name, run in contestants.items():
        assert np.abs(np.asarray(run()) - right).max() <= 1e-3 * np.abs(right).max(), f"{name} is wrong"

    contestants |= training_steps(module, model, x) | machine.bare_matmuls()
    if architecture.in_keras:
        contestants |= in_keras(architecture, x)
    times = timed(contestants, rounds)
    times["best"] = min(times["graph"], times["XLA"])
    times["best training"] = min(times["graph training"], times["XLA training"])
    times["best matmul"] = min(times["graph matmul"], times["XLA matmul"])
    times["bound"] = times["best matmul"] * machine.flops_of(module, x) / machine.MATMUL_FLOPS
    if architecture.in_keras:
        times["best Keras"] = min(times["Keras"], times["Keras XLA"])
    return times


def ratios(results, numerator, denominator):
    """By model, for those that have both times."""
    raced = {name: times for name, times in results.items() if numerator in times and denominator in times}
    return {name: times[numerator] / times[denominator] for name, times in raced.items()}


def print_table(title, results, columns):
    """`columns` gives each heading the two contestants whose times it divides."""
    print_ratios(title, {heading: ratios(results, *pair) for heading, pair in columns.items()})


def print_tables(results):
    against_pytorch = {
        "Forward, no XLA": ("PyTorch", "graph"),
        "Forward, XLA": ("PyTorch", "XLA"),
        "Forward, the better": ("PyTorch", "best"),
        "Training, no XLA": ("PyTorch training", "graph training"),
        "Training, XLA": ("PyTorch training", "XLA training"),
        "Training, the better": ("PyTorch training", "best training"),
    }
    print_table("Times as fast as eager PyTorch", results, against_pytorch)
    rivals = {"tfops": "best", "keras.applications": "best Keras", "torch.compile": "torch.compile"}
    rivals |= {runtime: runtime for runtime in shipped.RUNTIMES}
    print_table("Times as fast as eager PyTorch", results, {title: ("PyTorch", name) for title, name in rivals.items()})
    limits = {
        "Bare matmul, times as fast as PyTorch's": ("PyTorch matmul", "best matmul"),
        "The bound, times as fast as PyTorch": ("PyTorch", "bound"),
        "Share of the bound reached": ("bound", "best"),
    }
    print_table("The matmul bound", results, limits)
    costs = {
        "Unknown sizes / known": ("unknown", "graph"),
        "Eager / tf.function": ("eager", "graph"),
        "tfops / keras.applications": ("best", "best Keras"),
    }
    print_table("Time", results, costs)


def print_targets(results):
    print("\nTargets:")
    for title, pair, mean, worst in [
        ("forward", ("PyTorch", "best"), 1.6, 1.0),
        ("forward and backward", ("PyTorch training", "best training"), 1.15, 0.95),
    ]:
        speedups = ratios(results, *pair).values()
        print_against_target(f"{title}, geometric mean", statistics.geometric_mean(speedups), mean)
        print_against_target(f"{title}, worst model", min(speedups), worst)
    for title, pair, most in [
        ("time against keras.applications", ("best", "best Keras"), 1.1),
        ("time with unknown sizes", ("unknown", "graph"), 1.15),
        ("time of an eager call", ("eager", "graph"), 1.5),
    ]:
        if costs := ratios(results, *pair):
            print_against_target(f"{title}, worst model", max(costs.values()), most, at_most=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run the models whose names contain one of these words")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--quick", action="store_true", help="leave out torch.compile and the shipped files")
    options = parser.parse_args()
    require_warm_allocator("make bench BENCHMARK=models")
    chosen = [each for each in ARCHITECTURES if not options.only or any(word in each.name for word in options.only)]
    if not chosen:
        parser.error(f"the models are {', '.join(each.name for each in ARCHITECTURES)}")

    print(f"{machine.describe()}\n\nMilliseconds:")
    results = {}
    for architecture in chosen:
        times = results[architecture.name] = race(architecture, options.rounds, options.quick)
        print(f"  {architecture.name}: {', '.join(f'{name} {time:.1f}' for name, time in times.items())}", flush=True)
    print_tables(results)
    print_targets(results)


if __name__ == "__main__":
    main()
