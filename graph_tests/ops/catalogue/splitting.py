import torch
from hypothesis import strategies as st

from graph_tests.ops.cases import Entry, data
from graph_tests.ops.catalogue.drawing import draw_dim, draw_int, draw_ints, draw_shape, rarely, size_at


def plain(amounts):
    return amounts.tolist() if torch.is_tensor(amounts) else amounts


def draw_sections(draw, length):
    cuts = sorted(draw_ints(draw, draw(st.integers(0, 3)), 0, length))
    return [stop - start for start, stop in zip([0, *cuts], [*cuts, length + rarely(draw)], strict=True)]


def along_an_axis(name, **drawers):
    """Draws a tensor and a dim, then each further argument from the length of that axis."""

    @st.composite
    def strategy(draw):
        shape = draw_shape(draw)
        dim = draw_dim(draw, len(shape))
        more = {argument: drawer(draw, size_at(shape, dim)) for argument, drawer in drawers.items()}
        return {name: data(*shape), "dim": dim, **more}

    return strategy()


def with_sizes(name):
    return Entry(
        name,
        lambda input, split_sizes, dim=0: tuple(getattr(torch, name)(input, plain(split_sizes), dim)),
        along_an_axis("input", split_sizes=draw_sections),
        {"sizes": lambda n: dict(input=data(n, 5), split_sizes=[1, 4], dim=1)},
        [
            (dict(input=data(5), split_sizes=[1, 3]), "split_sizes"),
            (dict(input=data(5), split_sizes=[-1, 6]), "split_sizes"),
        ],
        ("split_sizes",),
    )


def size_or_sections(draw, length):
    return draw_sections(draw, length) if draw(st.booleans()) else draw_int(draw, 1, length + 1)


def sections_or_indices(draw, length):
    return draw_ints(draw, draw(st.integers(0, 3)), -length, length) if draw(st.booleans()) else draw_int(draw, 1, 4)


ENTRIES = [
    Entry(
        "split",
        lambda tensor, split_size_or_sections, dim=0: torch.split(tensor, plain(split_size_or_sections), dim),
        along_an_axis("tensor", split_size_or_sections=size_or_sections),
        {
            "size": lambda n: dict(tensor=data(2, n + 3), split_size_or_sections=3, dim=-1),
            "sections": lambda n: dict(tensor=data(6, n), split_size_or_sections=[1, 3, 2]),
        },
        [
            (dict(tensor=data(5), split_size_or_sections=0), "split_size_or_sections"),
            (dict(tensor=data(5), split_size_or_sections=[2, -1]), "split_size_or_sections"),
            (dict(tensor=data(), split_size_or_sections=1), "dim"),
        ],
        ("split_size_or_sections",),
        takes_num=True,
    ),
    with_sizes("split_with_sizes"),
    with_sizes("split_with_sizes_copy"),
    Entry(
        "chunk",
        lambda input, chunks, dim=0: torch.chunk(input, plain(chunks), dim),
        along_an_axis("input", chunks=lambda draw, _: draw_int(draw, 1, 5)),
        {"halves": lambda n: dict(input=data(2, n), chunks=2, dim=1)},
        [(dict(input=data(5), chunks=0), "chunks")],
        ("chunks",),
        takes_num=True,
    ),
    Entry(
        "tensor_split",
        lambda input, indices_or_sections, dim=0: torch.tensor_split(input, plain(indices_or_sections), dim),
        along_an_axis("input", indices_or_sections=sections_or_indices),
        {
            "sections": lambda n: dict(input=data(n, 2), indices_or_sections=3),
            "indices": lambda n: dict(input=data(2, n), indices_or_sections=[1, -1], dim=1),
        },
        [(dict(input=data(5), indices_or_sections=0), "indices_or_sections")],
    ),
    Entry(
        "unbind",
        torch.unbind,
        along_an_axis("input"),
        {"middle": lambda n: dict(input=data(n, 3, 2), dim=1)},
        [(dict(input=data(5), dim=1), "dim")],
        takes_num=True,
    ),
    Entry(
        "narrow",
        lambda input, dim, start, length: torch.narrow(input, dim, plain(start), plain(length)),
        along_an_axis(
            "input",
            start=lambda draw, length: draw_int(draw, -length, length // 2),
            length=lambda draw, length: draw_int(draw, 0, (length + 1) // 2),
        ),
        {"from_the_end": lambda n: dict(input=data(2, n), dim=1, start=-3, length=2)},
        [
            (dict(input=data(5), dim=0, start=3, length=3), "start"),
            (dict(input=data(5), dim=0, start=0, length=-1), "length"),
        ],
        ("start", "length"),
    ),
]
