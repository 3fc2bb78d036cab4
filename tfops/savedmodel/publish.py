"""Put a finished SavedModel in place, so that its path never holds part of one and nothing of the user's is lost."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from tfops.base import atomic
from tfops.savedmodel.contents import MODEL_FILES, OWN_ENTRIES, added_files
from tfops.savedmodel.paths import require_loadable_folder


@contextlib.contextmanager
def publishing(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a path to write a SavedModel to. It moves to `path` if the block succeeds."""
    require_loadable_folder(path)
    path = path.resolve()
    _check_replaceable(path, overwrite)
    # Another folder in its place would strand the shell that is in it, and a mount point cannot be replaced at all.
    must_stay = Path.cwd().is_relative_to(path) or os.path.ismount(path)
    with atomic.staging_folder(path if must_stay else path.parent) as staging:
        draft = staging / "model"
        yield draft
        path.parent.mkdir(parents=True, exist_ok=True)
        if not must_stay:
            atomic.sync(draft, *draft.rglob("*"))
            if path.is_dir() and not any(path.iterdir()):
                atomic.keep_permissions(path, draft)
            if atomic.renamed_unless_taken(draft, path):
                atomic.sync(path.parent)
                return
        _check_replaceable(path, overwrite)  # Again: another export may have finished meanwhile.
        _keep_added_files(path, draft)
        entries = [*draft.rglob("*"), draft]
        atomic.sync(*entries)
        for entry in entries:
            atomic.keep_permissions(path / entry.relative_to(draft), entry)
        if must_stay:
            names = [*MODEL_FILES, *sorted(OWN_ENTRIES - set(MODEL_FILES))]
            atomic.replace_together([(draft / name, path / name) for name in names])
        elif atomic.exchange(draft, path):
            atomic.sync(path.parent)  # The old model is deleted with the staging folder.
        else:
            atomic.replace_together([(draft, path)])


def _check_replaceable(path: Path, overwrite: bool) -> None:
    if not path.exists():
        return
    entries = {entry.name for entry in path.iterdir()} if path.is_dir() else {path.name}
    entries = {name for name in entries if not name.startswith(atomic.STAGING_PREFIX)}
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


def _keep_added_files(old: Path, draft: Path) -> None:
    for name in added_files(old):
        if os.path.lexists(draft / name):
            raise FileExistsError(f"{old / name} is not part of the old model, and the new one would replace it")
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(old / name, draft / name, follow_symlinks=False)
