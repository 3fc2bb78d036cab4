"""How the time and memory of `tfops check` grow with a graph: `make bench BENCHMARK=scaling`. Linux only.

Each figure comes from a process of its own, and is the best of three.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

import tfops
from tfops.graph import GraphBuilder

WIDTH = 1024
"""A square float32 matrix of this width weighs 4 MB."""

WITHOUT_XLA = ["--runtime=session", "--runtime=function", "--runtime=savedmodel"]

# The clock starts after the import, whose time varies by more than a small check takes.
CHECK = """
import re, sys, time, tensorflow
start = time.perf_counter()
from tfops.cli import main
assert main(["check", *sys.argv[1:]]) == 0
print(time.perf_counter() - start, re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
"""


def cost(path: Path, *options: str) -> np.ndarray:
    """The seconds and the peak megabytes of one check."""
    outputs = (subprocess.check_output([sys.executable, "-c", CHECK, path, *options]) for _ in range(3))
    return np.min([list(map(float, output.split()[-2:])) for output in outputs], axis=0) / [1, 1024]


def chain(nodes: int, folder: Path) -> Path:
    with GraphBuilder() as builder:
        x = y = builder.placeholder(tf.float32, [4, 4])
        for _ in range(nodes // 2):
            y = tf.tanh(y + x)
        builder.build(y).save(path := folder / f"chain{nodes}.pb", overwrite=True)
    return path


def weights(megabytes: int, folder: Path) -> Path:
    matrices = [tf.Variable(tf.random.normal([WIDTH, WIDTH], stddev=WIDTH**-0.5)) for _ in range(megabytes // 4)]

    def model(x):
        for matrix in matrices:
            x = tf.tanh(x @ matrix)
        return x

    tfops.export(model, path := folder / f"weights{megabytes}", tf.TensorSpec([1, WIDTH]))
    return path


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small = chain(10, folder)
        print(f"Checking 10 nodes takes {cost(small)[0]:.1f} s beyond importing TensorFlow.")
        print("\n| Growth | seconds | ratio | peak MB beyond a check of 10 nodes | ratio |\n|---|--:|--:|--:|--:|")
        for label, make, size, options in [
            ("1,000 to 10,000 nodes", chain, 1000, []),
            ("The same without XLA", chain, 1000, WITHOUT_XLA),
            ("20 to 200 MB of weights", weights, 20, []),
        ]:
            base = [0, cost(small, *options)[1]]
            first, second = (cost(make(n, folder), *options) - base for n in (size, 10 * size))
            cells = (
                f"{a:.{digits}f} to {b:.{digits}f} | {b / a:.1f}x"
                for a, b, digits in zip(first, second, (1, 0), strict=True)
            )
            print(f"| {label} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
