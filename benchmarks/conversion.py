"""How the time and memory of `from_torch` grow with a module: `make bench BENCHMARK=conversion`. Linux only.

Each figure comes from a process of its own, after a small conversion has loaded all the code.
"""

import multiprocessing
import re
import time
from pathlib import Path

import torch
import transformers as hf

import tfops


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def cost(layers, width):
    """The parameters of a BERT, the seconds that its conversion takes, and its peak memory in units of its weights."""

    def bert(layers, width):
        sizes = dict(hidden_size=width, intermediate_size=4 * width, num_attention_heads=4)
        return hf.BertModel(hf.BertConfig(num_hidden_layers=layers, **sizes))

    def convert(module):
        return tfops.from_torch(module, torch.randint(9, (2, 16)), dynamic=[(torch.randint(9, (3, 32)),)])

    convert(bert(1, 8))
    module = bert(layers, width)
    parameters = sum(parameter.numel() for parameter in module.parameters())
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = megabytes("VmRSS"), time.perf_counter()
    convert(module)
    return parameters, time.perf_counter() - start, (megabytes("VmHWM") - before) / (4 * parameters / 2**20)


def main():
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        large, few, many = pool.starmap(cost, [(12, 768), (4, 64), (40, 64)], chunksize=1)
    print(f"{large[0] / 1e6:.0f} million parameters: {large[1]:.0f} s, and a peak of {large[2]:.2f} times their size")
    print(f"4 layers: {few[1]:.1f} s; 40 layers: {many[1]:.1f} s, or {many[1] / few[1]:.1f} times as long")


if __name__ == "__main__":
    main()
