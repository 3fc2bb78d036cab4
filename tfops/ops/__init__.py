"""PyTorch-exact ops made of stock TensorFlow nodes. Each is also a name of `tfops` itself."""

from tfops.ops.adaptive_pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
)
from tfops.ops.boxes import batched_nms, nms
from tfops.ops.complex_views import view_as_complex, view_as_real
from tfops.ops.deforming import deform_conv2d
from tfops.ops.indexing import gather, index_select, scatter, scatter_add, take_along_dim
from tfops.ops.joining import cat, pack, stack
from tfops.ops.padding import pad, replication_pad1d, replication_pad2d, replication_pad3d
from tfops.ops.patches import col2im, im2col
from tfops.ops.pooling import avg_pool1d, avg_pool2d, avg_pool3d, max_pool1d, max_pool2d, max_pool3d
from tfops.ops.regions import roi_align
from tfops.ops.repeating import batch_repeat_interleave, expand, repeat_interleave, tile
from tfops.ops.resizing import interpolate
from tfops.ops.sampling import affine_grid, grid_sample
from tfops.ops.shuffling import channel_shuffle, pixel_shuffle, pixel_unshuffle
from tfops.ops.sliding import roll, unfold
from tfops.ops.spectral import istft, stft
from tfops.ops.splitting import chunk, narrow, split, split_with_sizes, split_with_sizes_copy, tensor_split, unbind

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "affine_grid",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_repeat_interleave",
    "batched_nms",
    "cat",
    "channel_shuffle",
    "chunk",
    "col2im",
    "deform_conv2d",
    "expand",
    "gather",
    "grid_sample",
    "im2col",
    "index_select",
    "interpolate",
    "istft",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "narrow",
    "nms",
    "pack",
    "pad",
    "pixel_shuffle",
    "pixel_unshuffle",
    "repeat_interleave",
    "replication_pad1d",
    "replication_pad2d",
    "replication_pad3d",
    "roi_align",
    "roll",
    "scatter",
    "scatter_add",
    "split",
    "split_with_sizes",
    "split_with_sizes_copy",
    "stack",
    "stft",
    "take_along_dim",
    "tensor_split",
    "tile",
    "unbind",
    "unfold",
    "view_as_complex",
    "view_as_real",
]
