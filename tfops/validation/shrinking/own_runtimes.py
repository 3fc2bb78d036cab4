"""Write the Python that makes a user's own runtime again, so that a test meets its code as it is by then."""

import ast
import inspect
import os
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Construction:
    module: str
    call: str
    """It follows the module, as in `.Rounded(bits=16)`."""
    folder: str | None
    """Where the module is imported from, relative to the test. None if it is installed."""


def construction_of(runtime: object, test_folder: Path) -> Construction | None:
    """None if its class cannot be imported, or its arguments are not plain values that it keeps under their names."""
    kind = type(runtime)
    module, file = kind.__module__, getattr(sys.modules.get(kind.__module__), "__file__", None)
    if file is None or not all(map(str.isidentifier, kind.__qualname__.split("."))):
        return None
    path = Path(file).resolve()
    if module == "__main__":
        if not _has_main_guard(path):
            return None
        module = path.stem
    if (arguments := _arguments(runtime)) is None:
        return None
    root = path.parents[module.count(".") + (path.stem == "__init__")]
    is_installed = any(root == Path(sysconfig.get_path(place)).resolve() for place in ("purelib", "platlib"))
    try:
        folder = None if is_installed else Path(os.path.relpath(root, test_folder.resolve())).as_posix()
    except ValueError:  # On Windows, it lies on another drive.
        folder = None
    return Construction(module, f".{kind.__qualname__}({', '.join(arguments)})", folder)


def _has_main_guard(script: Path) -> bool:
    """Without one, importing the script would run it."""
    statements = ast.parse(script.read_bytes()).body if script.suffix == ".py" and script.is_file() else []
    return any(isinstance(one, ast.If) and "__main__" in ast.unparse(one.test) for one in statements)


def _arguments(runtime: object) -> list[str] | None:
    arguments = []
    for name, parameter in inspect.signature(type(runtime)).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            return None
        value = getattr(runtime, name, getattr(runtime, f"_{name}", parameter.empty))
        if value is parameter.default and value is not parameter.empty:
            continue
        if (text := _literal(value)) is None:
            return None
        arguments.append(f"{name}={text}")
    return arguments


def _literal(value: object) -> str | None:
    if isinstance(value, type) and getattr(np, name := value.__name__, None) is value:
        return f"np.{name}"
    try:
        return ascii(value) if bool(ast.literal_eval(ascii(value)) == value) else None
    except (ValueError, SyntaxError):
        return None
