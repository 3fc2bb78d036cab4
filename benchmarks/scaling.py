"""How the time and memory of `tfops check` grow with a graph: `make bench-scaling`. Linux only.

Each figure comes from a process of its own, and is the best of three.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

import tfops
from tfops.graph import GraphBuilder

WIDTH = 1024
"""A square float32 matrix of this width weighs 4 MB."""

WITHOUT_XLA = ["--runtime=session", "--runtime=function", "--runtime=savedmodel"]


def cost(*arguments: object) -> np.ndarray:
    """The seconds and the peak megabytes of one Python command."""
    # A child's peak starts from that of its parent, so a small process in between reports it.
    report = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    samples = []
    for _ in range(3):
        start = time.perf_counter()
        peak = subprocess.check_output([sys.executable, "-c", report, sys.executable, *map(os.fspath, arguments)])
        samples.append((time.perf_counter() - start, float(peak)))
    return np.min(samples, axis=0)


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
        check = ["-m", "tfops", "check"]
        importing, small = cost("-c", "import tensorflow"), cost(*check, chain(10, folder))
        print(f"Importing TensorFlow: {importing[0]:.1f} s. Checking 10 nodes: {(small - importing)[0]:.1f} s more.")
        print("\n| Beyond a check of 10 nodes | seconds | ratio | peak MB | ratio |\n|---|--:|--:|--:|--:|")
        for label, make, size, options in [
            ("1,000 to 10,000 nodes", chain, 1000, []),
            ("The same without XLA", chain, 1000, WITHOUT_XLA),
            ("20 to 200 MB of weights", weights, 20, []),
        ]:
            base = cost(*check, chain(10, folder), *options) if options else small
            first, second = (cost(*check, make(n, folder), *options) - base for n in (size, 10 * size))
            cells = (
                f"{a:.{digits}f} to {b:.{digits}f} | {b / a:.1f}x"
                for a, b, digits in zip(first, second, (1, 0), strict=True)
            )
            print(f"| {label} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
