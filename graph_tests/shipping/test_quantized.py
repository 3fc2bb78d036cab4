"""Quantised files, ours and the user's: when they pass, when they fail, and where."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfops
from graph_tests.shipping.standalone import decibels, run_alone

pytestmark = pytest.mark.slow

ROWS = np.random.default_rng(0).normal(size=(64, 32)).astype(np.float32)
EXAMPLES = [row[None] for row in ROWS]
UNSEEN = np.random.default_rng(2).uniform(-2, 2, (16, 32)).astype(np.float32)


def network(*last, seed=0):
    keras.utils.set_random_seed(seed)
    return keras.Sequential([keras.Input([32], name="x"), keras.layers.Dense(64, "relu"), *last])


def row_by_row(path):
    return [run_alone(path, x=row[None])["output"][0] for row in UNSEEN]


def only_result(report):
    (result,) = (result for name, result in report.results.items() if name != "session")
    return result


def write_plain(function, path):
    """With TensorFlow's own converter, which gives each op 8 bits."""
    traced = tf.function(function).get_concrete_function(tf.TensorSpec([None, 32], name="x"))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], tf.Module())
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([x] for x in EXAMPLES)
    path.write_bytes(converter.convert())


def plain_failure(function, path):
    write_plain(function, path)
    return only_result(tfops.validate(function, ROWS, runtimes=[path]))


@pytest.mark.parametrize("quantize", ["float16", "dynamic", "int8"])
def test_a_dense_network_is_smaller_and_shows_its_ratio(quantize, tmp_path):
    model, path = network(keras.layers.Dense(64)), tmp_path / "m.tflite"
    calibration = EXAMPLES if quantize == "int8" else None
    report = tfops.convert(model, path, ROWS, quantize=quantize, calibration=calibration)
    assert report.file_size < 0.7 * 4 * model.count_params()
    assert f"{quantize}: signal-to-noise ratio" in str(report)

    found = tfops.validate(model, ROWS, runtimes=[path])
    expected = np.float64(model(ROWS))
    noise = run_alone(path, x=ROWS)["output"] - expected
    (ratio,) = only_result(found).snr
    assert only_result(found).quantization == quantize
    assert ratio.decibels == pytest.approx(10 * np.log10(expected.var(0).mean() / np.mean(noise**2)), abs=0.01)
    assert json.loads(found.to_json())["results"][str(path)]["snr"][0]["decibels"] == ratio.decibels

    assert tfops.validate(model, runtimes=[path]).ok
    assert not tfops.validate(model, ROWS, runtimes=[path], min_snr=ratio.decibels + 1).ok
    assert not tfops.validate(model, ROWS, runtimes=[path], rtol=1e-6).ok
    assert not tfops.validate(network(keras.layers.Dense(64), seed=1), ROWS, runtimes=[path]).ok


@pytest.mark.parametrize("dtype", [tf.int8, tf.uint8])
def test_a_users_file_with_integer_inputs_and_outputs(dtype, tmp_path):
    model, pixels = network(keras.layers.Dense(8)), np.abs(ROWS) * 60
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([row[None]] for row in pixels)
    converter.inference_input_type = converter.inference_output_type = dtype
    (tmp_path / "m.tflite").write_bytes(converter.convert())
    assert only_result(tfops.validate(model, pixels, runtimes=tmp_path / "m.tflite")).snr[0].decibels > 30
    assert tfops.validate(model, runtimes=tmp_path / "m.tflite").ok
    spec, ones = tf.TensorSpec([2, 32]), np.ones((2, 8), np.float32)
    assert not tfops.validate(model, spec, expected=1e4 * ones, runtimes=tmp_path / "m.tflite", locate=False).ok
    outside = tfops.validate(model, -pixels, runtimes=tmp_path / "m.tflite")
    assert not outside.ok
    assert "was calibrated from 0 to" in str(outside)


def detections(x):
    weights = np.random.default_rng(1).normal(size=(2, 32, 20)).astype(np.float32) / 4
    boxes = tf.reshape(tf.sigmoid(x @ weights[0]) * 640, [-1, 5, 4])
    scores = tf.reshape(tf.sigmoid(x @ weights[1, :, :10]), [-1, 5, 2])
    return tf.concat([boxes, scores], -1, name="joined")


def test_scores_that_vanish_beside_boxes_are_named(tmp_path):
    result = plain_failure(detections, tmp_path / "m.tflite")
    assert result.mismatches[0].message.startswith("channels 4, 5 of the last axis: signal-to-noise ratio -")
    assert result.snr[0].decibels > 30
    assert result.node == "joined"

    result = plain_failure(lambda x: tf.nn.leaky_relu(detections(x)) * 2, tmp_path / "m.tflite")
    assert "joined" in result.node


@pytest.mark.parametrize("activation", [tf.nn.softmax, lambda logits: tf.sigmoid(logits - 22)])
def test_a_classifier_whose_unlikely_classes_round_to_zero_matches(activation, tmp_path):
    weights = np.random.default_rng(1).normal(size=(32, 1000)).astype(np.float32) * 1.3
    path = tmp_path / "m.tflite"
    assert tfops.convert(lambda x: activation(x @ weights), path, ROWS, quantize="int8", calibration=[ROWS])
    assert np.mean(np.all(run_alone(path, x=ROWS)["output"] == 0, axis=0)) > 0.3


def test_the_first_tensor_that_collapses_is_named(tmp_path):
    weights = np.random.default_rng(1).normal(size=(32, 32)).astype(np.float32)
    mask = np.where(np.arange(32) % 4 == 0, -1e4, 0).astype(np.float32)

    def attention(x):
        attended = tf.nn.softmax(tf.tanh(x @ weights) * 4 + mask, name="attention")
        return tf.tanh(attended @ weights) @ weights

    result = plain_failure(attention, tmp_path / "m.tflite")
    assert ("attention" in result.node, result.op) == (True, "SOFTMAX")


def test_an_offset_does_not_pass_for_signal(tmp_path):
    first, second = network(keras.layers.Dense(8)), network(keras.layers.Dense(8), seed=1)
    path = tmp_path / "m.tflite"
    assert tfops.convert(lambda x: first(x) - 10, path, ROWS, quantize="int8", calibration=[ROWS])
    result = only_result(tfops.validate(lambda x: second(x) - 10, ROWS, runtimes=[path]))
    assert result.status == "mismatch"
    assert result.snr[0].decibels < 0


def test_a_classifier_that_always_gives_one_class_is_refused(tmp_path):
    weights, offsets = np.random.default_rng(1).normal(size=(32, 4)).astype(np.float32), np.float32([90, 60, -70, 0])
    path = tmp_path / "m.tflite"
    tfops.convert(
        lambda x: x @ (weights * 1e-3) + offsets, path, ROWS, quantize="int8", calibration=[ROWS], check=False
    )
    assert len(set(run_alone(path, x=ROWS)["output"].argmax(1))) == 1
    result = only_result(tfops.validate(lambda x: x @ weights + offsets, ROWS, runtimes=[path], locate=False))
    assert (result.status, result.snr[0].inputs) == ("mismatch", 64)
    assert result.snr[0].decibels == pytest.approx(0, abs=0.5)

    assert plain_failure(lambda x: x @ (weights * 1e-3) + offsets, tmp_path / "n.tflite").status == "mismatch"


def test_a_confident_negative_is_a_good_example_and_alone_too_few(tmp_path):
    weights, path = np.random.default_rng(1).normal(size=(32, 1)).astype(np.float32), tmp_path / "m.tflite"
    negative = EXAMPLES[np.argmin(ROWS @ weights)]

    def classifier(x):
        return tf.sigmoid(x @ weights)

    report = tfops.convert(classifier, path, negative, quantize="int8", calibration=EXAMPLES)
    assert run_alone(path, x=negative)["output"] == 0
    assert "too few inputs" not in str(report)
    alone = tfops.validate(classifier, negative, runtimes=[path])
    assert alone.ok
    assert "too few inputs to judge" in str(alone)


def test_bytes_that_the_source_holds_too_do_not_make_a_file_quantised(tmp_path):
    path, table = tmp_path / "m.xml", tf.Variable(np.arange(32, dtype=np.uint8))
    tfops.convert(lambda x: x * tf.cast(table, tf.float32), path, ROWS)
    result = only_result(tfops.validate(lambda x: 1.1 * x * tf.cast(table, tf.float32), ROWS, runtimes=[path]))
    assert (result.status, result.quantization) == ("mismatch", None)


def test_good_calibration_examples_do_not_outweigh_the_users_own_input(tmp_path):
    calibration = [np.abs(row) * 100 for row in EXAMPLES]
    options = dict(quantize="int8", calibration=calibration)
    with pytest.raises(tfops.ConversionError, match="signal-to-noise"):
        tfops.convert(
            lambda x: x * 2 + 1, tmp_path / "m.tflite", -np.abs(EXAMPLES[0]) * 9e3, integer_only=True, **options
        )
    tfops.convert(lambda x: x * 2 + 1, tmp_path / "m.tflite", -np.abs(EXAMPLES[0]) * 9e3, **options)
    np.testing.assert_allclose(run_alone(tmp_path / "m.tflite", x=-UNSEEN[:1])["output"], 1 - 2 * UNSEEN[:1], atol=1e-5)


def test_labels_may_flip_now_and_then_but_integers_stay_exact(tmp_path):
    model = network(keras.layers.Dense(4))

    def classify(x, count, step=1):
        return tf.argmax(model(x), 1), count + step

    path, call = tmp_path / "m.tflite", (ROWS, np.int32(10**6))
    assert tfops.convert(classify, path, *call, quantize="int8", calibration=[call])
    assert not tfops.validate(lambda x, count: classify(x, count, 2), *call, runtimes=[path]).ok
    assert not tfops.validate(lambda x, count: (3 - classify(x, count)[0], count + 1), *call, runtimes=[path]).ok


def test_flags_rankings_and_integer_magnitudes(tmp_path):
    model, path = network(keras.layers.Dense(64)), tmp_path / "m.tflite"

    def outputs(x, threshold=1.2, shift=0):
        y = model(x)
        label = tf.cast((tf.argmax(y, 1) + shift) % 64 + 100, tf.uint8)
        return y > threshold, label, tf.math.top_k(y, 5).indices, tf.cast(tf.round(tf.sigmoid(y) * 255), tf.int32)

    assert tfops.convert(outputs, path, ROWS, quantize="dynamic")
    tfops.convert(lambda x: outputs(x, 99.0, 1), path, ROWS, quantize="dynamic", overwrite=True, check=False)
    assert 0 < np.mean(outputs(ROWS)[0]) < 0.06
    wrong = only_result(tfops.validate(outputs, ROWS, runtimes=[path])).mismatches
    assert [mismatch.path for mismatch in wrong] == ["output[0]", "output[1]"]


def test_generated_inputs_stay_wide_beside_a_quantised_file_and_fill_its_channels(tmp_path):
    layer, spec = network(), tf.TensorSpec([1, 32])
    files = [tmp_path / "m.tflite", tmp_path / "half.tflite"]
    for path, quantize in zip(files, [None, "float16"], strict=True):
        tfops.convert(lambda x: layer(tf.nn.relu6(x)), path, spec, quantize=quantize)
    report = tfops.validate(lambda x: layer(tf.nn.relu(x)), spec, runtimes=files)
    assert [result.status for result in report.results.values()] == ["mismatch"] * 2

    def one_box(x):
        return detections(x)[:, 0]

    tfops.convert(one_box, files[0], quantize="int8", calibration=ROWS, overwrite=True, check=False)
    assert "channels 4, 5 " in str(tfops.validate(one_box, spec, runtimes=files[0]))


@pytest.mark.parametrize("form", [lambda: ([x] for x in EXAMPLES), [{"x": x} for x in EXAMPLES], {"x": ROWS}])
def test_the_first_calibration_example_serves_as_the_example(form, tmp_path):
    tfops.convert(lambda x: x * 2 + 1, tmp_path / "m.tflite", quantize="int8", calibration=form)
    assert decibels(row_by_row(tmp_path / "m.tflite"), UNSEEN * 2 + 1) > 30


@pytest.mark.parametrize("arrays", [{"x": ROWS}, {"arr_0": ROWS[:, None]}, {"x": np.float64(ROWS) + 1e-9}])
def test_calibration_from_a_file(arrays, tmp_path):
    np.savez(tmp_path / "rows.npz", **arrays)
    model = network()
    report = tfops.convert(model, tmp_path / "m.tflite", quantize="int8", calibration=tmp_path / "rows.npz")
    assert only_result(report).snr[0].decibels > 30
    assert decibels(row_by_row(tmp_path / "m.tflite"), model(UNSEEN)) > 30
    assert "calibration[63]" in [one["name"] for one in report.inputs]


def test_a_calibration_file_that_stands_in_for_the_example_is_rounded_or_named(tmp_path):
    import torch

    torch.manual_seed(0)
    module, images = torch.nn.Conv2d(3, 4, 3), np.random.default_rng(0).normal(size=(16, 3, 8, 8))
    np.savez(tmp_path / "doubles.npz", images)
    tfops.convert(module, tmp_path / "m.tflite", quantize="int8", calibration=tmp_path / "doubles.npz")
    unseen = torch.rand(8, 3, 8, 8) * 4 - 2
    found = [run_alone(tmp_path / "m.tflite", input=image[None])["output"][0] for image in unseen]
    assert decibels(found, module(unseen).detach()) > 30
    np.savez(tmp_path / "last.npz", images.transpose(0, 2, 3, 1))
    with pytest.raises(tfops.ConversionError, match=r"first sample of .*last\.npz .*\[1, 8, 8, 3\].* channels-last"):
        tfops.convert(module, tmp_path / "n.tflite", quantize="int8", calibration=tmp_path / "last.npz")


def test_calibration_examples_of_several_sizes_and_by_keyword(tmp_path):
    calibration = [{"x": ROWS[:n], "y": ROWS[-n:]} for n in (1, 9, 40)]
    options = dict(kwargs=calibration[0], dynamic=calibration[1:2], quantize="int8", calibration=calibration)
    tfops.convert(lambda x, y: tf.tanh(x) - y, tmp_path / "m.tflite", **options)
    x, y = UNSEEN, UNSEEN[::-1].copy()
    assert decibels(run_alone(tmp_path / "m.tflite", x=x, y=y)["output"], np.tanh(x) - y) > 30


def test_onnx_and_openvino_files_are_recognised_as_quantised(tmp_path):
    import openvino
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        examples = iter(EXAMPLES)

        def get_next(self):
            return next(({"x": x} for x in self.examples), None)

    model = network(keras.layers.Dense(8))
    tfops.convert(model, tmp_path / "m.onnx")
    quantization.quantize_dynamic(tmp_path / "m.onnx", tmp_path / "dynamic.onnx")
    quantization.quantize_static(tmp_path / "m.onnx", tmp_path / "int8.onnx", Reader())
    openvino.save_model(openvino.convert_model(tmp_path / "m.onnx"), tmp_path / "float16.xml")
    openvino.save_model(openvino.convert_model(tmp_path / "int8.onnx"), tmp_path / "int8.xml")
    files = [tmp_path / name for name in ("dynamic.onnx", "int8.onnx", "float16.xml", "int8.xml")]
    report = tfops.validate(model, ROWS, runtimes=files)
    assert report.ok, report
    assert [result.quantization for result in report.results.values()] == [file.stem for file in files]

    model.layers[0].kernel.assign(-model.layers[0].kernel)
    for result in tfops.validate(model, ROWS, runtimes=files).results.values():
        assert result.status == "mismatch"
        assert result.node
