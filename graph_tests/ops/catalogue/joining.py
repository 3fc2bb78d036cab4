import torch
from hypothesis import strategies as st

from graph_tests.ops.cases import Entry, data
from graph_tests.ops.catalogue.drawing import SIZES, draw_dim, draw_shape, rarely


@st.composite
def stacks(draw, tensors, dim):
    shape = draw_shape(draw)
    shapes = [shape] * draw(st.integers(1, 3)) + [draw_shape(draw)] * rarely(draw)
    return {tensors: [data(*shape) for shape in shapes], dim: draw_dim(draw, len(shape) + 1)}


@st.composite
def cats(draw):
    shape = draw_shape(draw, 2)
    dim = draw_dim(draw, len(shape))
    shapes = [
        [draw(SIZES) if axis == dim % len(shape) else size for axis, size in enumerate(shape)]
        for _ in range(draw(st.integers(1, 3)))
    ]
    shapes += draw(st.sampled_from([[], [(0,)], [], [draw_shape(draw)]]))
    return dict(tensors=[data(*shape) for shape in draw(st.permutations(shapes))], dim=dim)


ENTRIES = [
    Entry(
        "stack",
        torch.stack,
        stacks("tensors", "dim"),
        {"last_axis": lambda n: dict(tensors=[data(n, 2)] * 3, dim=-1)},
        [
            (dict(tensors=[data(2), data(3)]), "tensors"),
            (dict(tensors=[data(2), data(1)]), "tensors"),
            (dict(tensors=[data(2)], dim=2), "dim"),
        ],
    ),
    Entry(
        "pack",
        lambda values, axis=None: torch.stack(values, axis or 0),
        stacks("values", "axis"),
        {"default_axis": lambda n: dict(values=[data(2, n)] * 2)},
        [(dict(values=[data(2), data(2, 1)]), "values"), (dict(values=[data(2)], axis=-3), "axis")],
    ),
    Entry(
        "cat",
        torch.cat,
        cats(),
        {"middle": lambda n: dict(tensors=[data(2, n, 3), data(2, 1, 3)], dim=1)},
        [
            (dict(tensors=[data(2, 3), data(2, 4)]), "tensors"),
            (dict(tensors=[data(2, 3), data(3)]), "tensors"),
            (dict(tensors=[data(), data()]), "tensors"),
        ],
    ),
]
