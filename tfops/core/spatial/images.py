"""Images of one to three spatial axes. Inside an op they have a batch axis first and their channels last."""

from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfops.core.arguments import is_channels_last
from tfops.core.checks import check, size_checks
from tfops.core.primitives import reshape, transposed
from tfops.core.sizes import Size, all_of, sizes_of


@dataclass(frozen=True)
class ImageForm:
    """How the caller lays its images out."""

    batched: bool
    channels_last: bool

    def restored(self, image: tf.Tensor) -> tf.Tensor:
        """A batch of channels-last images in this form."""
        if not self.channels_last:
            last = image.shape.rank - 1
            image = transposed(image, [0, last, *range(1, last)])
        return image if self.batched else reshape(image, sizes_of(image)[1:])  # LiteRT fails on a squeeze here.


def read_image(x: tf.Tensor, axes: int, data_format: Any) -> tuple[tf.Tensor, ImageForm]:
    """An image of so many spatial axes, or a batch of them, as `(batch, *spatial, channels)`; and the way back."""
    problem = f"`input` must have rank {axes + 2}, or {axes + 1} without a batch axis"
    check(x.shape.rank in (axes + 1, axes + 2), problem)
    form = ImageForm(batched=x.shape.rank == axes + 2, channels_last=is_channels_last(data_format))
    if not form.batched:
        x = tf.expand_dims(x, 0)
    if not form.channels_last:
        x = transposed(x, [0, *range(2, axes + 2), 1])
    return x, form


def spatial_sizes(image: tf.Tensor) -> list[Size]:
    known_sizes = image.shape[1:-1]
    return known_sizes.as_list() if known_sizes.is_fully_defined() else sizes_of(image)[1:-1]


@size_checks
def check_not_empty(image: tf.Tensor, *, channels: bool = True) -> None:
    """Refuse an empty spatial axis, and with `channels`, an image without channels. A batch may be empty."""
    sizes = sizes_of(image)[1:] if channels else spatial_sizes(image)
    which = "channels and spatial axes" if channels else "spatial axes"
    check(all_of(*(size > 0 for size in sizes)), f"the {which} of `input` must not be empty")


def along(vector: tf.Tensor, axis: int, rank: int) -> tf.Tensor:
    """The vector, shaped to broadcast along that axis of a tensor of that rank."""
    length = vector.shape[0]
    return tf.reshape(vector, [-1 if length is None else length, *[1] * (rank - 1 - axis)])
