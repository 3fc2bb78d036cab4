"""What a validation found, for a person and for a program."""

import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from tfops.validation.compare import Mismatch, is_inexact, spell
from tfops.validation.plot import draw
from tfops.validation.replay import Replay

Status: TypeAlias = Literal["match", "mismatch", "unsupported", "unavailable", "error", "crash", "timeout"]
FAILURES = ("mismatch", "error", "crash", "timeout")

_MISMATCHES_SHOWN = 4
_REASON_LENGTH = 400


def printable(text: str) -> str:
    """Names come from other people's files, so control characters must not reach a terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


@dataclass(frozen=True)
class Result:
    """How one runtime did."""

    status: Status
    reason: str | None = None
    """Why it did not run to the end."""
    mismatches: Sequence[Mismatch] = ()
    node: str | None = None
    """The first node that goes wrong, or that the runtime does not support."""
    op: str | None = None
    is_reference: bool = False
    """Whether its outputs were only the standard for the others, and so prove nothing by themselves."""

    def _details(self) -> Iterator[str]:
        if self.is_reference:
            yield "the reference"
        if self.reason:
            yield self.reason if len(self.reason) <= _REASON_LENGTH else f"{self.reason[:_REASON_LENGTH]}..."
        for mismatch in self.mismatches[:_MISMATCHES_SHOWN]:
            yield str(mismatch)
            if mismatch.hint:
                yield f"  hint: {mismatch.hint}"
        if len(self.mismatches) > _MISMATCHES_SHOWN:
            yield f"and {len(self.mismatches) - _MISMATCHES_SHOWN} more"
        if self.node:
            yield f"{'first wrong node' if self.mismatches else 'at node'}: {self.node!r} ({self.op})"


@dataclass(frozen=True, repr=False)
class Report:
    """`str(report)` is a table of the `results`, one row for each runtime."""

    results: Mapping[str, Result]
    reference: str
    """What the runtimes were compared with."""
    notes: Sequence[str] = ()
    missing_ops: Sequence[str] = ()
    required: frozenset[str] = frozenset()
    """The runtimes that were asked for by name, and so must match."""
    _replay: Replay | None = field(default=None, compare=False)

    @property
    def ok(self) -> bool:
        return not self._problems()

    def __bool__(self) -> bool:
        return self.ok  # `assert validate(...)` must be able to fail.

    def _matches(self) -> list[str]:
        return [name for name, result in self.results.items() if result.status == "match" and not result.is_reference]

    def _problems(self) -> list[str]:
        failed: dict[str, list[str]] = {}
        for name, result in self.results.items():
            if result.status in FAILURES or (name in self.required and result.status != "match"):
                failed.setdefault(result.status, []).append(name)
        problems = [f"{status} in {', '.join(names)}" for status, names in failed.items()]
        if not problems and not self._matches():
            problems.append("nothing was compared; give a reference, expected outputs or another runtime")
        if self.missing_ops:
            problems.append(f"the graph has no {', '.join(self.missing_ops)} node")
        return problems

    def __str__(self) -> str:
        rows = [("runtime", "status", "")]
        first_to_say: dict[tuple[str, ...], str] = {}
        for name, result in self.results.items():
            details = tuple(result._details())
            earlier = first_to_say.setdefault(details, name)
            first, *rest = (f"as in {earlier}",) if details and earlier != name else details or ("",)
            rows += [(name, result.status, first), *(("", "", detail) for detail in rest)]
        name_width, status_width = (max(len(row[column]) for row in rows) for column in (0, 1))
        lines = [f"{name:{name_width}}  {status:{status_width}}  {detail}".rstrip() for name, status, detail in rows]
        count = len(self._matches())
        success = f"OK: {count} {'runtime matches' if count == 1 else 'runtimes match'} {self.reference}"
        verdict = success if self.ok else f"FAILED: {'; '.join(self._problems())}"
        return "\n".join(map(printable, [*lines, "", *(f"note: {note}" for note in self.notes), verdict]))

    __repr__ = __str__

    def to_json(self) -> str:
        results = {
            name: {**vars(result), "mismatches": list(map(_mismatch_as_json, result.mismatches))}
            for name, result in self.results.items()
        }
        document = {"ok": self.ok, "results": results, "reference": self.reference, "problems": self._problems()}
        return json.dumps({**document, "missing_ops": list(self.missing_ops), "notes": list(self.notes)}, indent=2)

    def plot(self, path: str | os.PathLike[str]) -> bool:
        """Draw expected, actual and their difference for each runtime's first mismatch. False if there is none."""
        firsts = {
            name: next((m for m in r.mismatches if m.actual is not None), None) for name, r in self.results.items()
        }
        return draw({printable(f"{name}: {m.path}"): m for name, m in firsts.items() if m}, Path(path))

    def save_failure(self, folder: str | os.PathLike[str]) -> str:
        """Save the graph and the inputs to a new or empty folder, and return the command that checks them again."""
        if self._replay is None:
            raise ValueError("there is no graph to save, because the function could not be traced")
        failed = [name for name, r in self.results.items() if r.status in FAILURES or name in self.required]
        return self._replay.save(Path(folder), failed)


def _mismatch_as_json(mismatch: Mismatch) -> dict[str, Any]:
    def worst(array: Any) -> Any:
        if mismatch.index is None:
            return None
        value = array[mismatch.index]
        if array.dtype.kind in "biu":
            return value.item()
        is_number = is_inexact(array) and not np.iscomplexobj(array) and math.isfinite(value)
        return float(value) if is_number else spell(value)  # JSON has no NaN, complex numbers or bytes.

    return {**vars(mismatch), "expected": worst(mismatch.expected), "actual": worst(mismatch.actual)}
