import math

import numpy as np
import torch
from hypothesis import strategies as st

from graph_tests.ops.cases import Entry, data
from graph_tests.ops.catalogue.drawing import FORMATS, draw_shape, rarely


def torch_pad(input, pad, mode="constant", value=None, data_format="channels_first"):
    pad = [int(amount) for amount in pad]
    axes = len(pad) // 2
    if data_format == "channels_last":
        if input.ndim <= axes:
            raise ValueError("no channel axis")
        return torch_pad(input.movedim(-1, -1 - axes), pad, mode, value).movedim(-1 - axes, -1)
    if mode == "constant" or len(pad) % 2 or axes > input.ndim:
        return torch.nn.functional.pad(input, pad, value=value)
    if mode == "symmetric":
        return numpy_symmetric(input, pad)
    if mode == "circular":
        for size, before, after in zip(input.shape[::-1], pad[::2], pad[1::2], strict=False):
            kept = size + min(before, 0) + min(after, 0)
            if max(before, after, 0) > kept:
                raise ValueError("PyTorch returns uninitialised memory")
    # PyTorch implements these modes for one batch axis and one channel axis.
    leading = input.shape[: input.ndim - axes]
    batched = input.reshape(math.prod(leading[:-1]), math.prod(leading[-1:]), *input.shape[len(leading) :])
    padded = torch.nn.functional.pad(batched, pad, mode, value)
    return padded.reshape((*leading, *padded.shape[2:]))


def numpy_symmetric(input, pad):
    for axis, before, after in zip(range(-1, -len(pad), -1), pad[::2], pad[1::2], strict=False):
        size = input.shape[axis]
        positions = np.pad(np.arange(size), (max(before, 0), max(after, 0)), "symmetric")
        kept = torch.from_numpy(positions).narrow(0, max(-before, 0), size + before + after)
        input = input.index_select(axis, kept)
    return input


def draw_amounts(draw, count):
    low, high = draw(st.sampled_from([(0, 2), (0, 1), (-1, 2), (-3, 7)]))
    return [draw(st.integers(low, high)) for _ in range(count + rarely(draw) * rarely(draw))]


@st.composite
def pads(draw):
    shape = draw_shape(draw, 1, 5)
    mode = draw(st.sampled_from(["replicate", "reflect", "circular", "symmetric", "constant"]))
    amounts = draw_amounts(draw, 2 * draw(st.integers(1, min(len(shape) + rarely(draw), 3))))
    return dict(input=data(*shape), pad=amounts, mode=mode, data_format=draw(FORMATS))


def replication_pad(axes, example):
    def oracle(input, padding, data_format="channels_first"):
        amounts = [padding] * 2 * axes if np.ndim(padding) == 0 else padding
        if len(amounts) != 2 * axes:
            raise ValueError("wrong number of amounts")
        return torch_pad(input, amounts, "replicate", data_format=data_format)

    @st.composite
    def strategy(draw):
        padding = draw(st.integers(-1, 3)) if rarely(draw) else draw_amounts(draw, 2 * axes)
        return dict(input=data(*draw_shape(draw, axes, axes + 2)), padding=padding, data_format=draw(FORMATS))

    bad = [
        (dict(input=data(*[2] * (axes + 1)), padding=(1, 2, 3)), "padding"),
        (dict(input=data(*[2] * (axes + 1)), padding=-2), "padding"),
    ]
    return Entry(f"replication_pad{axes}d", oracle, strategy(), example, bad, ("padding",))


def padded(pad, mode, **more):
    return lambda n: dict(input=data(n - 2, 2, n, n + 1), pad=pad, mode=mode, **more)


def padded_rows(pad, mode):
    return lambda n: dict(input=data(n - 2, n, n + 1, 8), pad=pad, mode=mode, data_format="channels_last")


ENTRIES = [
    Entry(
        "pad",
        torch_pad,
        pads(),
        {
            "constant": padded((2, -1, 0, 1), "constant", value=7),
            "constant_rank6": lambda n: dict(input=data(2, 1, 2, 2, n, 2), pad=(1, 0, 0, 2)),
            "replicate": padded((6, -1, 0, 2), "replicate"),
            "reflect": padded((3, -1, 1, 2), "reflect"),
            "reflect_rows": padded_rows((2, 1, 0, 2), "reflect"),
            "circular": padded((-1, 2, 2, 0), "circular"),
            "circular_rows": padded_rows((1, 2, 2, 0), "circular"),
            "symmetric": padded((11, 2, -1, 9), "symmetric"),
        },
        [
            (dict(input=data(2, 3), pad=(1, 2, 3)), "pad"),
            (dict(input=data(3), pad=(1, 1, 1, 1)), "pad"),
            (dict(input=data(2, 3), pad=(-4, 2)), "pad"),
            (dict(input=data(2, 3), pad=(3, 0), mode="reflect"), "pad"),
            (dict(input=data(2, 3), pad=(0, 4), mode="circular"), "pad"),
            (dict(input=data(2, 3), pad=(-2, 2), mode="circular"), "pad"),
            (dict(input=data(2, 3), pad=(1, 1), mode="edge"), "mode"),
            (dict(input=data(2, 3), pad=(1, 1), mode="replicate", value=1), "value"),
            (dict(input=data(2, 3), pad=(1, 1), value=1e300), "value"),
        ],
        ("pad",),
    ),
    replication_pad(1, {"wide": lambda n: dict(input=data(n - 2, 2, n), padding=(7, 2))}),
    replication_pad(
        2,
        {
            "one_wide": lambda n: dict(input=data(n - 2, 2, n, 3), padding=1),
            "rows": lambda n: dict(input=data(2, n, n + 1, 8), padding=(2, 3, 0, 2), data_format="channels_last"),
        },
    ),
    replication_pad(3, {"causal": lambda n: dict(input=data(1, 2, n, 3, n + 4), padding=(1, 1, 1, 1, 2, 0))}),
]
