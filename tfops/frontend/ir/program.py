"""What a capture yields and a `.keras` file stores: blocks of PyTorch's ops, as plain data.

Every field that takes part in comparisons is stored, so a change to one is a change of the format.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)
"""PyTorch and TensorFlow give each of these the same name."""

VIEWS = ("aten.view.default", "aten._unsafe_view.default")


@dataclass(frozen=True)
class Symbol:
    """A size of an input, named like `x.shape[0]`; or a number that depends on data."""

    symbol: str


@dataclass(frozen=True)
class Formula:
    function: str
    operands: tuple["Expression", ...]


Expression: TypeAlias = bool | int | float | Symbol | Formula


def size_symbol(key: str, axis: int) -> Symbol:
    return Symbol(f"{key}.shape[{axis}]")


@dataclass(frozen=True)
class Value:
    """An input, a weight, a constant tensor or the result of a node, by name."""

    value: str


@dataclass(frozen=True)
class SymbolicSize:
    """A size or an index that is known only at run time. A lowering gets it as int32."""

    size: Expression


@dataclass(frozen=True)
class SymbolicNumber:
    """An operand that is known only at run time. It promotes as a Python number does."""

    number: Expression


@dataclass(frozen=True)
class Complex:
    real: float
    imaginary: float


@dataclass(frozen=True)
class DType:
    dtype: str


@dataclass(frozen=True)
class Spec:
    name: str
    dtype: str
    shape: tuple[int | None, ...]


@dataclass(frozen=True)
class Measurement:
    """A number that a node's data decides: the size of an axis of a result, or without an axis its one element."""

    result: int
    axis: int | None
    equals: Expression
    """A new symbol, which this defines; or else what the capture assumed the number to be."""


@dataclass(frozen=True)
class Node:
    """A call of an op, with all the arguments of PyTorch's schema but those that only place a tensor in memory."""

    op: str
    args: tuple["Argument", ...]
    results: tuple[Spec | None, ...]
    """None for a result that nothing uses. A node with no results is an assertion."""
    kwargs: dict[str, "Argument"] = field(default_factory=dict)
    module: str = ""
    measurements: tuple[Measurement, ...] = ()
    stops_gradient: bool = False
    keeps_precision: bool = False
    """Whether it stays in its own dtype under mixed precision."""
    defaults: tuple[int | str, ...] = ()
    """The positions and the keywords of the arguments that have PyTorch's defaults, which a lowering need not take."""
    keeps_unknown_sizes: bool = False
    """Whether it is a view whose result has the unknown sizes of its input, in the same order."""
    source: str = field(default="", compare=False)


@dataclass(frozen=True)
class Block:
    """Nodes in the order in which they run: a module's, or those of a branch, a loop or a backward pass."""

    inputs: tuple[Spec, ...]
    nodes: tuple[Node, ...]
    outputs: tuple["Argument", ...]


Constant: TypeAlias = bool | int | float | str | Complex | DType
Argument: TypeAlias = Constant | Value | SymbolicSize | SymbolicNumber | Block | tuple["Argument", ...] | None


@dataclass(frozen=True)
class Condition:
    holds: Expression
    branch: str = ""
    """Where the module's own code decided on it. Empty if it is what one of PyTorch's ops needs."""


@dataclass(frozen=True)
class Variant:
    """What the module does on one side of its branches on sizes."""

    block: Block
    cases: tuple[tuple[Condition, ...], ...]
    """The block is right where all the conditions of any one case hold."""
    example: tuple[tuple[int, ...], ...]
    """The shapes of inputs for which it is right."""
    updates: tuple[str, ...] = ()
    """The weights whose new values are the block's last outputs."""


@dataclass(frozen=True)
class Mode:
    """The module in eval mode, or in training mode."""

    output_layout: Any
    """In the notation of the nest file. Its keys, in order, stand for the first outputs of each block."""
    variants: tuple[Variant, ...]
    gradient_problem: str = ""
    """Why its gradient would not be PyTorch's, so that asking for it raises."""


@dataclass(frozen=True)
class Weight:
    name: str
    dtype: str
    shape: tuple[int, ...]
    """In PyTorch."""
    order: tuple[int, ...]
    """PyTorch's axes, in the order in which the variable holds them."""
    trainable: bool
    state_keys: tuple[str, ...]
    """Its keys in a `state_dict`: several if it is tied, and none if it is not persistent."""


@dataclass(frozen=True)
class Literal:
    """A small constant tensor."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    data: str
    """Its little-endian bytes in base64."""


@dataclass(frozen=True)
class Program:
    inputs: tuple[Spec, ...]
    input_layout: Any
    """In the notation of the nest file: a tuple of the arguments, with any keyword arguments last."""
    parameters: tuple[str, ...]
    """The names of the arguments that the module takes by position."""
    weights: tuple[Weight, ...]
    literals: tuple[Literal, ...]
    inference: Mode
    training: Mode | None = None
    lacks_training_mode: bool = False
    """Whether the module trains otherwise than in eval mode, and the user has not chosen between the two."""
    user_ops: tuple[str, ...] = ()
    """The ops whose lowerings the user supplied."""

    @property
    def modes(self) -> list[Mode]:
        return [self.inference] if self.training is None else [self.inference, self.training]


def flat_arguments(argument: Argument) -> Iterator[Argument]:
    if isinstance(argument, tuple):
        for item in argument:
            yield from flat_arguments(item)
    else:
        yield argument


def arguments_of(node: Node) -> Iterator[Argument]:
    return flat_arguments((*node.args, *node.kwargs.values()))


def all_nodes(block: Block) -> Iterator[Node]:
    """Those in branches and loops too."""
    for node in block.nodes:
        yield node
        for argument in arguments_of(node):
            if isinstance(argument, Block):
                yield from all_nodes(argument)
