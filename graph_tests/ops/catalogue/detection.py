import numpy as np
from hypothesis import strategies as st

from graph_tests.ops.cases import FLOATS, Entry, data
from graph_tests.ops.catalogue.drawing import FORMATS, rarely
from graph_tests.ops.catalogue.spatial import LAST, draw_each, in_pytorch, points, tied
from graph_tests.vision import plain_ops


def corners(count, columns=4):
    """Boxes that often overlap, and now and then are empty or flipped. With five columns, in the first image."""

    def numbers(random, size):
        lows = random.integers(-2, 5, (count, 2))
        boxes = np.concatenate([np.zeros((count, 1)), lows, lows + random.integers(-1, 8, (count, 2))], 1)
        return boxes[:, -columns:].ravel()

    return data(count, columns, numbers=numbers)


@st.composite
def suppressions(draw, *, with_categories):
    count = draw(st.sampled_from([20, 7, 40, 1, 2, 0]))
    case = dict(boxes=corners(count), scores=tied(count + rarely(draw)))
    if with_categories:
        case["idxs"] = np.arange(count) % draw(st.integers(1, 4))
    return dict(case, iou_threshold=draw(st.sampled_from([0.5, 0.1, 0.0, 1 / 3, 0.25, 1.0])))


def image(data_format, batch, channels, *sizes, blank=data):
    return blank(batch, channels, *sizes) if data_format == "channels_first" else blank(batch, *sizes, channels)


@st.composite
def alignments(draw):
    data_format, batch, counts = draw(FORMATS), draw(st.integers(1, 2)), st.sampled_from([3, 1, 5, 0])
    lists = [corners(draw(counts)) for _ in range(batch)]
    return dict(
        input=image(data_format, batch, draw(st.integers(1, 3)), draw(st.integers(1, 7)), draw(st.integers(1, 7))),
        boxes=lists if draw(st.booleans()) else corners(draw(counts), 5 - rarely(draw)),
        output_size=draw_each(draw, 2, st.integers(1, 3)),
        spatial_scale=draw(st.sampled_from([1.0, 0.5, 0.3, 1.7])),
        sampling_ratio=draw(st.sampled_from([-1, 2, 0, 1, 3])),
        aligned=draw(st.booleans()),
        data_format=data_format,
    )


def shifts(*shape):
    return points(*shape, reach=2.5)


@st.composite
def deformations(draw):
    data_format, batch = draw(FORMATS), draw(st.sampled_from([2, 1, 1, 0]))
    groups, offset_groups = draw(st.sampled_from([(1, 1), (2, 3), (6, 2), (1, 3), (3, 1)]))
    window, sizes = (np.array([draw(st.integers(low, high)) for _ in range(2)]) for low, high in ((1, 3), (5, 7)))
    steps = {name: draw_each(draw, 2, st.integers(1, 2)) for name in ("stride", "dilation")}
    steps["padding"] = draw_each(draw, 2, st.integers(0, 2))
    room = sizes + np.multiply(2, steps["padding"]) - (window - 1) * steps["dilation"] - 1
    new_sizes, places = (room // steps["stride"] + 1 + rarely(draw)).tolist(), offset_groups * int(window.prod())
    return dict(
        input=image(data_format, batch, 6, *sizes.tolist()),
        offset=image(data_format, batch, 2 * places, *new_sizes, blank=shifts),
        weight=points(2 * groups, 6 // groups, *window.tolist()),
        bias=data(2 * groups) if draw(st.booleans()) else None,
        mask=image(data_format, batch, places, *new_sizes, blank=points) if draw(st.booleans()) else None,
        data_format=data_format,
        **steps,
    )


def torch_deform_conv2d(offset, mask=None, data_format="channels_first", **arguments):
    if data_format == "channels_last":
        offset, mask = offset.movedim(-1, 1), None if mask is None else mask.movedim(-1, 1)
    return in_pytorch(plain_ops.deform_conv2d)(data_format, offset=offset, mask=mask, **arguments)


IMAGE, KERNEL = data(1, 2, 3, 4), data(2, 2, 2, 2)
# The tests that loop over examples expect floats of a size that the input's decides. test_detection.py has their like.
SUPPRESSING = dict(examples={}, dtypes=["float32", "float64"], extremes=False, has_gradient=False, draws=0.4)

ENTRIES = [
    Entry(
        "nms",
        plain_ops.nms,
        suppressions(with_categories=False),
        bad=[
            (dict(boxes=data(2, 5), scores=data(2), iou_threshold=0.5), "boxes"),
            (dict(boxes=data(2, 4), scores=data(3), iou_threshold=0.5), "scores"),
            (dict(boxes=data(2, 4), scores=data(2, 1), iou_threshold=0.5), "scores"),
            (dict(boxes=data(2, 4), scores=data(2), iou_threshold="half"), "iou_threshold"),
        ],
        **SUPPRESSING,
    ),
    Entry(
        "batched_nms",
        plain_ops.batched_nms,
        suppressions(with_categories=True),
        bad=[(dict(boxes=data(2, 4), scores=data(2), idxs=np.arange(3), iou_threshold=0.5), "idxs")],
        **SUPPRESSING,
    ),
    Entry(
        "roi_align",
        in_pytorch(plain_ops.roi_align),
        alignments(),
        {
            "two_samples": lambda n: dict(
                input=data(1, n, 5, 2), boxes=[corners(n)], output_size=(2, 3), sampling_ratio=2, aligned=True, **LAST
            ),
        },
        [
            (dict(input=IMAGE, boxes=corners(2), output_size=2), "boxes"),
            (dict(input=IMAGE, boxes=[corners(2, 5)], output_size=2), "boxes"),
            (dict(input=IMAGE, boxes=corners(2, 5), output_size=(2, 2, 2)), "output_size"),
            (dict(input=data(2, 3, 4), boxes=corners(2, 5), output_size=2), "input"),
        ],
        ("output_size",),
        dtypes=FLOATS,
        rounds=True,
        draws=0.3,
    ),
    Entry(
        "deform_conv2d",
        torch_deform_conv2d,
        deformations(),
        {
            "groups": lambda n: dict(
                input=data(n - 2, 4, n, 3),
                offset=shifts(n - 2, 16, n - 1, 2),
                weight=points(2, 2, 2, 2),
                bias=data(2),
                mask=points(n - 2, 8, n - 1, 2),
            ),
        },
        [
            (dict(input=IMAGE, offset=data(1, 8, 3, 3), weight=KERNEL), "offset"),
            (dict(input=IMAGE, offset=data(1, 6, 2, 3), weight=KERNEL), "offset"),
            (dict(input=IMAGE, offset=data(1, 8, 2, 3), weight=data(2, 3, 2, 2)), "weight"),
            (dict(input=IMAGE, offset=data(1, 8, 2, 3), weight=KERNEL, bias=data(3)), "bias"),
            (dict(input=IMAGE, offset=data(1, 8, 2, 3), weight=KERNEL, mask=data(1, 8, 2, 3)), "mask"),
            (dict(input=IMAGE, offset=data(1, 8, 2, 3), weight=KERNEL, stride=0), "stride"),
        ],
        dtypes=FLOATS,
        rounds=True,
        draws=0.3,
    ),
]
