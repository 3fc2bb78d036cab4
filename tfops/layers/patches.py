"""Layers that cut images into patches, and join those again."""

from typing import Any

from tfops.core.arguments import DataFormat, Ints
from tfops.layers.base import NamedLayer, registered
from tfops.ops.composite.layer import slot


@registered
class Unfold(NamedLayer):
    """`tfops.im2col`, as `torch.nn.Unfold`.

    >>> tfops.layers.Unfold(2)(tf.ones((1, 3, 4, 4))).shape
    TensorShape([1, 12, 9])
    """

    def __init__(
        self,
        kernel_size: Ints,
        dilation: Ints = 1,
        padding: Ints = 0,
        stride: Ints = 1,
        *,
        data_format: DataFormat = "channels_first",
        **kwargs: Any,
    ) -> None:
        patch = dict(kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride)
        settings = dict(patch, data_format=data_format)
        super().__init__("im2col", {"input": slot(), **settings}, settings, **kwargs)


@registered
class Fold(NamedLayer):
    """`tfops.col2im`, as `torch.nn.Fold`.

    >>> tfops.layers.Fold((4, 4), 2)(tf.ones((1, 12, 9))).shape
    TensorShape([1, 3, 4, 4])
    """

    def __init__(
        self,
        output_size: Ints,
        kernel_size: Ints,
        dilation: Ints = 1,
        padding: Ints = 0,
        stride: Ints = 1,
        *,
        data_format: DataFormat = "channels_first",
        **kwargs: Any,
    ) -> None:
        patch = dict(kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride)
        settings = dict(patch, output_size=output_size, data_format=data_format)
        super().__init__("col2im", {"input": slot(), **settings}, settings, **kwargs)
