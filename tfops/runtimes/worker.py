"""One process for the converters, so that a segfault or a hang in one of them costs only that check.

It is a plain subprocess: `multiprocessing` would import the caller's script again, which needs a main guard and cannot
work from a notebook.
"""

import atexit
import contextlib
import functools
import logging
import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from tfops.graph.errors import CrashError, UnavailableError, UnsupportedError, explain
from tfops.runtimes.protocol import Arrays, Runner

_log = logging.getLogger("tfops")

# The reply pipe moves off standard output before anything can print to it, and telemetry is off before any import.
_BOOTSTRAP = """
import os, sys
replies = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
sys.path[:] = sys.argv[1:]
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None
from tfops.runtimes.worker import serve
serve(sys.stdin.buffer, replies)
"""
_START_TIMEOUT = 300.0
_REFUSAL = re.compile(r"not (currently |yet )?(supported|implemented)|unsupported|not_implemented", re.IGNORECASE)


class _Worker:
    def __init__(self) -> None:
        self._cleanup = contextlib.ExitStack()
        scratch = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tfops-", ignore_cleanup_errors=True))
        log = Path(scratch, "log")
        with log.open("wb") as sink:
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-c", _BOOTSTRAP, *_module_path()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=sink,
                env={**os.environ, "TMPDIR": scratch, "CUDA_VISIBLE_DEVICES": "-1"},
                start_new_session=True,  # Ctrl-C reaches only the parent, which then stops the worker in order.
            )
        self._cleanup.enter_context(self.process)
        self._printed = self._cleanup.enter_context(log.open(encoding="utf-8", errors="replace"))

    def ask(self, request: Any, timeout: float) -> Any:
        assert self.process.stdin and self.process.stdout  # noqa: PT018
        timed_out = threading.Event()

        def expire() -> None:
            timed_out.set()
            self.process.kill()

        watchdog = threading.Timer(min(timeout, threading.TIMEOUT_MAX), expire)
        watchdog.start()
        try:
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            code = self.process.wait()
            if timed_out.is_set():
                raise TimeoutError(f"no result after {timeout:g} s") from None
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            raise CrashError(f"the runtime's process died: {cause}") from None
        finally:
            watchdog.cancel()
            if printed := self._printed.read().strip():
                _log.debug("%s", printed)

    def stop(self) -> None:
        self.process.kill()
        with contextlib.suppress(BrokenPipeError):
            self._cleanup.close()


_lock = threading.Lock()
_workers: dict[int, _Worker] = {}
"""By the process that started them, since a forked child must not talk to its parent's worker."""


def call(convert: Callable[[Path], Runner], folder: Path, inputs: Arrays, timeout: float) -> Arrays:
    """`convert(folder)(inputs)`, in the worker. The converted model is kept until another is asked for."""
    with _lock:
        try:
            reply = _running_worker().ask((convert, folder, inputs), timeout)
        except BaseException:
            stop()
            raise
    if isinstance(reply, Exception):
        raise reply
    return reply


@atexit.register
def stop() -> None:
    if worker := _workers.pop(os.getpid(), None):
        worker.stop()


def _running_worker() -> _Worker:
    worker = _workers.get(os.getpid())
    if worker is None or worker.process.poll() is not None:
        stop()
        worker = _workers[os.getpid()] = _Worker()
        worker.ask(None, _START_TIMEOUT)  # Importing TensorFlow does not count against the first check's time.
    return worker


def _module_path() -> list[str]:
    """The parent's, so that the worker finds the same tfops even if the parent has changed folder since."""
    folders = [str(Path(entry).absolute()) for entry in sys.path]
    package_root = str(Path(__file__).absolute().parents[2])
    return folders if package_root in folders else [package_root, *folders]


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
        request = pending.get()
        pickle.dump(request and _answer(*request), replies)
        replies.flush()


@functools.lru_cache(maxsize=1)
def _converted(convert: Callable[[Path], Runner], folder: Path) -> Runner:
    return convert(folder)


def _answer(convert: Callable[[Path], Runner], folder: Path, inputs: Arrays) -> Arrays | Exception:
    run = None
    try:
        run = _converted(convert, folder)
        return dict(run(inputs))
    except ImportError as error:
        return UnavailableError(f"it is installed but cannot be imported: {error}")
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        reason = explain(error)
        return UnsupportedError(reason) if run is None or _REFUSAL.search(reason) else RuntimeError(reason)
