"""A converted file as its own runtime reads it. Each converter's folder supplies one, which lives in the worker."""

import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, TypeAlias

import numpy as np

from tfops.base.arrays import Array
from tfops.base.errors import UnavailableError
from tfops.targets.samples import InnerTensor

Quantization: TypeAlias = Literal["float16", "dynamic", "int8", "int16", "int4"]
CALIBRATED_KINDS = ("int8", "int16")
"""Those whose activations have ranges that were learnt from examples."""


Feeds: TypeAlias = Mapping[int, Array]
"""Arrays by the position of their port among the file's inputs."""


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
    is_on_device: bool = False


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
    signature: str | None = None
    """The key of the one that it describes, in a format that has them."""


@dataclass(frozen=True)
class Place:
    """Where a file has run, if that was not this machine's CPU."""

    note: str
    """It follows the file's name."""
    facts: Mapping[str, Any]


class OpenFile(Protocol):
    title: ClassVar[str]
    extra: ClassVar[str]
    """The pip extra that installs its runtime."""
    modules: ClassVar[tuple[str, ...]]
    """What its runtime imports."""
    packages: ClassVar[tuple[str, ...]]
    """The distributions whose versions a report should give."""
    keeps_state: ClassVar[bool]
    device: ClassVar[str | None] = None
    """The `target` that it is run for, unless that is the CPU. A device has int32 in the place of wider integers."""
    precision: ClassVar[Quantization | None] = None
    """What its runtime computes in, if that is coarser than the file says."""

    def __init__(self, path: Path, signature: str) -> None:
        """Read the file, and fail if it is damaged. Only `start` and `run` need the runtime to support its ops."""

    def contents(self) -> Contents: ...

    def ops(self) -> list[str]:
        """The kind of each, those in branches and loops too."""

    def start(self) -> None:
        """Have the runtime look for its kernels now, if it can do so without inputs. `run` does so by itself."""

    def run(self, feeds: Feeds) -> list[Array]:
        """An array for each output port."""

    def inner_tensors(self, feeds: Feeds) -> list[InnerTensor]:
        """Samples of all that a run computes, in order."""

    def where_it_ran(self) -> Place | None:
        return None


def integer_limits(dtype: np.dtype, scale: float, zero_point: int) -> tuple[float, float]:
    """The least and the greatest number that quantised integers can stand for."""
    integers = np.iinfo(dtype)
    return scale * (integers.min - zero_point), scale * (integers.max - zero_point)


def are_installed(modules: Sequence[str]) -> bool:
    # Asking for a submodule would import its package into this process.
    return all(importlib.util.find_spec(module.partition(".")[0]) for module in modules)


def require_installed(modules: Sequence[str], extra: str) -> None:
    if not are_installed(modules):
        raise UnavailableError(f"install it with: pip install 'tfops-graph[{extra}]'")
