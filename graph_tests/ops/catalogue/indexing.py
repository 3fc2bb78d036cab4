import math

import numpy as np
import torch
from hypothesis import strategies as st

from graph_tests.ops.cases import NUMBERS, Entry, data, index
from graph_tests.ops.catalogue.drawing import SIZES, draw_dim, draw_int, draw_ints, draw_shape, rarely, size_at


def draw_index(draw, shape, low, high):
    dtype = draw(st.sampled_from([np.int64, np.int32]))
    return np.array(draw_ints(draw, math.prod(shape), low, high), dtype).reshape(shape)


@st.composite
def gathers(draw):
    shape = draw_shape(draw, most=3)
    dim = draw_dim(draw, len(shape))
    given = [draw(SIZES) if axis == dim % len(shape) else draw_int(draw, 1, size) for axis, size in enumerate(shape)]
    return dict(input=data(*shape), dim=dim, index=draw_index(draw, given, 0, size_at(shape, dim) - 1))


@st.composite
def scatters(draw, scalars):
    case = draw(gathers())
    if scalars and rarely(draw):
        return dict(case, value=1)
    return dict(case, src=data(*(max(size + draw_int(draw, 0, 1), 0) for size in case["index"].shape)))


@st.composite
def takes(draw):
    shape = draw_shape(draw, most=3)
    if rarely(draw):
        return dict(input=data(*shape), indices=draw_index(draw, draw_shape(draw, most=2), 0, math.prod(shape) - 1))
    given = [draw(SIZES if size == 1 or rarely(draw) else st.sampled_from([size, 1])) for size in shape]
    return dict(input=data(*shape), indices=draw_index(draw, given, -6, 6), dim=draw_dim(draw, len(shape)))


@st.composite
def selections(draw):
    shape = draw_shape(draw)
    dim = draw_dim(draw, len(shape))
    positions = draw_index(draw, draw_shape(draw, most=1 + rarely(draw)), 0, size_at(shape, dim) - 1)
    return dict(input=data(*shape), dim=dim, index=positions)


def torch_scatter(input, dim, index, src=None, value=None):
    return input.scatter(dim, index.long(), value if src is None else src)


def torch_scatter_add(input, dim, index, src):
    # PyTorch has gradients only for a source of the index's shape.
    fits = src.ndim == index.ndim and all(a <= b for a, b in zip(index.shape, src.shape, strict=True))
    return input.scatter_add(dim, index.long(), src[tuple(map(slice, index.shape))] if fits else src)


def torch_index_select(input, dim, index):
    # PyTorch skips the range check when the result is empty.
    if index.numel() and not 0 <= index.min() <= index.max() < size_at(input.shape, dim):
        raise IndexError("out of range")
    return torch.index_select(input, dim, index)


def writes_each_element_once(case):
    """Where a scatter's indices repeat, PyTorch documents its gradient as incorrect."""
    if "src" not in case:
        return True
    ordered = np.sort(np.atleast_1d(case["index"]), case["dim"])
    return case["src"].shape == case["index"].shape and np.diff(ordered, axis=case["dim"]).all()


def out_of_range(**more):
    return [
        (dict(input=data(2, 3), dim=1, index=np.array([[0], [wrong]]), **more), "index") for wrong in (3, -1, 2**32)
    ]


ENTRIES = [
    Entry(
        "gather",
        torch.gather,
        gathers(),
        {
            "smaller_index": lambda n: dict(input=data(3, n, 4), dim=1, index=index(2, n + 1, 3, below=n)),
            "last_axis": lambda n: dict(input=data(n, 5), dim=-1, index=index(n, 2, below=5)),
        },
        [
            *out_of_range(),
            (dict(input=data(2, 3), dim=1, index=index(3, 1, below=3)), "index"),
            (dict(input=data(2, 3), dim=1, index=index(2, below=3)), "index"),
            (dict(input=data(3), dim=0, index=np.zeros(2)), "index"),
        ],
    ),
    Entry(
        "take_along_dim",
        lambda input, indices, dim=None: torch.take_along_dim(input, indices.long(), dim),
        takes(),
        {"broadcast": lambda n: dict(input=data(1, n, 3), indices=index(2, n, 1, below=n) - 1, dim=1)},
        [
            (dict(input=data(2, 3), indices=np.array([6])), "indices"),
            (dict(input=data(2, 3), indices=index(3, 1, below=3), dim=1), "indices"),
        ],
    ),
    Entry(
        "index_select",
        torch_index_select,
        selections(),
        {"rows": lambda n: dict(input=data(2, n, 8), dim=1, index=index(n + 2, below=n))},
        [
            *((dict(input=data(2, 3), dim=1, index=np.array([0, wrong])), "index") for wrong in (3, -1)),
            (dict(input=data(3), dim=0, index=index(2, 2, below=3)), "index"),
        ],
    ),
    Entry(
        "scatter",
        torch_scatter,
        scatters(scalars=True),
        {
            "tensor": lambda n: dict(input=data(3, n + 5), dim=1, index=index(2, n, below=n + 5), src=data(2, n)),
            "scalar": lambda n: dict(input=data(n, 3), dim=0, index=index(n + 1, 2, below=3), value=1),
        },
        [*out_of_range(value=1), (dict(input=data(2, 3), dim=1, index=index(2, 2, below=3), src=data(2, 1)), "src")],
        has_right_gradient=writes_each_element_once,
    ),
    Entry(
        "scatter_add",
        torch_scatter_add,
        scatters(scalars=False),
        {"repeats": lambda n: dict(input=data(3, n), dim=1, index=index(2, n + 2, below=3), src=data(3, n + 3))},
        [*out_of_range(src=data(2, 1)), (dict(input=data(3), dim=0, index=index(2, below=3), src=data(1)), "src")],
        dtypes=[dtype for dtype in NUMBERS if dtype not in ("uint16", "uint32", "uint64")],
        extremes=False,  # Arithmetic owes no bits of a NaN, and TensorFlow flushes subnormal sums.
    ),
]
