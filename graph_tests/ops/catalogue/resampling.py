import numpy as np
from hypothesis import assume
from hypothesis import strategies as st
from torch.nn import functional

from graph_tests.ops.cases import FLOATS, Entry, data
from graph_tests.ops.catalogue.drawing import FORMATS, draw_int, rarely
from graph_tests.ops.catalogue.spatial import LAST, LENGTHS, draw_each, draw_image, in_pytorch, plain, points

MODES = {1: ["linear"], 2: ["bilinear", "bicubic", "bilinear", "bicubic", "lanczos"], 3: ["trilinear"]}
FACTORS = st.sampled_from([2, 1.7, 0.5, 3.0, 1.1, 0.3, 2.05, 1.5, 2 / 3, 1, 2**0.5])


@st.composite
def resizings(draw):
    axes = draw(st.sampled_from([2, 1, 2, 3, 2]))
    case, _ = draw_image(draw, axes, unbatched=False)
    case["mode"] = mode = draw(st.sampled_from([*MODES[axes], "nearest", "nearest-exact", "area", *MODES[axes]]))
    if draw(st.booleans()):
        case["size"] = draw_each(draw, axes, LENGTHS)
    else:
        case["scale_factor"] = draw_each(draw, axes, FACTORS)
        case["recompute_scale_factor"] = draw(st.sampled_from([None, True, False]))
    if mode in ("linear", "bilinear", "bicubic", "trilinear") or rarely(draw):
        case["align_corners"] = draw(st.sampled_from([False, True, None]))
    if mode == "lanczos" or (mode in ("bilinear", "bicubic") and draw(st.booleans())):
        case["antialias"] = True
        assume(new_sizes(case)[-1] > 1)  # PyTorch is wrong for a result one pixel wide. See test_spatial.py.
    return case


def spatial_sizes(case):
    shape = case["input"].shape
    return np.array(shape[2:] if case["data_format"] == "channels_first" else shape[1:-1])


def new_sizes(case):
    sizes = spatial_sizes(case)
    return np.broadcast_to(case["size"], sizes.shape) if "size" in case else (sizes * case["scale_factor"]).astype(int)


def backward_reads_as_forward_does(case):
    """Where a size stays or doubles, PyTorch's backward pass ignores a fractional factor that the forward obeys."""
    if case.get("scale_factor") is None or case.get("recompute_scale_factor") or case["mode"] == "area":
        return True
    old, new = spatial_sizes(case), new_sizes(case)
    return not (((new == old) | (new == 2 * old)) & (np.asarray(case["scale_factor"]) % 1 > 0)).any()


@st.composite
def samplings(draw):
    axes = draw(st.sampled_from([2, 3, 2]))
    case, _ = draw_image(draw, axes, unbatched=False)
    batch = case["input"].shape[0] + rarely(draw) * rarely(draw)
    shape = [draw(st.sampled_from([3, 4, 1, 2, 3, 0])) for _ in range(axes)]
    return dict(
        case,
        grid=points(batch, *shape, axes, reach=draw(st.sampled_from([1.4, 1, 7, 1000]))),
        mode=draw(st.sampled_from(["bilinear", "nearest", "bicubic", "bilinear"])),
        padding_mode=draw(st.sampled_from(["zeros", "border", "reflection"])),
        align_corners=draw(st.booleans()),
    )


@st.composite
def affine_maps(draw):
    axes, batch = draw(st.sampled_from([2, 3])), draw(st.integers(1, 2))
    size = [batch + rarely(draw), *(draw(LENGTHS) for _ in range(axes)), draw_int(draw, 1, 3)]
    theta = data(batch, axes, axes + 1 + rarely(draw) * rarely(draw))
    return dict(theta=theta, size=size, align_corners=draw(st.booleans()), data_format=draw(FORMATS))


def torch_affine_grid(theta, size, align_corners=False, data_format="channels_first"):
    size = list(plain(size))
    if min(size) <= 0:  # PyTorch only warns, if `align_corners` meets a size of 1.
        raise ValueError("empty")
    if data_format == "channels_last":
        size = [size[0], size[-1], *size[1:-1]]
    return functional.affine_grid(theta, size, align_corners)


def torch_grid_sample(input, grid, align_corners=False, **options):
    return functional.grid_sample(input, grid, align_corners=align_corners, **options)


IMAGE = data(1, 2, 3, 4)

ENTRIES = [
    Entry(
        "interpolate",
        in_pytorch(functional.interpolate),
        resizings(),
        {
            "nearest_twice": lambda n: dict(input=data(n - 2, n, 3, 2), scale_factor=2, **LAST),
            "nearest_fraction": lambda n: dict(input=data(2, 2, n, 2 * n), scale_factor=(1.7, 0.6)),
            "nearest_exact": lambda n: dict(input=data(1, 2, n, 3, n), size=(3, 4, 7), mode="nearest-exact"),
            "bilinear": lambda n: dict(input=data(n - 2, 2, n, n + 1), size=(6, 3), mode="bilinear"),
            "trilinear": lambda n: dict(input=data(1, n, 2, n, 2), scale_factor=1.5, mode="trilinear", **LAST),
            "bicubic": lambda n: dict(input=data(2, n, 3, 8), size=(7, 5), mode="bicubic", align_corners=True, **LAST),
            "antialias": lambda n: dict(input=data(1, 2, 2 * n, n), size=(3, 6), mode="bicubic", antialias=True),
            "lanczos": lambda n: dict(input=data(1, 1, 3 * n, 4), scale_factor=0.7, mode="lanczos", antialias=True),
        },
        [
            (dict(input=IMAGE, size=2, scale_factor=2.0), "scale_factor"),
            (dict(input=IMAGE, size=(2, 0)), "size"),
            (dict(input=IMAGE, size=(2, 2, 2)), "size"),
            (dict(input=IMAGE, scale_factor=0.3), "scale_factor"),
            (dict(input=IMAGE, scale_factor=-1.0), "scale_factor"),
            (dict(input=IMAGE, size=2, mode="linear"), "mode"),
            (dict(input=IMAGE, size=2, mode="cubic"), "mode"),
            (dict(input=IMAGE, size=2, align_corners=False), "align_corners"),
            (dict(input=IMAGE, size=2, antialias=True), "antialias"),
            (dict(input=IMAGE, size=2, mode="lanczos", antialias=False), "antialias"),
            (dict(input=IMAGE, size=2, recompute_scale_factor=True), "recompute_scale_factor"),
            (dict(input=data(2, 3), size=2), "input"),
            (dict(input=data(1, 0, 3), size=2), "input"),
        ],
        ("size",),
        dtypes=FLOATS,
        rounds=lambda case: not case.get("mode", "nearest").startswith("nearest"),
        has_right_gradient=backward_reads_as_forward_does,
        draws=2,
    ),
    Entry(
        "grid_sample",
        in_pytorch(torch_grid_sample),
        samplings(),
        {
            "bilinear": lambda n: dict(input=data(n - 2, 2, n, 3), grid=points(n - 2, 3, n, 2)),
            "bicubic": lambda n: dict(
                input=data(1, n, 3, 2),
                grid=points(1, n, 2, 2, reach=7),
                mode="bicubic",
                padding_mode="reflection",
                **LAST,
            ),
            "volume": lambda n: dict(
                input=data(2, 1, 2, n, 3), grid=points(2, 2, 2, n, 3), mode="nearest", padding_mode="border"
            ),
        },
        [
            (dict(input=IMAGE, grid=points(2, 2, 2, 2)), "grid"),
            (dict(input=IMAGE, grid=points(1, 2, 2, 3)), "grid"),
            (dict(input=IMAGE, grid=points(1, 2, 2)), "grid"),
            (dict(input=IMAGE, grid=np.zeros((1, 2, 2, 2))), "grid"),
            (dict(input=IMAGE, grid=points(1, 2, 2, 2), padding_mode="reflect"), "padding_mode"),
            (dict(input=data(1, 1, 2, 2, 2), grid=points(1, 2, 2, 2, 3), mode="bicubic"), "mode"),
            (dict(input=data(1, 1, 0, 2), grid=points(1, 2, 2, 2)), "input"),
        ],
        dtypes=FLOATS,
        rounds=lambda case: case.get("mode") != "nearest",
        extremes=False,
    ),
    Entry(
        "affine_grid",
        torch_affine_grid,
        affine_maps(),
        {"plane": lambda n: dict(theta=data(2, 2, 3), size=(2, 1, 3, 4))},
        [
            (dict(theta=data(1, 2, 3), size=(2, 1, 2, 2)), "size"),
            (dict(theta=data(1, 2, 3), size=(1, 1, 2, 0)), "size"),
            (dict(theta=data(1, 2, 3), size=(2, 2)), "size"),
            (dict(theta=data(1, 3, 3), size=(1, 1, 2, 2)), "theta"),
        ],
        ("size",),
        dtypes=FLOATS,
        rounds=True,
    ),
]
