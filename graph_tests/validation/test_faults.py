"""Planted faults. The validator must fail on each, and say what is wrong."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfops
from graph_tests.validation.twins import Torch
from tfops.testing import assert_valid

X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
BIG = 2**53


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


def only_mismatch(function, *inputs, **options):
    report = tfops.validate(function, *inputs, **{"runtimes": ["session"], **options})
    assert not report.ok
    assert {result.status for result in report.results.values()} == {"mismatch"}
    (mismatch,) = next(iter(report.results.values())).mismatches
    assert str(mismatch) in str(report)
    return mismatch


def test_one_ulp_in_moved_data(runtime):
    off = changed(X.T, (2, 1), np.nextafter(np.float32(6), np.float32(7)))
    mismatch = only_mismatch(
        lambda x: (None, {"t": tf.transpose(x)}), X, expected=(None, {"t": off}), runtimes=[runtime]
    )
    assert str(mismatch) == "output[1]['t']: 1 of 6 values differ (exact); worst at [2, 1]: expected 6.0000005, got 6.0"
    assert (mismatch.count, mismatch.index) == (1, (2, 1))


def test_data_stays_exact_when_its_indices_are_computed():
    @tf.function
    def repeat(x, counts):
        tf.debugging.assert_non_negative(counts)
        ends = tf.cumsum(tf.cast(counts, tf.int64))
        rows = tf.cumsum(tf.math.unsorted_segment_sum(tf.ones_like(ends), ends, 4))[:3]
        return tf.where(tf.reduce_sum(x) > 0, tf.gather(x, rows), 0.0), x * 3

    counts, rows = np.array([1, 2], np.int32), X[[0, 1, 1]]
    one_ulp_up = [np.nextafter(array, np.float32(99)) for array in (rows, X * 3)]
    assert only_mismatch(repeat, X, counts, expected=one_ulp_up).path == "output[0]"


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_an_integer_off_by_one_above_2_to_the_53(dtype):
    x = np.array([BIG, BIG + 1, BIG + 2], dtype)
    report = tfops.validate(tf.identity, x, expected=np.array([BIG, BIG, BIG + 4], dtype), rtol=0.5, atol=9)
    (mismatch,) = json.loads(report.to_json())["results"]["xla"]["mismatches"]
    assert [mismatch[field] for field in ("count", "index", "expected", "actual")] == [2, [2], BIG + 4, BIG + 2]


@pytest.mark.parametrize(
    ("function", "expected", "message"),
    [
        (lambda x: x, X.astype(np.float64), "output: dtype is float32, expected float64"),
        (lambda x: tf.ones_like(x[:1]), np.ones_like(X), "output: shape is [1, 3], expected [2, 3]"),
        (lambda x: x[:0], X[:, :0], "output: shape is [0, 3], expected [2, 0]"),
        (lambda x: (None, x), (X, None), "output[0] is None, expected a tensor"),
        (lambda x: (x,), (X, X), "output is a sequence of 1, expected a sequence of 2"),
        (lambda x: {"a": x}, {"a": X, "b": X}, "keys ['a'], expected a dict with keys ['a', 'b']"),
        (lambda x: x > 3, X > 2, "worst at [0, 2]: expected True, got False"),
        (lambda x: tf.constant(["a", "b"]), np.array(["a", "c"]), "worst at [1]: expected b'c', got b'b'"),
        (lambda x: x + 1, changed(X + 1, (0, 1), np.nan), "worst at [0, 1]: expected nan, got 3.0"),
        (lambda x: x * np.inf, -X * np.inf, "6 of 6 values differ"),
        (lambda x: tf.complex(x, x), X - 1j * X, "expected (6-6j), got (6+6j)"),
    ],
    ids=[
        "dtype",
        "broadcast",
        "empty",
        "moved None",
        "missing",
        "missing key",
        "bool",
        "text",
        "NaN",
        "inf",
        "complex",
    ],
)
def test_fault(function, expected, message):
    assert message in str(only_mismatch(function, X, expected=expected))


def test_a_reference_that_returns_none_is_not_taken_for_no_reference():
    assert "is a tensor, expected None" in str(only_mismatch(tf.identity, X, reference=lambda x: None))


def test_swapped_outputs():
    report = tfops.validate(lambda x: (x + 1, x), X, expected=(X, X + 1))
    hints = [mismatch.hint for mismatch in report.results["eager"].mismatches]
    assert hints == ["equal to the expected output[1]", "equal to the expected output[0]"]


SQUARE = np.arange(16, dtype=np.float32).reshape(4, 4) + 1


@pytest.mark.parametrize(
    ("actual", "expected", "hint"),
    [
        (SQUARE.T, SQUARE, "equal after a transpose with axes [1, 0]"),
        (X.T[None], X[..., None], "equal after a transpose with axes [2, 1, 0]"),
        (np.pad(X, [(0, 0), (2, 2)]), np.pad(X, [(0, 0), (2, 2)], "edge"), "wrong only on the border of axis 1"),
        (np.pad(X, [(3, 0), (0, 0)]), np.pad(X, [(3, 0), (0, 0)], "edge"), "wrong only on the border of axis 0"),
        (np.pad(X, 1), np.pad(X, 1, "edge"), "wrong only on the border of axes 0 and 1"),
        (np.array([1, 5]), np.array([2**40 + 1, 5]), "narrowed to 32 bits"),
        (np.float32([0.1]).astype(float), np.array([0.1]), "narrowed to 32 bits"),
        (np.array([0.0, 1.0]), np.array([-0.0, 1.0]), "only the sign of zeros differs"),
        (changed(SQUARE, (0, 1), 0), SQUARE, None),
        (SQUARE + 1, SQUARE, None),
        (SQUARE.reshape(2, 8) * (np.arange(8) == 3), SQUARE.reshape(2, 8), None),
    ],
)
def test_hint(actual, expected, hint):
    assert only_mismatch(tf.identity, actual, expected=expected).hint == hint


@pytest.mark.parametrize(
    ("function", "count"),
    [(lambda x: tf.stop_gradient(x) * 2, 6), (lambda x: x + tf.stop_gradient(x - x[::-1]) + x[::-1], 6)],
    ids=["cut", "misplaced"],
)
def test_a_wrong_gradient(function, count, runtime):
    mismatch = only_mismatch(function, X, reference=Torch(lambda x: x * 2), gradients=True, runtimes=[runtime])
    assert (mismatch.path, mismatch.count) == ("gradient of x", count)


def test_a_size_baked_in_while_tracing():
    def last_row(x):
        return x[(x.shape[0] or 2) - 1]

    assert tfops.validate(last_row, X, dynamic=True).ok
    report = tfops.validate(last_row, X, reference=lambda x: x[-1], dynamic=[(SQUARE,)])
    assert [name for name, result in report.results.items() if result.status == "match"] == ["eager"]
    assert "output with dynamic[0]: 4 of 4 values differ" in str(report)
    assert tfops.validate(last_row, X, dynamic=[SQUARE]).results["eager"].status == "mismatch"


def test_a_function_that_needs_known_sizes_is_reported():
    report = tfops.validate(lambda x: x[x.shape[0] - 1], X, dynamic=True)
    assert not report.ok
    assert "cannot be traced with unknown sizes" in report.results["session"].reason


def test_a_function_that_cannot_run_at_all_raises():
    with pytest.raises(ValueError, match="Dimensions must be equal"):
        tfops.validate(lambda x: x @ x, X)


def test_a_missing_op():
    library_call = tf.function(lambda x: tf.stack([x, x]))
    assert_valid(lambda x: library_call(x), X, expect_ops=["Pack"], runtimes=["function"])
    with pytest.raises(AssertionError, match="FAILED: the graph has no MirrorPad node") as failure:
        assert_valid(library_call, X, expect_ops=["Pack", "MirrorPad"], runtimes=["function"])
    assert failure.value.args[0].missing_ops == ["MirrorPad"]


def test_the_reference_alone_proves_nothing():
    report = tfops.validate(tf.identity, X, runtimes=["session"])
    assert not report
    assert "nothing was compared" in str(report)


def test_unsupported_fails_only_a_runtime_that_was_named():
    assert assert_valid(tf.strings.as_string, X).results["xla"].status == "unsupported"
    assert not tfops.validate(tf.strings.as_string, X, runtimes=["function", "xla"]).ok


def test_a_failure_at_run_time_is_an_error_with_its_cause():
    report = tfops.validate(tf.gather, X, 7, runtimes=["session", "function"])
    assert [result.status for result in report.results.values()] == ["error", "error"]
    assert report.results["function"].reason == "indices = 7 is not in [0, 2) (node 'GatherV2')"


@pytest.mark.parametrize(
    ("dtype", "passes", "fails"),
    [("float64", 1e-11, 1e-7), ("float32", 1e-6, 1e-3), ("float16", 2e-3, 5e-2), ("bfloat16", 1e-2, 2e-1)],
)
def test_arithmetic_has_a_tolerance_for_each_dtype(dtype, passes, fails):
    def is_ok(error, **options):
        def reference(x):
            return (2 * X.astype(float) * (1 + error)).astype(dtype)

        return tfops.validate(lambda x: x + x, X.astype(dtype), reference=reference, runtimes="session", **options).ok

    assert is_ok(passes)
    assert not is_ok(fails)
    assert is_ok(fails, rtol=2 * fails)
    assert not is_ok(passes, rtol=0, atol=0)


def test_a_mask_of_huge_values_does_not_loosen_the_rest():
    masked = np.float32([-1e9] * 9 + [1.0])
    assert only_mismatch(lambda x: x * 1.0, masked, expected=changed(masked, 9, 1.01)).index == (9,)


def test_half_precision_inside_sets_the_tolerance():
    assert_valid(lambda x: tf.cast(tf.cast(x, tf.float16) / 3, tf.float32), X, expected=X / 3)


def test_nan_equals_nan_and_a_list_equals_a_tuple():
    x = np.float32([np.nan, -np.inf, -0.0])
    assert_valid(lambda x: [x, x + 1], x, expected=(x, x + 1))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64"])
def test_gradients_match_a_torch_module_through_nests(dtype, runtime):
    assert_valid(
        lambda p, none, n: (tf.gather(p["a"], n), None, [p["a"] * p["a"], n]),
        {"a": tf.TensorSpec([2, 3], dtype), "unused": X},
        None,
        np.array([1, 1, 0]),
        reference=Torch(lambda p, none, n: (p["a"][n], None, [p["a"] * p["a"], n])),
        gradients=True,
        dynamic=[({"a": tf.TensorSpec([0, 4], dtype), "unused": X}, None, np.zeros(0, int))],
        runtimes=[runtime],
    )


def test_a_keras_model_keeps_the_sizes_that_it_declares():
    model = keras.Sequential(
        [keras.Input([3]), keras.layers.Dense(1, kernel_initializer="ones"), keras.layers.Dropout(0.5)]
    )
    assert_valid(model, X, reference=lambda x: x.sum(1, keepdims=True), dynamic=[X[:1]], gradients=True)


def test_a_reference_cannot_change_the_inputs():
    assert_valid(lambda x: -x, X.copy(), reference=lambda x: np.negative(x, out=x), runtimes=["session"])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"runtimes": ["tensorrt"]}, ValueError, "no runtime 'tensorrt'; choose from session"),
        ({"runtimes": [3]}, TypeError, "an object with `name` and `load"),
        ({"reference": abs, "expected": X}, ValueError, "not both"),
        ({"reference": X}, TypeError, "pass recorded outputs as expected"),
        ({"rtol": float("nan")}, ValueError, "rtol must be a finite number"),
        ({"timeout": 0}, ValueError, "timeout must be more than 0"),
        ({"dynamic": [(X[0],)]}, ValueError, r"is float32\[\?, \?\], got shape \[3\]"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        tfops.validate(tf.identity, X, **options)
