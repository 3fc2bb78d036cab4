"""What the quantiser and its caller tell each other."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tfops.base.arrays import Arrays
from tfops.targets.open_file import Quantization


class Precision(enum.StrEnum):
    INT4 = "int4 weights"
    """In blocks. The products are as for `DYNAMIC`."""
    INT8 = "int8"
    """Weights and activations, with ranges from the calibration."""
    INT16 = "int16"
    """As `INT8`, with activations of 16 bits."""
    DYNAMIC = "dynamic"
    """The product is in int8, with a range that each call finds for its input. The result is float."""
    INT8_WEIGHTS = "int8 weights"
    FLOAT16 = "float16 weights"
    FLOAT32 = "float32"

    @property
    def rank(self) -> int:
        """Each ladder has them in this order."""
        return list(Precision).index(self)


CALIBRATED = (Precision.INT8, Precision.INT16)
WITH_INTEGER_PRODUCTS = (Precision.INT4, *CALIBRATED, Precision.DYNAMIC)
WITH_INTEGER_WEIGHTS = (*WITH_INTEGER_PRODUCTS, Precision.INT8_WEIGHTS)

PORTS = ("input", "output")
"""The kinds of the layers that have no ops, in a file that has no floats."""

Ladder: TypeAlias = tuple[Precision, ...]
"""The precisions to choose from, the coarsest first."""
Plan: TypeAlias = tuple[Precision, ...]
"""One for each layer."""

_IN_FLOAT = (Precision.INT8_WEIGHTS, Precision.FLOAT16, Precision.FLOAT32)
# On a CPU, LiteRT's 16-bit kernels are far slower than its float ones, so they are no step up from "int8".
LADDERS: Mapping[Quantization, Ladder] = {
    "int4": (Precision.INT4, Precision.DYNAMIC, *_IN_FLOAT),
    "int8": (Precision.INT8, Precision.DYNAMIC, *_IN_FLOAT),
    "int16": (Precision.INT16, *_IN_FLOAT),
    "dynamic": (Precision.DYNAMIC, *_IN_FLOAT),
    "float16": (Precision.FLOAT16, Precision.FLOAT32),
}
INTEGER_LADDERS: Mapping[Quantization, Ladder] = {"int8": CALIBRATED, "int16": (Precision.INT16,)}


@dataclass(frozen=True)
class Recipe:
    """What the user asks for, and what the file's runtime can take."""

    ladder: Ladder
    has_lookup: bool = True
    """Whether it has an `EMBEDDING_LOOKUP` that fails on a bad index."""
    has_gelu: bool = True
    has_int8_ports: bool = True
    """If not, integer inputs and outputs are uint8."""
    dequantizes_weights: bool = True

    @property
    def is_integer_only(self) -> bool:
        return Precision.FLOAT32 not in self.ladder

    @property
    def is_calibrated(self) -> bool:
        return self.ladder[0] in CALIBRATED


@dataclass(frozen=True)
class Layer:
    """Ops that get one precision together: mostly a single one, or else a norm, or those that share their weights."""

    op: str
    """The kind of its first op, or "norm", "input" or "output"."""
    tensors: Mapping[int, Sequence[str]]
    """For the number of each signature that has it: the names of its results and weights there.

    In those the converter has joined the names of the source's nodes.
    """
    ladder: Ladder
    follows: bool
    """Whether it only moves values, and so takes the precision of its neighbours unless it is to be float32."""
    weights: int
    products: int
    """The multiplications in its matrix products and convolutions, for the first example."""


@dataclass(frozen=True)
class Focus:
    """Where harm is measured."""

    signature: int
    examples: Sequence[Arrays]
    logits: str | None = None
    """The one output that counts, if there is such. An offset of a whole row does not count in it."""


@dataclass(frozen=True)
class Facts:
    """What became of a plan."""

    precisions: Plan
    """Those that the layers got. One without a kernel for its precision has the next."""
    decibels: Sequence[float | None]
    """For each layer, the signal-to-noise ratio of its result in this file."""
    float_size: int
    speed: float | None
    """As a multiple of the float file's, on one core of this machine."""
