"""The default tolerance passes all that differs by rounding alone, and nothing else."""

import numpy as np
import pytest
import tensorflow as tf

import tfops
from graph_tests.sampling import slow_except
from graph_tests.validation.spread import RIGHT, WRONG
from tfops.noise.meter import NoiseMeter
from tfops.runtimes.session import Session


@pytest.mark.parametrize(
    "name",
    slow_except(
        RIGHT, "large_matmul", "wide_softmax", "cancellation", "resizing", "a_long_loop", "floats_chosen_by_near_ties"
    ),
)
def test_rounding_passes(name):
    subject, inputs, options = RIGHT[name]()
    report = tfops.validate(subject, *inputs, **{"runtimes": ["session", "xla"], "locate": False, **options})
    assert report.ok, report


@pytest.mark.parametrize(
    "name",
    slow_except(
        WRONG,
        "one_value_in_many",
        "biased_variance",
        "layer_norm_with_a_wrong_epsilon",
        "truncated_instead_of_rounded",
        "a_size_one_too_small",
    ),
)
def test_a_fault_fails(name):
    subject, inputs, options = WRONG[name]()
    report = tfops.validate(subject, *inputs, runtimes="session", locate=False, **options)
    assert report.results["session"].status == "mismatch", report
    assert report.results["session"].mismatches[0].count


def test_noise_is_measured_in_a_row_that_is_all_masked():
    """The mask's fill is the lowest float, which no nudge may take to -inf."""

    def attend(x, mask):
        return tf.nn.softmax(x + (1 - mask) * np.finfo("f").min) @ tf.tanh(tf.transpose(x))

    inputs = {"x": np.random.default_rng(0).normal(size=(1, 64)).astype("f"), "mask": np.zeros((1, 64), "f")}
    graph = tfops.graph.Graph.from_function(attend, *inputs.values())
    for noise in NoiseMeter(lambda: graph.frozen, [inputs], Session(60)).of_call(0):
        assert 0 < noise.spreads["output"].item() < 1e-5
