"""`convert` from TensorFlow's side: each format, the names in the file, and what is left after a failure."""

import errno
import json
import os
import time
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfops
from graph_tests.shipping.standalone import run_alone
from tfops.graph import Graph, GraphBuilder
from tfops.targets import worker

pytestmark = pytest.mark.slow

X = np.arange(6, dtype=np.float32).reshape(2, 3)
UNSEEN = np.float32([[-1.5, 7, 0.25], [2.5, -3, 11]])
ROWS = tf.TensorSpec([None, 3])
CONVERTED = ["m.tflite", "m.onnx", "m.xml"]
NAMES = [*CONVERTED, "m.pb", "m"]


def files_in(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(("example", "is_noted"), [(X, True), (ROWS, False), (np.float32(1), False)])
def test_the_report_says_if_every_size_is_fixed(example, is_noted, tmp_path):
    assert ("every size is fixed" in str(tfops.convert(tf.square, tmp_path / "m.pb", example))) == is_noted


def test_the_weights_of_a_litert_file_are_aligned_as_its_schema_asks(tmp_path):
    constants = [np.random.default_rng(size).random(size, np.float32) for size in range(5, 12)]
    tfops.convert(lambda x: [x * each for each in constants], tmp_path / "m.tflite", tf.TensorSpec([]))
    content = (tmp_path / "m.tflite").read_bytes()
    assert [content.index(each.tobytes()) % 16 for each in constants] == [0] * 7


@pytest.mark.parametrize("name", NAMES)
def test_the_file_has_the_keys_and_the_unknown_sizes(name, tmp_path):
    def function(x, shift):
        # `add` is also the name of a node, and `x` that of an input.
        return {"add": x + shift + 1, "x": x * 2, **{f"output_{n}": x + 10 * n + 1 for n in range(12)}}

    report = tfops.convert(function, tmp_path / "new" / name, ROWS, tf.TensorSpec([]))
    assert report.ok
    assert report.file_size == sum(map(len, files_in(tmp_path).values()))
    assert f"wrote: {tmp_path / 'new' / name}, " in str(report)
    assert json.loads(report.to_json())["file_size"] == report.file_size
    assert not any(os.fsencode(tmp_path.parts[1]) + b"/" in content for content in files_in(tmp_path).values())

    x = np.tile(X, (9, 1))
    expected = function(x, np.float32(5))
    if name in ("m.onnx", "m.xml", "m.pb"):
        expected["x_output"] = expected.pop("x")
    np.testing.assert_equal(run_alone(tmp_path / "new" / name, x=x, shift=np.float32(5)), expected)


@pytest.mark.parametrize("name", NAMES)
def test_a_savedmodel_with_twelve_unpadded_outputs_as_the_source(name, tmp_path):
    function = tf.function(lambda x: [x + n + 1 for n in range(12)]).get_concrete_function(ROWS)
    tf.saved_model.save(tf.Module(), str(tmp_path / "source"), function)
    report = tfops.convert(tmp_path / "source", tmp_path / name)
    assert "new export" not in str(report)
    assert not report.repairs
    np.testing.assert_equal(run_alone(tmp_path / name, x=X), {f"output_{n}": X + n + 1 for n in range(12)})


@pytest.mark.parametrize("name", NAMES)
def test_odd_names_repeated_outputs_and_an_unused_input(name, tmp_path):
    with GraphBuilder() as b:
        x = b.placeholder(tf.float32, [None, 3], name="in/x")
        first, second = tf.split(x * tf.compat.v1.Variable(2.0), [1, 2], 1, name="split")
        b.build([first, second]).save(tmp_path / "source.pb")
    outputs = {"a:b": "split:0", "again": "split:0", "c": "split:1"}
    graph = Graph.load(tmp_path / "source.pb", outputs=outputs)
    tfops.convert(graph, tmp_path / name, X, expected={"a:b": 2 * X[:, :1], "again": 2 * X[:, :1], "c": 2 * X[:, 1:]})
    found = run_alone(tmp_path / name, **{"in/x": UNSEEN}).values()
    assert {tuple(output.flat) for output in found} == {(-3, 5), (14, 0.5, -6, 22)}

    tfops.convert(lambda x, unused: (x, -x), tmp_path / name, X, X, overwrite=True)
    outputs = run_alone(tmp_path / name, x=UNSEEN, unused=X)
    np.testing.assert_equal(outputs, {"output_0": UNSEEN, "output_1": -UNSEEN})


@pytest.mark.parametrize("name", NAMES)
def test_an_input_that_is_also_an_output_keeps_its_name(name, tmp_path):
    tfops.convert(lambda x: {"echo": x, "y": -x, "again": -x}, tmp_path / name, X)
    np.testing.assert_equal(run_alone(tmp_path / name, x=X), {"echo": X, "y": -X, "again": -X})


@pytest.mark.parametrize("name", CONVERTED)
def test_a_savedmodel_whose_output_has_the_key_of_its_input(name, tmp_path):
    function = tf.function(lambda x: {"x": 2 * x}).get_concrete_function(ROWS)
    tf.saved_model.save(tf.Module(), str(tmp_path / "source"), function)
    tfops.convert(tmp_path / "source", tmp_path / name)
    key = "x" if name == "m.tflite" else "x_output"
    np.testing.assert_equal(run_alone(tmp_path / name, x=UNSEEN), {key: 2 * UNSEEN})


def test_an_example_does_not_fix_the_sizes_that_a_keras_model_leaves_unknown(tmp_path):
    model = keras.Sequential([keras.Input([3], name="row"), keras.layers.Dense(1, kernel_initializer="ones")])
    report = tfops.convert(model, tmp_path / "m.onnx", X)
    assert {one["arrays"]["row"]["shape"][0] for one in report.inputs} == {1, 2, 5, 1535}
    assert run_alone(tmp_path / "m.onnx", row=X[:1])["output"].tolist() == [[3]]


def test_a_file_that_is_wrong_only_at_another_size_is_not_written(tmp_path):
    function = tf.function(lambda x: x / 2, input_signature=[ROWS])
    with pytest.raises(tfops.ConversionError, match=r"output with .* size"):
        tfops.convert(function, tmp_path / "m.onnx", X, reference=lambda x: x / len(x))


@pytest.mark.parametrize("name", NAMES)
def test_a_mismatch_leaves_the_old_file_or_none(name, tmp_path):
    with pytest.raises(tfops.ConversionError, match="was not written") as raised:
        tfops.convert(tf.negative, tmp_path / "new" / name, X, expected=X, locate=False)
    assert raised.value.report.results[str(tmp_path / "new" / name)].status == "mismatch"
    assert raised.value.report.file is None
    assert list(tmp_path.iterdir()) == []

    tfops.convert(lambda x: x + 1, tmp_path / name, X)
    before = files_in(tmp_path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        tfops.convert(lambda x: x + 2, tmp_path / name, X)
    with pytest.raises(tfops.ConversionError):
        tfops.convert(lambda x: x + 2, tmp_path / name, X, expected=X, overwrite=True, locate=False)
    assert files_in(tmp_path) == before
    tfops.convert(lambda x: x + 2, tmp_path / name, X, overwrite=True)
    np.testing.assert_equal(run_alone(tmp_path / name, x=X), {"output": X + 2})


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="only Linux can limit another process")
@pytest.mark.parametrize("name", CONVERTED)
def test_no_room_for_the_file_is_an_error_and_no_refusal(name, tmp_path):
    import resource

    weights = np.arange(3 * 2**16, dtype=np.float32).reshape(3, -1)
    tfops.convert(lambda x: x + 1, tmp_path / name, X)
    before, process = files_in(tmp_path), worker._workers[os.getpid()].process.pid
    usual = resource.prlimit(process, resource.RLIMIT_FSIZE)
    resource.prlimit(process, resource.RLIMIT_FSIZE, (2**19, usual[1]))
    try:
        with pytest.raises(tfops.ConversionError) as raised:
            tfops.convert(lambda x: x @ weights, tmp_path / name, X, overwrite=True)
    finally:
        resource.prlimit(process, resource.RLIMIT_FSIZE, usual)
    assert raised.value.report.results[str(tmp_path / name)].status == "error"
    assert files_in(tmp_path) == before


def test_a_disk_that_turns_out_full_at_the_end_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "m.pb").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        tfops.convert(tf.negative, tmp_path / "m.pb", X, overwrite=True)
    assert files_in(tmp_path) == {Path("m.pb"): b"old"}


def test_a_kill_during_the_proof_leaves_the_old_file_and_nothing_else(tmp_path, run_script):
    folder = tmp_path / "out"
    folder.mkdir()
    for name in ("m.xml", "m.bin"):
        (folder / name).write_text("old")
    with pytest.raises(AssertionError, match="the draft is there"):
        run_script("""
            import os, pathlib, sys
            import numpy as np
            import tfops

            def reference(x):
                if list(pathlib.Path("out").glob(".*/*.bin")):
                    print("the draft is there", file=sys.stderr, flush=True)
                    os.kill(os.getpid(), 9)
                return x + 1

            tfops.convert(lambda x: x + 1, "out/m.xml", np.float32([1]), reference=reference, overwrite=True)
        """)
    for _ in range(100):
        if len(list(folder.iterdir())) > 2:
            time.sleep(0.1)
    assert files_in(folder) == {Path("m.xml"): b"old", Path("m.bin"): b"old"}


def test_a_linked_openvino_file_loads_the_new_weights_by_either_name(tmp_path):
    tfops.convert(lambda x: x * X, tmp_path / "store/v1.xml", X)
    (tmp_path / "m.xml").symlink_to("store/v1.xml")
    (tmp_path / "m.bin").write_bytes((tmp_path / "store/v1.bin").read_bytes())
    tfops.convert(lambda x: x * (X + 1), tmp_path / "m.xml", X, overwrite=True)
    for name in ("m.xml", "store/v1.xml"):
        np.testing.assert_equal(run_alone(tmp_path / name, x=X), {"output": X * (X + 1)})


@pytest.mark.parametrize("name", ["M.TFLITE", "M.ONNX", "M.XML", "M.PB"])
def test_a_suffix_in_capitals_loads(name, tmp_path):
    tfops.convert(lambda x: x * X, tmp_path / name, X)
    np.testing.assert_equal(run_alone(tmp_path / name, x=X + 1), {"output": (X + 1) * X})


def test_another_file_with_the_name_of_the_weights_is_never_replaced(tmp_path):
    (tmp_path / "m.bin").write_text("mine")
    with pytest.raises(FileExistsError, match=r"m\.bin exists without m\.xml"):
        tfops.convert(tf.negative, tmp_path / "m.xml", X, overwrite=True)


def test_unchecked_files_are_said_to_be(tmp_path):
    report = tfops.convert(lambda x: x + 1, tmp_path / "m.tflite", X, expected=X, check=False)
    assert not report.ok
    assert str(report).splitlines()[-1] == f"UNPROVED: {tmp_path / 'm.tflite'} was not loaded, run or compared"
    np.testing.assert_equal(run_alone(tmp_path / "m.tflite", x=X), {"output": X + 1})
    with pytest.raises(tfops.ConversionError, match="Betainc"):
        tfops.convert(lambda x: tf.math.betainc(x, x, x), tmp_path / "n.tflite", X, check=False)


def test_an_unchecked_file_needs_no_inputs_that_the_graph_takes(tmp_path):
    tfops.convert(lambda x: tf.reshape(x, [1009, 3]), tmp_path / "m", ROWS, check=False)
    assert run_alone(tmp_path / "m", x=np.ones((1009, 3), np.float32))["output"].shape == (1009, 3)


def test_a_folder_may_have_the_name_of_a_runtime(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert list(tfops.convert(tf.negative, "session", X).results) == ["./session"]


@keras.saving.register_keras_serializable("graph_tests")
class Forgetful(keras.layers.Layer):
    """Keras does not track a plain `tf.Variable`, so it is not saved."""

    def build(self, shape):
        self.scale = tf.Variable(1.0)

    def call(self, x):
        return x * self.scale


def test_a_keras_file_that_loses_a_weight_is_not_written(tmp_path):
    model = keras.Sequential([keras.Input([3]), Forgetful()])
    assert tfops.convert(model, tmp_path / "kept.keras")
    model.layers[0].scale.assign(2)
    with pytest.raises(tfops.ConversionError, match="mismatch"):
        tfops.convert(model, tmp_path / "lost.keras")
    assert [file.name for file in tmp_path.iterdir()] == ["kept.keras"]
    tfops.convert(tmp_path / "kept.keras", tmp_path / "again.keras")
    np.testing.assert_array_equal(keras.models.load_model(tmp_path / "again.keras")(UNSEEN), UNSEEN)


def test_a_random_layer_is_shipped_as_predict_runs_it(tmp_path):
    model = keras.Sequential([keras.Input([4, 4, 1], name="image"), keras.layers.RandomFlip(), keras.layers.ReLU()])
    tfops.convert(model, tmp_path / "m.tflite")
    images = np.arange(16 * 16, dtype=np.float32).reshape(16, 4, 4, 1)
    np.testing.assert_equal(run_alone(tmp_path / "m.tflite", image=images)["output"], images)


def test_state_is_proved_where_the_format_keeps_it(tmp_path):
    total = tf.Variable(0.0)
    tfops.convert(lambda x: total.assign_add(x) + 0, tmp_path / "m", 1.0)
    loaded = tf.saved_model.load(str(tmp_path / "m"))
    assert [loaded.signatures["serving_default"](x=tf.constant(x))["output"] for x in (2.0, 5.0)] == [2, 7]
    assert "ran its node 'init'" in tfops.convert(lambda x: total.assign_add(x) + 0, tmp_path / "m.pb", 1.0).repairs[0]
    with pytest.raises(ValueError, match="is the source itself"):
        tfops.convert(tmp_path / "m", tmp_path / "m", overwrite=True)
    with pytest.raises(tfops.ConversionError, match=r"m\.xml +(mismatch|unsupported|error)"):
        tfops.convert(lambda x: total.assign_add(x) + 0, tmp_path / "m.xml", 1.0)
    assert total.numpy() == 0


def test_a_file_that_would_call_python_is_not_written(tmp_path):
    with pytest.raises(tfops.ConversionError, match="Python"):
        tfops.convert(lambda x: tf.numpy_function(np.sin, [x], tf.float32), tmp_path / "m.pb", X)


def test_bitwise_ops_convert_to_onnx_unless_the_opset_is_too_old(tmp_path):
    x = np.int32([5, 6])
    tfops.convert(lambda x: x & 3, tmp_path / "m.onnx", x, expected=np.int32([1, 2]))
    assert run_alone(tmp_path / "m.onnx", x=np.int32([-1, 12]))["output"].tolist() == [3, 0]
    with pytest.raises(tfops.ConversionError, match=r"(?s)opset=18.*\(BitwiseAnd\)"):
        tfops.convert(lambda x: x & 3, tmp_path / "old.onnx", x, opset=15)
    with pytest.raises(tfops.ConversionError, match="opsets up to"):
        tfops.convert(lambda x: x & 3, tmp_path / "new.onnx", x, opset=99, locate=False)


def test_of_several_nodes_with_one_op_the_refused_one_is_named(tmp_path):
    def function(x):
        fine = tf.sigmoid(x, name="fine")
        return tf.sigmoid(tf.cast(fine, tf.float64), name="wide")

    with pytest.raises(tfops.ConversionError, match="at node: 'wide'"):
        tfops.convert(function, tmp_path / "m.tflite", X)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("m.h5", {}, r"writes no \.h5 files"),
        ("M.KERAS", {}, "in lower case"),
        ("m.keras", {}, "needs a PyTorch module or a Keras model"),
        ("m.onnx", {"quantize": "int8"}, r"\.tflite files only.*onnxruntime\.quantization"),
        ("m.xml", {"quantize": "float16"}, "NNCF"),
        ("m.tflite", {"quantize": "int2"}, "float16, dynamic, int8, int16, int4"),
        ("m.tflite", {"quantize": "int16"}, "needs calibration"),
        ("m.tflite", {"quantize": "dynamic", "integer_only": True}, 'is for quantize="int8" or "int16"'),
        ("m.tflite", {"quantize": "int8", "integer_only": True, "keep_float": "a"}, "cannot go with keep_float"),
        ("m.tflite", {"keep_float": ["a"]}, "keep_float is only for quantize"),
        ("m.tflite", {"quantize": "dynamic", "keep_float": ["no_layer"]}, "no such submodule or layer"),
        ("m.tflite", {"quantize": "dynamic", "metric": len}, "go together"),
        ("m.tflite", {"quantize": "dynamic", "max_drop": 0.1}, "go together"),
        ("m.tflite", {"quantize": "dynamic", "metric": len, "max_drop": -1}, "0 or more"),
        ("m.tflite", {"quantize": "dynamic", "metric": len, "max_drop": 0, "check": False}, "check=False forbids"),
        ("m.tflite", {"quantize": "int4", "target": "micro"}, "has no kernels"),
        ("m.tflite", {"quantize": "int16", "target": "gpu"}, "has no kernels"),
        ("m.tflite", {"quantize": "int8"}, "needs calibration"),
        ("m.tflite", {"calibration": [X]}, 'only for quantize="int8"'),
        ("m.tflite", {"quantize": "int8", "calibration": []}, "no examples"),
        ("m.tflite", {"quantize": "int8", "calibration": [X, X[:1]]}, r"calibration\[1\]: .* got shape \[1, 3\]"),
        ("m.tflite", {"quantize": "int8", "calibration": [X * np.nan]}, "NaN"),
        ("m.tflite", {"opset": 18}, r"opset is for \.onnx"),
        ("m.tflite", {"lowerings": {"a.b.c": abs}}, "are for a PyTorch module"),
        ("gs://bucket/m.tflite", {}, "local paths only"),
    ],
)
def test_a_mistaken_call_is_refused_before_anything_is_written(name, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=message):
        tfops.convert(tf.negative, name, X, **options)
    assert list(tmp_path.iterdir()) == []
