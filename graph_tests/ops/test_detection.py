"""nms, batched_nms, roi_align and deform_conv2d against what torchvision's own kernels gave."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import tfops
from graph_tests.ops.cases import assert_close, assert_identical, map_arrays
from graph_tests.vision import plain_ops
from graph_tests.vision.record import loss_weights, recorded, results_of

CASES = recorded()
OPS = ("nms", "batched_nms", "roi_align", "deform_conv2d")


def assert_as_recorded(found, name):
    expected = CASES[name][2]
    assert found.keys() == expected.keys()
    for key, value in found.items():
        (assert_close if expected[key].dtype.kind == "f" else assert_identical)(value, expected[key])


def with_gradients(name):
    """The case as a function of its arrays, and those arrays."""
    op, arguments, expected = CASES[name]
    arrays = {key: x for key, x in arguments.items() if isinstance(tf.nest.flatten(x)[0], np.ndarray)}

    def function(tensors):
        sources = {key: tensors[key] for key in expected if key != "result"}
        with tf.GradientTape() as tape:
            tape.watch(sources)
            result = getattr(tfops, op)(**arguments | tensors)
        weights = loss_weights(expected["result"].shape)
        return {"result": result} | (tape.gradient(result, sources, tf.constant(weights)) if sources else {})

    return function, map_arrays(tf.constant, arrays)


@pytest.mark.parametrize("op", OPS)
def test_the_plain_ops_that_judge_other_tests_are_torchvisions(op):
    for name in (name for name in CASES if CASES[name][0] == op):
        assert_as_recorded(results_of(getattr(plain_ops, op), CASES[name][1]), name)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_eagerly(name):
    function, tensors = with_gradients(name)
    assert_as_recorded(function(tensors), name)


@pytest.mark.slow(sample=12)
@pytest.mark.parametrize("how", ["known", "unknown", "xla"])
@pytest.mark.parametrize("name", CASES)
def test_in_a_graph(name, how):
    function, tensors = with_gradients(name)
    specs = tf.nest.map_structure(
        lambda x: tf.TensorSpec(x.shape if how == "known" else [None] * x.ndim, x.dtype), tensors
    )
    traced = tf.function(function, autograph=False, jit_compile=how == "xla").get_concrete_function(specs)
    assert_as_recorded(traced(tensors), name)


@pytest.mark.slow
def test_a_list_of_boxes_on_keras_tensors_is_stored(tmp_path):
    _, arguments, expected = CASES["roi_align-list"]
    image, boxes = keras.Input([2, None, None]), [keras.Input([4]), keras.Input([4])]
    pooled = tfops.roi_align(**arguments | dict(input=image, boxes=boxes))
    assert pooled.shape == (None, 2, 2, 2)
    keras.Model([image, *boxes], pooled).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert_close(model([arguments["input"], *arguments["boxes"]]), expected["result"])


@pytest.mark.slow
def test_the_loop_of_roi_align_has_a_gradient_after_a_reload(tmp_path):
    _, arguments, expected = CASES["roi_align-mixed_-1_True"]
    image = tf.constant(arguments["input"])
    tfops.export(lambda x: tfops.roi_align(**arguments | dict(input=x)), tmp_path / "model", tf.TensorSpec([None] * 4))
    with tf.GradientTape() as tape:
        tape.watch(image)
        pooled = tfops.load(tmp_path / "model")(image)
    assert_close(tape.gradient(pooled, image, tf.constant(loss_weights(pooled.shape))), expected["input"])


@pytest.mark.parametrize("number", [2, -1, np.nan])
def test_a_box_must_name_an_image_of_the_batch(number):
    with pytest.raises(IndexError, match="`boxes` must name images of the batch"):
        tfops.roi_align(np.ones((2, 1, 3, 3), "float32"), [[number, 0.0, 0, 1, 1]], 1)


def test_an_infinite_offset_reads_nothing():
    offset = np.float32([np.inf, 0, 0, -np.inf, 0, 0]).reshape(1, 2, 1, 3)
    assert tfops.deform_conv2d([[[[1.0, 2.0, 3.0]]]], offset, [[[[1.0]]]]).numpy().tolist() == [[[[0, 2, 3]]]]


@pytest.mark.slow
def test_more_boxes_than_a_table_of_all_pairs_could_hold():
    random = np.random.default_rng(0)
    lows = random.uniform(0, 60, (200_000, 2))
    boxes, scores = np.float32(np.concatenate([lows, lows + 40], 1)), np.float32(random.random(len(lows)))
    expected = plain_ops.nms(torch.tensor(boxes), torch.tensor(scores), 0.3)
    assert_identical(tfops.nms(boxes, scores, 0.3), expected.numpy())
