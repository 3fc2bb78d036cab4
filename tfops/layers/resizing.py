"""Layers that resize images."""

from collections.abc import Sequence
from typing import Any, ClassVar

from tfops.core.arguments import DataFormat, Ints
from tfops.layers.base import NamedLayer, registered
from tfops.ops.composite.layer import slot


@registered
class Upsample(NamedLayer):
    """`tfops.interpolate`, as `torch.nn.Upsample`. It shrinks too.

    >>> tfops.layers.Upsample(scale_factor=2, mode="linear")(tf.constant([[[0.0, 4.0]]])).numpy().tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    """

    def __init__(
        self,
        size: Ints | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
        *,
        data_format: DataFormat = "channels_first",
        **kwargs: Any,
    ) -> None:
        target = dict(size=size, scale_factor=scale_factor, recompute_scale_factor=recompute_scale_factor)
        settings = dict(target, mode=mode, align_corners=align_corners, data_format=data_format)
        super().__init__("interpolate", {"input": slot(), **settings}, settings, **kwargs)


class _Upsampling(NamedLayer):
    method: ClassVar[dict[str, Any]]

    def __init__(
        self,
        size: Ints | None = None,
        scale_factor: float | Sequence[float] | None = None,
        *,
        data_format: DataFormat = "channels_first",
        **kwargs: Any,
    ) -> None:
        settings = dict(size=size, scale_factor=scale_factor, data_format=data_format)
        super().__init__("interpolate", {"input": slot(), **settings, **self.method}, settings, **kwargs)


@registered
class UpsamplingNearest2d(_Upsampling):
    """`Upsample` in mode "nearest", as `torch.nn.UpsamplingNearest2d`.

    >>> tfops.layers.UpsamplingNearest2d(scale_factor=2)(tf.constant([[[[1, 2]]]])).numpy().tolist()
    [[[[1, 1, 2, 2], [1, 1, 2, 2]]]]
    """

    method: ClassVar = {"mode": "nearest"}


@registered
class UpsamplingBilinear2d(_Upsampling):
    """`Upsample` in mode "bilinear" with aligned corners, as `torch.nn.UpsamplingBilinear2d`.

    >>> tfops.layers.UpsamplingBilinear2d((1, 3))(tf.constant([[[[0.0, 4.0]]]])).numpy().tolist()
    [[[[0.0, 2.0, 4.0]]]]
    """

    method: ClassVar = {"mode": "bilinear", "align_corners": True}
