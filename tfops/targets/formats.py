"""What tfops needs of a converter and its runtime. Each format's module supplies it, and runs in the worker."""

import importlib.util
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol, TypeAlias

import numpy as np

from tfops.base.arrays import Array, Arrays
from tfops.base.errors import UnavailableError
from tfops.core.target import Target
from tfops.targets.samples import InnerTensor

Quantization: TypeAlias = Literal["float16", "dynamic", "int8"]
Feeds: TypeAlias = Mapping[int, Array]
"""Arrays by the position of their port among the file's inputs."""


@dataclass(frozen=True)
class Job:
    """One conversion of a SavedModel."""

    folder: Path
    tags: Sequence[str]
    signature: str
    with_other_signatures: bool = False
    """Whether a converter that takes all signatures by default is left to do so."""
    quantize: Quantization | None = None
    calibration: Sequence[Arrays] = ()
    opset: int | None = None


@dataclass(frozen=True)
class Port:
    """An input or an output of a converted file."""

    names: tuple[str, ...]
    dtype: np.dtype | None
    shape: tuple[int | None, ...] | None
    scale: float = 0.0
    """If it is not 0, the port's integers stand for `scale * (integer - zero_point)`."""
    zero_point: int = 0
    limits: tuple[float, float] | None = None
    """The range of an input that the file was calibrated for. Values outside it are clipped."""
    is_used: bool = True


@dataclass(frozen=True)
class Contents:
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    quantization: Quantization | None
    other_signatures: Sequence[str] = ()
    integer_weights: Sequence[int] = ()
    """The sizes of the narrow integers that it scales to floats. They are quantised unless the source has them too."""
    repairs: Sequence[str] = ()
    """What running it takes that the runtime would not do by itself."""


class OpenFile(Protocol):
    """Making one reads the file, and fails if it is damaged. Only `run` needs the runtime to support its ops."""

    def contents(self) -> Contents: ...

    def run(self, feeds: Feeds) -> list[Array]:
        """An array for each output port."""

    def inner_tensors(self, feeds: Feeds) -> list[InnerTensor]:
        """Samples of all that a run computes, in order."""

    def save_renamed(self, target: Path, inputs: Mapping[str, int], outputs: Mapping[str, int]) -> None:
        """Write a copy in which the ports at these positions have these names."""


@dataclass(frozen=True)
class Format:
    name: str
    """The name of its runtime, and of the pip extra that installs it."""
    title: str
    suffix: str
    target: Target
    convert: Callable[[Job, Path], None]
    open: Callable[[Path, str], OpenFile]
    """Takes the signature to use, if the file has several."""
    converter_modules: tuple[str, ...]
    runtime_modules: tuple[str, ...]
    packages: tuple[str, ...]
    """The distributions whose versions a report should give."""
    companions: tuple[str, ...] = ()
    """The suffixes of the files that lie beside it."""
    keeps_state: bool = False
    holds_signatures: bool = False
    """Whether one file can hold all signatures of a SavedModel."""
    reads_any_signature: bool = True
    """False if the converter cannot be told which signature or which tags to take."""
    rewritten_ops: tuple[str, ...] = ()
    """Those that the converter lacks or gets wrong, for which it is given their `formulas`."""

    def require(self, modules: Sequence[str]) -> None:
        if not are_installed(modules):
            raise UnavailableError(f"install it with: pip install 'tfops-graph[{self.name}]'")


def are_installed(modules: Sequence[str]) -> bool:
    # Asking for a submodule would import its package into this process.
    return all(importlib.util.find_spec(module.partition(".")[0]) for module in modules)


def integer_limits(dtype: np.dtype, scale: float, zero_point: int) -> tuple[float, float]:
    """The least and the greatest number that quantised integers can stand for."""
    integers = np.iinfo(dtype)
    return scale * (integers.min - zero_point), scale * (integers.max - zero_point)
