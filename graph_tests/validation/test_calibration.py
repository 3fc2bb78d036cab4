"""The default tolerance passes all that differs by rounding alone, and nothing else."""

import pytest

import tfops
from graph_tests.validation.spread import RIGHT, WRONG


@pytest.mark.parametrize("name", RIGHT)
def test_rounding_passes(name):
    subject, inputs, options = RIGHT[name]()
    report = tfops.validate(subject, *inputs, **{"runtimes": ["session", "xla"], "locate": False, **options})
    assert report.ok, report


@pytest.mark.parametrize("name", WRONG)
def test_a_fault_fails(name):
    subject, inputs, options = WRONG[name]()
    report = tfops.validate(subject, *inputs, runtimes="session", locate=False, **options)
    assert report.results["session"].status == "mismatch", report
    assert report.results["session"].mismatches[0].count
