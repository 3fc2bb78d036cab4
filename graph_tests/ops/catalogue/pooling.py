from hypothesis import strategies as st
from torch.nn import functional

from graph_tests.ops.cases import FLOATS, Entry, data
from graph_tests.ops.catalogue.drawing import FORMATS, rarely
from graph_tests.ops.catalogue.spatial import LAST, LENGTHS, draw_each, draw_image, in_pytorch, tied

STEPS = st.sampled_from([1, 2, 1, 3])


def draw_windows(draw, axes, sizes):
    """Windows that mostly fit, and often hang over the edge."""
    kernel_size = tuple(draw(st.integers(1, min(size, 6) + 1)) for size in sizes)
    padding = tuple(draw(st.integers(0, size // 2)) for size in kernel_size)
    stride = None if rarely(draw) else draw_each(draw, axes, STEPS)
    return dict(kernel_size=kernel_size, stride=stride, padding=padding, ceil_mode=draw(st.booleans()))


@st.composite
def max_pools(draw, axes):
    case, sizes = draw_image(draw, axes, blank=draw(st.sampled_from([tied, data])))
    dilation = draw_each(draw, axes, STEPS) if draw(st.sampled_from([False, False, True])) else 1
    return dict(case, **draw_windows(draw, axes, sizes), dilation=dilation, return_indices=draw(st.booleans()))


def has_no_empty_window(case):
    """A dilated window can miss the image altogether, and PyTorch's backward pass then writes out of bounds."""
    return case["dilation"] == 1 or min(case["input"].shape, default=0) >= 3 or not any(case["padding"])


@st.composite
def avg_pools(draw, axes):
    case, sizes = draw_image(draw, axes)
    if axes > 1 and rarely(draw):
        case["divisor_override"] = draw(st.sampled_from([3, 1, -2]))
    return dict(case, **draw_windows(draw, axes, sizes), count_include_pad=draw(st.booleans()))


@st.composite
def adaptive_pools(draw, axes, maxima):
    case, sizes = draw_image(draw, axes, blank=draw(st.sampled_from([tied, data])))
    case["output_size"] = draw_each(draw, axes, st.sampled_from([3, 1, 2, 5, 1, 7]))
    if axes > 1 and rarely(draw):
        case["output_size"] = (None, *[2] * (axes - 1))
    if 0 in sizes:  # For a single window PyTorch forgets its check, and takes the mean of nothing.
        case["output_size"] = 2
    return dict(case, return_indices=draw(st.booleans())) if maxima else case


def draw_patches(draw):
    kernel_size, dilation, stride = (draw_each(draw, 2, STEPS) for _ in range(3))
    return dict(
        kernel_size=kernel_size, dilation=dilation, padding=draw_each(draw, 2, st.integers(0, 2)), stride=stride
    )


@st.composite
def images_to_cut(draw):
    return dict(draw_image(draw, 2)[0], **draw_patches(draw))


@st.composite
def columns_to_join(draw):
    patches, size = draw_patches(draw), (draw(LENGTHS), draw(LENGTHS))
    pairs = {name: value if isinstance(value, tuple) else (value, value) for name, value in patches.items()}
    length, count = draw(st.integers(1, 3)), 1
    for side, kernel_size, dilation, padding, stride in zip(size, *pairs.values(), strict=True):
        length *= kernel_size
        count *= max((side + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1, 1)
    batch = draw(st.sampled_from([(2,), (), (1,), (0,)]))
    columns = data(*batch, length, count + rarely(draw))
    return dict(input=columns, output_size=size, **patches, data_format=draw(FORMATS))


def oracle(name, axes):
    def without_none(x, **arguments):
        return getattr(functional, name)(x, **{key: value for key, value in arguments.items() if value is not None})

    return in_pytorch(without_none, axes)


def bad_windows(axes):
    image = data(1, 2, *[4] * axes)
    return [
        (dict(input=image, kernel_size=0), "kernel_size"),
        (dict(input=image, kernel_size=5), "kernel_size"),
        (dict(input=image, kernel_size=(2,) * (axes + 1)), "kernel_size"),
        (dict(input=image, kernel_size=2, stride=0), "stride"),
        (dict(input=image, kernel_size=3, padding=2), "padding"),
        (dict(input=data(*[4] * axes), kernel_size=2), "input"),
        (dict(input=data(1, 0, *[4] * axes), kernel_size=2), "input"),
    ]


def bad_counts(axes):
    return [
        (dict(input=data(1, 2, *[4] * axes), output_size=-1), "output_size"),
        (dict(input=data(1, 2, *[4] * axes), output_size=(2,) * (axes + 1)), "output_size"),
        (dict(input=data(1, 2, *[0] * axes), output_size=2), "input"),
    ]


def max_pool(axes, examples):
    name = f"max_pool{axes}d"
    return Entry(
        name,
        oracle(name, axes),
        max_pools(axes),
        examples,
        bad_windows(axes),
        dtypes=FLOATS,
        extremes=False,  # test_spatial.py has those, and the one place where they are a known gap.
        has_right_gradient=has_no_empty_window,
        draws=0.5,
    )


def avg_pool(axes, examples):
    name = f"avg_pool{axes}d"
    return Entry(
        name, oracle(name, axes), avg_pools(axes), examples, bad_windows(axes), dtypes=FLOATS, rounds=True, draws=0.5
    )


def adaptive(kind, axes, example):
    name, maxima = f"adaptive_{kind}_pool{axes}d", kind == "max"
    return Entry(
        name,
        oracle(name, axes),
        adaptive_pools(axes, maxima),
        {"uneven": example},
        bad_counts(axes),
        ("output_size",),
        dtypes=FLOATS,
        rounds=not maxima,
        extremes=False,
        draws=0.3,
    )


OVER_THE_EDGE = dict(kernel_size=3, stride=2, padding=1, ceil_mode=True)

ENTRIES = [
    max_pool(1, {"dilated": lambda n: dict(input=tied(2, 3 * n), kernel_size=5, stride=1, padding=2, dilation=2)}),
    max_pool(
        2,
        {
            "ceil_mode": lambda n: dict(input=tied(n - 2, 2, 2 * n, n + 1), **OVER_THE_EDGE),
            "indices": lambda n: dict(input=tied(2, 2 * n, 5, 3), **OVER_THE_EDGE, return_indices=True, **LAST),
        },
    ),
    max_pool(
        3, {"padded": lambda n: dict(input=tied(2, n, 4, 2 * n, 2), kernel_size=3, stride=(1, 2, 2), padding=1, **LAST)}
    ),
    avg_pool(
        1, {"same": lambda n: dict(input=data(2, 3, n), kernel_size=3, stride=1, padding=1, count_include_pad=False)}
    ),
    avg_pool(
        2,
        {
            "ceil_mode": lambda n: dict(input=data(n - 2, 2 * n, n + 1, 2), **OVER_THE_EDGE, **LAST),
            "tiles": lambda n: dict(input=data(1, 2, 2 * n, 7), kernel_size=(2, 3), padding=(1, 0), divisor_override=5),
        },
    ),
    avg_pool(3, {"unbatched": lambda n: dict(input=data(2, 2 * n, 3, 4), **OVER_THE_EDGE, count_include_pad=False)}),
    adaptive("avg", 1, lambda n: dict(input=data(2, 3 * n + 1), output_size=3)),
    adaptive("avg", 2, lambda n: dict(input=data(n - 2, n, n + 3, 2), output_size=(3, 5), **LAST)),
    adaptive("avg", 3, lambda n: dict(input=data(1, 2, n, 3, n), output_size=(1, 2, 3))),
    adaptive("max", 1, lambda n: dict(input=tied(2, 3, n), output_size=1)),
    adaptive("max", 2, lambda n: dict(input=tied(n - 2, 2, n, n + 3), output_size=(3, 5), return_indices=True)),
    adaptive("max", 3, lambda n: dict(input=tied(n, 3, n, 2), output_size=(3, 2, 1), **LAST)),
    Entry(
        "im2col",
        in_pytorch(functional.unfold, 2, gives_image=False),
        images_to_cut(),
        {
            "padded": lambda n: dict(
                input=data(n - 2, 2, n, 5), kernel_size=(3, 2), dilation=(1, 2), padding=1, stride=(1, 2)
            )
        },
        [
            (dict(input=data(1, 2, 4, 4), kernel_size=3, dilation=2), "kernel_size"),
            (dict(input=data(1, 2, 4, 4), kernel_size=(2,)), "kernel_size"),
            (dict(input=data(1, 2, 4, 4), kernel_size=2, padding=-1), "padding"),
            (dict(input=data(4, 4), kernel_size=2), "input"),
        ],
        dtypes=[*FLOATS, "bool", "complex64", "uint8", "string"],
    ),
    Entry(
        "col2im",
        in_pytorch(functional.fold, 2, takes_image=False),
        columns_to_join(),
        {
            "overlap": lambda n: dict(
                input=data(n - 2, 12, 9), output_size=(3, 4), kernel_size=(3, 2), padding=1, stride=(1, 2)
            )
        },
        [
            (dict(input=data(1, 4, 5), output_size=3, kernel_size=2), "output_size"),
            (dict(input=data(1, 5, 4), output_size=3, kernel_size=2), "kernel_size"),
            (dict(input=data(1, 4, 1), output_size=0, kernel_size=2, padding=1), "output_size"),
            (dict(input=data(4), output_size=2, kernel_size=2), "input"),
        ],
        ("output_size",),
        dtypes=[*FLOATS, "complex64"],
        rounds=True,
    ),
]
