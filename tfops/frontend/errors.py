"""The error of a conversion, and how it says where."""

from collections.abc import Iterator, Sequence
from typing import Any

from tfops.base.errors import Refusal

_SHOWN_FOR_A_LINE = 4


class ConversionError(Exception):
    """A model could not be converted. The message says where, why, and what to do next.

    >>> tfops.from_torch(lambda x: None, torch.ones(3))
    Traceback (most recent call last):
    tfops.ConversionError: the module returns no tensor: return at least one
    """

    __module__ = "tfops"

    def __init__(self, *args: object, report: Any = None, refusals: Sequence[Refusal] = ()) -> None:
        super().__init__(*args)
        self.report = report
        """The `Report` on the file, if `convert` came as far as writing one. Otherwise None."""
        self.refusals = refusals
        """Each op or node that cannot be converted, if those are the cause."""


def place(module: str, source: str = "") -> str:
    """A submodule's path and a line of the user's source, as a phrase."""
    where = f"in submodule {module!r}" if module else "in the module itself"
    return f"{where}, at {source}" if source else where


def refusal_lines(refusals: Sequence[Refusal]) -> Iterator[str]:
    """Each reason once, and under it every line of source that it concerns."""
    groups: dict[str, dict[str | None, dict[str, None]]] = {}
    for refusal in refusals:
        groups.setdefault(str(refusal), {}).setdefault(refusal.source, {})[_where(refusal)] = None
    for reason, by_source in groups.items():
        yield reason
        for places in by_source.values():
            yield from (f"  {where}" for where in list(places)[:_SHOWN_FOR_A_LINE] if where)
            if len(places) > _SHOWN_FOR_A_LINE:
                yield f"  and in {len(places) - _SHOWN_FOR_A_LINE} more such places"


def _where(refusal: Refusal) -> str:
    in_module = place(refusal.submodule or "", refusal.source or "") if refusal.torch_op else ""
    if refusal.node is None:
        return in_module
    node = f"at node: {refusal.node!r}" + (f" ({refusal.op})" if refusal.op else "")
    return f"{node}, from {refusal.torch_op} {in_module}" if in_module else node
