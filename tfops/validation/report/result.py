"""How one runtime did."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from tfops.base.errors import Refusal
from tfops.compare.comparison import Deviation, Mismatch
from tfops.compare.snr import SignalToNoise

Status: TypeAlias = Literal["match", "mismatch", "unsupported", "unavailable", "error", "crash", "timeout"]
FAILURES = ("mismatch", "error", "crash", "timeout")


@dataclass(frozen=True)
class Result:
    """How one runtime did."""

    status: Status
    reason: str | None = None
    """Why it did not run to the end, what lies behind its mismatch, or what a row on several signatures found."""
    mismatches: Sequence[Mismatch] = ()
    node: str | None = None
    """The first node that goes wrong, or that the runtime does not support."""
    op: str | None = None
    is_reference: bool = False
    """Whether its outputs were only what the others were compared with, and so prove nothing by themselves."""
    largest_error: Deviation | None = None
    """The error of the tensor that came nearest to what it was allowed, or furthest past it."""
    quantization: str | None = None
    """For a file that was judged as quantised: float16, dynamic, int4, int8 or int16."""
    snr: Sequence[SignalToNoise] = ()
    """The signal-to-noise ratio of each output of a quantised file."""
    submodule: str | None = None
    """The path of the PyTorch submodule that `node` was made for, in a converted model."""
    refusals: Sequence[Refusal] = ()
    """Every node that the runtime is known not to support. The first is `node`."""
