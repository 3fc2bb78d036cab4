"""Save a failure so that `tfops check` can run it again."""

import shlex
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array, Arrays
from tfops.graph import Graph
from tfops.graph.nodes import short_name
from tfops.validation.catalogue import for_stored_graphs, is_converted_file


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

    def save(self, folder: Path, runtimes: Sequence[str]) -> str:
        require_empty(folder)
        if self.not_reproducible:
            warnings.warn(f"the command may pass: it cannot replay {self.not_reproducible}", stacklevel=3)
        if any(map(_has_final_zero_byte, [*self.inputs.values(), *(self.expected or {}).values()])):
            warnings.warn("the command may differ: an .npz file drops the zero bytes that end a string", stacklevel=3)
        self.graph.save(folder / "graph.pb")
        inputs = {short_name(spec.name): self.inputs[key] for key, spec in self.graph.inputs.items()}
        _write_arrays(folder / "inputs.npz", inputs)
        folder = folder.absolute()
        command = ["tfops", "check", str(folder / "graph.pb"), "--inputs", str(folder / "inputs.npz")]
        outputs = {key: short_name(spec.name) for key, spec in self.graph.outputs.items()}
        if self.expected is None:
            command += [f"--output={name}" for name in outputs.values()]
        else:
            _write_arrays(folder / "expected.npz", {name: self.expected[key] for key, name in outputs.items()})
            command += ["--expected", str(folder / "expected.npz")]
        names = [self.runtimes.get(name, name) for name in runtimes]
        command += [f"--runtime={name}" for name in names if name in for_stored_graphs() or is_converted_file(name)]
        return shlex.join([*command, *self.options])


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} is in use; give a new or empty folder to save the failure in")


def _has_final_zero_byte(array: Array) -> bool:
    return array.dtype == object and any(tf.compat.as_bytes(text).endswith(b"\0") for text in array.flat)


def _write_arrays(path: Path, arrays: Arrays) -> None:
    # `np.savez` takes names as keyword arguments, so it cannot store one called `file`.
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array.astype(bytes) if array.dtype == object else array, allow_pickle=False)
