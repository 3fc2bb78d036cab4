"""Padding layers. `padding` is an int, or `(before, after)` for each axis from the last spatial one back."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from tfops.core.arguments import DataFormat
from tfops.layers.base import NamedLayer, registered
from tfops.ops.composite.layer import slot


class _Pad(NamedLayer):
    axes: ClassVar[int]
    mode: ClassVar[str]

    def __init__(self, padding: int | Sequence[int], data_format: DataFormat = "channels_first", **kwargs: Any) -> None:
        self._init_pad(padding, data_format, {}, kwargs)

    def _init_pad(
        self, padding: int | Sequence[int], data_format: DataFormat, fill: dict[str, Any], kwargs: dict[str, Any]
    ) -> None:
        if np.shape(padding) not in ((), (2 * self.axes,)):
            raise ValueError(
                f"tfops.layers.{type(self).__name__}: `padding` must be one integer or {2 * self.axes} of them. "
                f"Got padding={padding!r}."
            )
        settings = {"padding": padding, **fill, "data_format": data_format}
        paddings = np.broadcast_to(padding, 2 * self.axes).tolist()
        arguments = {"input": slot(), "pad": paddings, "mode": self.mode, **fill, "data_format": data_format}
        super().__init__("pad", arguments, settings, **kwargs)


class _ConstantPad(_Pad):
    mode = "constant"

    def __init__(
        self,
        padding: int | Sequence[int],
        value: complex | str | bytes,
        data_format: DataFormat = "channels_first",
        **kwargs: Any,
    ) -> None:
        self._init_pad(padding, data_format, {"value": value}, kwargs)


@registered
class ReplicationPad1d(_Pad):
    """Repeats the edges of one spatial axis, as `torch.nn.ReplicationPad1d`.

    >>> tfops.layers.ReplicationPad1d((2, 1))(tf.constant([[[1, 2, 3]]])).numpy().tolist()
    [[[1, 1, 1, 2, 3, 3]]]
    """

    axes, mode = 1, "replicate"


@registered
class ReplicationPad2d(_Pad):
    """Repeats the edges of two spatial axes, as `torch.nn.ReplicationPad2d`.

    >>> tfops.layers.ReplicationPad2d((1, 0, 0, 1))(tf.constant([[[[1, 2]]]])).numpy().tolist()
    [[[[1, 1, 2], [1, 1, 2]]]]
    """

    axes, mode = 2, "replicate"


@registered
class ReplicationPad3d(_Pad):
    """Repeats the edges of three spatial axes, as `torch.nn.ReplicationPad3d`.

    >>> tfops.layers.ReplicationPad3d(1)(tf.ones((1, 3, 4, 4, 4))).shape
    TensorShape([1, 3, 6, 6, 6])
    """

    axes, mode = 3, "replicate"


@registered
class ReflectionPad1d(_Pad):
    """Mirrors one spatial axis without repeating the edge, as `torch.nn.ReflectionPad1d`.

    >>> tfops.layers.ReflectionPad1d((2, 1))(tf.constant([[[1, 2, 3]]])).numpy().tolist()
    [[[3, 2, 1, 2, 3, 2]]]
    """

    axes, mode = 1, "reflect"


@registered
class ReflectionPad2d(_Pad):
    """Mirrors two spatial axes without repeating the edge, as `torch.nn.ReflectionPad2d`.

    >>> tfops.layers.ReflectionPad2d((1, 0, 0, 1))(tf.constant([[[[1, 2], [3, 4]]]])).numpy().tolist()
    [[[[2, 1, 2], [4, 3, 4], [2, 1, 2]]]]
    """

    axes, mode = 2, "reflect"


@registered
class ReflectionPad3d(_Pad):
    """Mirrors three spatial axes without repeating the edge, as `torch.nn.ReflectionPad3d`.

    >>> tfops.layers.ReflectionPad3d(1)(tf.ones((1, 3, 4, 4, 4))).shape
    TensorShape([1, 3, 6, 6, 6])
    """

    axes, mode = 3, "reflect"


@registered
class CircularPad1d(_Pad):
    """Wraps around one spatial axis, as `torch.nn.CircularPad1d`.

    >>> tfops.layers.CircularPad1d((2, 1))(tf.constant([[[1, 2, 3]]])).numpy().tolist()
    [[[2, 3, 1, 2, 3, 1]]]
    """

    axes, mode = 1, "circular"


@registered
class CircularPad2d(_Pad):
    """Wraps around two spatial axes, as `torch.nn.CircularPad2d`.

    >>> tfops.layers.CircularPad2d((1, 0, 0, 1))(tf.constant([[[[1, 2], [3, 4]]]])).numpy().tolist()
    [[[[2, 1, 2], [4, 3, 4], [2, 1, 2]]]]
    """

    axes, mode = 2, "circular"


@registered
class CircularPad3d(_Pad):
    """Wraps around three spatial axes, as `torch.nn.CircularPad3d`.

    >>> tfops.layers.CircularPad3d(1)(tf.ones((1, 3, 4, 4, 4))).shape
    TensorShape([1, 3, 6, 6, 6])
    """

    axes, mode = 3, "circular"


@registered
class ConstantPad1d(_ConstantPad):
    """Adds a border of `value` to one spatial axis, as `torch.nn.ConstantPad1d`.

    >>> tfops.layers.ConstantPad1d((2, 1), 9)(tf.constant([[[1, 2, 3]]])).numpy().tolist()
    [[[9, 9, 1, 2, 3, 9]]]
    """

    axes = 1


@registered
class ConstantPad2d(_ConstantPad):
    """Adds a border of `value` to two spatial axes, as `torch.nn.ConstantPad2d`.

    >>> tfops.layers.ConstantPad2d((1, 0, 0, 1), 9)(tf.constant([[[[1, 2]]]])).numpy().tolist()
    [[[[9, 1, 2], [9, 9, 9]]]]
    """

    axes = 2


@registered
class ConstantPad3d(_ConstantPad):
    """Adds a border of `value` to three spatial axes, as `torch.nn.ConstantPad3d`.

    >>> tfops.layers.ConstantPad3d(1, 0.5)(tf.ones((1, 3, 4, 4, 4))).shape
    TensorShape([1, 3, 6, 6, 6])
    """

    axes = 3
