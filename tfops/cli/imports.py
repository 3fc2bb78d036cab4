"""`--import`: the user's own modules, for their Keras layers and op libraries."""

import contextlib
import importlib
import inspect
import sys
from collections.abc import Iterator, Sequence
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import keras

from tfops.base.errors import explain


@contextlib.contextmanager
def importing(names: Sequence[str]) -> Iterator[None]:
    """Import each module or file, and let Keras find its classes and functions even if they are not registered."""
    search_path = list(sys.path)
    try:
        objects: dict[str, Any] = {}
        for name in names:
            # As `python -m module` and `python file.py` do. It stays, for imports that the module makes later.
            folder = str(Path(name).absolute().parent if name.endswith(".py") else Path.cwd())
            sys.path.insert(0, folder)
            try:
                module = _import_file(Path(name)) if name.endswith(".py") else importlib.import_module(name)
            except (Exception, SystemExit) as error:
                raise ValueError(f"cannot import {name}: {type(error).__name__}: {explain(error)}") from error
            objects |= _own_objects(module)
        with keras.saving.custom_object_scope(objects):
            yield
    finally:
        sys.path[:] = search_path


def _import_file(path: Path) -> ModuleType:
    spec = spec_from_file_location(path.stem, path.absolute())
    assert spec and spec.loader  # noqa: PT018
    module = module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)  # A file called `keras.py` must not replace Keras.
    spec.loader.exec_module(module)
    return module


def _own_objects(module: ModuleType) -> dict[str, Any]:
    """What the module or its package defines, and Keras classes that it took from elsewhere.

    A model file can call any of these, so they leave out the likes of `from shutil import rmtree`.
    """
    package = module.__name__.partition(".")[0]
    found = {}
    for value in vars(module).values():
        if inspect.isclass(value) or inspect.isfunction(value):
            home = str(value.__module__).partition(".")[0]
            is_keras_class = inspect.isclass(value) and hasattr(value, "from_config")
            if home == package or (is_keras_class and home != "keras"):
                found[value.__name__] = value
    return found
