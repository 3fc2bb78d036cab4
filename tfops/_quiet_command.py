"""Keep the `tfops` command quiet while TensorFlow loads. In any other process, this module does nothing.

It acts on import, and is the package's first import, because TensorFlow starts logging as it loads, before the
command's `main` can run. Some of those lines ignore TF_CPP_MIN_LOG_LEVEL, so the file descriptor itself has to move.
"""

import faulthandler
import os
import signal
import sys
from pathlib import Path


def _is_the_command() -> bool:
    program = sys.argv[0] if sys.argv else ""
    if program == "-m":  # Python is still importing the package of the module that it was asked to run.
        return sys.orig_argv[-len(sys.argv)] in ("tfops", "-mtfops")
    return Path(program).name in ("tfops", "tfops.exe")


if _is_the_command():
    # Until `main` takes over there is nothing to clean up, and no use for a traceback from inside an import.
    for _number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(_number) != signal.SIG_IGN:
            signal.signal(_number, lambda number, frame: os._exit(128 + number))

if _is_the_command() and "--verbose" not in sys.argv and sys.stderr:
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, encoding=sys.stderr.encoding, errors="backslashreplace")
    with Path(os.devnull).open("wb") as _nowhere:
        os.dup2(_nowhere.fileno(), 2)
    faulthandler.enable(sys.stderr)  # A crash inside TensorFlow must not be silent.
    if sys.stderr.isatty():
        print("loading TensorFlow", end="\r", file=sys.stderr, flush=True)
