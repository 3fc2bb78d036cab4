"""What runs in the worker. Errors are returned, as plain ones that the parent can unpickle without a converter."""

import contextlib
import functools
import importlib
import os
import pickle
import queue
import re
import signal
import sys
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import IO, Any

from tfops.base import progress
from tfops.base.errors import CrashError, UnavailableError, UnsupportedError, explain, refusing

_REFUSAL = re.compile(r"not (currently |yet )?(supported|implemented)|unsupported|not_implemented", re.IGNORECASE)

_models: dict[int, Any] = {}
"""Each is kept while the parent has a use for it, since opening it again would take time and lose its state."""


class Count(str):
    """How far the work has come. Any number of these may come before a reply."""


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    pending: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        # On its own thread, to end the process even in mid-conversion once the parent is gone.
        try:
            while True:
                pending.put(pickle.load(requests))
        finally:
            kill_group(os.getpid())
            os._exit(1)

    def send(message: Any) -> None:
        pickle.dump(message, replies)
        replies.flush()

    threading.Thread(target=listen, daemon=True).start()
    progress.send_counts_to(lambda count: send(Count(count)))
    while True:
        function, arguments = pending.get()
        send(function(*arguments))


def kill_group(worker: int) -> None:
    """The worker leads a group, with the processes of the devices' runtimes. One of those may hang."""
    if hasattr(os, "killpg"):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(worker, signal.SIGKILL)


def adopt(environment: Mapping[str, str]) -> None:
    """The user may have said where a runtime is since the worker started."""
    os.environ.clear()
    os.environ.update(environment)


def import_modules(modules: Sequence[str]) -> Exception | None:
    for module in modules:
        if failure := _import_failure(module):
            return failure
    return None


@functools.cache  # A second attempt would find the package half imported, and fail for another reason.
def _import_failure(module: str) -> Exception | None:
    try:
        importlib.import_module(module)
    except BaseException as error:  # Packages that do not fit together raise all kinds, and some call `exit`.
        _print(error)
        cause = f"{type(error).__name__}: {explain(error)}"
        return UnavailableError(f"{module.partition('.')[0]} is installed but cannot be imported: {cause}")
    return None


def free_all_but(numbers: Collection[int]) -> None:
    for number in _models.keys() - numbers:
        del _models[number]


def convert(converter: Callable[..., None], arguments: Sequence[Any]) -> Exception | None:
    try:
        converter(*arguments)
    except UnavailableError as error:
        return error
    except ImportError as error:
        return UnavailableError(f"it is installed but cannot be imported: {error}")
    except Exception as error:
        _print(error)
        refusals = error.refusals if isinstance(error, UnsupportedError) else ()
        return RuntimeError(explain(error)) if isinstance(error, OSError) else refusing(refusals, explain(error))
    return None


def call(number: int, make: Callable[[], Any], method: str, arguments: Sequence[Any]) -> Any:
    try:
        if number not in _models:
            _models[number] = make()
        return getattr(_models[number], method)(*arguments)
    except (CrashError, UnavailableError, UnsupportedError) as error:
        return error
    except Exception as error:
        _print(error)
        reason = explain(error)
        return UnsupportedError(reason) if number in _models and _REFUSAL.search(reason) else RuntimeError(reason)


def _print(error: BaseException) -> None:
    sys.excepthook(type(error), error, error.__traceback__)
