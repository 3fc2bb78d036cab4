"""Which paths a model may be written to."""

import fnmatch
from collections.abc import Iterable
from pathlib import Path

from tfops.base.paths import is_within
from tfops.savedmodel.contents import MODEL_FILES, OWN_ENTRIES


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
        if any(is_within(target, part) for part in parts if part != folder) or is_within(source, target):
            raise ValueError(
                f"{target} is the source itself or a part of it, and may hold more than is converted: "
                "choose another path"
            )
