"""The runtimes, behind one small protocol. They only run graphs: they never compare or cast."""

from tfops.base.errors import CrashError, UnavailableError, UnsupportedError
from tfops.runtimes.protocol import Runner, Runtime

__all__ = ["CrashError", "Runner", "Runtime", "UnavailableError", "UnsupportedError"]
