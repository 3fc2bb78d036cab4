"""What the entries of the spatial ops share."""

import math

import numpy as np
import tensorflow as tf
import torch
from hypothesis import strategies as st

from graph_tests.ops.cases import data
from graph_tests.ops.catalogue.drawing import FORMATS, rarely

LAST = {"data_format": "channels_last"}
LENGTHS = st.sampled_from([5, 4, 7, 1, 6, 2, 3, 9, 12])


def draw_image(draw, axes, *, unbatched=True, blank=data):
    """The arguments `input` and `data_format`, and the spatial sizes. Rarely an axis is empty or missing."""
    sizes = [draw(LENGTHS) for _ in range(axes)]
    batch, channels = draw(st.sampled_from([2, 1, 2, 1, 1, 0])), draw(st.sampled_from([2, 1, 3, 8]))
    if rarely(draw) and rarely(draw):
        sizes[0] = 0
    data_format = draw(FORMATS)
    shape = (batch, channels, *sizes) if data_format == "channels_first" else (batch, *sizes, channels)
    if unbatched and draw(st.sampled_from([False, False, False, True])):
        shape = shape[1:]
    return dict(input=blank(*shape), data_format=data_format), sizes


def draw_each(draw, axes, values):
    """One value for all axes, or one for each."""
    return tuple(draw(values) for _ in range(axes)) if draw(st.booleans()) else draw(values)


def in_pytorch(function, axes=None, *, takes_image=True, gives_image=True):
    """The oracle for a function of `torch.nn.functional`, with `data_format`, and with amounts that may be tensors."""

    def oracle(data_format="channels_first", **arguments):
        arguments = {name: plain(value) for name, value in arguments.items()}
        x = arguments.pop("input")
        channels = -1 - axes if axes else 1
        if data_format == "channels_last" and takes_image:
            x = x.movedim(-1, channels)
        result = function(x.contiguous(), **arguments)
        if data_format == "channels_last" and gives_image:
            return tf.nest.map_structure(lambda y: y.movedim(channels, -1), result)
        return result

    return oracle


def plain(value):
    is_amount = torch.is_tensor(value) and value.ndim <= 1 and not value.is_floating_point()
    return value.tolist() if is_amount else value


def tied(*shape):
    """Data in which most windows hold their maximum more than once."""
    return data(*shape, numbers=lambda random, count: random.integers(-3, 0, count))


def points(*shape, reach=1.4):
    """Coordinates in `[-reach, reach]`, on a raster that half precision holds too."""
    step = 2.0 ** (math.ceil(math.log2(reach)) - 7)
    return data(*shape, numbers=lambda random, count: np.round(random.uniform(-reach, reach, count) / step) * step)
