"""Progress: a spinner with the time so far on standard error, when that is a terminal, and a line in the log."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from contextvars import ContextVar

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from tfops.base.text import printable

_is_showing = ContextVar("tfops_is_showing", default=False)


@contextlib.contextmanager
def showing(activity: str) -> Iterator[None]:
    """A step within another goes to the log alone."""
    logging.getLogger("tfops").info("%s", printable(activity))
    if _is_showing.get() or not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(file=sys.stderr), transient=True, redirect_stdout=False) as progress:
        progress.add_task(printable(activity), total=None)
        token = _is_showing.set(True)
        try:
            yield
        finally:
            _is_showing.reset(token)
