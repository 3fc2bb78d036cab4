"""Race tfops against stock TensorFlow, PyTorch and a plain memory copy: `make bench`.

Every figure is a ratio of times from this one run. Contestants take turns, so a busy moment hits them all alike.
"""

import argparse
import statistics
from pathlib import Path

import numpy as np
import tensorflow as tf
import torch

from benchmarks import spatial, workloads
from benchmarks.timing import print_against_target, require_warm_allocator, timed

PASSES = ("forward", "training")
TARGETS = {("forward", "stock"): 4.5, ("forward", "torch"): 0.9, ("training", "stock"): 2.5, ("training", "torch"): 1.2}
SPATIAL_TARGETS = {("forward", "torch"): 1.8, ("training", "torch"): 1.0}


def in_tensorflow(op, floats, integers, weights, *, unknown=False, jit_compile=False):
    """The forward pass and the training step, as calls without arguments."""

    inputs = [*floats, *integers]

    def forward(*inputs):
        return tf.nest.flatten(op(*inputs))

    def training(*arguments):
        sources = arguments[: len(floats)]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            results = forward(*arguments[: len(inputs)])
        return results + list(map(tf.convert_to_tensor, tape.gradient(results, sources, arguments[len(inputs) :])))

    def ready(function, arguments):
        specs = [tf.TensorSpec([None] * x.ndim if unknown else x.shape, x.dtype) for x in arguments]
        traced = tf.function(function, autograph=False, jit_compile=jit_compile).get_concrete_function(*specs)
        return lambda: traced(*arguments)

    return ready(forward, inputs), ready(training, [*inputs, *weights])


def in_pytorch(workload, floats, integers):
    inputs = [workload.torch_layout(torch.tensor(x)) for x in floats]
    sources = [x.detach().requires_grad_() for x in inputs]
    integers = list(map(torch.tensor, integers))
    weights = [torch.randint_like(y, 8) for y in tf.nest.flatten(workload.torch(*inputs, *integers))]

    def training():
        results = tf.nest.flatten(workload.torch(*sources, *integers))
        return results + list(torch.autograd.grad(results, sources, weights))

    return (lambda: workload.torch(*inputs, *integers), training), [workload.our_layout(w).numpy() for w in weights]


def race(workload, rounds):
    """Times by pass and contestant, once all of them are seen to agree with PyTorch."""
    floats = [workload.values(shape).astype(np.float32) for shape in workload.shapes]
    pytorch, weights = in_pytorch(workload, floats, workload.integers)
    arguments = tf.nest.map_structure(tf.constant, (floats, workload.integers, weights))
    field = {
        "torch": pytorch,
        "tfops": in_tensorflow(workload.ours, *arguments),
        "xla": in_tensorflow(workload.ours, *arguments, jit_compile=True),
        "unknown": in_tensorflow(workload.ours, *arguments, unknown=True),
    }
    if workload.stock:
        field["stock"] = in_tensorflow(workload.stock, *arguments)
    expected = [workload.our_layout(y.detach()).numpy() for y in pytorch[1]()]
    for name in field.keys() - {"torch"}:
        field[name][0]()
        for actual, wanted in zip(field[name][1](), expected, strict=True):
            allowed = 1e-5 * np.abs(wanted).max() if workload.rounds else 0
            assert actual.shape == wanted.shape, f"{name} has the wrong shape on {workload.name}"
            assert np.abs(actual - wanted).max() <= allowed, f"{name} is wrong on {workload.name}"

    source = torch.ones(sum(w.size for w in weights))
    target = torch.empty_like(source)
    contestants = {(kind, name): runs[number] for number, kind in enumerate(PASSES) for name, runs in field.items()}
    contestants["forward", "copy"] = lambda: target.copy_(source)
    # TensorFlow's simplest pass over that much memory shows how much of the time is TensorFlow's own.
    flat = tf.constant(source.numpy())
    negate = tf.function(tf.negative, jit_compile=True).get_concrete_function(flat)
    contestants["forward", "negate"] = lambda: negate(flat)
    return {(kind, "stock"): np.nan for kind in PASSES} | timed(contestants, rounds)


def speedups(times, kind):
    best = min(times[kind, "tfops"], times[kind, "xla"])
    return {"stock": times[kind, "stock"] / times[kind, "tfops"], "torch": times[kind, "torch"] / best}


def print_table(results, kind):
    columns = ["tfops ms", "XLA ms", "stock ms", "PyTorch ms", "vs stock", "vs PyTorch", "unknown / known"]
    if kind == "forward":
        columns.append("time / copy")
    print(f"\n| {kind.capitalize():38} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, times in results.items():
        ours, xla = times[kind, "tfops"], times[kind, "xla"]
        row = [ours, xla, times[kind, "stock"], times[kind, "torch"], *speedups(times, kind).values()]
        row += [times[kind, "unknown"] / ours, min(ours, xla) / times["forward", "copy"]]
        cells = (f"{value:{len(column)}.2f}".replace("nan", "  -") for value, column in zip(row, columns, strict=False))
        print(f"| {name:38} | {' | '.join(cells)} |")


def print_means(results, title, targets):
    if results:
        print(f"\nGeometric means of {len(results)} {title} workloads:")
        for (kind, rival), target in targets.items():
            mean = statistics.geometric_mean(speedups(times, kind)[rival] for times in results.values())
            print_against_target(f"{kind} against {rival}", mean, target)


def print_simplest_pass(results):
    if results:
        ratios = (times["forward", "torch"] / times["forward", "negate"] for times in results.values())
        print(f"  only negating a tensor of the result's size, against torch: {statistics.geometric_mean(ratios):.2f}x")


def draw(results, path):
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(1, 2, sharey=True, figsize=(10, 4.5), layout="constrained")
    titles = {"stock": "Against stock TensorFlow, no XLA", "torch": "Against PyTorch, better of XLA on and off"}
    for panel, (rival, title) in zip(panels, titles.items(), strict=True):
        for offset, kind in zip((-0.2, 0.2), PASSES, strict=True):
            ratios = np.array([speedups(times, kind)[rival] for times in results.values()])
            panel.barh(np.arange(len(results)) + offset, ratios - 1, 0.4, left=1, label=kind)
        panel.set_xscale("log", base=2)
        panel.xaxis.set_major_formatter("{x:g}x")
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(title=title, xlabel="tfops is this many times as fast")
    panels[0].set_yticks(range(len(results)), list(results))
    panels[0].invert_yaxis()
    panels[1].legend()
    figure.savefig(path, dpi=100, metadata={"Software": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run the workloads whose names contain one of these words")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--chart", type=Path, help="draw the headline ratios to this file")
    options = parser.parse_args()
    require_warm_allocator("make bench")

    def run(group):
        chosen = [one for one in group if not options.only or any(word in one.name for word in options.only)]
        return {one.name: race(one, options.rounds) for one in chosen}

    headline, images = run(workloads.headline()), run(spatial.headline())
    results = headline | run(workloads.family()) | images | run(spatial.family())
    for kind in PASSES:
        print_table(results, kind)
    print_means(headline, "headline", TARGETS)
    print_simplest_pass(headline)
    print_means(images, "spatial", SPATIAL_TARGETS)
    if options.chart:
        draw(headline, options.chart)


if __name__ == "__main__":
    main()
