"""Pooling layers, with the arguments of `torch.nn`. Keras's own have other padding, and no `ceil_mode` or indices."""

from collections.abc import Sequence
from typing import Any, ClassVar

from tfops.core.arguments import DataFormat, Ints
from tfops.layers.base import NamedLayer, registered
from tfops.ops.composite.layer import slot


class _Pool(NamedLayer):
    op: ClassVar[str]

    def _init_pool(self, settings: dict[str, Any], kwargs: dict[str, Any]) -> None:
        super().__init__(self.op, {"input": slot(), **settings}, settings, **kwargs)


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        *,
        data_format: DataFormat = "channels_first",
        **kwargs: Any,
    ) -> None:
        window = dict(kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation, ceil_mode=ceil_mode)
        self._init_pool(dict(window, return_indices=return_indices, data_format=data_format), kwargs)


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        *,
        data_format: DataFormat = "channels_first",
        **kwargs: Any,
    ) -> None:
        window = dict(kernel_size=kernel_size, stride=stride, padding=padding, ceil_mode=ceil_mode)
        divisor = dict(count_include_pad=count_include_pad, divisor_override=divisor_override)
        self._init_pool(dict(window, **divisor, data_format=data_format), kwargs)


class _AdaptiveAvgPool(_Pool):
    def __init__(
        self, output_size: int | Sequence[int | None], *, data_format: DataFormat = "channels_first", **kwargs: Any
    ) -> None:
        self._init_pool(dict(output_size=output_size, data_format=data_format), kwargs)


class _AdaptiveMaxPool(_Pool):
    def __init__(
        self,
        output_size: int | Sequence[int | None],
        return_indices: bool = False,
        *,
        data_format: DataFormat = "channels_first",
        **kwargs: Any,
    ) -> None:
        self._init_pool(dict(output_size=output_size, return_indices=return_indices, data_format=data_format), kwargs)


@registered
class MaxPool1d(_MaxPool):
    """`tfops.max_pool1d`, as `torch.nn.MaxPool1d`.

    >>> tfops.layers.MaxPool1d(2, ceil_mode=True)(tf.constant([[[1, 5, 2, 4, 3]]])).numpy().tolist()
    [[[5, 4, 3]]]
    """

    op = "max_pool1d"


@registered
class MaxPool2d(_MaxPool):
    """`tfops.max_pool2d`, as `torch.nn.MaxPool2d`.

    >>> tfops.layers.MaxPool2d(3, stride=2, padding=1)(tf.ones((1, 3, 8, 8))).shape
    TensorShape([1, 3, 4, 4])
    """

    op = "max_pool2d"


@registered
class MaxPool3d(_MaxPool):
    """`tfops.max_pool3d`, as `torch.nn.MaxPool3d`.

    >>> tfops.layers.MaxPool3d((1, 2, 2))(tf.ones((1, 3, 4, 8, 8))).shape
    TensorShape([1, 3, 4, 4, 4])
    """

    op = "max_pool3d"


@registered
class AvgPool1d(_Pool):
    """`tfops.avg_pool1d`, as `torch.nn.AvgPool1d`.

    >>> tfops.layers.AvgPool1d(2, padding=1)(tf.constant([[[2.0, 4.0, 6.0]]])).numpy().tolist()
    [[[1.0, 5.0]]]
    """

    op = "avg_pool1d"

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        *,
        data_format: DataFormat = "channels_first",
        **kwargs: Any,
    ) -> None:
        window = dict(kernel_size=kernel_size, stride=stride, padding=padding, ceil_mode=ceil_mode)
        self._init_pool(dict(window, count_include_pad=count_include_pad, data_format=data_format), kwargs)


@registered
class AvgPool2d(_AvgPool):
    """`tfops.avg_pool2d`, as `torch.nn.AvgPool2d`.

    >>> tfops.layers.AvgPool2d(2, data_format="channels_last")(tf.ones((1, 8, 8, 3))).shape
    TensorShape([1, 4, 4, 3])
    """

    op = "avg_pool2d"


@registered
class AvgPool3d(_AvgPool):
    """`tfops.avg_pool3d`, as `torch.nn.AvgPool3d`.

    >>> tfops.layers.AvgPool3d((1, 2, 2))(tf.ones((1, 3, 4, 8, 8))).shape
    TensorShape([1, 3, 4, 4, 4])
    """

    op = "avg_pool3d"


@registered
class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """`tfops.adaptive_avg_pool1d`, as `torch.nn.AdaptiveAvgPool1d`.

    >>> tfops.layers.AdaptiveAvgPool1d(2)(tf.constant([[[1.0, 3.0, 7.0]]])).numpy().tolist()
    [[[2.0, 5.0]]]
    """

    op = "adaptive_avg_pool1d"


@registered
class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """`tfops.adaptive_avg_pool2d`, as `torch.nn.AdaptiveAvgPool2d`.

    >>> tfops.layers.AdaptiveAvgPool2d((None, 3))(tf.ones((1, 3, 8, 8))).shape
    TensorShape([1, 3, 8, 3])
    """

    op = "adaptive_avg_pool2d"


@registered
class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """`tfops.adaptive_avg_pool3d`, as `torch.nn.AdaptiveAvgPool3d`.

    >>> tfops.layers.AdaptiveAvgPool3d(1)(tf.ones((1, 3, 4, 8, 8))).shape
    TensorShape([1, 3, 1, 1, 1])
    """

    op = "adaptive_avg_pool3d"


@registered
class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """`tfops.adaptive_max_pool1d`, as `torch.nn.AdaptiveMaxPool1d`.

    >>> tfops.layers.AdaptiveMaxPool1d(2)(tf.constant([[[1, 3, 7]]])).numpy().tolist()
    [[[3, 7]]]
    """

    op = "adaptive_max_pool1d"


@registered
class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """`tfops.adaptive_max_pool2d`, as `torch.nn.AdaptiveMaxPool2d`.

    >>> tfops.layers.AdaptiveMaxPool2d((None, 3))(tf.ones((1, 3, 8, 8))).shape
    TensorShape([1, 3, 8, 3])
    """

    op = "adaptive_max_pool2d"


@registered
class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """`tfops.adaptive_max_pool3d`, as `torch.nn.AdaptiveMaxPool3d`.

    >>> tfops.layers.AdaptiveMaxPool3d(1)(tf.ones((1, 3, 4, 8, 8))).shape
    TensorShape([1, 3, 1, 1, 1])
    """

    op = "adaptive_max_pool3d"
