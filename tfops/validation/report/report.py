"""What a validation found, for a person and for a program."""

import dataclasses
import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from rich import filesize

from tfops.base.arrays import is_inexact
from tfops.base.atomic import publishing_file
from tfops.base.paths import local_path, with_home
from tfops.base.text import printable
from tfops.compare.comparison import Mismatch, format_value
from tfops.validation.report import table
from tfops.validation.report.plot import draw
from tfops.validation.report.quantization import QuantizationReport
from tfops.validation.report.reproduction import Reproduction
from tfops.validation.report.result import FAILURES, Result


@dataclass(frozen=True, repr=False)
class Report:
    """`str(report)` is a table of the `results`, one row for each runtime, and then the evidence."""

    results: Mapping[str, Result]
    reference: str
    """What the runtimes were compared with."""
    notes: Sequence[str] = ()
    missing_ops: Sequence[str] = ()
    required: frozenset[str] = frozenset()
    """The runtimes that were asked for by name, and so must match."""
    inputs: Sequence[Mapping[str, Any]] = ()
    """Each set that was tried: its `name`, and the `shape`, `min` and `max` of each of its `arrays`."""
    not_compared: Mapping[str, str] = field(default_factory=dict)
    """The reason for each output that was not compared."""
    not_run: Mapping[str, str] = field(default_factory=dict)
    """The reason for each runtime that was not run."""
    unchecked_signatures: Sequence[str] = ()
    repairs: Sequence[str] = ()
    """What tfops changed so that the file would run."""
    devices: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """For each runtime that ran on a device: its `target`, and the GPU's `adapter` or the Micro `arena_size`."""
    versions: Mapping[str, str] = field(default_factory=dict)
    first_wrong_submodule: str | None = None
    """The first submodule of a PyTorch reference whose output is found nowhere in the graph."""
    last_right_submodule: str | None = None
    file: str | None = None
    """What `convert` wrote."""
    file_size: int | None = None
    """The size in bytes, including the files that belong with it."""
    quantization: QuantizationReport | None = None
    """What `convert` has made of each layer."""
    signatures: Sequence[str] = ()
    """The keys of those that were checked, if there are several. Their rows are named like `litert[key]`."""
    _best_file: bytes | None = field(default=None, compare=False)
    _doubts: Sequence[str] = ()
    """Why a match would prove nothing."""
    _reproduction: Reproduction | None = field(default=None, compare=False)
    _to_save: "Report | None" = field(default=None, compare=False)
    """Of several signatures, that of the first which failed."""

    @property
    def ok(self) -> bool:
        """Whether something was compared, no runtime failed, and every runtime that was asked for by name matched."""
        return not self._problems()

    def __bool__(self) -> bool:
        return self.ok  # `assert validate(...)` must be able to fail.

    def _matches(self) -> list[str]:
        return [name for name, result in self.results.items() if result.status == "match" and not result.is_reference]

    def _doubted(self) -> list[str]:
        if self._doubts or self._matches():
            return list(self._doubts)
        return ["nothing was compared; give a reference, expected outputs or another runtime"]

    def _problems(self) -> list[str]:
        failed: dict[str, list[str]] = {}
        for name, result in self.results.items():
            if result.status in FAILURES or (name in self.required and result.status != "match"):
                failed.setdefault(result.status, []).append(name)
        problems = [f"{status} in {', '.join(names)}" for status, names in failed.items()]
        problems = problems or self._doubted()
        if self.missing_ops:
            problems.append(f"the graph has no {', '.join(self.missing_ops)} node")
        return problems

    def _last_line(self) -> str:
        if self.file and not self.results:
            return f"UNPROVED: {self.file} was not loaded, run or compared"
        count, what = (len(self.signatures), "signature") if self.signatures else (len(self._matches()), "runtime")
        success = f"OK: {count} {what}{' matches' if count == 1 else 's match'} {self.reference}"
        parts = [success if self.ok else f"FAILED: {'; '.join(self._problems())}"]
        if self.not_run:
            parts.append(f"not run: {', '.join(self.not_run)}")
        if self.unchecked_signatures:
            parts.append(f"signatures not checked: {', '.join(self.unchecked_signatures)}")
        return "; ".join(parts)

    def __str__(self) -> str:
        lines = []
        if self.results:
            lines += [*table.result_lines(self.results), ""]
        lines += [
            *(self.quantization.lines() if self.quantization else ()),
            *table.submodule_lines(self.first_wrong_submodule, self.last_right_submodule),
            *table.input_lines(self.inputs),
            *table.not_compared_lines(self.not_compared),
            *(f"repaired: {repair}" for repair in self.repairs),
            *(f"note: {note}" for note in self.notes),
        ]
        if self.versions:
            lines.append(f"versions: {', '.join(f'{name} {version}' for name, version in self.versions.items())}")
        if self.file and self.file_size is not None:
            lines.append(f"wrote: {self.file}, {filesize.decimal(self.file_size)}")
        return "\n".join(map(printable, [*lines, self._last_line()]))

    __repr__ = __str__

    def to_json(self) -> str:
        """The whole report as JSON: `ok`, `problems`, and each public field under its own name."""
        public = [field.name for field in dataclasses.fields(self) if not field.name.startswith("_")]
        document = {"ok": self.ok, "problems": self._problems(), **{name: getattr(self, name) for name in public}}
        document["results"] = {name: _result_as_json(result) for name, result in self.results.items()}
        document["required"] = sorted(self.required)
        document["quantization"] = self.quantization and dataclasses.asdict(self.quantization)
        return json.dumps(document, indent=2)

    def plot(self, path: str | os.PathLike[str]) -> bool:
        """Draw expected, actual and their difference for each runtime's first mismatch. False if there is none.

        For a file that `convert` has quantised, it also draws the signal-to-noise ratio layer by layer.
        """
        by_title = {}
        for name, result in self.results.items():
            with_values = [mismatch for mismatch in result.mismatches if mismatch.actual is not None]
            if with_values:
                by_title[printable(f"{name}: {with_values[0].path}")] = with_values[0]
        return draw(by_title, self.quantization.layers if self.quantization else (), with_home(path))

    def save_best(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """After `convert` has refused a quantised file for its accuracy: keep that file, the best one that it found."""
        if self._best_file is None:
            raise ValueError("there is no file to keep: none was refused for its accuracy alone")
        with publishing_file(local_path(path), overwrite) as draft:
            draft.write_bytes(self._best_file)

    def save_failure(self, folder: str | os.PathLike[str]) -> str:
        """Save the graph and the inputs to a new or empty folder, and return the command that checks them again.

        For each runtime that is at fault, the folder also gets the smallest graph that still shows the fault, and a
        pytest file for it. That takes further conversions. Its README.txt says what was shrunk, and what could not be.
        """
        if self._to_save is not None:
            return self._to_save.save_failure(folder)
        if self._reproduction is None:
            raise ValueError("there is no graph to save, because the function could not be traced")
        failed = [name for name, r in self.results.items() if r.status in FAILURES or name in self.required]
        return self._reproduction.save(with_home(folder), failed)


def _result_as_json(result: Result) -> dict[str, Any]:
    largest = None
    if deviation := result.largest_error:
        largest = {"path": deviation.path, "error": _number(deviation.error), "allowed": _number(deviation.allowed)}
    ratios = [
        {name: _number(value) if isinstance(value, float) else value for name, value in vars(ratio).items()}
        for ratio in result.snr
    ]
    mismatches = list(map(_mismatch_as_json, result.mismatches))
    refusals = list(map(vars, result.refusals))
    return {**vars(result), "refusals": refusals, "mismatches": mismatches, "largest_error": largest, "snr": ratios}


def _mismatch_as_json(mismatch: Mismatch) -> dict[str, Any]:
    def worst(array: Any) -> Any:
        if mismatch.index is None:
            return None
        value = array[mismatch.index]
        if array.dtype.kind in "biu":
            return value.item()
        return _number(value) if is_inexact(array) and not np.iscomplexobj(array) else format_value(value)

    return {**vars(mismatch), "expected": worst(mismatch.expected), "actual": worst(mismatch.actual)}


def _number(value: Any) -> float | str:
    return float(value) if math.isfinite(value) else format_value(value)  # JSON has no NaN or infinity.
