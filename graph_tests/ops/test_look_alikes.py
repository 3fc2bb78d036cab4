"""What the porting page says of the stock look-alikes of the spatial ops."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch.nn import functional


def row(*values):
    return tf.constant(values, tf.float32, (1, 1, len(values), 1))


def listed(image):
    return np.ravel(image).tolist()


def in_pytorch(name, image, *arguments, **options):
    return listed(getattr(functional, name)(torch.tensor(image.numpy()).movedim(-1, 1), *arguments, **options))


def test_nearest_is_nearest_exact():
    assert listed(tf.image.resize(row(0, 1, 2), (1, 2), "nearest")) == [0, 2]
    assert in_pytorch("interpolate", row(0, 1, 2), (1, 2)) == [0, 1]


def test_bicubic_has_another_slope_and_no_xla_kernel():
    def resize(x):
        return tf.image.resize(x, (1, 16), "bicubic")

    spike = row(0, 0, 0, 1, 0, 0, 0, 0)
    assert min(listed(resize(spike))) == -0.5 * 0.25 * 0.75**2
    assert min(in_pytorch("interpolate", spike, (1, 16), mode="bicubic")) == -0.75 * 0.25 * 0.75**2
    with pytest.raises(tf.errors.InvalidArgumentError, match="ResizeBicubic"):
        tf.function(resize, jit_compile=True)(spike)


def test_area_weighs_by_share_and_has_no_gradient():
    x = row(0, 6, 0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.image.resize(x, (1, 2), "area")
    assert (listed(y), in_pytorch("interpolate", x, (1, 2), mode="area")) == ([2, 2], [3, 3])
    with pytest.raises(LookupError):
        tape.gradient(y, x)


def test_affine_transform_has_no_gradient_for_its_matrix():
    shift = tf.constant([[1.0, 0, 1, 0, 1, 0, 0, 0]])
    with tf.GradientTape() as tape:
        tape.watch(shift)
        y = keras.ops.image.affine_transform(row(1, 2, 3), shift)
    assert (listed(y), tape.gradient(y, shift)) == ([2, 3, 0], None)


def test_same_padding_shifts_windows_and_is_not_counted():
    x = row(3, 6, 9, 12)
    assert listed(tf.nn.max_pool2d(x, (1, 3), (1, 2), "SAME")) == [9, 12]
    assert in_pytorch("max_pool2d", x, (1, 3), (1, 2), (0, 1)) == [6, 12]
    assert listed(tf.nn.avg_pool2d(x, (1, 3), 1, "SAME"))[0] == 4.5
    assert in_pytorch("avg_pool2d", x, (1, 3), 1, (0, 1))[0] == 3


def test_indices_and_patches_have_the_channels_innermost():
    x = tf.constant([[[[1.0, 2.0], [3.0, 4.0]]]])
    assert listed(tf.nn.max_pool_with_argmax(x, (1, 2), (1, 2), "VALID").argmax) == [2, 3]
    assert listed(tf.image.extract_patches(x, [1, 1, 2, 1], [1] * 4, [1] * 4, "VALID")) == [1, 2, 3, 4]
    assert in_pytorch("unfold", x, (1, 2)) == [1, 3, 2, 4]
