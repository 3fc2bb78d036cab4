import keras
import numpy as np
import pytest
import tensorflow as tf

import tfops
from tfops.graph import Graph, GraphBuilder
from tfops.testing import assert_valid


def echo(dtype, shape):
    with GraphBuilder() as b:
        return b.build(b.placeholder(dtype, shape, "x"))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "float16", "float32", "complex64", "string"])
def test_generated_values_are_distinct_and_follow_the_seed(dtype):
    first, again, other = (tfops.run(echo(dtype, [10, 10]), seed=seed) for seed in (1, 1, 2))
    assert len(set(first.flat)) == 100
    assert first.tolist() == again.tolist() != other.tolist()


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_two_inputs_share_no_value(dtype):
    a, b = tfops.run(lambda a, b: (a, b), *[tf.TensorSpec([50], dtype)] * 2)
    assert set(a).isdisjoint(b)


@pytest.mark.parametrize(
    ("use", "limit"),
    [
        (lambda i: tf.gather(tf.zeros([9, 4]), i, axis=1), 4),
        (lambda i: tf.gather(tf.zeros([5]), tf.reshape(tf.cast(i, tf.int64), [-1])), 5),
        (lambda i: tf.gather_nd(tf.zeros([6, 3, 1]), i), 3),
        (lambda i: tf.one_hot(i, 7), 7),
        (lambda i: tf.nn.sparse_softmax_cross_entropy_with_logits(i, tf.zeros([20, 2, 3])), 3),
        (lambda i: tf.math.unsorted_segment_sum(tf.zeros([20, 2]), i, 6), 6),
    ],
    ids=["gather", "cast", "gather_nd", "one_hot", "labels", "segments"],
)
def test_indices_cover_their_range_and_stay_in_it(use, limit):
    indices, _ = tfops.run(lambda i: (i, use(i)), tf.TensorSpec([20, 2], tf.int32))
    assert set(indices.flat) == set(range(limit))


def test_an_embedding_with_float_inputs_gets_indices():
    model = keras.Sequential([keras.Input([8]), keras.layers.Embedding(5, 2)])
    assert set(tfops.run(lambda x: (x, model(x)), tf.TensorSpec([2, 8]))[0].flat) == {0, 1, 2, 3, 4}


def test_a_logarithm_gets_positive_values():
    assert np.isfinite(tfops.run(tf.math.log, tf.TensorSpec([50]))).all()


def test_unknown_sizes_are_guessed_until_the_graph_accepts_them():
    pooled = tfops.run(
        lambda x: tf.nn.conv2d(x, tf.ones([7, 7, 1, 1]), 1, "VALID"), tf.TensorSpec([None, None, None, 1])
    )
    assert pooled.shape == (2, 26, 26, 1)


@pytest.mark.parametrize("shape", [[None], [700]])
def test_inputs_that_cannot_be_guessed_are_asked_for(shape):
    graph = Graph.from_function(lambda x, n: tf.reshape(x, [tf.reduce_sum(n), 7]), tf.TensorSpec(shape), [0])
    with pytest.raises(ValueError, match=r"fails on generated inputs .*'Reshape'.*--inputs.*--shape"):
        tfops.validate(graph)


def test_generated_inputs_over_1_gib_are_refused():
    with pytest.raises(ValueError, match=r"over the limit of 1 GiB \(input 'x' is float32\[268435457\]"):
        tfops.validate(echo("float32", [2**28 + 1]))


def test_a_nest_deeper_than_100_is_refused():
    nest = 1.0
    for _ in range(5000):
        nest = [nest]
    with pytest.raises(ValueError, match="deeper than 100"):
        tfops.validate(lambda x: x, nest)


@pytest.mark.parametrize(
    ("dtype", "value", "right"),
    [
        ("float32", np.array([0.5, np.nan]), np.float32([0.5, np.nan])),
        ("float32", np.array([1, 2], ">f4"), np.float32([1, 2])),
        ("float32", [0.1, 2], np.float32([0.1, 2])),
        ("int32", np.array([-3.0, 4.0]), np.int32([-3, 4])),
        ("bool", np.array([0, 1]), np.array([False, True])),
        ("bfloat16", np.array([1, 2], "bfloat16").view("V2"), np.array([1, 2], "bfloat16")),
    ],
)
def test_a_lossless_dtype_difference_is_accepted(dtype, value, right):
    assert_valid(echo(dtype, [2]), value, expected=right, runtimes=["session"])


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float32", 0.1),
        ("int32", 2**40),
        ("uint64", -1),
        ("float64", 2**53 + 1),
        ("bool", 2),
        ("int32", "1"),
        ("string", 1),
    ],
)
def test_a_lossy_one_is_refused(dtype, value):
    with pytest.raises(ValueError, match=f"input 'x' is {dtype}, which cannot hold"):
        tfops.run(echo(dtype, [1]), np.array([value]))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (({"y": 1},), r"no input 'y'; its inputs are \['x'\]"),
        (({"x": [1, 2], "x:0": [1, 2]},), "given twice"),
        (([1, 2], [1, 2]), "got 2 inputs, but the graph has 1"),
        (([1, 2, 3],), r"'x' is int32\[2\], got shape \[3\]"),
        ((tf.TensorSpec([3], tf.int32),), r"cannot be int32\[3\]"),
    ],
)
def test_inputs_that_do_not_fit(inputs, message):
    with pytest.raises(ValueError, match=message):
        tfops.run(echo("int32", [2]), *inputs)


def test_a_stored_graph_can_be_fed_at_other_sizes():
    baked = Graph.from_function(lambda x: tf.reshape(x, [x.shape[0] * 2]), tf.TensorSpec([3, 2]))
    assert_valid(echo("float32", [3, 2]), reference=lambda x: x, dynamic=[np.ones((5, 2))])
    assert tfops.validate(baked, dynamic=[np.ones((5, 2))]).results["session"].status == "error"


def test_examples_of_one_size_free_no_size():
    class Shapes:
        name = "shapes"

        def load(self, graph):
            self.seen = [spec.shape.as_list() for spec in graph.inputs.values()]
            return lambda inputs: dict(zip(graph.outputs, inputs.values(), strict=True))

    x, runtime = np.ones((3, 2), np.float32), Shapes()
    for subject in (echo("float32", [3, 2]), tf.identity):
        assert_valid(subject, x, dynamic=[2 * x], runtimes=[runtime])
        assert runtime.seen == [[3, 2]]
