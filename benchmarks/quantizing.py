"""Quantise pretrained models with the defaults, and judge each file on fresh inputs with LiteRT alone.

It downloads the models, and needs scikit-image for its photographs. The plain file is what TensorFlow's converter makes
of the same float file and examples. Name some of the jobs to run only those.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.schema_py_generated import TensorType
from ai_edge_litert.tools import flatbuffer_utils
from tensorflow.lite.python import convert
from tensorflow.lite.python.optimize import calibrator

import tfops
from benchmarks import machine, samples
from benchmarks.timing import timed
from tfops.targets.litert.subgraph import serialized

DISTILBERT = "distilbert-base-uncased-finetuned-sst-2-english"
RESNET, MINILM = "microsoft/resnet-50", "sentence-transformers/all-MiniLM-L6-v2"
CALIBRATED, FRESH, TOKENS = 100, 200, 48


def text(name, kind):
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    options = dict(padding="max_length", truncation=True, max_length=TOKENS, return_token_type_ids=False)
    sentences = samples.sentences(CALIBRATED, seed=0) + samples.sentences(FRESH, seed=1)
    return kind.from_pretrained(name), [dict(tokenizer([one], return_tensors="pt", **options)) for one in sentences]


def images():
    crops = samples.crops(CALIBRATED, seed=0) + samples.crops(FRESH, seed=1)
    return hf.AutoModelForImageClassification.from_pretrained(RESNET), [{"pixel_values": crop} for crop in crops]


JOBS = {
    "distilbert": (lambda: text(DISTILBERT, hf.AutoModelForSequenceClassification), {}),
    "resnet": (images, {}),
    "minilm": (lambda: text(MINILM, hf.AutoModel), {"min_snr": 20}),
    "distilbert-integer": (lambda: text(DISTILBERT, hf.AutoModelForSequenceClassification), {"integer_only": True}),
    "resnet-integer": (images, {"integer_only": True}),
}


def runner(path):
    """From floats to the first output in floats, on one thread."""
    run = Interpreter(str(path), num_threads=1).get_signature_runner()
    ports = run.get_input_details() | run.get_output_details()
    key = "logits" if "logits" in ports else "last_hidden_state"

    def to_port(name, x):
        scale, zero_point = ports[name]["quantization"]
        if not scale:
            return x
        limits = np.iinfo(ports[name]["dtype"])
        return np.clip(np.round(x / scale) + zero_point, limits.min, limits.max).astype(ports[name]["dtype"])

    def call(example):
        y = run(**{name: to_port(name, x.numpy()) for name, x in example.items()})[key]
        scale, zero_point = ports[key]["quantization"]
        return (y.astype(np.float32) - zero_point) * scale if scale else y

    return call


def write_plain(float_path, path, examples):
    names = {
        one["index"]: name
        for name, one in Interpreter(str(float_path)).get_signature_runner().get_input_details().items()
    }
    order = [names[one["index"]] for one in Interpreter(str(float_path)).get_input_details()]
    arrays = [[example[name].numpy() for name in order] for example in examples]
    model = flatbuffer_utils.read_model(float_path)
    for tensor in model.subgraphs[0].tensors:  # By default the converter makes an infinite constant finite.
        buffer = model.buffers[tensor.buffer]
        if tensor.type == TensorType.FLOAT32 and buffer.data is not None:
            buffer.data = np.nan_to_num(np.frombuffer(buffer.data, np.float32)).view(np.uint8)
    calibrated = calibrator.Calibrator(serialized(model)).calibrate(lambda: arrays)
    path.write_bytes(convert.mlir_quantize(calibrated))


def accuracy(found, expected, examples):
    """Hidden states count at the real tokens, and their mean over those is the embedding."""
    if expected[0].ndim == 3:
        masks = [example["attention_mask"].numpy() > 0 for example in examples]
        found, expected = ([y[mask] for y, mask in zip(side, masks, strict=True)] for side in (found, expected))
        ours, theirs = (np.stack([tokens.mean(0) for tokens in side]) for side in (found, expected))
        cosines = np.sum(ours * theirs, 1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)
        agreement = f"cosine {cosines.mean():.4f}"
    else:
        agreement = f"{np.mean(np.argmax(found, -1) == np.argmax(expected, -1)):.1%} of labels"
    found, expected = np.concatenate(found), np.concatenate(expected)
    return f"{10 * np.log10(expected.var(0).mean() / np.mean(np.square(found - expected))):.1f} dB, {agreement}"


def seconds_to_convert(module, path, example, **options):
    """A refused file is measured all the same."""
    start = time.perf_counter()
    try:
        report = tfops.convert(module, path, kwargs=example, **options)
    except tfops.ConversionError as error:
        report = error.report
        print(report, file=sys.stderr)
        report.save_best(path)
    return time.perf_counter() - start, report


def row(name, folder):
    prepare, options = JOBS[name]
    module, examples = prepare()
    calibration, fresh = examples[:CALIBRATED], examples[CALIBRATED:]
    paths = {kind: folder / f"{kind}.tflite" for kind in ("float", "plain", "tfops")}
    float_seconds, _ = seconds_to_convert(module, paths["float"], examples[0])
    options = {"quantize": "int8", "calibration": calibration, **options}
    seconds, report = seconds_to_convert(module, paths["tfops"], examples[0], **options)
    write_plain(paths["float"], paths["plain"], calibration)

    with torch.no_grad():
        expected = [module(**example)[0].numpy() for example in fresh]
    runners = {kind: runner(path) for kind, path in paths.items()}
    times = timed({kind: lambda run=run: run(fresh[0]) for kind, run in runners.items()}, rounds=5)
    ours, plain = (accuracy(list(map(runners[kind], fresh)), expected, fresh) for kind in ("tfops", "plain"))
    layers = report.quantization.layers
    cells = [
        name if report.ok else f"{name}, refused",
        plain,
        ours,
        f"{sum(layer.is_raised for layer in layers)} of {len(layers)}",
        f"{paths['tfops'].stat().st_size / paths['float'].stat().st_size:.2f}",
        f"{times['plain'] / times['tfops']:.2f}x, {times['float'] / times['tfops']:.2f}x",
        f"{seconds:.0f} s, {seconds / float_seconds:.1f}x",
    ]
    print(*report.quantization.lines(), sep="\n", file=sys.stderr)
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    print(machine.describe())
    print("| Model | Plain int8 file | tfops | Layers raised | Size: float | Speed: plain, float | Time: float |")
    print("|---|---|---|--:|--:|--:|--:|")
    for job in sys.argv[1:] or JOBS:
        with tempfile.TemporaryDirectory() as temporary:
            print(row(job, Path(temporary)), flush=True)
