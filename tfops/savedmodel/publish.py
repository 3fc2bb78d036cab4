"""Put a finished SavedModel in place in one step, so that its path always holds a whole model."""

import contextlib
import ctypes
import errno
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_OWN_ENTRIES = {
    *MODEL_FILES,
    *("variables", "assets", "assets.extra", "debug", "fingerprint.pb", "keras_metadata.pb", ".DS_Store"),
}


@contextlib.contextmanager
def publishing(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a path beside `path` to write a SavedModel to. It moves to `path` if the block succeeds."""
    path = path.resolve()
    _check_replaceable(path, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".tfops-export-", dir=path.parent) as staging:
        draft = Path(staging, "model")
        yield draft
        try:
            draft.rename(path)
        except OSError:
            if not path.exists():
                raise
            _check_replaceable(path, overwrite)  # Again: another export may have finished meanwhile.
            _replace(draft, path)


def _check_replaceable(path: Path, overwrite: bool) -> None:
    if not path.exists():
        return
    entries = {entry.name for entry in path.iterdir()} if path.is_dir() else {path.name}
    if not entries:
        return
    if not path.is_dir() or entries.isdisjoint(MODEL_FILES):
        raise FileExistsError(f"{path} exists and is not a SavedModel, so it is never replaced")
    if not overwrite:
        raise FileExistsError(f"{path} already holds a SavedModel; pass overwrite=True to replace it")
    if others := sorted(entries - _OWN_ENTRIES):
        raise FileExistsError(f"{path} holds {others} beside the SavedModel, which replacing it would delete")


def _replace(draft: Path, path: Path) -> None:
    if _exchange(draft, path):
        return
    previous = draft.with_name("previous")
    try:
        path.rename(previous)
        draft.rename(path)
    except BaseException:
        if previous.exists() and not path.exists():
            previous.rename(path)
        raise


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders atomically, which `os` cannot do. False where the system or the file system cannot either."""
    name, current_folder = {"linux": ("renameat2", -100), "darwin": ("renameatx_np", -2)}.get(sys.platform, ("", 0))
    rename = name and getattr(ctypes.CDLL(None, use_errno=True), name, None)
    if not rename:
        return False
    swap_flag = 2  # RENAME_EXCHANGE on Linux, RENAME_SWAP on macOS
    if rename(current_folder, bytes(first), current_folder, bytes(second), swap_flag) == 0:
        return True
    code = ctypes.get_errno()
    if code in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        return False
    raise OSError(code, os.strerror(code), str(second))
