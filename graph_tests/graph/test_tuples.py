"""Tuples are plain Python inside a graph. They must cross every runtime's border unchanged, None included."""

import numpy as np
import pytest
import tensorflow as tf

import tfops
from graph_tests.sampling import slow_except
from tfops.testing import assert_valid

ROW, BLOCK, SMALL = (tf.TensorSpec(shape) for shape in ([1, 10], [1, 2, 10], [2, 3]))
sizes = pytest.mark.parametrize("dynamic", [False, True], ids=["known", "unknown"])


def unpacked_in_each_branch(x, y, size):
    pair = (x, y)
    if size > 10:
        a, b = pair
        result = a * b
    else:
        a, b = pair
        result = a - b
    return result


def through_a_helper(x):
    def swap(t):
        return t[1] * 2, t[0] * 3

    return swap((x, x))


# Each is the same Python for tensors and for NumPy arrays, so it is its own reference.
CASES = {
    "single": (lambda x: (x,), ROW),
    "pair": (lambda x: (x, x + x), ROW),
    "with None": (lambda x: (x, None, x + x, None), ROW),
    "list inside": (lambda x: (x, [None, x + x], None), ROW),
    "tuple inside": (lambda x: ((x, x + x), x + x + x), ROW),
    "both inside": (lambda x: (x, [None, x + x], None, (x + 1, x + 2, None)), ROW),
    "pair in": (lambda pair: (pair[0], pair[1]), (BLOCK, BLOCK)),
    "pair between": (lambda p, pair, q: (*pair, p, q), SMALL, (BLOCK, BLOCK), SMALL),
    "pair of pairs": (lambda pairs: (*pairs[0], *pairs[1]), ((BLOCK, BLOCK), (BLOCK, BLOCK))),
    "two pairs": (lambda first, second: (*first, *second), (BLOCK, BLOCK), (BLOCK, BLOCK)),
    "helper": (through_a_helper, ROW),
}


@sizes
@pytest.mark.parametrize("case", slow_except(CASES, "both inside", "pair in"))
def test_nest(case, dynamic, runtime, seed):
    function, *inputs = CASES[case]
    assert_valid(function, *inputs, reference=function, runtimes=[runtime], dynamic=dynamic, seed=seed)


@sizes
def test_five_values_built_by_a_helper_and_unpacked(dynamic, runtime):
    def build(x):
        return x, x + 2, None, tf.reshape(x, [-1]), tf.cast(x * 10, tf.int32)

    def function(x):
        a, b, c, d, e = build(x)
        return a, b, c, d, e

    x = np.arange(20, dtype=np.float32).reshape(1, 2, 10) / 4
    expected = x, x + 2, None, x.ravel(), (x * 10).astype(np.int32)
    assert_valid(function, x, expected=expected, runtimes=[runtime], dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, [(tf.TensorSpec([1, 1, 10]),) * 2]], ids=["known", "unknown"])
def test_a_tuple_unpacked_in_both_branches(dynamic, runtime):
    assert_valid(
        lambda x, y: unpacked_in_each_branch(x, y, x.shape.num_elements() or tf.size(x)),
        BLOCK,
        BLOCK,
        reference=lambda x, y: x * y if x.size > 10 else x - y,
        runtimes=[runtime],
        dynamic=dynamic,
        expect_ops=["StatelessIf", "Mul", "Sub"] if dynamic else ["Mul"],
    )


def test_run_returns_the_nest_as_numpy_arrays(runtime):
    result = tfops.run(lambda x, skipped: {"b": (x, None), "a": [x + 1]}, np.int32(4), None, runtime=runtime)
    assert result == {"b": (4, None), "a": [5]}
    assert isinstance(result["a"][0], np.ndarray)
