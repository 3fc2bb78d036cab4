"""The paths that a command writes to beside its result: `--plot`, `--save-failure` and `--save-best`."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from tfops.validation import Report
from tfops.validation.report.plot import require_plottable
from tfops.validation.report.reproduction import require_empty


def require_writable(plot: Path | None, failure: Path | None, inputs: Iterable[Path | None]) -> None:
    """Raise unless both could be written, and without harm to `inputs`. Nothing is left behind."""
    if failure:
        require_empty(failure)
        _require_room(failure, f"cannot save a failure in {failure}")
    if not plot:
        return
    require_plottable(Path(plot.name))
    problem = f"cannot plot to {plot}"
    if failure and _real(failure).is_relative_to(_real(plot)):
        raise ValueError(f"{problem}: --save-failure needs it to be a folder")
    if plot.is_dir():
        raise ValueError(f"{problem}: it is a folder")
    if plot.exists():
        if any(_is_part_of(plot, path) for path in inputs if path and path.exists()):
            raise ValueError(f"{problem}: it is one of the inputs")
        if not os.access(plot, os.W_OK):
            raise ValueError(f"{problem}: it is read-only")
        return
    is_with_failure = failure and _real(plot).is_relative_to(_real(failure))
    if not is_with_failure and not _real(plot).parent.is_dir():
        raise ValueError(f"{problem}: there is no folder {plot.parent}")
    _require_room(plot.parent, problem)


def require_new_file(path: Path, *, overwrite: bool, inputs: Iterable[str | Path]) -> None:
    problem = f"cannot save the best file as {path}"
    if any(_real(path).is_relative_to(_real(Path(other))) for other in inputs):
        raise ValueError(f"{problem}: that is the source, or the file that is to be proved")
    if path.is_dir() or (path.exists() and not overwrite):
        raise ValueError(f"{problem}: it exists already" + ("" if path.is_dir() else "; --overwrite replaces it"))
    _require_room(path.parent, problem)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _is_part_of(file: Path, given: Path) -> bool:
    return file.samefile(given) or _real(file).is_relative_to(_real(given / "assets"))


def _require_room(folder: Path, problem: str) -> None:
    """Try a file in `folder`, or where it would be made. Permissions alone say nothing of the file system."""
    existing = next(place for place in (_real(folder), *_real(folder).parents) if os.path.lexists(place))
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise ValueError(f"{problem}: nothing can be written in {existing} ({error.strerror})") from error


def write_plot(report: Report, path: Path) -> str | None:
    """The path, or None if there is no mismatch to draw."""
    if not report.ok:
        path.parent.mkdir(parents=True, exist_ok=True)  # It may lie inside the folder of `--save-failure`.
    return str(path) if report.plot(path) else None


def write_best(report: Report, path: Path, *, overwrite: bool) -> str:
    report.save_best(path, overwrite=overwrite)
    return str(path)
