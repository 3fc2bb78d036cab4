"""The default tolerance passes all that differs by rounding alone, and nothing else."""

import pytest

import tfops
from graph_tests.sampling import slow_except
from graph_tests.validation.spread import RIGHT, WRONG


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
