"""Progress: one line with the time so far, a count and the steps that are under way.

It is redrawn in a terminal and in a notebook, and printed now and then anywhere else. Each step is also logged.
"""

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from tfops.base.text import printable

T = TypeVar("T")

_SECONDS_IN_NOTEBOOK, _SECONDS_IN_LOG = 1.0, 60.0
"""Between one line and the next, and before the first."""


@dataclass
class _Step:
    activity: str
    on_count: Callable[[str], None] = lambda count: None
    count: str = ""

    def set_count(self, count: str) -> None:
        self.count = count
        self.on_count(count)


@dataclass
class _Status:
    steps: list[_Step] = field(default_factory=list)
    """Each is a part of the one before it."""
    start: float = field(default_factory=time.monotonic)

    def line(self) -> str:
        minutes, seconds = divmod(int(time.monotonic() - self.start), 60)
        steps = list(self.steps)
        counts = [f"[{step.count}]" for step in steps if step.count]
        return " ".join([f"{minutes}:{seconds:02}", *counts[-1:], ": ".join(step.activity for step in steps)])


_status: ContextVar[_Status | None] = ContextVar("tfops_status", default=None)


@contextlib.contextmanager
def showing(activity: str) -> Iterator[None]:
    """A step within another is added to its line."""
    logging.getLogger("tfops").info("%s", printable(activity))
    with contextlib.ExitStack() as stack:
        outer = _status.get()
        status = outer or _Status()
        status.steps.append(_Step(printable(activity)))
        stack.callback(status.steps.pop)
        if outer is None:
            stack.callback(_status.reset, _status.set(status))
            stack.enter_context(_display(status))
        yield


def counted(items: Collection[T], unit: str) -> Iterator[T]:
    """The items, whose number is shown as each is taken. Outside a step, or within its own count, nothing is shown."""
    status = _status.get()
    if status is None or (step := status.steps[-1]).count:
        yield from items
        return
    try:
        for number, item in enumerate(items, 1):
            step.set_count(f"{number}/{len(items)} {unit}")
            yield item
    finally:
        step.set_count("")


def show_count(count: str) -> None:
    """For work whose end is not known, or that another process counts. It stays until its step ends."""
    if status := _status.get():
        status.steps[-1].set_count(count)


def send_counts_to(receiver: Callable[[str], None]) -> None:
    """From now on. It is for a process that works for another, and shows nothing itself."""
    _status.set(_Status([_Step("", receiver)]))


def _display(status: _Status) -> contextlib.AbstractContextManager[Any]:
    stream = sys.stderr  # A step may redirect it.
    if _is_in_notebook():
        return _in_notebook(status)
    if stream is None:
        return contextlib.nullcontext()
    if not stream.isatty():
        return _repeating(_SECONDS_IN_LOG, lambda: print(f"tfops: {status.line()}", file=stream, flush=True))
    spinner = Spinner("dots")

    def drawn() -> Text:
        frame = spinner.render(time.monotonic())
        return Text(f"{frame} {status.line()}", no_wrap=True, overflow="ellipsis")

    return Live(get_renderable=drawn, console=Console(file=stream), transient=True, redirect_stdout=False)


def _is_in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


@contextlib.contextmanager
def _in_notebook(status: _Status) -> Iterator[None]:
    """As plain text, since rich's own display needs ipywidgets there."""
    from IPython.display import DisplayHandle

    handle, was_shown = DisplayHandle(), threading.Event()

    def draw() -> None:
        (handle.update if was_shown.is_set() else handle.display)({"text/plain": status.line()}, raw=True)
        was_shown.set()

    try:
        with _repeating(_SECONDS_IN_NOTEBOOK, draw):
            yield
    finally:
        if was_shown.is_set():
            handle.update({"text/plain": ""}, raw=True)


@contextlib.contextmanager
def _repeating(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    has_ended = threading.Event()

    def repeat() -> None:
        while not has_ended.wait(seconds):
            action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
