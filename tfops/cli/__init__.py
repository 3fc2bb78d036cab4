"""The `tfops` command."""

from tfops.cli.entry import main

__all__ = ["main"]
