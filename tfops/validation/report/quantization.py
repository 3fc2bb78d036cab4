"""What `convert` has made of each layer of a quantised file."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich import filesize

from tfops.base.text import some

_NAMES_SHOWN = 4


@dataclass(frozen=True)
class QuantizedLayer:
    name: str
    """The submodule's path, or the scope of the node. It is "" for the module itself."""
    op: str
    """LiteRT's name for it; or "norm", "input" or "output"."""
    precision: str
    is_raised: bool
    """Whether the demand made it take more precision."""
    is_kept: bool
    """Whether `keep_float` names it."""
    decibels: float | None
    """The signal-to-noise ratio of its result, with the noise of all layers before it."""


@dataclass(frozen=True)
class FloatOp:
    name: str
    op: str


@dataclass(frozen=True)
class QuantizationReport:
    layers: Sequence[QuantizedLayer]
    float_ops: Sequence[FloatOp]
    """Every op that computes in floats."""
    integer_weights: float | None
    """The share of the weights that are stored as integers. None if there are no weights."""
    integer_products: float | None
    """The share of the multiplications in matrix products and convolutions that are on integers."""
    size: int
    float_size: int
    speed: float | None
    """As a multiple of the float file's, on one core of this machine."""
    score: float | None
    original_score: float | None
    """By the user's metric."""
    files_tried: int
    shortfall: str | None
    """What the file lacked before any layer was raised."""

    def lines(self) -> Iterator[str]:
        shares = {"weights": self.integer_weights, "products": self.integer_products}
        if parts := [f"{_percent(share)} of the {what}" for what, share in shares.items() if share is not None]:
            yield f"in integers: {' and '.join(parts)}"
        speed = "" if self.speed is None else f", and {self.speed:.2g} times its speed on one core of this machine"
        size = f"{self.size / self.float_size:.2f} times its size of {filesize.decimal(self.float_size)}"
        yield f"beside the float file: {size}{speed}"
        if self.score is not None:
            yield f"metric: {self.score:.6g}, and {self.original_score:.6g} for the original"
        if self.shortfall:
            yield f"with no layer raised: {self.shortfall}"
        raised = _grouped((layer.precision, _label(layer)) for layer in self.layers if layer.is_raised)
        yield from (f"raised to {precision}: {', '.join(labels)}" for precision, labels in raised.items())
        if kept := [_label(layer) for layer in self.layers if layer.is_kept]:
            yield f"kept in float: {some(kept, _NAMES_SHOWN)}"
        for number, (op, names) in enumerate(_grouped((one.op, _place(one.name)) for one in self.float_ops).items()):
            yield f"{'left in float:' if number == 0 else '':15}{op} in {some(names, _NAMES_SHOWN)}"


def _percent(share: float) -> str:
    """100% and 0% mean all and none."""
    return f"{share if share in (0, 1) else min(max(share, 0.001), 0.999):.1%}".replace(".0%", "%")


def _place(name: str) -> str:
    return repr(name) if name else "the module itself"


def _label(layer: QuantizedLayer) -> str:
    return f"{_place(layer.name)} ({layer.op})"


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Each text once, with its count if it came more often."""
    groups: dict[str, collections.Counter[str]] = {}
    for key, text in pairs:
        groups.setdefault(key, collections.Counter())[text] += 1
    return {key: [text + f" x{n}" * (n > 1) for text, n in counts.items()] for key, counts in groups.items()}
