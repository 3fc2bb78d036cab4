"""Put a finished model in place, so that its path never holds part of one and nothing of the user's is lost."""

import contextlib
import ctypes
import errno
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfops.savedmodel.contents import MODEL_FILES, OWN_ENTRIES, added_files
from tfops.savedmodel.scratch import Scratch

_STAGING = ".tfops-export-"
# For each system, the C function that can swap two paths, and its value of AT_FDCWD.
_SWAP_CALLS = {"linux": ("renameat2", -100), "darwin": ("renameatx_np", -2)}


def local_path(path: str | os.PathLike[str]) -> Path:
    """`Path` would take `gs://bucket/model` for a folder called `gs:`."""
    if re.match(r"[A-Za-z][\w+.-]+:/", os.fspath(path)):
        raise ValueError(f"{path} has a scheme, and tfops writes local paths only: write it here, and then copy it")
    return Path(path)


@contextlib.contextmanager
def publishing(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a path to write a SavedModel to. It moves to `path` if the block succeeds."""
    path = path.resolve()
    _check_replaceable(path, overwrite)
    # Another folder in its place would strand the shell that is in it, and a mount point cannot be replaced at all.
    must_stay = Path.cwd().is_relative_to(path) or path.is_mount()
    with _staging(path if must_stay else path.parent) as staging:
        draft = staging / "model"
        yield draft
        path.parent.mkdir(parents=True, exist_ok=True)
        if not must_stay and _renamed_unless_taken(draft, path):
            return
        _check_replaceable(path, overwrite)  # Again: another export may have finished meanwhile.
        _keep_added_files(path, draft)
        if must_stay:
            names = [*MODEL_FILES, *sorted(OWN_ENTRIES - set(MODEL_FILES))]
            _replace_together([(draft / name, path / name) for name in names])
        elif not _exchange(draft, path):
            _replace_together([(draft, path)])


@contextlib.contextmanager
def publishing_file(path: Path, overwrite: bool, companions: Sequence[str] = ()) -> Iterator[Path]:
    """Yield a path to write a file to, which moves to `path` if the block succeeds.

    `companions` are the suffixes of the files beside it that belong to it, and move with it.
    """
    suffix, path = path.suffix.lower(), path.resolve()
    beside = [path.with_suffix(companion) for companion in companions]
    _check_file_replaceable(path, beside, overwrite)
    with _staging(path.parent) as staging:
        draft = staging / f"model{suffix}"
        yield draft
        moves = [(draft, path), *((draft.with_suffix(file.suffix), file) for file in beside)]
        for file, _ in moves:
            with file.open("rb+") as written:
                os.fsync(written.fileno())  # Some file systems report a full disk only now.
        path.parent.mkdir(parents=True, exist_ok=True)
        _check_file_replaceable(path, beside, overwrite)
        if beside:
            _replace_together(moves)
        else:
            draft.replace(path)


@contextlib.contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """A hidden folder on the file system that `folder` is on, or will be on."""
    existing = next(place for place in (folder, *folder.parents) if place.exists())
    if not existing.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(existing))
    with Scratch(existing, _STAGING) as scratch:
        yield scratch.path


def _check_replaceable(path: Path, overwrite: bool) -> None:
    if not path.exists():
        return
    entries = {entry.name for entry in path.iterdir()} if path.is_dir() else {path.name}
    entries = {name for name in entries if not name.startswith(_STAGING)}
    if not entries:
        return
    if not path.is_dir() or entries.isdisjoint(MODEL_FILES):
        raise FileExistsError(f"{path} exists and is not a SavedModel, so it is never replaced")
    if not overwrite:
        raise FileExistsError(f"{path} already holds a SavedModel; pass overwrite=True (--overwrite) to replace it")
    others = entries - OWN_ENTRIES
    binary, text = MODEL_FILES
    if binary in entries and text in entries:  # No export writes both forms, and loaders read the binary one.
        others.add(text)
    if others:
        raise FileExistsError(f"{path} holds {sorted(others)} beside the SavedModel, which replacing it would delete")


def _check_file_replaceable(path: Path, companions: Sequence[Path], overwrite: bool) -> None:
    for file in (path, *companions):
        if file.exists() and not file.is_file():
            raise FileExistsError(f"{file} exists and is not a file, so it is never replaced")
        if file.exists() and not path.exists():
            raise FileExistsError(f"{file} exists without {path.name}, so it is never replaced: choose another name")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists; pass overwrite=True (--overwrite) to replace it")


def _renamed_unless_taken(draft: Path, path: Path) -> bool:
    try:
        draft.rename(path)
    except OSError:
        if not path.exists():
            raise
        return False
    return True


def _keep_added_files(old: Path, draft: Path) -> None:
    for name in added_files(old):
        if os.path.lexists(draft / name):
            raise FileExistsError(f"{old / name} is not part of the old model, and the new one would replace it")
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(old / name, draft / name, follow_symlinks=False)


def _replace_together(moves: Sequence[tuple[Path, Path]]) -> None:
    """Move each draft to its place, or none of them.

    The first is the one that a loader opens. It leaves first and arrives last, so old and new parts are never mixed.
    """
    # Not a `Scratch`: after a kill, the old model must still be somewhere.
    previous = Path(tempfile.mkdtemp(prefix=f"{_STAGING}previous-", dir=moves[0][1].parent))
    steps = [(place, previous / place.name) for _, place in moves if os.path.lexists(place)]
    steps += [(draft, place) for draft, place in reversed(moves) if draft.exists()]
    started = []
    try:
        for source, target in steps:
            started.append((source, target))
            source.rename(target)
    except BaseException:
        for source, target in reversed(started):
            if not os.path.lexists(source):
                target.rename(source)
        previous.rmdir()
        raise
    shutil.rmtree(previous)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders atomically, which `os` cannot do. False where the system or the file system cannot either."""
    if sys.platform not in _SWAP_CALLS:
        return False
    name, current_folder = _SWAP_CALLS[sys.platform]
    rename = getattr(ctypes.CDLL(None, use_errno=True), name, None)
    if rename is None:
        return False
    swap_flag = 2  # RENAME_EXCHANGE on Linux, RENAME_SWAP on macOS
    if rename(current_folder, bytes(first), current_folder, bytes(second), swap_flag) == 0:
        return True
    code = ctypes.get_errno()
    if code in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        return False
    raise OSError(code, os.strerror(code), str(second))
