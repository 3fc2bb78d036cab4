"""The files that an application needs beside the model: the tokeniser's or the processor's, and the labels."""

import filecmp
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfops.base.atomic import publishing_file
from tfops.base.scratch import Scratch


class Companions:
    """They are written to a temporary folder first, so that a clash shows before the model is converted."""

    def __init__(self, destination: Path, processor: Any, config: Any, labels: Sequence[str], overwrite: bool) -> None:
        named = destination.resolve() if destination.name in ("", "..") else destination
        self.folder = named.with_name(f"{named.stem if named.suffix[1:2].isalpha() else named.name}_processor")
        self._draft = Scratch()
        processor.save_pretrained(self._draft.path)
        config.save_pretrained(self._draft.path)
        if labels:
            lines = "".join(f"{' '.join(label.splitlines())}\n" for label in labels)
            (self._draft.path / "labels.txt").write_text(lines, encoding="utf-8")
        self.names = _names_in(self._draft.path)
        self._require_room(overwrite)

    def _require_room(self, overwrite: bool) -> None:
        if self.folder.exists() and not self.folder.is_dir():
            raise FileExistsError(f"{self.folder} is in the way of the processor's files")
        present = _names_in(self.folder)
        if others := [name for name in present if name not in self.names and not name.startswith(".")]:
            raise FileExistsError(f"{self.folder} holds {others[0]}, which is not this model's; move it away")
        _, differing, _ = filecmp.cmpfiles(self.folder, self._draft.path, present, shallow=False)
        if differing and not overwrite:
            raise FileExistsError(f"{self.folder / differing[0]} exists already; --overwrite replaces it")

    def publish(self) -> None:
        for name in self.names:
            with publishing_file(self.folder / name, overwrite=True) as draft:
                shutil.copyfile(self._draft.path / name, draft)


def _names_in(folder: Path) -> list[str]:
    return sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if not file.is_dir())
