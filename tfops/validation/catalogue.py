"""The built-in runtimes by name, and converted files by their path."""

import errno
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeAlias

from tfops.base.paths import with_home
from tfops.runtimes import tf2
from tfops.runtimes.protocol import DEFAULT_TIMEOUT, Runtime, needs_python
from tfops.runtimes.session import Session
from tfops.targets import CONVERTERS, litert_for
from tfops.targets.converted_file import ConvertedFile
from tfops.targets.converter import Converter
from tfops.targets.litert.converter import LiteRT
from tfops.targets.open_file import are_installed

Choice: TypeAlias = str | os.PathLike[str] | Runtime
"""A runtime's name, the path of a converted file, or a runtime of the user's own."""


_TENSORFLOW: dict[str, Callable[[float], Runtime]] = {
    "session": Session,
    "eager": lambda _: tf2.EAGER,
    "function": lambda _: tf2.FUNCTION,
    "xla": lambda _: tf2.XLA,
    "savedmodel": lambda _: tf2.SAVED_MODEL,
}
_CONVERTERS = {one.name: one for one in CONVERTERS}
_CONVERTER_OF_SUFFIX = {one.suffixes[0]: one for one in CONVERTERS}

TENSORFLOW = tuple(_TENSORFLOW)
NAMES = (*_TENSORFLOW, *_CONVERTERS)


def installed() -> list[str]:
    return [*TENSORFLOW, *(one.name for one in CONVERTERS if are_installed(one(DEFAULT_TIMEOUT).all_modules))]


def for_stored_graphs() -> list[str]:
    """The names of the runtimes that can run a graph without the Python function that it came from."""
    return [name for name in NAMES if not needs_python(resolve(name, DEFAULT_TIMEOUT))]


def is_converted_file(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in _CONVERTER_OF_SUFFIX


def is_litert(runtime: Choice) -> bool:
    """Whether it is one that `target` is about."""
    is_text = isinstance(runtime, str | os.PathLike)
    return is_text and (runtime == LiteRT.name or Path(runtime).suffix.lower() in LiteRT.suffixes)  # type: ignore[arg-type]


def resolve(runtime: Choice, timeout: float, target: str = "cpu") -> Runtime:
    def for_target(kind: type[Converter]) -> type[Converter]:
        return litert_for(target) if kind is LiteRT else kind

    if not isinstance(runtime, str | os.PathLike):
        if not isinstance(runtime, Runtime) or isinstance(runtime, type):
            raise TypeError(f"a runtime is a name, a file, or an object with `name` and `load(graph)`; got {runtime!r}")
        return runtime
    name, path = os.fspath(runtime), with_home(runtime)
    if name in _TENSORFLOW:
        return _TENSORFLOW[name](timeout)
    if name in _CONVERTERS:
        return for_target(_CONVERTERS[name])(timeout)
    if not is_converted_file(path):
        files = ", ".join(_CONVERTER_OF_SUFFIX)
        raise ValueError(f"there is no runtime {name!r}; choose from {', '.join(NAMES)}, or give a file ({files})")
    if not path.is_file():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
    file_type = for_target(_CONVERTER_OF_SUFFIX[path.suffix.lower()]).type_of_other_files()
    return ConvertedFile(name, path.absolute(), file_type, timeout)


class OnDevice(str):
    """The name "litert" with a target, as the pytest plugin gives it to a test that passes on only its runtime."""

    target: str

    @classmethod
    def of(cls, target: str) -> "OnDevice":
        name = cls(LiteRT.name)
        name.target = target
        return name


def target_among(wanted: Choice | Iterable[Choice] | None, target: str) -> str:
    is_listed = isinstance(wanted, str | list | tuple)  # Any other iterable might not bear being read twice.
    return next((one.target for one in _as_list(wanted) if isinstance(one, OnDevice)), target) if is_listed else target


def for_device(wanted: Choice | Iterable[Choice] | None, target: str) -> list[Choice]:
    """What `validate` is to run for a device. LiteRT is among it by name, so that it must match."""
    items = _as_list(wanted)
    if any(map(is_litert, items)):
        return items
    if wanted is None or "all" in items:
        return [*items, LiteRT.name]
    raise ValueError(f'target="{target}" is for LiteRT: add "litert" or a .tflite file to the runtimes')


def _as_list(wanted: Choice | Iterable[Choice] | None) -> list[Choice]:
    if wanted is None:
        return []
    return list(wanted) if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]


def choose(
    wanted: Choice | Iterable[Choice] | None, timeout: float, target: str, *, is_callable: bool
) -> tuple[dict[str, Runtime], set[str]]:
    """The runtimes to run, and the names of those that were asked for one by one and so must match."""
    everything = list(NAMES) if is_callable else for_stored_graphs()
    if wanted is None:
        return {name: resolve(name, timeout) for name in everything if name in TENSORFLOW}, set()
    items = _as_list(wanted)
    choices = [item for item in items if item != "all"]
    named = [resolve(choice, timeout, target) for choice in choices]
    names = [runtime.name for runtime in named]
    for choice, runtime in zip(choices, named, strict=True):
        is_users_own = choice is runtime
        if is_users_own and (runtime.name in NAMES or names.count(runtime.name) > 1):
            raise ValueError(f"the runtime name {runtime.name!r} is taken")
    implied = [resolve(name, timeout, target) for name in everything] if "all" in items else []
    return {runtime.name: runtime for runtime in (*implied, *named)}, set(names)
