"""The bounds of traced integers hold for every value, and save the checks that they should."""

import numpy as np
import pytest
import tensorflow as tf
import torch

import tfops
from tfops.core import ranges
from tfops.core.target import targeting
from tfops.graph import Graph
from tfops.targets.litert.target import LITERT

INT64 = (-(2**63), 2**63 - 1)


def best(x):
    return tf.cast(tf.math.top_k(x, 4).indices, tf.int64)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (best, (0, 11)),
        (lambda x: best(x) // 3, (0, 3)),
        (lambda x: best(x) % 3 - 5, (-5, -3)),
        (lambda x: best(x) * -2 + tf.argmax(x), (-22, 11)),
        (lambda x: tf.where(x > 0)[:, 0], (0, 11)),
        (lambda x: tf.where(x[:4] > 0, best(x), -1), (-1, 11)),
        (lambda x: best(x) * 2**62, INT64),
        (lambda x: best(x) // (best(x) * 2 - 5), INT64),
        (lambda x: tf.cast(x, tf.int64), INT64),
    ],
)
def test_a_range(function, expected):
    found = []

    @tf.function(input_signature=[tf.TensorSpec([12])])
    def traced(x):
        indices = function(x)
        found.append(ranges.range_of(indices))
        return indices, ranges.as_int32(indices)

    for x in np.random.default_rng(0).normal(size=(20, 12)):
        wide, narrow = traced(np.float32(x))
        np.testing.assert_array_equal(narrow, wide.numpy().astype(np.int32))
        assert all(expected[0] <= int(value) <= expected[1] for value in wide.numpy())
    assert found == [expected]


@pytest.mark.parametrize(("rows", "is_checked"), [(4, False), (3, True)])
def test_an_index_is_checked_only_if_it_may_be_out_of_range(rows, is_checked):
    def head(scores, boxes):
        return boxes[scores.topk(2).indices // 3]

    model = tfops.from_torch(head, -torch.arange(12.0), torch.ones(rows, 2), check=False)
    with targeting(LITERT):
        graph = Graph.from_function(model)
    assert ("Assert" in graph.op_types) == is_checked
    divisions = [node for node in graph.graph_def.node if node.op == "FloorDiv"]
    assert [tf.as_dtype(node.attr["T"].type) for node in divisions] == [tf.int32]
