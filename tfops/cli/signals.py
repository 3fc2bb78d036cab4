"""End the command on Ctrl-C or SIGTERM, even while TensorFlow holds the main thread, and leave nothing behind."""

import contextlib
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from typing import NoReturn

from tfops.base.scratch import Scratch
from tfops.targets import worker

_SECONDS_TO_UNWIND = 1.0


@contextlib.contextmanager
def ending_on_signals() -> Iterator[None]:
    """For a process that is the command and nothing else: all its temporary files go to one folder, to go with it.

    Python runs a handler only when the main thread is back from native code, which an endless loop never is. But it
    writes the signal's number to the wake-up socket at once, where another thread can see it.
    """
    scratch, ending = Scratch(), threading.Lock()
    tempfile.tempdir = os.environ["TMPDIR"] = str(scratch.path)
    numbers = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN]
    received: list[int] = []

    def clean_up() -> None:
        with ending:
            worker.stop()
            scratch.remove()

    def end(number: int) -> NoReturn:
        try:
            clean_up()
            if sys.stderr.isatty():
                os.write(sys.stderr.fileno(), b"\r\x1b[K\x1b[?25h")  # Erases the spinner, and shows the cursor again.
        finally:
            os._exit(128 + number)  # A normal exit would wait for TensorFlow's threads.

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        if len(received) == 1 and not ending.locked():
            raise KeyboardInterrupt

    def watch() -> None:
        while (number := reader.recv(1)[0]) not in numbers:
            pass
        time.sleep(_SECONDS_TO_UNWIND)
        end(number)

    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())
    threading.Thread(target=watch, daemon=True).start()
    for number in numbers:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        clean_up()
        if received:
            end(received[0])
        for number in numbers:
            signal.signal(number, lambda number, frame: end(number))
