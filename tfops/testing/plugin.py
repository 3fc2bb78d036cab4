"""The pytest fixtures `runtime`, `graph_runtime` and `seed`, and the option `--tfops-runtime`."""

import zlib

import pytest

from tfops.runtimes import catalogue

__all__: list[str] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("tfops").addoption(
        "--tfops-runtime",
        action="append",
        choices=[*catalogue.NAMES, "all"],
        help="a runtime for tests that use the `runtime` fixture; repeat it for several (default: TensorFlow's five)",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    wanted = metafunc.config.getoption("--tfops-runtime") or catalogue.TENSORFLOW
    names = [name for name in catalogue.NAMES if name in wanted or ("all" in wanted and name in catalogue.installed())]
    # A test that lists its own runtimes with `parametrize` keeps them.
    marks = metafunc.definition.iter_markers("parametrize")
    own = [mark.args[0] if mark.args else mark.kwargs["argnames"] for mark in marks]
    taken = {name.strip() for names in own for name in (names.split(",") if isinstance(names, str) else names)}
    for fixture, values in {"runtime": names, "graph_runtime": [name for name in names if name != "eager"]}.items():
        if fixture in metafunc.fixturenames and fixture not in taken:
            metafunc.parametrize(fixture, values, indirect=True)


@pytest.fixture
def runtime(request: pytest.FixtureRequest) -> str:
    """Runs the test once for each chosen runtime, with its name."""
    return request.param


@pytest.fixture
def graph_runtime(request: pytest.FixtureRequest) -> str:
    """`runtime` without "eager", for a test whose subject is a graph or a file."""
    return request.param


@pytest.fixture
def seed(request: pytest.FixtureRequest) -> int:
    """A seed that depends only on the test's id: the same in every run, order and xdist worker."""
    return zlib.crc32(request.node.nodeid.encode())
