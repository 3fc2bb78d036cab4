"""Race `tfops.convert` against the usual converter for each format: `make bench BENCHMARK=peers`. Linux only.

Each conversion is a process of its own, from its first import to its exit. Both files then run in the same runtime.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks import machine, shipped
from benchmarks.architectures import ARCHITECTURES, example
from benchmarks.peers.convert import build
from benchmarks.peers.processes import cost_of
from benchmarks.timing import print_against_target, print_ratios, timed

PEERS_PYTHON = ".venv-peers/bin/python"
PEERS = {".tflite": "litert-torch", ".onnx": "torch.onnx.export", ".xml": "openvino.convert_model"}
LOADERS = dict(shipped.RUNTIMES.values())
TARGETS = {".tflite": (1.05, 1.2, 1.2), ".onnx": (1.0, 2, 2.5), ".xml": (1.0, 2, 2.5)}
"""The least speed of the files, and the most time and memory of converting."""
SLOWEST_FILE = 0.97
LOADS = 5
"""A file's speed differs by some percent from one load to the next, with where its weights come to lie."""


def command(tool, name, path):
    return [sys.executable if tool == "tfops" else PEERS_PYTHON, "-m", "benchmarks.peers.convert", tool, name, path]


def milliseconds(paths, architecture, rounds):
    """By tool. Each file is first compared with PyTorch, on an input that its converter never saw."""
    module = build(architecture)
    example(architecture.shape)  # The one that the converters got.
    x = example(architecture.shape)
    with torch.no_grad():
        right = module(x).numpy()
    times = []
    for number in range(LOADS):
        in_turn = list(paths.items())[:: -1 if number % 2 else 1]
        runs = {tool: LOADERS[path.suffix](path, x.numpy()) for tool, path in in_turn}
        for tool, run in runs.items():
            assert np.abs(run() - right).max() <= 1e-3 * np.abs(right).max(), f"the file of {tool} is wrong"
        times.append(timed(runs, rounds))
    return {tool: statistics.median(one[tool] for one in times) for tool in paths}


def race(architecture, suffix, rounds, peer_first):
    """Ratios of tfops to the peer, by what they measure."""
    peer = PEERS[suffix]
    with tempfile.TemporaryDirectory() as folder:
        tools = [peer, "tfops"] if peer_first else ["tfops", peer]
        paths = {tool: Path(folder, f"{number}{suffix}") for number, tool in enumerate(tools)}
        costs = {tool: cost_of(command(tool, architecture.name, path)) for tool, path in paths.items()}
        times = milliseconds(paths, architecture, rounds)
    for tool in ("tfops", peer):
        print(f"  {architecture.name}{suffix}, {tool}: {times[tool]:.1f} ms a call; {costs[tool]}", flush=True)
    ours, theirs = costs["tfops"], costs[peer]
    return {
        "The file's speed": times[peer] / times["tfops"],
        "The time of converting": ours.seconds / theirs.seconds,
        "Its peak memory, all processes": ours.megabytes / theirs.megabytes,
        "Its peak memory, the largest process": ours.largest_megabytes / theirs.largest_megabytes,
    }


def print_results(results):
    """They are by suffix, then by model, then by measure."""
    measures = next(iter(next(iter(results.values())).values()))
    columns = {
        measure: {
            suffix: {name: ratios[measure] for name, ratios in by_model.items()} for suffix, by_model in results.items()
        }
        for measure in measures
    }
    for measure, by_suffix in columns.items():
        print_ratios(f"{measure}, times the peer's", by_suffix)
    print("\nTargets:")
    for suffix in results:
        speeds, *costs = (list(by_suffix[suffix].values()) for by_suffix in columns.values())
        speed, time, memory = TARGETS[suffix]
        print_against_target(f"{suffix}, speed", statistics.geometric_mean(speeds), speed)
        print_against_target(f"{suffix}, speed of the slowest file", min(speeds), SLOWEST_FILE)
        titles = ("time", "memory of all processes", "memory of the largest process")
        for title, ratios, most in zip(titles, costs, (time, memory, memory), strict=True):
            print_against_target(f"{suffix}, {title}", statistics.geometric_mean(ratios), most, at_most=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run the models whose names contain one of these words")
    parser.add_argument("--formats", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=4)
    options = parser.parse_args()
    chosen = [each for each in ARCHITECTURES if not options.only or any(word in each.name for word in options.only)]
    if not chosen:
        parser.error(f"the models are {', '.join(each.name for each in ARCHITECTURES)}")

    print(machine.describe())
    # Neither side is to pay for reading its libraries from the disk.
    subprocess.run([PEERS_PYTHON, "-c", "import litert_torch, onnxscript, transformers"], check=True)
    results = {suffix: {} for suffix in options.formats}
    for number, architecture in enumerate(chosen):
        for suffix in options.formats:
            results[suffix][architecture.name] = race(architecture, suffix, options.rounds, peer_first=number % 2)
    print_results(results)


if __name__ == "__main__":
    main()
