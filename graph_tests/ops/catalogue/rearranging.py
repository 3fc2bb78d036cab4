import torch
from hypothesis import strategies as st

from graph_tests.ops.cases import Entry, data
from graph_tests.ops.catalogue.drawing import FORMATS, draw_dim, draw_int, draw_shape, rarely, size_at
from graph_tests.ops.catalogue.splitting import along_an_axis, plain


def in_either_format(function, channel_axis):
    def oracle(input, data_format="channels_first", **factor):
        (factor,) = map(plain, factor.values())
        if data_format == "channels_first":
            return function(input, factor)
        return function(input.movedim(-1, channel_axis).contiguous(), factor).movedim(channel_axis, -1)

    return oracle


def torch_pixel_unshuffle(input, factor):
    # PyTorch's CPU kernel hands back an empty input as it is; the meta device has the right shape.
    return torch.pixel_unshuffle(input, factor).reshape(torch.pixel_unshuffle(input.to("meta"), factor).shape)


@st.composite
def shuffles(draw, argument, channel_axis, channel_power, spatial_power):
    shape, factor = list(draw_shape(draw, 3 - rarely(draw), 5)), draw_int(draw, 1, 3)
    data_format = draw(FORMATS)
    if len(shape) > 2 and not rarely(draw):
        shape[channel_axis] *= factor**channel_power
        shape[-2:] = [size * factor**spatial_power for size in shape[-2:]]
        if data_format == "channels_last":
            shape.append(shape.pop(channel_axis))
    return {"input": data(*shape), argument: factor, "data_format": data_format}


@st.composite
def rolls(draw):
    shape = draw_shape(draw, 1)
    dims = [draw_dim(draw, len(shape)) for _ in range(draw(st.integers(0, 3)))]
    shifts = [draw(st.integers(-7, 7)) for _ in range(max(len(dims), 1) + rarely(draw))]
    return dict(input=data(*shape), shifts=shifts, dims=dims or None)


def torch_roll(input, shifts, dims=None):
    # PyTorch checks nothing when the tensor is empty.
    torch.roll(torch.zeros([1] * input.ndim), plain(shifts), dims)
    return torch.roll(input, plain(shifts), dims)


@st.composite
def windows(draw):
    shape = draw_shape(draw)
    dim = draw_dim(draw, len(shape))
    return dict(
        input=data(*shape), dimension=dim, size=draw_int(draw, 0, size_at(shape, dim)), step=draw_int(draw, 1, 4)
    )


def images(channels, scale, **arguments):
    return {
        "channels_first": lambda n: dict(input=data(n - 2, channels, n * scale, 3 * scale), **arguments),
        "channels_last": lambda n: dict(
            input=data(n - 2, n * scale, 3 * scale, channels), **arguments, data_format="channels_last"
        ),
    }


ENTRIES = [
    Entry(
        "pixel_shuffle",
        in_either_format(torch.pixel_shuffle, -3),
        shuffles("upscale_factor", -3, 2, 0),
        images(8, 1, upscale_factor=2),
        [(dict(input=data(6, 2, 2), upscale_factor=factor), "upscale_factor") for factor in (2, 0)],
        ("upscale_factor",),
    ),
    Entry(
        "pixel_unshuffle",
        in_either_format(torch_pixel_unshuffle, -3),
        shuffles("downscale_factor", -3, 0, 1),
        images(2, 2, downscale_factor=2),
        [
            (dict(input=data(1, 4, 3), downscale_factor=2), "downscale_factor"),
            (dict(input=data(4, 4), downscale_factor=2), "input"),
        ],
        ("downscale_factor",),
    ),
    Entry(
        "channel_shuffle",
        in_either_format(torch.channel_shuffle, 1),
        shuffles("groups", 1, 1, 0),
        images(6, 1, groups=2),
        [(dict(input=data(1, 5, 2), groups=groups), "groups") for groups in (2, 0)],
        ("groups",),
    ),
    Entry(
        "roll",
        torch_roll,
        rolls(),
        {
            "by_one": lambda n: dict(input=data(2, n), shifts=1, dims=1),
            "rows": lambda n: dict(input=data(2, n, n + 1, 8), shifts=(-2, 13), dims=(1, 2)),
        },
        [(dict(input=data(2, 3), shifts=(1, 1), dims=0), "shifts"), (dict(input=data(3), shifts=1, dims=1), "dims")],
        ("shifts",),
    ),
    Entry(
        "unfold",
        lambda input, dimension, size, step: input.unfold(dimension, plain(size), plain(step)),
        windows(),
        {
            "middle": lambda n: dict(input=data(2, n, 3), dimension=1, size=3, step=1),
            "blocks": lambda n: dict(input=data(2, 3 * n), dimension=-1, size=6, step=4),
        },
        [
            (dict(input=data(3), dimension=0, size=4, step=1), "size"),
            (dict(input=data(3), dimension=0, size=1, step=0), "step"),
        ],
        ("size", "step"),
    ),
    Entry(
        "view_as_real",
        torch.view_as_real,
        along_an_axis("input").map(lambda case: dict(input=case["input"])),
        {"matrix": lambda n: dict(input=data(n, 3))},
        [],
        dtypes=["complex64", "complex128"],
    ),
    Entry(
        "view_as_complex",
        torch.view_as_complex,
        st.builds(
            lambda case, last: dict(input=data(*case["input"].shape, last)),
            along_an_axis("input"),
            st.sampled_from([2, 2, 2, 3]),
        ),
        {"matrix": lambda n: dict(input=data(n, 3, 2))},
        [(dict(input=data(2, 3)), "input")],
        dtypes=["float32", "float64"],
    ),
]
