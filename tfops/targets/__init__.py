"""One folder for each format, which writes its file, opens it, and holds its own workarounds."""

from tfops.targets import tensorflow  # noqa: F401
