"""The time and the peak memory of a command, with all the processes that it starts. Linux only."""

import contextlib
import subprocess
import tempfile
import time
from dataclasses import dataclass

import psutil

SAMPLING_SECONDS = 0.2


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    """Of all its processes at one moment. A page that several of them share counts once."""
    largest_megabytes: float
    """Of its largest process."""

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.megabytes:.0f} MB in all, {self.largest_megabytes:.0f} MB in one process"


def cost_of(command):
    with tempfile.TemporaryFile("w+") as printed:
        start, total, largest = time.perf_counter(), 0, 0
        process = psutil.Popen(command, stdout=printed, stderr=subprocess.STDOUT)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):  # One of them has just ended.
                sizes = [one.memory_full_info() for one in (process, *process.children(recursive=True))]
                total = max(total, sum(size.pss for size in sizes))
                largest = max(largest, *(size.rss for size in sizes))
            time.sleep(SAMPLING_SECONDS)
        if process.returncode:
            printed.seek(0)
            raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{printed.read()[-3000:]}")
    return Cost(time.perf_counter() - start, total / 1e6, largest / 1e6)
