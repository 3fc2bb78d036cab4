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


@pytest.mark.slow
def test_it_works_under_xdist(suite, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    suite.runpytest_subprocess("-n", "2", "-W", "error::pytest.PytestWarning").assert_outcomes(passed=9)


OWN = """
import pytest

@pytest.fixture{arguments}
def runtime(request): return getattr(request, "param", "mine")

@pytest.fixture
def graph_runtime(): return "mine"

@pytest.fixture
def seed(): return "mine"
"""
USES_OWN = """
def test_own(runtime, graph_runtime, seed):
    assert runtime.startswith("mine") and graph_runtime == seed == "mine"
"""


@pytest.mark.parametrize(("arguments", "count"), [("", 1), ("(params=['mine1', 'mine2'])", 2)])
@pytest.mark.parametrize("place", ["module", "conftest", "earlier plugin", "later plugin"])
def test_a_users_own_fixtures_are_left_alone(pytester, place, arguments, count):
    own = OWN.format(arguments=arguments)
    plugins = {"earlier plugin": ["mine", "tfops.testing"], "later plugin": ["tfops.testing", "mine"]}
    pytester.syspathinsert()
    pytester.makepyfile(mine=own, test_suite=(own if place == "module" else "") + USES_OWN)
    pytester.makeconftest(
        f"pytest_plugins = {plugins.get(place, ['tfops.testing'])}" + (own if place == "conftest" else "")
    )
    pytester.runpytest_inprocess().assert_outcomes(passed=count)


def test_overrides_in_classes_and_the_order_of_ids(suite):
    suite.makepyfile(
        test_suite="""
        import pytest

        class TestOwn:
            @pytest.fixture
            def runtime(self): return "mine"
            def test_own(self, runtime): assert runtime == "mine"

        class TestWrapped:
            @pytest.fixture
            def runtime(self, runtime): return runtime.upper()
            def test_wrapped(self, runtime): assert runtime == "XLA"

        @pytest.mark.parametrize("n", [1])
        def test_marked(runtime, n): assert runtime == "xla"

        @pytest.mark.parametrize("runtime", ["listed"])
        def test_listed(runtime): assert runtime == "listed"
        """
    )
    passed, skipped, failed = suite.inline_run("--tfops-runtime=xla").listoutcomes()
    names = [report.nodeid.rpartition("::")[2] for report in passed + skipped + failed]
    assert names == ["test_own", "test_wrapped[xla]", "test_marked[xla-1]", "test_listed[listed]"]
    assert len(passed) == 4


@pytest.mark.parametrize("indirect", [False, True])
def test_a_users_own_hook_gives_the_values(suite, indirect):
    suite.makeconftest(f"""
        pytest_plugins = ["tfops.testing"]

        def pytest_generate_tests(metafunc):
            if "runtime" in metafunc.fixturenames:
                metafunc.parametrize("runtime", ["mine"], indirect={indirect})
    """)
    items, _ = suite.inline_genitems("--tfops-runtime=xla")
    assert [item.name for item in items] == ["test_negate[mine]", "test_file[xla]"]
