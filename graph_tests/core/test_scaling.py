"""Arithmetic on unknown sizes that must give Python's own result, without float64 or int64."""

import math

import numpy as np
import pytest
import tensorflow as tf

from tfops.core.scaling import multiply_divide, scaled_size

FACTORS = [0.5, 1.5, 0.3, 0.29, 0.57, 0.7, 1.1, 2.3, 1 / 3, 2 / 3, 160 / 441, 800 / 427, 16.1 / 37, 1e-3, math.sqrt(2)]


@pytest.mark.parametrize("factor", FACTORS)
def test_a_scaled_size_is_rounded_as_in_python(factor):
    sizes = [*range(3000), 44100, 441000, 10**6, 10**7]

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32)])
    def scaled(sizes):
        return tf.vectorized_map(lambda size: scaled_size(size, factor), sizes)

    assert scaled(sizes).numpy().tolist() == [int(size * factor) for size in sizes]


@pytest.mark.parametrize(("numerator", "denominator"), [(7, 3), (480000, 100003), (2**31 - 1, 2**20), (1, 99991)])
def test_a_product_may_overflow_before_it_is_divided(numerator, denominator):
    values = np.linspace(0, denominator, 1001).astype(np.int32)
    quotients, rests = multiply_divide(tf.constant(values), numerator, denominator)
    assert list(zip(quotients.numpy(), rests.numpy(), strict=True)) == [
        divmod(int(value) * numerator, denominator) for value in values
    ]
