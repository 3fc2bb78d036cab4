"""Record what torchvision's own kernels give. Run this by hand, where torchvision has its C++ ops."""

import json
from pathlib import Path

import numpy as np
import torch

RECORDING = Path(__file__).with_name("recorded.npz")
INF, NAN = np.inf, np.nan


def whole_boxes(random, count, reach):
    """Whole corners, so that many overlaps are exactly a half or a tenth."""
    lows = random.integers(0, reach, (count, 2))
    return np.float32(np.concatenate([lows, lows + random.integers(1, 6, (count, 2))], 1))


def suppression_cases(random):
    def tied(count):
        return np.float32(random.integers(-4, 5, count))

    crowd = dict(boxes=whole_boxes(random, 60, 7), scores=tied(60))
    odd_boxes = [[0, 0, 4, 4], [4, 4, 0, 0], [4, 0, 0, 4], [1, 1, 1, 1], [1, 1, 1, 1], [0, 0, INF, 4], [0, 0, INF, 4]]
    odd_boxes += [[0, 0, 4, 4], [4, 4, 0, 0], [0, 2, 4, 2], [-3e30, -3e30, 3e30, 3e30], [0, 0, 4, 5]]
    odd_scores = np.float32([0, -INF, INF, -0.0, -INF, -3e38, 0, -1, 1e-30, INF, -0.0, -INF])
    pairs = np.float32([[0, 0, 1, 10], [0, 0, 1, 1], [5, 0, 6, 2], [5, 0, 6, 1], [6, 0, 7, 2]])
    inputs = {
        "crowd": crowd,
        "fractions": dict(boxes=crowd["boxes"] + np.float32(random.random((60, 4))), scores=tied(60)),
        "odd_boxes": dict(boxes=np.float32(odd_boxes), scores=tied(12)),
        "odd_scores": dict(boxes=whole_boxes(random, 12, 4), scores=odd_scores),
        "at_the_threshold": dict(boxes=pairs, scores=np.float32([5, 4, 3, 2, 1])),
        "one": dict(boxes=pairs[:1], scores=np.float32([-INF])),
        "none": dict(boxes=pairs[:0], scores=np.float32([])),
    }
    for name, given in inputs.items():
        for threshold in (0.5, 0.1, 0.0, 1.0, -0.5):
            yield f"{name}_{threshold}", "nms", dict(given, iou_threshold=threshold)
        categories = random.integers(-1, 3, len(given["scores"]))
        yield name, "batched_nms", dict(given, idxs=categories, iou_threshold=0.25)
    with_nan = dict(boxes=whole_boxes(random, 6, 2), scores=np.float32([1, NAN, INF, NAN, 2, 3]))
    with_nan["boxes"][5, 0] = NAN
    yield "nan", "nms", dict(with_nan, iou_threshold=0.25)
    close = np.float64([[0, 0, 1, 2], [0, 0, 1, 1 + 1e-12], [0, 0, 1, 2]])
    yield "double", "nms", dict(boxes=close, scores=np.float64([1, 0, 1 + 1e-12]), iou_threshold=0.5)
    # Shifted, these categories would meet. On one side of 1000 boxes torchvision shifts them, and on the other not.
    for count in (1000, 1001):
        scores = np.float32(random.permutation(count))  # Past 1000 boxes it leaves the order of equal ones open.
        many = dict(boxes=whole_boxes(random, count, 12) - 17, scores=scores, idxs=random.integers(0, 4, count))
        yield f"negative_{count}", "batched_nms", dict(many, iou_threshold=0.25)


def region_cases(random):
    image = np.float32(random.standard_normal((2, 2, 7, 9)))
    boxes = [[0, 1.3, 0.7, 6.1, 5.2], [1, 0, 0, 9, 7], [1, -6, -4, 21, 17], [0, 3, 3, 3, 3], [1, 6, 5, 2, 1]]
    boxes = np.float32([*boxes, [0, 20, 20, 30, 30], [1, -2, -2, 10, 10], [0, 2.2, 2.1, 2.6, 2.9]])
    for ratio in (-1, 1, 2, 3):
        for aligned in (False, True):
            options = dict(output_size=(2, 3), sampling_ratio=ratio, aligned=aligned)
            for name, chosen in {"mixed": boxes, "none": boxes[:0], "flipped": boxes[4:5]}.items():
                yield f"{name}_{ratio}_{aligned}", "roi_align", dict(input=image, boxes=chosen, **options)
    lists = [boxes[:0, 1:], 3 * boxes[:3, 1:]]
    yield "list", "roi_align", dict(input=image, boxes=lists, output_size=2, spatial_scale=0.3, sampling_ratio=0)
    # A reciprocal of 7 would make one sample too many of these sizes.
    sevens = np.float32([[0, 0, 0, 21, 42], [1, 1, 1, 50, 22]])
    yield "sevens", "roi_align", dict(input=image, boxes=sevens, output_size=7)
    yield "one_pixel", "roi_align", dict(input=image[..., :1, :1], boxes=boxes, output_size=2)


def deformation_cases(random):
    def normal(*shape):
        return np.float32(random.standard_normal(shape))

    plain = dict(input=normal(1, 2, 4, 5), offset=2 * normal(1, 18, 2, 3), weight=normal(3, 2, 3, 3))
    yield "plain", "deform_conv2d", plain
    yield "whole_offsets", "deform_conv2d", dict(plain, offset=np.round(plain["offset"]))
    yield "far_offsets", "deform_conv2d", dict(plain, offset=plain["offset"] * np.float32([1e6, 1, 1]))
    yield "no_images", "deform_conv2d", dict(plain, input=plain["input"][:0], offset=plain["offset"][:0])
    for groups, offset_groups in ((2, 3), (6, 1), (1, 2)):
        tensors = dict(input=normal(2, 6, 5, 4), weight=normal(6, 6 // groups, 2, 3), bias=normal(6))
        tensors |= dict(offset=normal(2, 12 * offset_groups, 3, 4), mask=normal(2, 6 * offset_groups, 3, 4))
        steps = dict(stride=(2, 1), padding=(1, 2), dilation=(1, 2))
        yield f"groups_{groups}_{offset_groups}", "deform_conv2d", tensors | steps


def results_of(op, arguments):
    """The op's result, and the gradients of a weighted sum of it."""
    tensors = {key: torch.tensor(x) for key, x in arguments.items() if isinstance(x, np.ndarray)}
    if isinstance(arguments.get("boxes"), list):
        tensors["boxes"] = list(map(torch.tensor, arguments["boxes"]))
    sources = {key: x.requires_grad_() for key, x in tensors.items() if key not in ("boxes", "scores", "idxs")}
    result = op(**arguments | tensors)
    if not (sources and result.numel()):
        return {"result": result.detach().numpy()}
    loss = (result * torch.from_numpy(loss_weights(result.shape))).sum()
    gradients = torch.autograd.grad(loss, list(sources.values()))
    return {"result": result.detach().numpy()} | {key: x.numpy() for key, x in zip(sources, gradients, strict=True)}


def loss_weights(shape):
    return np.float32(np.arange(np.prod(shape)) % 5 + 1).reshape(shape)


def record():
    import torchvision

    arrays, names, cases = {}, {}, {}

    def stored(array):
        name = names.setdefault((array.shape, array.dtype, array.tobytes()), str(len(names)))
        arrays[name] = array
        return {"array": name}

    random = np.random.default_rng(0)
    for name, op, arguments in (*suppression_cases(random), *region_cases(random), *deformation_cases(random)):
        cases[f"{op}-{name}"] = op, arguments, results_of(getattr(torchvision.ops, op), arguments)
    index = json.dumps({"torchvision": torchvision.__version__, "cases": cases}, default=stored)
    np.savez_compressed(RECORDING, index=np.frombuffer(index.encode(), np.uint8), **arrays)


def recorded():
    """By name: the op, its arguments, and its `result` with the gradient of each argument that has one."""
    with np.load(RECORDING) as arrays:
        index = json.loads(arrays["index"].tobytes(), object_hook=lambda x: arrays[x["array"]] if "array" in x else x)
    return index["cases"]


if __name__ == "__main__":
    record()
