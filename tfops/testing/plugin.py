"""The pytest fixtures `runtime`, `graph_runtime`, `target` and `seed`, with `--tfops-runtime` and `--tfops-target`.

The names are common ones, so a user's fixture of the same name always comes first. Which definition a test gets is
known only to private attributes of pytest.
"""

import types
import zlib
from typing import Any

import pytest

from tfops.targets import TARGETS
from tfops.validation import catalogue

__all__: list[str] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("tfops").addoption(
        "--tfops-runtime",
        action="append",
        choices=[*catalogue.NAMES, "all"],
        help="a runtime for tests that use the `runtime` fixture; repeat it for several (default: TensorFlow's five)",
    )
    parser.getgroup("tfops").addoption(
        "--tfops-target",
        action="append",
        choices=TARGETS,
        help="where LiteRT runs for the `runtime` and `target` fixtures; repeat it for several (default: cpu)",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session: pytest.Session) -> None:
    """Among plugins, the fixture that was registered last wins. Where that is ours, register the other one again."""
    where: Any = session if pytest.version_tuple[:2] >= (8, 1) else session.nodeid
    for name in ("runtime", "graph_runtime", "target", "seed"):
        definitions = session._fixturemanager.getfixturedefs(name, where) or ()
        if len(definitions) > 1 and _is_ours(definitions[-1]):
            theirs: Any = definitions[-2]
            plugin = types.ModuleType(f"tfops_yields_{name}")
            fixture = pytest.fixture(theirs.func, name=name, scope=theirs.scope, params=theirs.params, ids=theirs.ids)
            setattr(plugin, name, fixture)
            session.config.pluginmanager.register(plugin)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    # Before the `parametrize` marks, so that the runtime leads a test's id. But a user's hook must have its turn first.
    modules = [hook.function.__module__ for hook in metafunc.config.hook.pytest_generate_tests.get_hookimpls()]
    called_later = modules[: len(modules) - modules[::-1].index(__name__)]
    if all(module == __name__ or module.startswith("_pytest.") for module in called_later):
        _parametrize(metafunc)


@pytest.hookimpl(trylast=True, specname="pytest_generate_tests")
def pytest_generate_tests_last(metafunc: pytest.Metafunc) -> None:
    _parametrize(metafunc)


def _parametrize(metafunc: pytest.Metafunc) -> None:
    chosen = metafunc.config.getoption("--tfops-target") or []
    targets = [target for target in TARGETS if target in (chosen or ["cpu"])]
    wanted = [*(metafunc.config.getoption("--tfops-runtime") or ()), *["litert"][: len(chosen)]] or catalogue.TENSORFLOW
    names = [name for name in catalogue.NAMES if name in wanted or ("all" in wanted and name in catalogue.installed())]
    for_graphs = [name for name in catalogue.for_stored_graphs() if name in names]
    if chosen and not _reaches_ours(metafunc, "target"):
        names, for_graphs = (_on_each_target(each, targets) for each in (names, for_graphs))
    for fixture, values in {"runtime": names, "graph_runtime": for_graphs, "target": targets}.items():
        if _reaches_ours(metafunc, fixture) and not _has_values(metafunc, fixture):
            ids = [f"{name}-{name.target}" if isinstance(name, catalogue.OnDevice) else name for name in values]
            metafunc.parametrize(fixture, values, indirect=True, ids=ids)


def _on_each_target(names: list[str], targets: list[str]) -> list[str]:
    return [one for name in names for one in (map(catalogue.OnDevice.of, targets) if name == "litert" else [name])]


def _is_ours(definition: Any) -> bool:
    return getattr(definition.func, "__module__", None) == __name__


def _reaches_ours(metafunc: pytest.Metafunc, name: str) -> bool:
    """Whether the test gets our fixture: directly, or through overrides that each request the one they override."""
    if name not in metafunc.fixturenames:
        return False
    for definition in reversed(metafunc._arg2fixturedefs.get(name, ())):
        if _is_ours(definition):
            return True
        if definition.params is not None or name not in _requested_by(metafunc, definition):
            return False
    return False


def _requested_by(metafunc: pytest.Metafunc, definition: Any) -> set[str]:
    """The fixtures that this one requests, directly or through others."""
    found: set[str] = set()
    pending = list(definition.argnames)
    while pending:
        name = pending.pop()
        if name not in found:
            found.add(name)
            if definitions := metafunc._arg2fixturedefs.get(name):
                pending.extend(definitions[-1].argnames)
    return found


def _has_values(metafunc: pytest.Metafunc, name: str) -> bool:
    """Whether a hook has given the fixture its values, or a `parametrize` mark will."""
    for mark in metafunc.definition.iter_markers("parametrize"):
        names = mark.args[0] if mark.args else mark.kwargs["argnames"]
        if name in [each.strip() for each in (names.split(",") if isinstance(names, str) else names)]:
            return True
    return any(name in call.params for call in metafunc._calls)


@pytest.fixture
def runtime(request: pytest.FixtureRequest) -> str:
    """Runs the test once for each chosen runtime, with its name."""
    return request.param


@pytest.fixture
def graph_runtime(request: pytest.FixtureRequest) -> str:
    """`runtime` without "eager", for a test whose subject is a graph or a file."""
    return request.param


@pytest.fixture
def target(request: pytest.FixtureRequest) -> str:
    """Runs the test once for each chosen target, with its name. Of the runtimes, only LiteRT goes with a device."""
    given = request.node.callspec.params
    if request.param != "cpu" and given.get("runtime", given.get("graph_runtime", "litert")) != "litert":
        pytest.skip("only LiteRT runs on a device")
    return request.param


@pytest.fixture
def seed(request: pytest.FixtureRequest) -> int:
    """A seed that depends only on the test's id: the same in every run, order and xdist worker."""
    return zlib.crc32(request.node.nodeid.encode())
