import math

import numpy as np
import torch
from hypothesis import strategies as st

from graph_tests.ops.cases import Entry, data, index
from graph_tests.ops.catalogue.drawing import draw_dim, draw_int, draw_ints, draw_shape, rarely, size_at


def torch_repeat_interleave(input, repeats=None, dim=None, output_size=None):
    total = None if output_size is None else int(output_size)
    counts = torch.as_tensor(repeats)
    # PyTorch returns early for an empty vector of counts, and may write out of bounds for a wrong total.
    length = input.numel() if dim is None else input.shape[dim]
    if total is not None and total != counts.sum() * (length if counts.numel() == 1 else 1):
        raise ValueError("wrong total")
    return torch.repeat_interleave(input, counts.long(), dim, output_size=total)


def torch_batch_repeat_interleave(input, repeats, dim=1, output_size=None):
    steps_first = input.movedim(dim, 1)
    if dim % input.ndim == 0 or repeats.shape != steps_first.shape[:2] or (repeats < 0).any():
        raise ValueError("wrong counts")
    rows = [row.repeat_interleave(counts, 0) for row, counts in zip(steps_first, repeats, strict=True)]
    total = max(map(len, rows), default=0) if output_size is None else int(output_size)
    padded = input.new_zeros(len(rows), total, *steps_first.shape[2:])
    for number, row in enumerate(rows):
        padded[number].narrow(0, 0, len(row)).copy_(row)
    return padded.movedim(1, dim), repeats.sum(1).to(repeats.dtype)


@st.composite
def repeats(draw):
    shape = draw_shape(draw)
    dim = None if rarely(draw) else draw_dim(draw, len(shape))
    length = math.prod(shape) if dim is None else size_at(shape, dim)
    given = draw(st.sampled_from([(length,), (), (length,), (1,), (), (length + 1,)]))
    counts = np.array(draw_ints(draw, math.prod(given), 0, 3), draw(st.sampled_from([np.int64, np.int32])))
    total = int(counts.sum() * (length if counts.size == 1 else 1)) + rarely(draw)
    counts = counts.reshape(given)
    fixed = counts.size and draw(st.booleans())
    size = draw(st.sampled_from([None, total]))
    return dict(input=data(*shape), repeats=counts.tolist() if fixed else counts, dim=dim, output_size=size)


@st.composite
def batch_repeats(draw):
    shape = draw_shape(draw, 2)
    dim = draw(st.sampled_from([1, -1, 1, 1, 2]))
    given = (shape[0], size_at(shape, dim) + rarely(draw) * rarely(draw))
    counts = np.array(draw_ints(draw, math.prod(given), 0, 3), np.int32).reshape(given)
    total = int(counts.sum(1).max(initial=0)) + draw_int(draw, 0, 2)
    return dict(input=data(*shape), repeats=counts, dim=dim, output_size=draw(st.sampled_from([None, total])))


@st.composite
def tiles(draw):
    return dict(input=data(*draw_shape(draw)), dims=draw_ints(draw, draw(st.integers(0, 4)), 0, 3))


@st.composite
def expansions(draw):
    shape = tuple(draw(st.sampled_from([1, size])) for size in draw_shape(draw))
    kept = [draw_int(draw, 0, 3) if size == 1 or rarely(draw) else draw(st.sampled_from([-1, size])) for size in shape]
    size = [*draw_ints(draw, draw(st.integers(0, 2)), 0, 2), *kept]
    return dict(input=data(*shape), size=size[rarely(draw) :])


def counts_summing_to(total, length):
    return np.array([0, *[1] * (length - 2), total - length + 2], np.int32)


def torch_integers(values):
    return [int(value) for value in values]


ENTRIES = [
    Entry(
        "repeat_interleave",
        torch_repeat_interleave,
        repeats(),
        {
            "heads": lambda n: dict(input=data(2, n, 3), repeats=3, dim=1),
            "last_axis": lambda n: dict(input=data(n, n + 1), repeats=2, dim=-1),
            "counts": lambda n: dict(input=data(n, 8), repeats=index(n, below=3), dim=0),
            "counts_with_total": lambda n: dict(
                input=data(2, n), repeats=counts_summing_to(9, n), dim=1, output_size=9
            ),
        },
        [
            (dict(input=data(3), repeats=np.array([2, -1, 1])), "repeats"),
            (dict(input=data(3), repeats=np.array(-1)), "repeats"),
            (dict(input=data(3), repeats=np.array([1, 2])), "repeats"),
            (dict(input=data(4), repeats=np.ones((2, 2), int)), "repeats"),
            (dict(input=data(3), repeats=2, output_size=5), "output_size"),
            (dict(input=data(3), repeats=2, dim=1), "dim"),
        ],
        ("output_size",),
    ),
    Entry(
        "batch_repeat_interleave",
        torch_batch_repeat_interleave,
        batch_repeats(),
        {
            "longest": lambda n: dict(input=data(n - 2, n, 3), repeats=index(n - 2, n, below=3)),
            "fixed": lambda n: dict(input=data(n - 2, 3, n), repeats=index(n - 2, n, below=3), dim=2, output_size=9),
        },
        [
            (dict(input=data(2, 3), repeats=np.ones((2, 2), int)), "repeats"),
            (dict(input=data(1, 2), repeats=np.array([[2, -1]])), "repeats"),
            (dict(input=data(2, 2), repeats=np.ones((2, 2), int), dim=0), "dim"),
        ],
        ("output_size",),
    ),
    Entry(
        "tile",
        lambda input, dims: torch.tile(input, torch_integers(dims)),
        tiles(),
        {"more_dims": lambda n: dict(input=data(n, 2), dims=(2, 1, 3))},
        [(dict(input=data(2), dims=(-1,)), "dims")],
        ("dims",),
    ),
    Entry(
        "expand",
        lambda input, size: input.expand(torch_integers(size)),
        expansions(),
        {"stretch": lambda n: dict(input=data(n, 1, 2), size=(2, -1, 3, 2))},
        [
            (dict(input=data(2, 3), size=(4, 3)), "size"),
            (dict(input=data(2, 3), size=(3,)), "size"),
            (dict(input=data(3), size=(-1, 3)), "size"),
        ],
        ("size",),
    ),
]
