"""SavedModels whose signatures have sparse or ragged tensors."""

import numpy as np
import pytest
import tensorflow as tf

from tfops.testing import assert_valid

RUNTIMES = ["session", "function", "savedmodel"]
INDICES, VALUES, SHAPE, SPLITS = np.int64([[0, 1], [1, 0]]), np.float32([4, 5]), np.int64([2, 3]), np.int64([0, 0, 2])


def saved(folder, function, spec):
    tf.saved_model.save(tf.Module(), folder, tf.function(function, input_signature=[spec]))
    return folder


def test_sparse_in_and_out(tmp_path):
    model = saved(tmp_path, lambda x: {"y": x.with_values(x.values * 2)}, tf.SparseTensorSpec([2, 3], tf.float32))
    expected = {"y_indices": INDICES, "y_values": 2 * VALUES, "y_dense_shape": SHAPE}
    assert_valid(model, INDICES, VALUES, SHAPE, expected=expected, runtimes=RUNTIMES)


def test_ragged_in_and_out(tmp_path):
    model = saved(tmp_path, lambda x: {"y": x * 2}, tf.RaggedTensorSpec([None, None], tf.float32, 1))
    expected = {"y_component_0": 2 * VALUES, "y_component_1": SPLITS}
    assert_valid(model, VALUES, SPLITS, expected=expected, runtimes=RUNTIMES)


@pytest.mark.parametrize("kind", ["sparse", "ragged"])
def test_a_tf1_model(kind, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.sparse_placeholder(tf.float32) if kind == "sparse" else v1.ragged.placeholder(tf.float32, 1, [])
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"x": x}, {"y": x.with_values(x.values * 2)})
    inputs, key = ((INDICES, VALUES, SHAPE), "y_values") if kind == "sparse" else ((VALUES, SPLITS), "y_component_0")
    assert_valid(tmp_path / "m", *inputs, expected={key: 2 * VALUES}, runtimes=RUNTIMES)
