"""Which paths a model may be written to."""

import fnmatch
import os
import re
from collections.abc import Iterable
from pathlib import Path

from tfops.savedmodel.contents import MODEL_FILES, OWN_ENTRIES


def local_path(path: str | os.PathLike[str]) -> Path:
    """`Path` would take `gs://bucket/model` for a folder called `gs:`, and `~/model` for one called `~`."""
    if re.match(r"[A-Za-z][\w+.-]+:/", os.fspath(path)):
        raise ValueError(f"{path} has a scheme, and tfops writes local paths only: write it here, and then copy it")
    return with_home(path)


def with_home(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111  # Unlike `Path`, it leaves a name such as `~draft` alone.


def require_loadable_folder(path: Path) -> None:
    """TensorFlow looks for a SavedModel's weights by taking their path for a pattern."""
    text = path.as_posix()
    if "\\" in text or not fnmatch.fnmatchcase(text, text):
        raise ValueError(f"TensorFlow cannot load a SavedModel from {path}: leave out its brackets and backslashes")


def require_apart(source: Path, targets: Iterable[Path]) -> None:
    """Raise if writing one of the targets would replace the stored model at `source`, or a part of it."""
    folder = source.parent if source.name.lower() in MODEL_FILES else source
    parts = [source, *(folder / name for name in OWN_ENTRIES)] if folder.is_dir() else [source]
    for target in targets:
        if any(_is_within(target, part) for part in parts if part != folder) or _is_within(source, target):
            raise ValueError(
                f"{target} is the source itself or a part of it, and may hold more than is converted: "
                "choose another path"
            )


def _is_within(inner: Path, outer: Path) -> bool:
    """By identity where both exist, since a file system may ignore case."""
    inner, outer = inner.resolve(), outer.resolve()
    if inner.is_relative_to(outer):
        return True
    return outer.exists() and any(place.exists() and place.samefile(outer) for place in (inner, *inner.parents))
