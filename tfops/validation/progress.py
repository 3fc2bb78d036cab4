"""A spinner on standard error, when that is a terminal."""

import contextlib
import sys
from collections.abc import Iterator

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from tfops.validation.table import printable


@contextlib.contextmanager
def showing(activity: str) -> Iterator[None]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    spinner = Spinner("dots", Text(printable(activity)))
    with Live(spinner, console=Console(file=sys.stderr), transient=True, redirect_stdout=False, refresh_per_second=8):
        yield
