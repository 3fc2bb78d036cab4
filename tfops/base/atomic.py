"""Put finished files in place, so that a path never holds part of one and nothing of the user's is lost."""

import contextlib
import ctypes
import errno
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfops.base.scratch import Scratch, new_folder

STAGING_PREFIX = ".tfops-export-"
_IS_WINDOWS = os.name == "nt"
# For each system, the C function that can swap two paths, and its value of AT_FDCWD.
_SWAP_CALLS = {"linux": ("renameat2", -100), "darwin": ("renameatx_np", -2)}


@contextlib.contextmanager
def publishing_file(
    path: Path, overwrite: bool, companions: Sequence[str] = (), attachment: str | None = None
) -> Iterator[Path]:
    """Yield a path to write a file to, which moves to `path` if the block succeeds.

    `companions` are the suffixes of the files beside it that belong to it, and move with it. So does a file with
    the name `attachment`, if the block writes one.
    """
    main, beside = path.resolve(), places_beside(path, companions)
    _check_file_replaceable(main, list(beside), overwrite)
    with contextlib.ExitStack() as folders:
        draft = folders.enter_context(staging_folder(main.parent)) / f"model{path.suffix.lower()}"
        yield draft
        moves = [(draft, main)]
        drafts = {place: draft.with_suffix(suffix) for place, suffix in beside.items()}
        if attachment and attachment in os.listdir(draft.parent):  # noqa: PTH208  # The name may be too long to ask for.
            drafts[path.with_name(attachment).resolve()] = draft.with_name(attachment)
        for place, written in drafts.items():
            if place.parent != main.parent or written in dict(moves):  # A link may lead to another file system.
                written = Path(shutil.copy(written, folders.enter_context(staging_folder(place.parent))))
            moves.append((written, place))
        for written, place in moves:
            sync(written)  # Some file systems report a full disk only now.
            keep_permissions(place if place.exists() else main, written)
            place.parent.mkdir(parents=True, exist_ok=True)
        _check_file_replaceable(main, list(drafts), overwrite)
        if drafts:
            replace_together(moves)
        else:
            draft.replace(main)
            sync(main.parent)


def places_beside(path: Path, suffixes: Sequence[str]) -> dict[Path, str]:
    """Where a runtime looks for the files that belong to `path`, each with its suffix.

    It looks beside the name that it is given. If that is a link, the file behind it may have its own as well.
    """
    places = {path.with_suffix(suffix).resolve(): suffix for suffix in suffixes}
    for suffix in suffixes:
        if (behind_link := path.resolve().with_suffix(suffix)).exists():
            places[behind_link.resolve()] = suffix
    return places


def _check_file_replaceable(path: Path, companions: Sequence[Path], overwrite: bool) -> None:
    for file in (path, *companions):
        if file.exists() and not file.is_file():
            raise FileExistsError(f"{file} exists and is not a file, so it is never replaced")
        if file.exists() and not path.exists():
            raise FileExistsError(f"{file} exists without {path.name}, so it is never replaced: choose another name")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists; pass overwrite=True (--overwrite) to replace it")


@contextlib.contextmanager
def staging_folder(folder: Path) -> Iterator[Path]:
    """A hidden folder on the file system that `folder` is on, or will be on."""
    existing = next(place for place in (folder, *folder.parents) if place.exists())
    if not existing.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(existing))
    with Scratch(existing, STAGING_PREFIX) as scratch:
        yield scratch.path


def sync(*paths: Path) -> None:
    """Wait until these files, and the names in these folders, are on the disk."""
    for path in paths:
        if path.is_symlink() or (_IS_WINDOWS and path.is_dir()):  # Windows cannot open a folder.
            continue
        descriptor = os.open(path, os.O_RDWR if _IS_WINDOWS else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if not (path.is_dir() and error.errno in (errno.EINVAL, errno.ENOTSUP)):  # Network drives may not.
                raise
        finally:
            os.close(descriptor)


def keep_permissions(old: Path, new: Path) -> None:
    if new.is_symlink() or not old.exists():
        return
    if not _IS_WINDOWS:
        for owner in (-1, old.stat().st_uid):  # Only root may give a file away, but a member may set its group.
            with contextlib.suppress(OSError):
                os.chown(new, owner, old.stat().st_gid)
    written = new.stat()
    shutil.copystat(old, new)  # The mode and any access control list, but also the times.
    os.utime(new, ns=(written.st_atime_ns, written.st_mtime_ns))


def renamed_unless_taken(draft: Path, path: Path) -> bool:
    try:
        draft.rename(path)
    except OSError:
        if not path.exists():
            raise
        return False
    return True


def replace_together(moves: Sequence[tuple[Path, Path]]) -> None:
    """Move each draft to its place, or none of them.

    The first is the one that a loader opens. It leaves first and arrives last, so old and new parts are never mixed.
    """
    folders = list(dict.fromkeys(place.parent for _, place in moves))
    # Not a `Scratch`: after a kill, the old model must still be somewhere.
    previous = {folder: new_folder(folder, f"{STAGING_PREFIX}previous-") for folder in folders}
    steps = [(place, previous[place.parent] / place.name) for _, place in moves if os.path.lexists(place)]
    steps += [(draft, place) for draft, place in reversed(moves) if draft.exists()]
    started = []
    try:
        for source, target in steps:
            started.append((source, target))
            source.rename(target)
        sync(*folders)
    except BaseException:
        for source, target in reversed(started):
            if not os.path.lexists(source):
                target.rename(source)
        for folder in previous.values():
            folder.rmdir()
        raise
    for folder in previous.values():
        shutil.rmtree(folder)


def exchange(first: Path, second: Path) -> bool:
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
