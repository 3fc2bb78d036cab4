import zlib

import pytest

pytest_plugins = ["pytester"]

SUITE = """
import tensorflow as tf
from tfops.testing import assert_valid

def test_negate(runtime, seed):
    assert_valid(tf.negative, tf.TensorSpec([3]), reference=lambda x: -x, runtimes=[runtime], seed=seed)

def test_file(graph_runtime):
    assert graph_runtime != "eager"
"""


@pytest.fixture
def suite(pytester):
    pytester.makeconftest('pytest_plugins = ["tfops.testing"]')
    pytester.makepyfile(test_suite=SUITE)
    return pytester


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ([], ["session", "eager", "function", "xla", "savedmodel"]),
        (["--tfops-runtime", "onnx", "--tfops-runtime", "xla"], ["xla", "onnx"]),
        (["--tfops-runtime=all"], ["session", "eager", "function", "xla", "savedmodel", "litert", "onnx", "openvino"]),
    ],
)
def test_the_option_chooses_the_runtimes(suite, options, names):
    items, _ = suite.inline_genitems(*options)
    assert [item.name for item in items if "negate" in item.name] == [f"test_negate[{name}]" for name in names]


def test_the_seed_follows_the_tests_id(seed):
    assert seed == zlib.crc32(b"graph_tests/testing/test_plugin.py::test_the_seed_follows_the_tests_id")


def test_it_works_under_xdist(suite, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    suite.runpytest_subprocess("-n", "2", "-W", "error::pytest.PytestWarning").assert_outcomes(passed=9)
