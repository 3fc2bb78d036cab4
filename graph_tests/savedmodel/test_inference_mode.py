"""A Keras model is traced as `predict` runs it."""

import keras
import numpy as np
import pytest

import tfops
from tfops.graph import Graph
from tfops.testing import assert_valid

X = np.arange(64 * 4, dtype=np.float32).reshape(64, 2, 2, 1)


class WithoutTheArgument(keras.Model):
    def __init__(self):
        super().__init__()
        self.flip = keras.layers.RandomFlip()
        self.unbuilt = keras.layers.Dense(1, kernel_initializer="ones")

    def call(self, x):
        return self.flip(self.unbuilt(x))


class TrainsByDefault(keras.Model):
    def call(self, x, training=True):
        return -x if training else x


class OwnCall(keras.layers.RandomFlip):
    def __call__(self, x):
        return super().__call__(x)


def sequential():
    return keras.Sequential([keras.Input([2, 2, 1]), keras.layers.RandomFlip()])


@pytest.mark.parametrize("make", [sequential, keras.layers.RandomFlip, WithoutTheArgument, TrainsByDefault, OwnCall])
def test_nothing_is_flipped(make, tmp_path):
    model = make()
    tfops.export(model, tmp_path, X)
    np.testing.assert_array_equal(tfops.load(tmp_path)(X), X)
    np.testing.assert_array_equal(tfops.run(Graph.from_function(model, X), X), X)
    assert_valid(model, X, expected=X, runtimes=["eager", "function"])


def test_a_trace_that_fails_leaves_keras_as_it_was():
    with pytest.raises(ValueError, match=r"incompatible|Invalid input shape"):
        Graph.from_function(sequential(), X[0, 0])
    np.testing.assert_array_equal(TrainsByDefault()(X), -X)
