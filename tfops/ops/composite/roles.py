"""The kinds of argument that ops take.

An op's annotations tell the `composite` decorator what each argument is. Any other argument, such as a dim or a mode,
is a plain Python value.
"""

import enum
from collections.abc import Sequence
from typing import Annotated, TypeAlias

import tensorflow as tf

from tfops.core.arguments import Integer, Integers, TensorLike


class Role(enum.Enum):
    DATA = enum.auto()
    PIECES = enum.auto()
    FILL = enum.auto()
    AMOUNT = enum.auto()
    INDEX = enum.auto()


Data: TypeAlias = Annotated[TensorLike, Role.DATA]
"""What the op moves. The op receives a tensor of known rank."""
DataList: TypeAlias = Annotated[Sequence[TensorLike], Role.PIECES]
"""Any number of `Data` tensors, but at least one."""
Pieces: TypeAlias = Annotated[tuple[tf.Tensor, ...], Role.PIECES]
"""A result whose length depends on the arguments."""
Fill: TypeAlias = Annotated[TensorLike | None, Role.FILL]
"""A value to write into the data. A Python scalar arrives as a tensor of the data's dtype."""
Amount: TypeAlias = Annotated[Integer, Role.AMOUNT]
OptionalAmount: TypeAlias = Annotated[Integer | None, Role.AMOUNT]
Amounts: TypeAlias = Annotated[Integers, Role.AMOUNT]
"""A list of amounts whose length is known while tracing."""
Index: TypeAlias = Annotated[TensorLike, Role.INDEX]
OptionalIndex: TypeAlias = Annotated[TensorLike | None, Role.INDEX]
"""An integer tensor of any size: indices or counts."""
