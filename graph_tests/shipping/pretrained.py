"""Ship pretrained models, each in one call, with its time and peak memory.

It downloads the models. The photographs are those that scikit-image ships. The memory is measured on Linux only.
"""

import multiprocessing
import os
import re
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers as hf

import tfops
from benchmarks.samples import IMAGENET, as_pixels, crops
from tfops.targets import worker

RESNET, MINILM = "microsoft/resnet-50", "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["A man is eating food.", "The quick brown fox jumps over the lazy dog", "Ship the file that was proved."]


def minilm():
    tokenizer = hf.AutoTokenizer.from_pretrained(MINILM)
    first, second = (dict(tokenizer(batch, padding=True, return_tensors="pt")) for batch in (SENTENCES[:1], SENTENCES))
    return hf.AutoModel.from_pretrained(MINILM), [], {"kwargs": first, "dynamic": [second]}


def resnet_for_gpu():
    pixels = as_pixels(torch.cat(crops(8, seed=1)))
    return (
        hf.AutoModelForImageClassification.from_pretrained(RESNET),
        [tfops.Image(pixels, *IMAGENET)],
        {"target": "gpu"},
    )


def minilm_for_gpu():
    tokens = hf.AutoTokenizer.from_pretrained(MINILM)(
        SENTENCES, padding="max_length", max_length=32, return_tensors="pt"
    )
    return hf.AutoModel.from_pretrained(MINILM), [], {"kwargs": dict(tokens), "target": "gpu"}


JOBS = {
    "resnet-gpu.tflite": resnet_for_gpu,
    "minilm-gpu.tflite": minilm_for_gpu,
    "minilm.tflite": minilm,
    "minilm.onnx": minilm,
}


def peak_gigabytes(process):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process}/status").read_text())[1]) * 1024 / 1e9


def ships(name):
    module, inputs, options = JOBS[name]()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        start = time.perf_counter()
        try:
            report = tfops.convert(module, name, *inputs, **options)
        except tfops.ConversionError as error:
            report = error.report
    own, converter = peak_gigabytes(os.getpid()), peak_gigabytes(worker._workers[os.getpid()].process.pid)
    seconds = time.perf_counter() - start
    print(f"{report}\n{seconds:.0f} s; peak memory {own:.1f} GB, and {converter:.1f} GB in the worker\n")
    worker.stop()
    return report.ok


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        sys.exit(not all(pool.map(ships, sys.argv[1:] or JOBS, chunksize=1)))
