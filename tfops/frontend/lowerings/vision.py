"""torchvision's ops, each by its public op."""

import tensorflow as tf

from tfops import ops
from tfops.core.primitives import transposed
from tfops.core.sizes import Size
from tfops.frontend.execute.axis_order import channels_last
from tfops.frontend.execute.registry import lowering


@lowering("torchvision.nms.default")
def nms(boxes: tf.Tensor, scores: tf.Tensor, iou_threshold: float) -> tf.Tensor:
    return ops.nms(boxes, scores, iou_threshold)


@lowering("tfops.batched_nms.default")
def batched_nms(boxes: tf.Tensor, scores: tf.Tensor, categories: tf.Tensor, iou_threshold: float) -> tf.Tensor:
    """In torchvision it is Python code, for which the capture puts this op."""
    return ops.batched_nms(boxes, scores, categories, iou_threshold)


@lowering("torchvision.roi_align.default", order=channels_last())
def roi_align(
    image: tf.Tensor, boxes: tf.Tensor, scale: float, height: Size, width: Size, sampling_ratio: int, aligned: bool
) -> tf.Tensor:
    return ops.roi_align(image, boxes, (height, width), scale, sampling_ratio, aligned, data_format="channels_last")


@lowering("torchvision.deform_conv2d.default", order=channels_last())
def deform_conv2d(
    image: tf.Tensor,
    weight: tf.Tensor,
    offset: tf.Tensor,
    mask: tf.Tensor,
    bias: tf.Tensor,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    groups: Size,
    offset_groups: Size,
    use_mask: bool,
) -> tf.Tensor:
    """The shapes tell the numbers of groups."""
    steps = (stride_h, stride_w), (pad_h, pad_w), (dilation_h, dilation_w)
    offset, mask = transposed(offset, [0, 2, 3, 1]), transposed(mask, [0, 2, 3, 1]) if use_mask else None
    return ops.deform_conv2d(image, offset, weight, bias, *steps, mask, data_format="channels_last")
