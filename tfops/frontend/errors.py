"""The error of a conversion, and how it says where."""

import contextlib
from collections.abc import Iterator
from typing import Any


class ConversionError(Exception):
    """A model could not be converted. The message says where, why, and what to do next.

    >>> tfops.from_torch(lambda x: None, torch.ones(3))
    Traceback (most recent call last):
    tfops.ConversionError: the module returns no tensor: return at least one
    """

    __module__ = "tfops"

    def __init__(self, *args: object, report: Any = None) -> None:
        super().__init__(*args)
        self.report = report
        """The `Report` on the file, if `convert` came as far as writing one. Otherwise None."""


def place(module: str, source: str = "") -> str:
    """A submodule's path and a line of the user's source, as a phrase."""
    where = f"in submodule {module!r}" if module else "in the module itself"
    return f"{where}, at {source}" if source else where


@contextlib.contextmanager
def needing_torch(feature: str) -> Iterator[None]:
    """Around the import of what needs PyTorch."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != "torch":
            raise
        raise ModuleNotFoundError(f'{feature} needs PyTorch: pip install "tfops-graph[torch]"', name="torch") from None
