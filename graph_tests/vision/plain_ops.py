"""torchvision's ops in plain PyTorch, for tests that run without it. A test holds them to its recorded results."""

import contextlib
import itertools
import math

import torch
from torch.nn import functional


def require(ok):
    if not ok:
        raise ValueError("torchvision refuses these arguments")


def pair(value):
    value = value.tolist() if torch.is_tensor(value) else value
    return (value, value) if isinstance(value, int) else tuple(value)


def nms(boxes, scores, iou_threshold):
    require(boxes.ndim == 2 and boxes.shape[1] == 4 and scores.shape == boxes.shape[:1])
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    pending, kept = scores.argsort(descending=True, stable=True), []
    while len(pending):
        best, pending = pending[0], pending[1:]
        kept.append(int(best))
        sides = boxes[pending, 2:].minimum(boxes[best, 2:]) - boxes[pending, :2].maximum(boxes[best, :2])
        shared = sides.clamp(min=0).prod(1)
        pending = pending[~((shared / (areas[best] + areas[pending] - shared)).double() > iou_threshold)]
    return torch.tensor(kept, dtype=torch.int64)


def batched_nms(boxes, scores, idxs, iou_threshold):
    require(idxs.shape == scores.shape == boxes.shape[:1])
    if len(boxes) <= 1000:
        shifts = idxs.to(boxes.dtype)[:, None] * (boxes.max() + 1) if len(boxes) else 0
        return nms(boxes + shifts, scores, iou_threshold)
    groups = [(idxs == category).nonzero()[:, 0] for category in idxs.unique()]
    kept = torch.cat([own[nms(boxes[own], scores[own], iou_threshold)] for own in groups]).sort().values
    return kept[scores[kept].argsort(descending=True, stable=True)]


def hat(positions, size):
    """For each position, the bilinear weight of every pixel along an axis."""
    below = positions.detach().floor()[..., None]
    pixels, past = torch.arange(size), positions[..., None] - below
    return (pixels == below) * (1 - past) + (pixels == below + 1) * past


def roi_align(input, boxes, output_size, spatial_scale=1.0, sampling_ratio=-1, aligned=False):
    if isinstance(boxes, list):
        boxes = torch.cat([functional.pad(own, (1, 0), value=number) for number, own in enumerate(boxes)])
    require(input.ndim == 4 and boxes.shape[1:] == (5,) and len(pair(output_size)) == 2)

    def weights(start, end, bins, size):
        step = (end - start if aligned else (end - start).clamp(min=1)) / bins
        count = sampling_ratio if sampling_ratio > 0 else max(math.ceil(step), 0)
        places = start + torch.arange(bins)[:, None] * step + (torch.arange(count).to(step) + 0.5) * step / count
        is_inside = (places >= -1) & (places <= size)
        return (hat(places.clamp(0, size - 1), size) * is_inside[..., None]).sum(1) / max(count, 1)

    (down, across), (height, width) = pair(output_size), input.shape[2:]
    pooled = [input.new_zeros(0, input.shape[1], down, across) * input.sum()]
    for box in boxes.detach():
        x1, y1, x2, y2 = box[1:] * spatial_scale - 0.5 * aligned
        pooled.append((weights(y1, y2, down, height) @ input[int(box[0])] @ weights(x1, x2, across, width).T)[None])
    return torch.cat(pooled)


def deform_conv2d(input, offset, weight, bias=None, stride=1, padding=0, dilation=1, mask=None):
    result = functional.conv2d(input, weight * 0, bias, stride, padding, dilation, input.shape[1] // weight.shape[1])
    (batch, channels, height, width), window, sizes = input.shape, weight.shape[2:], result.shape[2:]
    groups = offset.shape[1] // (2 * window.numel())
    require(groups and channels % groups == 0 and offset.shape == (batch, groups * 2 * window.numel(), *sizes))
    require(mask is None or mask.shape == (batch, groups * window.numel(), *sizes))
    offset = offset.reshape(batch, groups, *window, 2, *sizes)
    grouped = input.reshape(batch, groups, channels // groups, height, width)
    for i, j in itertools.product(*map(range, window)):
        steps = zip(sizes, (i, j), pair(stride), pair(padding), pair(dilation), strict=True)
        rows, columns = (torch.arange(size) * step - pad + place * gap for size, place, step, pad, gap in steps)
        down, across = hat(rows[:, None] + offset[:, :, i, j, 0], height), hat(columns + offset[:, :, i, j, 1], width)
        seen = torch.einsum("ngchw,ngyxh,ngyxw->ngcyx", grouped, down, across)
        if mask is not None:
            seen = seen * mask.reshape(batch, groups, 1, *window, *sizes)[:, :, :, i, j]
        kernel = weight[:, :, i, j, None, None]
        result = result + functional.conv2d(seen.flatten(1, 2), kernel, groups=channels // weight.shape[1])
    return result


def _deform(input, weight, offset, mask, bias, *steps):
    return deform_conv2d(input, offset, weight, bias, steps[:2], steps[2:4], steps[4:6], mask if steps[-1] else None)


# Each of torchvision's schemas, with a kernel and a function that tells the result's shape.
_OPS = {
    "nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor": (
        nms,
        lambda boxes, *_: boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64),
    ),
    "roi_align(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, SymInt pooled_width, "
    "int sampling_ratio, bool aligned) -> Tensor": (
        lambda x, boxes, scale, height, width, *rest: roi_align(x, boxes, (height, width), scale, *rest),
        lambda x, boxes, _, height, width, *rest: x.new_empty(boxes.shape[0], x.shape[1], height, width),
    ),
    "deform_conv2d(Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, SymInt stride_h, "
    "SymInt stride_w, SymInt pad_h, SymInt pad_w, SymInt dilation_h, SymInt dilation_w, SymInt groups, "
    "SymInt offset_groups, bool use_mask) -> Tensor": (
        _deform,
        lambda x, weight, offset, *_: x.new_empty(x.shape[0], weight.shape[0], *offset.shape[2:]),
    ),
}


@contextlib.contextmanager
def under_torchvisions_names():
    """Within this, `torch.ops.torchvision` has these ops, unless it has the real ones."""
    with torch.library._scoped_library("torchvision", "FRAGMENT") as library:
        for schema, (kernel, shapes) in _OPS.items():
            if not hasattr(torch.ops.torchvision, schema.partition("(")[0]):
                name = library.define(schema)
                library.impl(name, kernel, "CPU")
                torch.library.register_fake(f"torchvision::{name}", shapes, lib=library)
        yield
