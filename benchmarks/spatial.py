"""Workloads for the spatial ops. Each library has its usual channel order: first in PyTorch, and last in TensorFlow."""

import numpy as np
import tensorflow as tf
from torch.nn import functional

import tfops
from benchmarks.workloads import RANDOM, Workload

IMAGE = (4, 56, 56, 64)
BORDER = [(0, 0), (1, 1), (1, 1), (0, 0)]


def workload(name, op, *arguments, stock=None, shape=IMAGE, theirs=None, **options):
    """`stock` is given where a stock kernel means the same."""
    return Workload(
        name,
        [shape],
        lambda x: getattr(tfops, op)(x, *arguments, **options, data_format="channels_last"),
        stock,
        lambda x: getattr(functional, theirs or op)(x, *arguments, **options),
        torch_layout=lambda x: x.movedim(-1, 1).contiguous(),
        our_layout=lambda y: y.movedim(1, -1) if y.ndim == len(shape) else y,
        # No ties, since the stock kernel for three axes gives each of them the gradient.
        values=lambda shape: RANDOM.permutation(np.prod(shape)).reshape(shape),
        rounds=True,
    )


def grid_sample(shape):
    grid = (*shape[:-1], 2)
    return Workload(
        "grid_sample",
        [shape, grid],
        lambda x, grid: tfops.grid_sample(x, grid, data_format="channels_last"),
        None,
        lambda x, grid: functional.grid_sample(x, grid, align_corners=False),
        torch_layout=lambda x: x if x.shape == grid else x.movedim(-1, 1).contiguous(),
        our_layout=lambda y: y if y.shape == grid else y.movedim(1, -1),
        values=lambda shape: RANDOM.uniform(-1.1, 1.1, shape),
        rounds=True,
    )


def headline(scale=1):
    """The seven workloads behind the geometric means, with a batch `scale` times as large."""
    shape = (IMAGE[0] * scale, *IMAGE[1:])

    def twice(mode, has_stock=True):
        stock = (lambda x: tf.image.resize(x, [112, 112], mode)) if has_stock else None
        return workload(f"resize {mode}", "interpolate", scale_factor=2, mode=mode, stock=stock, shape=shape)

    def max_pool(x):
        return tf.nn.max_pool2d(tf.pad(x, BORDER, constant_values=-np.inf), 3, 2, "VALID")

    def avg_pool(x):
        return tf.nn.avg_pool2d(tf.pad(x, BORDER), 3, 2, "VALID")

    def adaptive(x):
        return tf.nn.avg_pool2d(x, 8, 8, "VALID")

    return [
        twice("nearest"),
        twice("bilinear"),
        twice("bicubic", has_stock=False),
        grid_sample(shape),
        workload("max pool", "max_pool2d", 3, 2, 1, stock=max_pool, shape=shape),
        workload("average pool", "avg_pool2d", 3, 2, 1, stock=avg_pool, shape=shape),
        workload("adaptive average pool", "adaptive_avg_pool2d", 7, stock=adaptive, shape=shape),
    ]


def family():
    """Other modes and ops, and cases that no stock kernel serves."""

    def patches(x):
        found = tf.image.extract_patches(x, [1, 3, 3, 1], [1] * 4, [1] * 4, "SAME")
        return tf.reshape(tf.transpose(tf.reshape(found, [4, -1, 9, 64]), [0, 3, 2, 1]), [4, 9 * 64, -1])

    video = (2, 16, 28, 28, 32)
    return [
        workload("resize nearest, by 1.7", "interpolate", scale_factor=1.7),
        workload("resize antialiased", "interpolate", 24, mode="bicubic", antialias=True),
        workload("max pool, no padding", "max_pool2d", 2, stock=lambda x: tf.nn.max_pool2d(x, 2, 2, "VALID")),
        workload(
            "max pool, against explicit padding",
            "max_pool2d",
            3,
            2,
            1,
            stock=lambda x: tf.nn.max_pool2d(x, 3, 2, BORDER),
        ),
        workload("max pool, dilated", "max_pool2d", 3, 2, 1, 2),
        workload("max pool 3d", "max_pool3d", 2, shape=video, stock=lambda x: tf.nn.max_pool3d(x, 2, 2, "VALID")),
        workload("average pool 3d", "avg_pool3d", 2, shape=video, stock=lambda x: tf.nn.avg_pool3d(x, 2, 2, "VALID")),
        workload("adaptive average pool, uneven", "adaptive_avg_pool2d", 6),
        workload("adaptive max pool, uneven", "adaptive_max_pool2d", 6),
        workload("im2col", "im2col", 3, padding=1, theirs="unfold", stock=patches),
    ]
