"""Save a failure so that `tfops check` can run it again, and with it a small test for each runtime at fault."""

import shlex
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import tensorflow as tf

from tfops.base.arrays import Array, Arrays
from tfops.base.text import printable
from tfops.graph import Graph
from tfops.graph.nodes import short_name
from tfops.validation.catalogue import for_stored_graphs, is_converted_file
from tfops.validation.report.arrays_file import write_arrays
from tfops.validation.shrinking.fault import Fault
from tfops.validation.shrinking.writing import write_test

NOTES = "README.txt"


@dataclass(frozen=True)
class Reproduction:
    graph: Graph
    inputs: Arrays
    expected: Arrays | None
    """None where the session is the reference."""
    options: Sequence[str]
    runtimes: Mapping[str, str]
    """What `--runtime` calls each runtime of the report."""
    not_reproducible: str | None = None
    """What the failure depends on, if `tfops check` cannot be told of it."""
    faults: Mapping[str, Fault | str] = field(default_factory=dict)
    """For each runtime that did not match: its fault, or why that cannot be shrunk."""

    def save(self, folder: Path, runtimes: Sequence[str]) -> str:
        require_empty(folder)
        if self.not_reproducible:
            warnings.warn(f"the command may pass: it cannot replay {self.not_reproducible}", stacklevel=3)
        if any(map(_has_final_zero_byte, [*self.inputs.values(), *(self.expected or {}).values()])):
            warnings.warn("the command may differ: an .npz file drops the zero bytes that end a string", stacklevel=3)
        self.graph.save(folder / "graph.pb")
        inputs = {short_name(spec.name): self.inputs[key] for key, spec in self.graph.inputs.items()}
        write_arrays(folder / "inputs.npz", inputs)
        folder = folder.absolute()
        command = ["tfops", "check", str(folder / "graph.pb"), "--inputs", str(folder / "inputs.npz")]
        outputs = {key: short_name(spec.name) for key, spec in self.graph.outputs.items()}
        if self.expected is None:
            command += [f"--output={name}" for name in outputs.values()]
        else:
            write_arrays(folder / "expected.npz", {name: self.expected[key] for key, name in outputs.items()})
            command += ["--expected", str(folder / "expected.npz")]
        names = [self.runtimes.get(name, name) for name in runtimes]
        command += [f"--runtime={name}" for name in names if name in for_stored_graphs() or is_converted_file(name)]
        self._write_tests(folder, [name for name in runtimes if name in self.faults])
        return shlex.join([*command, *self.options])

    def _write_tests(self, folder: Path, runtimes: Sequence[str]) -> None:
        lines = ["graph.pb is the whole graph, and inputs.npz has the inputs of the first call that failed."]
        for name in runtimes:
            fault = self.faults[name]
            outcome = f"not shrunk: {fault}" if isinstance(fault, str) else write_test(self.graph, fault, folder)
            lines.append(f"{Path(name).name if is_converted_file(name) else name}: {outcome.strip().rstrip('.')}.")
        (folder / NOTES).write_text("".join(f"{printable(line)}\n" for line in lines), encoding="utf-8")


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} is in use; give a new or empty folder to save the failure in")


def _has_final_zero_byte(array: Array) -> bool:
    return array.dtype == object and any(tf.compat.as_bytes(text).endswith(b"\0") for text in array.flat)
