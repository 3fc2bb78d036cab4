"""Temporary folders that are removed even if this process is killed."""

import contextlib
import functools
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Self

# SIGTERM and SIGKILL run none of our code, and a library must not take over signals. But they do close our pipes.
# So one small helper process runs this script, which waits for its standard input to close and then cleans up.
_CLEANUP_SCRIPT = """
import contextlib, json, os, shutil, sys, time
folders = {}
for folder, pids in map(json.loads, sys.stdin):
    if pids is None:
        folders.pop(folder, None)
    else:
        folders.setdefault(folder, []).extend(pids)
for pid in sum(folders.values(), []):
    with contextlib.suppress(OSError):
        getattr(os, "killpg", os.kill)(pid, 9)
for folder in folders:
    for attempt in range(20):  # A worker may still be writing.
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.exists(folder):
            break
        time.sleep(0.1)
"""


def new_folder(parent: Path, prefix: str) -> Path:
    """A folder for what is to be moved into `parent`.

    On Windows it is not private, as one from `mkdtemp` is: what is made in it would stay so after the move.
    """
    folder = parent / f"{prefix}{secrets.token_hex(6)}"
    folder.mkdir(0o777 if os.name == "nt" else 0o700)
    return folder


class Scratch:
    """A folder that lasts until `remove`, the end of a `with` block, or the end of this object or of this process."""

    def __init__(self, parent: Path | None = None, prefix: str = "tfops-") -> None:
        cleaner = _running_cleaner()
        self.path = new_folder(parent, prefix) if parent else Path(tempfile.mkdtemp(prefix=prefix))
        self.remove = weakref.finalize(self, cleaner.remove, self.path.absolute())
        self._watch = functools.partial(cleaner.watch, self.path.absolute())
        self._watch([])

    def kill_if_orphaned(self, pid: int) -> None:
        """If we die before `remove`, the group that this process leads is killed too, even if it is too busy."""
        self._watch([pid])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class _Cleaner:
    """The helper process, which serves all the folders of this one."""

    def __init__(self) -> None:
        self._owner = os.getpid()
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _CLEANUP_SCRIPT],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            cwd=os.sep,  # It must keep no folder of the user's in use.
            start_new_session=True,  # It must outlive a signal to our whole process group.
        )
        assert self._process.stdin
        self._pipe = self._process.stdin
        if hasattr(os, "register_at_fork"):  # A forked child that kept the pipe open would hide our end.
            os.register_at_fork(after_in_child=self._pipe.close)
        # At exit, finalizers run from the newest to the oldest. So this one comes after those of its folders.
        weakref.finalize(self, _stop, self._process, self._owner)

    def is_running(self) -> bool:
        return os.getpid() == self._owner and self._process.poll() is None

    def watch(self, folder: Path, pids: Sequence[int] | None) -> None:
        """Tell it of a folder and of processes that go with it, or with None that the folder is gone."""
        with contextlib.suppress(OSError):  # If someone has killed it, a normal exit still cleans up.
            self._pipe.write(f"{json.dumps([str(folder), pids])}\n".encode())

    def remove(self, folder: Path) -> None:
        if os.getpid() == self._owner:  # A forked child must leave its parent's folder alone.
            shutil.rmtree(folder, ignore_errors=True)
            self.watch(folder, None)


_cleaner: _Cleaner | None = None


def _running_cleaner() -> _Cleaner:
    global _cleaner
    if _cleaner is None or not _cleaner.is_running():
        _cleaner = _Cleaner()
    return _cleaner


def _stop(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() == owner:
        process.kill()
        process.communicate()
