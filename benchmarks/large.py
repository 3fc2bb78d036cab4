"""Ship a model of more than 2 GiB in each format: `make bench BENCHMARK=large`. Linux only.

The memory is that of all processes at their peak, beyond a process that has only imported tfops and built the module.
"""

import sys
import tempfile
from pathlib import Path

import transformers as hf

from benchmarks.architectures import Architecture, example
from benchmarks.peers.convert import build
from benchmarks.peers.processes import cost_of
from benchmarks.timing import print_against_target

CONFIG = hf.LlamaConfig(
    hidden_size=2048, num_hidden_layers=12, num_key_value_heads=8, intermediate_size=5632, use_cache=False
)
LLAMA = Architecture("Llama", CONFIG, (1, 16), (2, 8))
MOST_MEMORY = 3


def convert(path=None):
    import tfops

    module = build(LLAMA)
    if path:
        tfops.convert(module, path, example(LLAMA.shape))


def main(suffixes):
    command = [sys.executable, "-m", "benchmarks.large", "--one"]
    idle = cost_of(command)
    for suffix in suffixes or (".tflite", ".onnx", ".xml"):
        with tempfile.TemporaryDirectory() as folder:
            cost = cost_of([*command, Path(folder, f"model{suffix}")])
            megabytes = sum(path.stat().st_size for path in Path(folder).iterdir()) / 1e6
        print(f"{suffix}: {megabytes:.0f} MB on disk, after {cost.seconds - idle.seconds:.0f} s", flush=True)
        ratio = (cost.megabytes - idle.megabytes) / megabytes
        print_against_target("memory beyond the module, times the weights", ratio, MOST_MEMORY, at_most=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        convert(*sys.argv[2:])
    else:
        main(sys.argv[1:])
