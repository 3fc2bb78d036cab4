"""Verdicts on files that the user made with the stock converters, and on SavedModels as they lie on disk."""

import os
import signal

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfops
from graph_tests.shipping import standalone  # noqa: F401  # It turns the runtimes' telemetry off.
from graph_tests.shipping.standalone import run_alone
from tfops.graph import Graph
from tfops.targets import worker
from tfops.validation import catalogue

pytestmark = pytest.mark.slow

X = np.arange(6, dtype=np.float32).reshape(2, 3)
ROWS = tf.TensorSpec([None, 3])
SUFFIXES = [".tflite", ".onnx", ".xml"]


def twelve_heads(seed):
    keras.utils.set_random_seed(seed)
    first, second = keras.Input([3]), keras.Input([3], name="second.row")
    return keras.Model([first, second], [keras.layers.Dense(2)(first - 2 * second) for _ in range(12)])


def from_folder(folder, path):
    if path.suffix == ".tflite":
        path.write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(folder)).convert())
    elif path.suffix == ".onnx":
        import tf2onnx.convert

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("sys.argv", ["tf2onnx", "--saved-model", str(folder), "--output", str(path)])
            tf2onnx.convert.main()
    else:
        import openvino

        openvino.save_model(openvino.convert_model(str(folder)), path)
    return path


def from_function(function, specs, path):
    function = tf.function(function)
    concrete = function.get_concrete_function(*specs)
    if path.suffix == ".tflite":
        path.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([concrete]).convert())
    elif path.suffix == ".onnx":
        import tf2onnx.convert

        tf2onnx.convert.from_function(function, specs, output_path=str(path))
    else:
        import openvino

        openvino.save_model(openvino.convert_model(concrete), path)
    return path


def result_of(subject, path, *inputs, **options):
    return tfops.validate(subject, *inputs, runtimes=[path], **options).results[str(path)]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_with_twelve_outputs_matches_its_model_and_no_other(suffix, tmp_path):
    model = twelve_heads(0)
    model.export(tmp_path / "saved", verbose=False)
    path = from_folder(tmp_path / "saved", tmp_path / f"m{suffix}")
    assert result_of(model, path).status == "match"
    assert result_of(tmp_path / "saved", path).status == "match"
    assert result_of(twelve_heads(1), path).status == "mismatch"
    np.testing.assert_allclose(tfops.run(model, [X, -X], runtime=path), model([X, -X]), atol=0.02)


def twelve_sums(x, y):
    return [x + 2 * y + n for n in range(12)]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_made_from_a_function_has_other_names(suffix, tmp_path):
    path = from_function(twelve_sums, [ROWS, ROWS], tmp_path / f"m{suffix}")
    assert result_of(twelve_sums, path, X, -X, reference=twelve_sums).status == "match"


def test_openvinos_mixed_up_names_are_read_rightly_and_reported(tmp_path):
    concrete = tf.function(twelve_sums).get_concrete_function(ROWS, ROWS)
    tf.saved_model.save(tf.Module(), str(tmp_path / "saved"), concrete)
    report = tfops.validate(twelve_sums, X, -X, runtimes=[from_folder(tmp_path / "saved", tmp_path / "m.xml")])
    assert report.ok
    assert "fetch them by position" in report.repairs[0]


def test_outputs_that_count_from_one_are_not_shifted(tmp_path):
    tfops.convert(lambda x: {"output_1": x + 1, "output_2": x + 2}, tmp_path / "m.onnx", X)
    assert result_of(lambda x: [x + 1, x + 2], tmp_path / "m.onnx", X).status == "match"


def test_ambiguous_names_are_not_guessed(tmp_path):
    tfops.convert(lambda a, b: {"c": a - b, "d": tf.reduce_sum(a)}, tmp_path / "m.tflite", X, X)
    result = result_of(lambda x, y: {"c": x - y, "d": tf.reduce_sum(x)}, tmp_path / "m.tflite", X, X)
    assert result.status == "error"
    assert "ambiguous which of its inputs ['a', 'b'] are the source's ['x', 'y']" in result.reason

    report = tfops.validate(lambda a, y: {"e": a - y, "f": tf.reduce_sum(a)}, X, -X, runtimes=tmp_path / "m.tflite")
    assert report.ok
    assert "output 'd' was taken for 'f'" in str(report)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_fixed_sizes_another_model_and_a_truncated_file(suffix, tmp_path):
    path, weights = tmp_path / f"m{suffix}", np.arange(300, dtype=np.float32).reshape(3, 100)
    tfops.convert(lambda x: x @ weights, path, X)

    report = tfops.validate(lambda x: x @ weights, ROWS, runtimes=[path])
    assert report.ok
    assert "input 'x' is fixed at [2, 3]; the source takes [?, 3]" in str(report)
    result = result_of(lambda x: x @ weights, path, X, dynamic=[X[:1]])
    assert (result.status, "only at [2, 3], not [1, 3]" in result.reason) == ("error", True)

    for other in [(lambda x: x, X[0]), (lambda ids: ids, np.int32(X))]:
        assert "another model's file: it takes x float32[2, 3]" in result_of(other[0], path, other[1]).reason

    for file in tmp_path.iterdir():
        whole = file.read_bytes()
        for length in (0, len(whole) // 2):
            file.write_bytes(whole[:length])
            result = result_of(lambda x: x @ weights, path, X)
            assert (result.status, "it is truncated, damaged or no" in result.reason) == ("error", True)
        file.write_bytes(whole)


def test_a_missing_file_and_missing_weights(tmp_path):
    import onnx

    with pytest.raises(FileNotFoundError):
        tfops.validate(tf.negative, X, runtimes=[tmp_path / "m.onnx"])
    weights = np.arange(3000, dtype=np.float32).reshape(3, -1)
    tfops.convert(lambda x: x @ weights, tmp_path / "m.onnx", X)
    onnx.save(onnx.load(tmp_path / "m.onnx"), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    assert result_of(lambda x: x @ weights, tmp_path / "m.onnx", X).status == "match"
    (tmp_path / "m.data").unlink()
    assert "should lie beside it, in m.data" in result_of(lambda x: x @ weights, tmp_path / "m.onnx", X).reason


def test_a_file_with_ops_that_are_no_builtins_is_unsupported(tmp_path):
    concrete = tf.function(tf.math.acos).get_concrete_function(ROWS)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], tf.Module())
    converter.allow_custom_ops = True
    (tmp_path / "m.tflite").write_bytes(converter.convert())
    result = result_of(tf.math.acos, tmp_path / "m.tflite", X / 9)
    assert (result.status, "not builtins" in result.reason) == ("unsupported", True)


def test_the_file_is_opened_in_the_worker_only(tmp_path):
    tfops.convert(tf.negative, tmp_path / "m.tflite", X)
    run = catalogue.resolve(tmp_path / "m.tflite", 60).load(Graph.from_function(tf.negative, X))
    process = worker._workers[os.getpid()].process
    process.send_signal(signal.SIGSEGV)
    process.wait()
    np.testing.assert_equal(run({"x": X}), {"output": -X})
    assert worker._workers[os.getpid()].process is not process


def test_a_second_signature_that_needs_flex_fails_as_it_does_for_the_user(tmp_path):
    functions = {"serving_default": lambda x: {"y": -x, "z": x + 1}, "odd": lambda x: {"y": tf.math.betainc(x, x, x)}}
    signatures = {key: tf.function(function).get_concrete_function(ROWS) for key, function in functions.items()}
    tf.saved_model.save(tf.Module(), str(tmp_path), signatures)
    result = tfops.validate(tmp_path, X, runtimes="litert").results["litert"]
    assert result.status == "unsupported"
    assert "Betainc" in result.reason
    assert "also takes ['odd']" in result.reason

    chosen = tfops.validate(Graph.load(tmp_path, signature="serving_default"), X, runtimes="litert")
    assert chosen.ok
    assert "new export" not in str(chosen)
    part = tfops.validate(Graph.load(tmp_path, outputs="y"), X, runtimes="litert")
    assert part.ok
    assert "litert got a new export, because the graph is not a whole, unchanged signature" in str(part)
    other = tfops.validate(Graph.load(tmp_path, signature="odd"), X + 1, runtimes="openvino", locate=False)
    assert "cannot be given this signature" in str(other)


def test_a_table_from_an_asset_fails_as_it_does_for_the_user(tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\n")
    module = tf.Module()
    rows = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
    module.table = tf.lookup.StaticHashTable(rows, -1)
    lookup = tf.function(lambda words: module.table.lookup(words)).get_concrete_function(tf.TensorSpec([2], tf.string))
    tf.saved_model.save(module, str(tmp_path / "saved"), lookup)
    words = np.array(["b", "c"])
    report = tfops.validate(tmp_path / "saved", words, runtimes=["session", "litert"], expected=np.int64([1, -1]))
    assert report.results["session"].status == "match"
    assert not report.ok
    assert "litert got the folder itself" in str(report)


def test_a_keras_model_that_only_tf2_can_load_is_exported_anew_by_convert(tmp_path):
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(2)])
    tf.saved_model.save(model, str(tmp_path / "saved"))
    assert not tfops.validate(tmp_path / "saved", X, runtimes=["savedmodel", "litert"]).ok
    report = tfops.convert(tmp_path / "saved", tmp_path / "m.tflite", X, reference=model)
    assert "converted a new export" in report.repairs[0]
    (found,) = run_alone(tmp_path / "m.tflite", inputs=5 - X).values()
    kernel, bias = model.get_weights()
    np.testing.assert_allclose(found, (5 - X) @ kernel + bias, atol=1e-5)
