"""Progress: a spinner with the time so far on standard error, when that is a terminal, and a line in the log."""

import contextlib
import logging
import sys
from collections.abc import Iterator

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from tfops.base.text import printable


@contextlib.contextmanager
def showing(activity: str) -> Iterator[None]:
    logging.getLogger("tfops").info("%s", printable(activity))
    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(file=sys.stderr), transient=True, redirect_stdout=False) as progress:
        progress.add_task(printable(activity), total=None)
        yield
