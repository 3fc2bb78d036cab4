"""A Keras mask moves with the data: on symbolic tensors, on eager ones, and inside a user's layer."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfops
from tfops import layers

TOKENS = np.int32([[1, 2, 0]])
LAST = {"data_format": "channels_last"}

# An op on steps of shape (1, 3, 4) whose mask is [[1, 1, 0]], and the mask of each result.
MOVES = {
    "replicate": (lambda x: layers.ReplicationPad1d((1, 2), **LAST)(x), [[[1, 1, 1, 0, 0, 0]]]),
    "circular": (lambda x: tfops.pad(x, (1, 0), "circular", **LAST), [[[0, 1, 1, 0]]]),
    "constant": (lambda x: layers.ConstantPad1d((1, 0), 5.0, **LAST)(x), [[[0, 1, 1, 0]]]),
    "pad_channels": (lambda x: tfops.pad(x, (1, 1)), [[[1, 1, 0]]]),
    "repeat": (lambda x: tfops.repeat_interleave(x, [0, 2, 1], 1), [[[1, 1, 0]]]),
    "repeat_layer": (lambda x: layers.RepeatInterleave(2, 1)(x), [[[1, 1, 1, 1, 0, 0]]]),
    "regulate": (lambda x: tfops.batch_repeat_interleave(x, [[1, 2, 0]], output_size=4), [[[1, 1, 1, 0]], None]),
    "split_steps": (lambda x: layers.Split([1, 2], 1)(x), [[[1]], [[1, 0]]]),
    "split_channels": (lambda x: tfops.chunk(x, 2, -1), [[[1, 1, 0]]] * 2),
    "stack_before": (lambda x: layers.Stack(1)([x, tfops.roll(x, 1, 1)]), [[[[1, 1, 0], [0, 1, 1]]]]),
    "stack_behind": (lambda x: tfops.stack([x, x], -1), [[[1, 1, 0]]]),
    "pack_behind": (lambda x: tfops.pack([x, x], -1), [[[1, 1, 0]]]),
    "pack_before": (lambda x: tfops.pack([x, x]), [[[[1, 1, 0]]] * 2]),
    "unbind_channels": (lambda x: tfops.unbind(x, 2)[0], [[[1, 1, 0]]]),
    "cat_unmasked": (lambda x: tfops.cat([x, np.ones((1, 1, 4), np.float32)], 1), [[[1, 1, 0, 1]]]),
    "select": (lambda x: tfops.index_select(x, 1, [2, 0]), [[[0, 1]]]),
    "pool": (lambda x: layers.MaxPool1d(2, ceil_mode=True, return_indices=True, **LAST)(x), [[[1, 0]], None]),
    "mean": (lambda x: tfops.avg_pool1d(x, 2, 1, **LAST), [[[1, 1]]]),
    "resize": (lambda x: tfops.interpolate(x, scale_factor=2, **LAST), [[[1, 1, 1, 1, 0, 0]]]),
    "patches": (lambda x: tfops.im2col(x, 1), [None]),
    "unfold": (lambda x: tfops.unfold(x, 1, 1, 2), [[[1, 0]]]),
    "complex": (lambda x: tfops.view_as_real(tfops.view_as_complex(tfops.unfold(x, 2, 2, 2))), [[[1, 1, 0]]]),
}


class MaskOf(keras.layers.Layer):
    def call(self, x, mask=None):
        return tf.constant(-1) if mask is None else tf.cast(mask, tf.int32)

    def compute_mask(self, x, previous_mask=None):
        return None


class Own(keras.layers.Layer):
    def __init__(self, move):
        super().__init__()
        self.move, self.supports_masking = move, True

    def call(self, x):
        return tf.nest.flatten(self.move(x))[0]


def masks_after(move, tokens):
    steps = keras.layers.Embedding(3, 4, mask_zero=True)(tokens)
    return [MaskOf()(result) for result in tf.nest.flatten(move(steps))]


def as_lists(masks):
    return [None if np.ndim(mask) == 0 else np.asarray(mask).tolist() for mask in tf.nest.flatten(masks)]


@pytest.mark.parametrize("name", MOVES)
def test_eagerly_and_in_a_functional_model(name):
    move, expected = MOVES[name]
    assert as_lists(masks_after(move, TOKENS)) == expected
    tokens = keras.Input(batch_shape=[1, 3], dtype="int32")
    assert as_lists(tf.function(keras.Model(tokens, masks_after(move, tokens)))(TOKENS)) == expected


@pytest.mark.parametrize("name", ["circular", "repeat", "select"])
def test_inside_a_users_layer(name):
    move, expected = MOVES[name]
    assert as_lists(masks_after(Own(move), TOKENS)) == expected


def test_a_saved_model_still_skips_masked_steps(tmp_path):
    tokens = keras.Input([None], dtype="int32")
    embedding, lstm = keras.layers.Embedding(3, 4, mask_zero=True), keras.layers.LSTM(2)
    steps = layers.ReplicationPad1d((1, 2), **LAST)(tfops.repeat_interleave(embedding(tokens), 2, 1))
    keras.Model(tokens, lstm(steps)).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded(TOKENS), lstm(embedding(np.int32([[1, 1, 1, 2, 2]]))), atol=1e-6)
