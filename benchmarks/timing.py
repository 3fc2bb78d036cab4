"""How the benchmarks take their times, and print them."""

import os
import statistics
import sys
import time

import numpy as np


def timed(contestants, rounds):
    """Each contestant's lower-quartile time in milliseconds: disturbances only ever add time."""
    times = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, run in contestants.items():
            # Lets the previous library's threads stop spinning, and warms the caches for this one.
            warm_until = time.perf_counter() + 0.02
            while time.perf_counter() < warm_until:
                run()
            for _ in range(3):
                start = time.perf_counter()
                run()
                times[name].append(time.perf_counter() - start)
    return {name: 1e3 * np.quantile(samples, 0.25) for name, samples in times.items()}


def require_warm_allocator(command):
    if "MALLOC_MMAP_MAX_" not in os.environ:
        sys.exit(f"Run this through `{command}`: with a cold allocator, PyTorch pays for page faults on every call.")


def print_against_target(title, ratio, target, *, at_most=False):
    is_met = ratio <= target if at_most else ratio >= target
    print(f"  {title}: {ratio:.2f}x (target {target}x{'' if is_met else ', MISSED'})")


def print_ratios(title, columns):
    """As a table. Each heading has its ratios by model, and need not have one for every model."""
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name in dict.fromkeys(name for column in columns.values() for name in column):
        cells = [f"{column[name]:.2f}" if name in column else "" for column in columns.values()]
        print(f"| {name} | {' | '.join(cells)} |")
    means = [f"{statistics.geometric_mean(column.values()):.2f}" if column else "" for column in columns.values()]
    print(f"| Geometric mean | {' | '.join(means)} |")
