"""What an eager call costs, and how time and memory grow with size: `make bench BENCHMARK=costs`."""

import concurrent.futures
import ctypes
import gc
import re
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

import tfops
from benchmarks import spatial, workloads
from benchmarks.timing import timed

# Each takes a small tensor and an amount from 1 to 7. The first is the yardstick.
EAGER = {
    "tf.repeat": lambda x, n: tf.repeat(x, n, 1),
    "repeat_interleave": lambda x, n: tfops.repeat_interleave(x, n, 1),
    "repeat_interleave, counts": lambda x, n: tfops.repeat_interleave(x, [n, 1], 0),
    "replication_pad2d": lambda x, n: tfops.replication_pad2d(x, (n, 1, 0, n)),
    "pad, constant": lambda x, n: tfops.pad(x, (n, 1)),
    "split": lambda x, n: tfops.split(x, n + x.shape[1] // 4, 1),
    "stack": lambda x, n: tfops.stack([x] * n, 1),
    "roll": lambda x, n: tfops.roll(x, n, 1),
    "index_select": lambda x, n: tfops.index_select(x, 1, [0] * n),
}


def memory(field: str = "VmRSS") -> float:
    """In MB, once freed memory is back with the system. Linux only."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text()).group(1)) / 1024


def eager_costs() -> None:
    def ever_new(call, first: int) -> float:
        inputs = [(tf.ones([2, 4 + number, 3]), 1 + number % 7) for number in range(first, first + 300)]
        start = time.perf_counter()
        for arguments in inputs:
            call(*arguments)
        return time.perf_counter() - start

    tfops.tile([1], [1])  # TensorFlow's own start-up is not an op's.
    first = {name: ever_new(call, 0) for name, call in EAGER.items()}
    x = tf.ones([2, 4, 3])
    one = timed({name: lambda call=call: call(x, 2) for name, call in EAGER.items()}, rounds=30)
    print("| Eager, as a ratio to tf.repeat | one call | 300 new shapes, tracing included | MB after 900 more |")
    print("|---|--:|--:|--:|")
    for name, call in EAGER.items():
        before = memory()
        for first_size in (300, 600, 900):
            ever_new(call, first_size)
        growth = memory() - before
        print(
            f"| {name} | {one[name] / one['tf.repeat']:.2f} | {first[name] / first['tf.repeat']:.2f} | {growth:+.1f} |"
        )


def headline(scale: int) -> list[workloads.Workload]:
    return workloads.headline(scale) + spatial.headline(scale)


def forward_cost(number: int, scale: int) -> tuple[float, float, float, float]:
    """The time of a headline workload, that of copying its input, and the memory that its first call takes.

    Then the size of its input and its result together.
    """
    workload = headline(scale)[number]
    inputs = [*(tf.ones(shape) for shape in workload.shapes), *map(tf.constant, workload.integers)]
    traced = tf.function(workload.ours).get_concrete_function(*inputs)
    tf.function(tf.negative)(tf.ones([2]))  # Starts TensorFlow's threads and optimiser.
    before = memory()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    traced(*inputs)
    peak = memory("VmHWM") - before
    data = sum(x.shape.num_elements() * x.dtype.size for x in [*inputs, *tf.nest.flatten(traced(*inputs))]) / 2**20
    source = np.ones(workload.shapes[0], np.float32)
    target = source.copy()
    times = timed({"op": lambda: traced(*inputs), "copy": lambda: np.copyto(target, source)}, rounds=5)
    return times["op"], times["copy"], peak, data


def growth() -> None:
    print("\n| At ten times the size | time | time of a plain copy | peak memory | peak / (input + result) |")
    print("|---|--:|--:|--:|--:|")
    # A process for each, because TensorFlow's allocator keeps what it once had.
    with concurrent.futures.ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        for number, workload in enumerate(headline(1)):
            small, large = (fresh.submit(forward_cost, number, scale).result() for scale in (1, 10))
            ratios = [*np.divide(large, small)[:3], large[2] / large[3]]
            print(f"| {workload.name} | {' | '.join(f'{ratio:.1f}x' for ratio in ratios)} |")


if __name__ == "__main__":
    eager_costs()
    growth()
