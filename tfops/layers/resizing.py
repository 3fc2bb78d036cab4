"""Layers that resize images."""

from collections.abc import Sequence
from typing import Any, ClassVar

from tfops.core.arguments import DataFormat, Ints
from tfops.layers.base import NamedLayer, registered
from tfops.ops.composite.layer import slot


@registered
class Upsample(NamedLayer):
    """`tfops.interpolate`, as `torch.nn.Upsample`. It shrinks too."""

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
    """`Upsample` in mode "nearest", as `torch.nn.UpsamplingNearest2d`."""

    method: ClassVar = {"mode": "nearest"}


@registered
class UpsamplingBilinear2d(_Upsampling):
    """`Upsample` in mode "bilinear" with aligned corners, as `torch.nn.UpsamplingBilinear2d`."""

    method: ClassVar = {"mode": "bilinear", "align_corners": True}
