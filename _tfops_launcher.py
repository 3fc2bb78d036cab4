"""Start the installed `tfops` command, and keep it quiet while TensorFlow loads.

This stands outside the package, since to import any part of that is to load TensorFlow, which starts logging at once.
"""

import faulthandler
import os
import signal
import sys
from pathlib import Path


def main() -> int:
    # Until the command takes over there is nothing to clean up, and no use for a traceback from inside an import.
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, frame: os._exit(128 + number))

    is_quiet = bool(sys.stderr) and "--verbose" not in sys.argv
    if is_quiet:
        _silence_native_code()
    shows_progress = is_quiet and sys.stderr.isatty()
    if shows_progress:
        print("loading TensorFlow", end="\r", file=sys.stderr, flush=True)

    from tfops import cli

    if shows_progress:
        print("\x1b[K", end="", file=sys.stderr, flush=True)  # Erases that line.
    return cli.main()


def _silence_native_code() -> None:
    """Some of TensorFlow's lines ignore TF_CPP_MIN_LOG_LEVEL, so the file descriptor itself has to move."""
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, encoding=sys.stderr.encoding, errors="backslashreplace")
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    faulthandler.enable(sys.stderr)  # A crash inside TensorFlow must not be silent.
