"""What runs in the worker. Errors are returned, as plain ones that the parent can unpickle without a converter."""

import functools
import importlib
import os
import pickle
import queue
import re
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

from tfops.graph.errors import UnavailableError, UnsupportedError, explain
from tfops.runtimes.protocol import Arrays, Runner

_REFUSAL = re.compile(r"not (currently |yet )?(supported|implemented)|unsupported|not_implemented", re.IGNORECASE)

_converted: dict[Path, Runner | Exception] = {}
"""By folder. Each is kept while its folder exists, since converting again would take time and lose its state."""


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    pending: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        # On its own thread, to end the process even in mid-conversion once the parent is gone.
        try:
            while True:
                pending.put(pickle.load(requests))
        finally:
            os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        function, arguments = pending.get()
        pickle.dump(function(*arguments), replies)
        replies.flush()


def import_modules(modules: Sequence[str]) -> Exception | None:
    return next(filter(None, map(_import_failure, modules)), None)


@functools.cache  # A second attempt would find the package half imported, and fail for another reason.
def _import_failure(module: str) -> Exception | None:
    try:
        importlib.import_module(module)
    except BaseException as error:  # Packages that do not fit together raise all kinds, and some call `exit`.
        _print(error)
        cause = f"{type(error).__name__}: {explain(error)}"
        return UnavailableError(f"{module.partition('.')[0]} is installed but cannot be imported: {cause}")
    return None


def free_unused() -> None:
    for folder in [folder for folder in _converted if not folder.exists()]:
        del _converted[folder]


def run(convert: Callable[[Path], Runner], folder: Path, inputs: Arrays) -> Arrays | Exception:
    if folder not in _converted:
        _converted[folder] = _convert(convert, folder)
    runner = _converted[folder]
    if isinstance(runner, Exception):
        return runner
    try:
        return dict(runner(inputs))
    except UnsupportedError as error:
        return error
    except Exception as error:
        _print(error)
        reason = explain(error)
        return UnsupportedError(reason) if _REFUSAL.search(reason) else RuntimeError(reason)


def _convert(convert: Callable[[Path], Runner], folder: Path) -> Runner | Exception:
    try:
        return convert(folder)
    except ImportError as error:
        return UnavailableError(f"it is installed but cannot be imported: {error}")
    except Exception as error:
        _print(error)
        return UnsupportedError(explain(error))


def _print(error: BaseException) -> None:
    sys.excepthook(type(error), error, error.__traceback__)
