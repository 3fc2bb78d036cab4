"""What `validate` costs within one process: `make bench BENCHMARK=validator`.

Each figure is a ratio of the better of two times.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

import tfops
from tfops.compare.comparison import compare
from tfops.compare.hints import Hints
from tfops.compare.tolerance import Tolerance
from tfops.graph import Graph

ROUNDS = 2


def best_time(call: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def many_outputs(folder: Path) -> None:
    print("\n| From 100 to 1,000 outputs | seconds | ratio |\n|---|--:|--:|")
    functions = {
        "of one node": lambda x: tf.unstack(x * 2),
        "each of its own node": lambda x: [x[0] * (number + 2.0) for number in range(x.shape[0])],
    }
    for outputs, function in functions.items():
        for form in ("A function", "A GraphDef", "A SavedModel"):
            times = []
            for count in (100, 1000):
                x = np.random.default_rng(0).standard_normal([count, 4], np.float32)
                subject = function
                if form != "A function":
                    subject = folder / ("graph.pb" if form == "A GraphDef" else "model")
                    Graph.from_function(function, x).save(subject, overwrite=True)
                times.append(best_time(lambda subject=subject, x=x: tfops.testing.assert_valid(subject, x)))
            print(f"| {form}, outputs {outputs} | {times[0]:.2f} to {times[1]:.2f} | {times[1] / times[0]:.1f}x |")


def hints() -> None:
    print("\n| A mismatch's hints | comparison, ms | hints, times that |\n|---|--:|--:|")
    random = np.random.default_rng(0)
    cube = random.standard_normal([16] * 5, np.float32)
    bordered = cube.copy()
    bordered[:, :, :, :, [0, -1]] = 0
    many = list(random.standard_normal([1000, 64], np.float32))
    wide = random.standard_normal([1000, 1000])
    mismatches = {
        "16x16x16x16x16, with no pattern": ([cube], [-cube]),
        "The same, transposed": ([cube], [cube.transpose(4, 3, 2, 1, 0)]),
        "The same, wrong on a border": ([cube], [bordered]),
        "1000x1000 float64, narrowed": ([wide], [np.float64(np.float32(wide))]),
        "1,000 outputs, each swapped": (many, many[::-1]),
    }
    for name, (expected, actual) in mismatches.items():

        def compare_each(expected=expected, actual=actual):
            return [
                compare("y", *pair, Tolerance(1e-9, follows_graph=True)) for pair in zip(expected, actual, strict=True)
            ]

        comparisons = compare_each()

        def add_hints(expected=expected, comparisons=comparisons):
            return list(map(Hints(dict(enumerate(expected))).add_to, comparisons))

        comparing = best_time(compare_each)
        print(f"| {name} | {comparing * 1000:.0f} | {best_time(add_hints) / comparing:.2f}x |")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        many_outputs(Path(folder))
    hints()


if __name__ == "__main__":
    main()
