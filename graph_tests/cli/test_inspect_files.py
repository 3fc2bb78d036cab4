"""`tfops inspect` on converted files."""

import json

import numpy as np
import pytest
import tensorflow as tf

import tfops
from graph_tests.sampling import slow_except
from tfops.cli import main

KERNEL = np.random.default_rng(0).normal(size=(64, 32)).astype(np.float32)


def inspect(path, capsys):
    assert main(["inspect", str(path)]) == 0
    text = capsys.readouterr().out
    assert main(["inspect", str(path), "--json"]) == 0
    return text, json.loads(capsys.readouterr().out)


def two_parts(ids):
    x = tf.tanh(tf.cast(ids, tf.float32) @ KERNEL)
    return {"y": tf.tanh(tf.cumsum(x, 1))}


@pytest.mark.parametrize("suffix", slow_except([".tflite", ".onnx", ".xml"], ".onnx"))
def test_signature_dtypes_and_op_counts(suffix, tmp_path, capsys):
    tfops.convert(two_parts, tmp_path / f"m{suffix}", tf.TensorSpec([None, 64], tf.int64), check=False)
    text, found = inspect(tmp_path / f"m{suffix}", capsys)
    assert "ids  int64[?, 64]" in text
    assert (found["outputs"]["y"]["dtype"], found["outputs"]["y"]["shape"]) == ("float32", [None, 32])
    assert {op.lower(): count for op, count in found["ops"].items()}["tanh"] == 2
    assert found["quantization"] is None


def stock_file(path, dtype):
    module = tf.Module()
    module.first = tf.function(two_parts, input_signature=[tf.TensorSpec([1, 64], dtype)])
    module.second = tf.function(tf.abs, input_signature=[tf.TensorSpec([3], name="x")])
    tf.saved_model.save(module, path.parent / "stored", {"first": module.first, "second": module.second})
    converter = tf.lite.TFLiteConverter.from_saved_model(str(path.parent / "stored"))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    path.write_bytes(converter.convert())
    return path


def test_partitions_and_what_keeps_a_file_off_the_gpu_without_a_driver(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("VK_DRIVER_FILES", str(tmp_path / "none.json"))
    text, found = inspect(stock_file(tmp_path / "m.tflite", tf.int64), capsys)
    assert found["signatures"]["second"]["ops"] == {"ABS": 1}
    assert found["quantization"] == "dynamic"
    assert found["xnnpack"] == {"partitions": 2, "ops_outside": {"CAST": 1, "CUMSUM": 1}}
    assert [one["op"] for one in found["gpu"]["obstacles"]] == ["CAST"]
    assert "the GPU has no int64, which CAST uses" in text
    assert "the accelerator itself was not asked" in text


@pytest.mark.slow
def test_the_accelerator_is_asked_where_there_is_one(tmp_path, capsys):
    assert inspect(stock_file(tmp_path / "m.tflite", tf.int32), capsys)[1]["gpu"]["takes_all"] is True
    table = tf.constant(KERNEL)
    tfops.convert(lambda ids: tf.gather(table, ids), tmp_path / "n.tflite", np.int32([[1, 2]]))
    assert "Only support 1D indices" in inspect(tmp_path / "n.tflite", capsys)[0]


@pytest.mark.parametrize("suffix", [".tflite", ".onnx"])
def test_a_damaged_or_missing_file(suffix, tmp_path, capsys):
    path = tmp_path / f"m{suffix}"
    assert main(["inspect", str(path)]) == 2
    assert "No such file" in capsys.readouterr().err
    path.write_bytes(b"no model")
    assert main(["inspect", str(path)]) == 2
    assert "truncated, damaged" in capsys.readouterr().err
