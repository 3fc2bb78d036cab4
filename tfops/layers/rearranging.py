"""Layers that repeat, cut, join and shuffle."""

from collections.abc import Sequence
from typing import Any

from tfops.core.arguments import DataFormat
from tfops.layers.base import NamedLayer, registered
from tfops.ops.composite.layer import slot


@registered
class RepeatInterleave(NamedLayer):
    """`tfops.repeat_interleave`. Without `repeats`, the layer is called on `[x, repeats]`.

    >>> tfops.layers.RepeatInterleave([2, 0, 1], dim=1)(tf.constant([[1, 2, 3]])).numpy().tolist()
    [[1, 1, 3]]
    """

    def __init__(
        self,
        repeats: int | Sequence[int] | None = None,
        dim: int | None = None,
        output_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        settings = {"repeats": repeats, "dim": dim, "output_size": output_size}
        inputs = {"input": slot(0), "repeats": slot(1)} if repeats is None else {"input": slot()}
        super().__init__("repeat_interleave", {**settings, **inputs}, settings, **kwargs)


@registered
class Split(NamedLayer):
    """`tfops.split`: a tuple of pieces. `num` is their number, where the length of the axis is unknown.

    >>> [piece.numpy().tolist() for piece in tfops.layers.Split(2, dim=1)(tf.constant([[1, 2, 3]]))]
    [[[1, 2]], [[3]]]
    """

    def __init__(
        self, split_size_or_sections: int | Sequence[int], dim: int = 0, *, num: int | None = None, **kwargs: Any
    ) -> None:
        settings = {"split_size_or_sections": split_size_or_sections, "dim": dim, "num": num}
        super().__init__("split", {"tensor": slot(), **settings}, settings, **kwargs)


@registered
class Chunk(NamedLayer):
    """`tfops.chunk`: a tuple of at most `chunks` pieces.

    >>> [piece.numpy().tolist() for piece in tfops.layers.Chunk(2, dim=1)(tf.constant([[1, 2, 3, 4]]))]
    [[[1, 2]], [[3, 4]]]
    """

    def __init__(self, chunks: int, dim: int = 0, *, num: int | None = None, **kwargs: Any) -> None:
        settings = {"chunks": chunks, "dim": dim, "num": num}
        super().__init__("chunk", {"input": slot(), **settings}, settings, **kwargs)


@registered
class Stack(NamedLayer):
    """`tfops.stack`, called on a list of tensors.

    >>> tfops.layers.Stack(dim=1)([tf.constant([1, 2]), tf.constant([3, 4])]).numpy().tolist()
    [[1, 3], [2, 4]]
    """

    def __init__(self, dim: int = 0, **kwargs: Any) -> None:
        super().__init__("stack", {"tensors": slot(), "dim": dim}, {"dim": dim}, **kwargs)


@registered
class PixelShuffle(NamedLayer):
    """`tfops.pixel_shuffle`: channels become height and width.

    >>> tfops.layers.PixelShuffle(2)(tf.ones((1, 12, 4, 4))).shape
    TensorShape([1, 3, 8, 8])
    """

    def __init__(self, upscale_factor: int, data_format: DataFormat = "channels_first", **kwargs: Any) -> None:
        settings = {"upscale_factor": upscale_factor, "data_format": data_format}
        super().__init__("pixel_shuffle", {"input": slot(), **settings}, settings, **kwargs)


@registered
class PixelUnshuffle(NamedLayer):
    """`tfops.pixel_unshuffle`: height and width become channels.

    >>> tfops.layers.PixelUnshuffle(2)(tf.ones((1, 3, 8, 8))).shape
    TensorShape([1, 12, 4, 4])
    """

    def __init__(self, downscale_factor: int, data_format: DataFormat = "channels_first", **kwargs: Any) -> None:
        settings = {"downscale_factor": downscale_factor, "data_format": data_format}
        super().__init__("pixel_unshuffle", {"input": slot(), **settings}, settings, **kwargs)


@registered
class ChannelShuffle(NamedLayer):
    """`tfops.channel_shuffle`: deals the channels out across groups.

    >>> tfops.layers.ChannelShuffle(2)(tf.constant([[[1], [2], [3], [4]]])).numpy().tolist()
    [[[1], [3], [2], [4]]]
    """

    def __init__(self, groups: int, data_format: DataFormat = "channels_first", **kwargs: Any) -> None:
        settings = {"groups": groups, "data_format": data_format}
        super().__init__("channel_shuffle", {"input": slot(), **settings}, settings, **kwargs)
