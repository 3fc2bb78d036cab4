"""What a report says beside its verdict."""

import json

import numpy as np
import pytest
import tensorflow as tf

import tfops
from graph_tests.validation.twins import Torch, normal
from tfops.compare.comparison import Noise, compare_all
from tfops.compare.tolerance import Tolerance
from tfops.graph import GraphBuilder
from tfops.testing import assert_valid

X = np.float32([1, 2, 4])


def test_a_match_shows_its_largest_error_its_inputs_and_what_was_not_run():
    report = assert_valid(lambda x: (x, x * 2), X, expected=(X, np.float32([2, 4, 8 + 2**-17])))
    lines = str(report).splitlines()
    assert lines[1] == "session     match   largest error 7.6e-06, allowed 8e-05, in output[1]"
    assert lines[7] == "inputs: given: x [3] from 1 to 4"
    assert lines[8].startswith(f"versions: tensorflow {tf.__version__}, keras ")
    assert lines[9:] == ["OK: 5 runtimes match the expected outputs; not run: litert, onnx, openvino"]
    document = json.loads(report.to_json())
    largest = document["results"]["xla"]["largest_error"]
    assert largest == {"path": "output[1]", "error": 2**-17, "allowed": pytest.approx(8e-5)}
    assert document["inputs"] == [{"name": "given", "arrays": {"x": {"shape": [3], "min": 1, "max": 4}}}]
    assert document["not_run"] == dict.fromkeys(["litert", "onnx", "openvino"], "not asked for")


def test_the_json_keeps_its_released_keys_and_is_strict():
    def refuse(constant):
        raise ValueError(constant)

    report = tfops.validate(lambda x: x / 0, X, expected=X, runtimes="session")
    document = json.loads(report.to_json(), parse_constant=refuse)
    assert document.keys() >= {"ok", "results", "reference", "problems", "missing_ops", "notes"}
    assert document["results"]["session"].keys() >= {"status", "reason", "mismatches", "node", "op", "is_reference"}
    assert document["results"]["session"]["largest_error"]["error"] == "inf"


def test_a_runtime_that_declines_is_named_in_the_last_line():
    report = assert_valid(tf.strings.as_string, X)
    assert str(report).endswith("not run: xla, litert, onnx, openvino")
    assert report.not_run["xla"] == "unsupported"


def test_a_signature_that_was_not_checked_is_named_in_the_last_line(tmp_path):
    signatures = {key: tf.function(tf.negative, [tf.TensorSpec([3])]) for key in ("serving_default", "other")}
    tf.saved_model.save(tf.Module(), str(tmp_path), signatures)
    assert str(assert_valid(tmp_path, X, runtimes="function")).endswith("signatures not checked: other")


def test_gradients_that_a_runtime_lacks_are_said_to_be_left_out():
    report = assert_valid(tf.square, X, gradients=True, runtimes=["function", "litert"])
    assert list(report.not_compared) == ["gradients in litert"]
    assert "ai-edge-litert" in report.versions


def test_a_rank_that_was_filled_in_is_a_repair():
    with GraphBuilder() as b:
        graph = b.build(-b.placeholder(tf.float32, name="x"))
    assert "repaired: a rank is unknown, which converters refuse; tfops took x as float32[3]" in str(
        assert_valid(graph, X, runtimes="function")
    )


def test_no_runtime_takes_the_place_of_a_session_that_raises():
    report = tfops.validate(tf.gather, X, np.int32([1, -1]))
    assert [name for name, result in report.results.items() if result.status != "error"] == ["xla"]
    assert "returned values where the session raised" in str(report.results["xla"].mismatches[0])
    assert not any(result.is_reference for result in report.results.values())


def test_a_reference_that_raises_on_the_users_inputs_is_not_replaced():
    with pytest.raises(IndexError):
        tfops.validate(tf.identity, X, reference=lambda x: x[7])


def test_an_input_is_not_compared_with_itself():
    with tf.Graph().as_default() as graph:
        tf.negative(tf.compat.v1.placeholder(tf.float32, [3], "x"), "y")
    assert not tfops.validate(graph.as_graph_def(), X, expected={"x": X}).ok
    report = assert_valid(graph.as_graph_def(), X, expected={"x": X, "y": -X}, runtimes="session")
    assert list(report.not_compared) == ["output['x']"]


def test_float64_inputs_are_rounded_with_a_note_unless_they_overflow():
    with GraphBuilder() as b:
        graph = b.build(-b.placeholder(tf.float32, [1], "x"))
    report = assert_valid(graph, np.array([0.1]), expected=np.float32([-0.1]), runtimes="session")
    assert report.notes == ["the values of input 'x' were rounded to float32"]
    with pytest.raises(ValueError, match="cannot hold"):
        tfops.validate(graph, np.array([1e300]))


def test_a_flipped_integer_is_noted_unless_the_tolerance_is_fixed():
    x = np.float32([3 - 2**-22, 1.7])  # Just short of 3, which a tenth of 30 may well reach.

    def check(**options):
        return tfops.validate(lambda x: tf.cast(x * 1.0000001 - 1e-6, tf.int32), x, expected=[3, 1], **options)

    report = check(runtimes="session")
    assert report.ok
    assert report.notes == [
        "in session, 1 of the values of output differ, but only at near-ties that rounding can flip"
    ]
    assert not check(runtimes="session", rtol=1e-3).ok


def test_an_output_that_drowns_in_noise_is_noted():
    def difference(x):
        return tf.sin(x) ** 2 + tf.cos(x) ** 2 - 1

    report = assert_valid(difference, normal(64), expected=normal(64, scale=1e-8), runtimes="session")
    assert "no larger than the graph's rounding noise" in str(report)


def test_the_table_stays_short():
    report = tfops.validate(
        lambda *xs: [-x for x in xs], *[X] * 30, expected=[X] * 30, runtimes=["session", "function"]
    )
    assert len(str(report).splitlines()) <= 12
    assert len(report.results["function"].mismatches) == 30


def test_comparing_needs_only_arrays_and_takes_no_more_noise_than_it_needs():
    expected, actual = {"y": np.float32([1, 1])}, {"y": np.float32([1, 1.001])}
    tolerances = {"y": Tolerance(1e-5, follows_graph=True)}
    noises = iter([Noise({"y": np.float32([0, size])}) for size in (5e-4, 1e-3, 1)])
    assert compare_all(expected, actual, tolerances)["y"].mismatch.index == (1,)
    assert compare_all(expected, actual, tolerances, noises=noises)["y"].mismatch is None
    assert len(list(noises)) == 1


def test_a_string_that_an_npz_file_would_shorten_is_saved_with_a_warning(tmp_path):
    text = np.array([b"a\0"], object)
    report = tfops.validate(tf.strings.length, text, expected=np.int32([1]), runtimes="session")
    with pytest.warns(UserWarning, match="zero bytes that end a string"):
        report.save_failure(tmp_path)


def test_a_failure_that_the_command_cannot_replay_is_saved_with_a_warning(tmp_path):
    options = dict(reference=Torch(lambda x: x * x), gradients=True, runtimes="session")
    with pytest.warns(UserWarning, match="cannot replay gradients"):
        tfops.validate(lambda x: x * tf.stop_gradient(x), X, **options).save_failure(tmp_path)
    assert (tmp_path / "graph.pb").exists()
