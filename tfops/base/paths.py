"""Reading the paths that a user gives."""

import os
import re
from pathlib import Path


def local_path(path: str | os.PathLike[str]) -> Path:
    """`Path` would take `gs://bucket/model` for a folder called `gs:`, and `~/model` for one called `~`."""
    if re.match(r"[A-Za-z][\w+.-]+:/", os.fspath(path)):
        raise ValueError(f"{path} has a scheme, and tfops writes local paths only: write it here, and then copy it")
    return with_home(path)


def with_home(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111  # Unlike `Path`, it leaves a name such as `~draft` alone.


def is_within(inner: Path, outer: Path) -> bool:
    """By identity where both exist, since a file system may ignore case."""
    inner, outer = inner.resolve(), outer.resolve()
    if inner.is_relative_to(outer):
        return True
    return outer.exists() and any(place.exists() and place.samefile(outer) for place in (inner, *inner.parents))
