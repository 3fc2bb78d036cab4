"""One process for the converters, so that a segfault or a hang in one of them costs only that check.

It is a plain subprocess: `multiprocessing` would import the caller's script again, which needs a main guard and cannot
work from a notebook. This is the parent's side; `serving` is what runs in the worker.
"""

import atexit
import contextlib
import itertools
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import IO, Any

from tfops.base.errors import CrashError, UnavailableError
from tfops.base.progress import show_count
from tfops.base.scratch import Scratch
from tfops.targets import serving

_log = logging.getLogger("tfops")

# The reply pipe moves off standard output before anything can print to it, and telemetry is off before any import.
# Keras would import matplotlib, and the collector would search what the imports make, again and again.
_BOOTSTRAP = """
import gc, os, sys
replies = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
sys.path[:] = sys.argv[1:]
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None
sys.modules["matplotlib"] = None
gc.disable()
from tfops.targets.serving import serve
gc.freeze()
gc.enable()
serve(sys.stdin.buffer, replies)
"""
_IMPORT_TIMEOUT = 300.0
_SIGKILL = 9


class _KilledError(CrashError):
    """The worker was ended from outside, so what it was doing need not be at fault."""


class _Worker:
    def __init__(self) -> None:
        self._scratch = Scratch()
        log = self._scratch.path / "log"
        with log.open("wb") as sink:
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-c", _BOOTSTRAP, *_module_path()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=sink,
                env=self.environment,
                start_new_session=True,  # Ctrl-C reaches only the parent, which then stops the worker in order.
            )
        self._scratch.kill_if_orphaned(self.process.pid)
        self._printed = log.open(encoding="utf-8", errors="replace")
        self._was_stopped = False
        self._is_starting = False
        # Not in `stop`, which may come while another thread is reading from them.
        weakref.finalize(self, _close, self.process.stdin, self.process.stdout, self._printed)

    @property
    def environment(self) -> dict[str, str]:
        own = {"TMPDIR": str(self._scratch.path), "CUDA_VISIBLE_DEVICES": "-1", "ORT_DISABLE_TELEMETRY": "1"}
        return os.environ | own

    def start_importing(self, modules: Sequence[str]) -> None:
        """Without waiting. Whatever goes wrong shows when the same is asked again."""
        self._is_starting = True
        with contextlib.suppress(OSError):
            self._send((serving.import_modules, (modules,)))

    def finish_importing(self) -> None:
        if self._is_starting:
            self._is_starting = False
            try:
                self._exchange(None, _IMPORT_TIMEOUT)
            except BaseException as error:
                self.stop()
                if isinstance(error, _KilledError) or not isinstance(error, CrashError | TimeoutError):
                    raise

    def ask(self, timeout: float, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(*arguments)`, in the worker. It returns its errors, and they are raised here."""
        try:
            reply = self._exchange((function, arguments), timeout)
        except BaseException:
            self.stop()
            raise
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _send(self, request: Any) -> None:
        assert self.process.stdin
        pickle.dump(request, self.process.stdin)
        self.process.stdin.flush()

    def _exchange(self, request: Any, timeout: float) -> Any:
        """Without a request, it waits for the reply to one that has been sent."""
        assert self.process.stdout
        timed_out = threading.Event()

        def expire() -> None:
            timed_out.set()
            self._kill()

        watchdog = threading.Timer(min(timeout, threading.TIMEOUT_MAX), expire)
        watchdog.start()
        try:
            if request:
                self._send(request)
            while isinstance(reply := pickle.load(self.process.stdout), serving.Count):
                show_count(str(reply))
            return reply
        except (EOFError, OSError, pickle.UnpicklingError):
            code = self.process.wait()
            if timed_out.is_set():
                raise TimeoutError(f"no result after {timeout:g} s") from None
            raise self._death(code) from None
        finally:
            watchdog.cancel()
            if printed := self._printed.read().strip():
                _log.debug("%s", printed)

    def _death(self, code: int) -> CrashError:
        if self._was_stopped:
            return _KilledError("the runtime's process was stopped")
        if code == -_SIGKILL:
            return _KilledError("the runtime's process died: Killed; the likely cause is that memory ran out")
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return CrashError(f"the runtime's process died: {cause}")

    def _kill(self) -> None:
        if self.process.returncode is None:  # Afterwards its number may be another's.
            serving.kill_group(self.process.pid)
        self.process.kill()

    def stop(self) -> None:
        self._was_stopped = True
        self._kill()
        # With a limit, because a signal handler may have interrupted another wait, which then holds Popen's lock.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        self._scratch.remove()


def _close(*files: IO[Any] | None) -> None:
    for file in filter(None, files):
        with contextlib.suppress(BrokenPipeError):
            file.close()


_lock = threading.Lock()
_workers: dict[int, _Worker] = {}
"""By the process that started them, since a forked child must not talk to its parent's worker."""
_models: "weakref.WeakValueDictionary[int, Model]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


def start(modules: Sequence[str]) -> None:
    """Have a worker import these while the caller does other work. One that runs already is left alone."""
    if os.getpid() not in _workers:
        with _lock:
            if os.getpid() not in _workers:
                _workers[os.getpid()] = _Worker()
                _workers[os.getpid()].start_importing(modules)


def convert(modules: Sequence[str], timeout: float, converter: Callable[..., None], *arguments: Any) -> None:
    """`converter(*arguments)`, in the worker. If it fails, it does not support the model."""
    with _lock:
        _fresh_worker(modules).ask(timeout, serving.convert, converter, arguments)


class Model:
    """An object in the worker. `make` builds it there, and the worker keeps it as long as we keep this one."""

    def __init__(
        self, modules: Sequence[str], make: Callable[[], Any], timeout: float, stateful: Collection[str]
    ) -> None:
        """`stateful` are the methods whose effects would be lost with the worker."""
        self._modules, self._make, self._timeout, self._stateful = modules, make, timeout, stateful
        self._number = next(_numbers)
        self._last_worker: _Worker | None = None
        self._has_state = False
        _models[self._number] = self

    def call(self, method: str, *arguments: Any) -> Any:
        with _lock:
            worker = self._last_worker
            if worker is None or worker is not _running_worker():
                if self._has_state:
                    raise CrashError("the runtime's process has ended since the last call, and its state is lost")
                worker = self._last_worker = _fresh_worker(self._modules)
            self._has_state |= method in self._stateful
            return worker.ask(self._timeout, serving.call, self._number, self._make, method, arguments)


@atexit.register
def stop() -> None:
    """End the worker and remove its folder. Safe from any thread or signal handler; a call under way then raises."""
    if worker := _workers.pop(os.getpid(), None):
        worker.stop()


def _running_worker() -> _Worker:
    if (worker := _workers.get(os.getpid())) and worker.process.poll() is None:
        worker.finish_importing()
    if worker is None or worker.process.poll() is not None:
        stop()
        worker = _workers[os.getpid()] = _Worker()
        worker.ask(_IMPORT_TIMEOUT, serving.import_modules, ())  # Starting does not count against a check's time.
    return worker


def _fresh_worker(modules: Sequence[str]) -> _Worker:
    """The worker, ready for a new model."""
    _free_unused_models()
    worker = _running_worker()
    worker.ask(_IMPORT_TIMEOUT, serving.adopt, worker.environment)
    _import(worker, modules)
    return worker


def _free_unused_models() -> None:
    """A step of its own, because a runtime may crash as it frees a model, and that is no fault of the next one."""
    worker = _running_worker()
    try:
        worker.ask(_IMPORT_TIMEOUT, serving.free_all_but, set(_models))
    except _KilledError:
        raise
    except (CrashError, TimeoutError) as error:
        _log.debug("while freeing a model: %s", error)


def _import(worker: _Worker, modules: Sequence[str]) -> None:
    try:
        worker.ask(_IMPORT_TIMEOUT, serving.import_modules, modules)
    except _KilledError:
        raise
    except (CrashError, TimeoutError) as error:
        raise UnavailableError(f"it is installed but cannot be imported: {error}") from None


def _module_path() -> list[str]:
    """The parent's, so that the worker finds the same tfops even if the parent has changed folder since."""
    folders = [str(Path(entry).absolute()) for entry in sys.path]
    package_root = str(Path(__file__).absolute().parents[2])
    return folders if package_root in folders else [package_root, *folders]
