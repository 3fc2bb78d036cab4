"""Temporary folders that are removed even if this process is killed."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path
from typing import Self

# SIGTERM and SIGKILL run none of our code, and a library must not take over signals. But they do close our pipes.
# So a small helper process runs this script, which waits for its standard input to close and then cleans up.
_CLEANUP_SCRIPT = """
import os, shutil, sys, time
folder = sys.argv[1]
for pid in sys.stdin.read().split():
    try:
        os.kill(int(pid), 9)
    except OSError:
        pass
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
        self.path = new_folder(parent, prefix) if parent else Path(tempfile.mkdtemp(prefix=prefix))
        try:
            self._cleaner = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _CLEANUP_SCRIPT, str(self.path)],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                start_new_session=True,  # It must outlive a signal to our whole process group.
            )
        except BaseException:
            self.path.rmdir()
            raise
        self.remove = weakref.finalize(self, _remove, self.path, self._cleaner, os.getpid())

    def kill_if_orphaned(self, pid: int) -> None:
        """If we die before `remove`, that process is killed too, even one that is too busy to notice our end."""
        assert self._cleaner.stdin
        self._cleaner.stdin.write(f"{pid}\n".encode())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def _remove(path: Path, cleaner: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() != owner:  # A forked child must leave its parent's folder alone.
        return
    shutil.rmtree(path, ignore_errors=True)
    cleaner.kill()
    cleaner.communicate()
