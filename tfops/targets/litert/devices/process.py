"""A device's runtime in a process of its own, which the worker starts. It ends with the worker.

Each request is a line of JSON, `[method, arguments]`, and so is each reply, with a `result` or an `error`. The methods
are `open` and `run`. What the runtime prints goes to a log, which is where it gives its reasons.
"""

import json
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from tfops.base.errors import CrashError


class RuntimeProcess:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str] | None = None) -> None:
        with tempfile.NamedTemporaryFile(delete=False) as sink:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=sink, env=environment, encoding="utf-8"
            )
        self._printed = Path(sink.name).open(encoding="utf-8", errors="replace")  # noqa: SIM115
        self.log = ""
        """What it printed during the last request."""
        weakref.finalize(self, _end, self._process, self._printed)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, method: str, **arguments: Any) -> Any:
        assert self._process.stdin and self._process.stdout  # noqa: PT018
        try:
            print(json.dumps([method, arguments]), file=self._process.stdin, flush=True)
            line = self._process.stdout.readline()
        except BrokenPipeError:
            line = ""
        self.log = self._printed.read()
        sys.stderr.write(self.log)
        if not line:
            code = self._process.wait()
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}; {self.log.strip()[-300:]}"
            raise CrashError(f"the runtime's process died: {cause}")
        reply = json.loads(line)
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply["result"]


def _end(process: "subprocess.Popen[str]", log: IO[str]) -> None:
    process.kill()
    process.communicate()
    log.close()
    Path(log.name).unlink(missing_ok=True)
