"""What the benchmarks run: each workload in tfops, in the stock TensorFlow idiom and in PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf
import torch

import tfops

RANDOM = np.random.default_rng(0)


@dataclass(frozen=True)
class Workload:
    name: str
    shapes: list[tuple[int, ...]]
    """Of the float32 inputs."""
    ours: Callable
    stock: Callable | None
    torch: Callable
    integers: list[np.ndarray] = field(default_factory=list)
    """Counts or indices, fed after the floats."""
    torch_layout: Callable = lambda x: x
    """Lays an input out as PyTorch's fastest kernel wants it. It is not timed."""
    our_layout: Callable = lambda y: y
    """The way back, for comparing results."""
    values: Callable = lambda shape: RANDOM.integers(0, 256, shape)
    """Of a float input. Sums of these are exact in any order."""
    rounds: bool = False
    """Whether results may differ from PyTorch's by rounding."""


def stock_replicate(x, pad, channels_last):
    """One symmetric `tf.pad` for each element of border width."""
    pairs = list(zip(pad[::2], pad[1::2], strict=True))[::-1] + [(0, 0)] * channels_last
    pairs = [(0, 0)] * (x.shape.rank - len(pairs)) + pairs
    for ring in range(max(pad)):
        x = tf.pad(x, [[int(width > ring) for width in pair] for pair in pairs], "SYMMETRIC")
    return x


def padding(name, shape, pad, mode="replicate", *, channels_last=False, stock=stock_replicate):
    data_format = "channels_last" if channels_last else "channels_first"
    layouts, torch_pad = {}, pad
    if channels_last:
        # PyTorch has channels-last kernels only for two and three spatial axes, so one axis gets a second of size 1.
        shape, is_1d = (shape[0], *shape[2:], shape[1]), len(shape) == 3
        torch_pad = (*pad, 0, 0) if is_1d else pad
        layouts = {
            "torch_layout": lambda x: (x.unsqueeze(1) if is_1d else x).movedim(-1, 1),
            "our_layout": lambda y: y.movedim(1, -1).squeeze(1) if is_1d else y.movedim(1, -1),
        }
    return Workload(
        name + ", channels last" * channels_last,
        [shape],
        lambda x: tfops.pad(x, pad, mode, data_format=data_format),
        lambda x: stock(x, pad, channels_last),
        lambda x: torch.nn.functional.pad(x, torch_pad, mode),
        **layouts,
    )


def repeat(name, shape, count, dim):
    return Workload(
        name,
        [shape],
        lambda x: tfops.repeat_interleave(x, count, dim),
        lambda x: tf.repeat(x, count, dim),
        lambda x: x.repeat_interleave(count, dim),
    )


def repeat_fed(name, shape, counts):
    total = int(counts.sum())
    return Workload(
        name,
        [shape],
        lambda x, counts: tfops.repeat_interleave(x, counts, 0, output_size=total),
        lambda x, counts: tf.repeat(x, counts, 0),
        lambda x, counts: x.repeat_interleave(counts, 0, output_size=total),
        [counts],
    )


def headline(scale=1):
    """The eleven workloads behind the geometric means, with their first axis `scale` times as long."""
    skewed = np.ones(8192 * scale, np.int64)
    skewed[4096] = 64
    pads = [
        ("replicate 1d", (16 * scale, 256, 1024), (12, 12)),
        ("replicate 2d", (4 * scale, 64, 128, 128), (3, 3, 3, 3)),
        ("replicate 3d", (scale, 64, 16, 64, 64), (1, 1, 1, 1, 2, 0)),
    ]
    return [
        *(padding(*pad, channels_last=last) for pad in pads for last in (False, True)),
        repeat("repeat heads", (2 * scale, 8, 512, 128), 4, 1),
        repeat("repeat last axis", (2 * scale, 64, 128, 128), 2, 3),
        repeat_fed("repeat durations", (2048 * scale, 384), RANDOM.integers(0, 10, 2048 * scale)),
        repeat_fed("repeat skewed", (8192 * scale, 256), skewed),
        Workload(
            "split",
            [(4 * scale, 512, 2304)],
            lambda x: tfops.split(x, 768, 2, num=3),
            lambda x: tf.split(x, 3, 2),
            lambda x: torch.split_with_sizes_copy(x, [768] * 3, 2),
        ),
    ]


def stack(count, shape, dim):
    return Workload(
        f"stack on dim {dim}",
        [shape] * count,
        lambda *xs: tfops.stack(xs, dim),
        lambda *xs: tf.stack(xs, dim),
        lambda *xs: torch.stack(xs, dim),
    )


def stock_circular(x, pad, channels_last):
    x = tf.concat([x[..., -pad[0] :], x, x[..., : pad[1]]], 3)
    return tf.concat([x[:, :, -pad[2] :], x, x[:, :, : pad[3]]], 2)


def stock_tf_pad(mode):
    return lambda x, pad, _: tf.pad(x, [(0, 0), (0, 0), pad[2:], pad[:2]], mode)


def stock_pixel_shuffle(x):
    n, c, h, w = x.shape
    return tf.reshape(tf.transpose(tf.reshape(x, [n, c // 4, 2, 2, h, w]), [0, 1, 4, 2, 5, 3]), [n, -1, 2 * h, 2 * w])


def stock_coordinates(index):
    """A full coordinate for each element of an index along axis 1."""
    grid = tf.meshgrid(*(tf.range(size, dtype=index.dtype) for size in index.shape), indexing="ij")
    return tf.stack([grid[0], index, *grid[2:]], -1)


def stock_gather(x, index):
    return tf.gather(x, index, batch_dims=1) if x.shape.rank == 2 else tf.gather_nd(x, stock_coordinates(index))


def indexing(where, shape, read, written):
    """`gather` by one index along axis 1, and both scatters by another, which has no repeats."""
    return [
        Workload(
            f"gather, {where}",
            [shape],
            lambda x, index: tfops.gather(x, 1, index),
            stock_gather,
            lambda x, index: x.gather(1, index),
            [read],
        ),
        Workload(
            f"scatter, {where}",
            [shape, written.shape],
            lambda x, src, index: tfops.scatter(x, 1, index, src),
            lambda x, src, index: tf.tensor_scatter_nd_update(x, stock_coordinates(index), src),
            lambda x, src, index: x.scatter(1, index, src),
            [written],
        ),
        Workload(
            f"scatter_add, {where}",
            [shape, written.shape],
            lambda x, src, index: tfops.scatter_add(x, 1, index, src),
            lambda x, src, index: tf.tensor_scatter_nd_add(x, stock_coordinates(index), src),
            lambda x, src, index: x.scatter_add(1, index, src),
            [written],
        ),
    ]


def stock_regulator(x, counts):
    rows = [tf.repeat(row, count, 0) for row, count in zip(tf.unstack(x), tf.unstack(counts), strict=True)]
    return tf.stack([tf.pad(row, [(0, 1024 - tf.shape(row)[0]), (0, 0)]) for row in rows])


def torch_regulator(x, counts):
    rows = [row.repeat_interleave(count, 0) for row, count in zip(x, counts, strict=True)]
    return torch.stack([torch.nn.functional.pad(row, (0, 0, 0, 1024 - len(row))) for row in rows])


def family():
    """The other ops, one-wide borders, and the other modes of padding."""
    image, matrix = (4, 64, 128, 128), (1024, 1024)
    permutations = RANDOM.permuted(np.tile(np.arange(1024), (1024, 1)), axis=1)
    half = permutations[:, :512].copy()
    cube = (64, 256, 128)
    along_the_middle = RANDOM.random(cube).argsort(1)
    return [
        stack(8, (64, 128, 128), 0),
        stack(3, (512, 1024), 2),
        padding("replicate 2d, one wide", image, (1, 1, 1, 1)),
        padding("replicate 2d, one wide", image, (1, 1, 1, 1), channels_last=True),
        padding("replicate 2d, one wide, small", (1, 3, 32, 32), (1, 1, 1, 1)),
        padding("reflect 2d", image, (3, 3, 3, 3), "reflect", stock=stock_tf_pad("REFLECT")),
        padding("circular 2d", image, (3, 3, 3, 3), "circular", stock=stock_circular),
        padding("constant 2d", image, (3, 3, 3, 3), "constant", stock=stock_tf_pad("CONSTANT")),
        Workload(
            "cat",
            [(4, 512, 768)] * 3,
            lambda *xs: tfops.cat(xs, 2),
            lambda *xs: tf.concat(xs, 2),
            lambda *xs: torch.cat(xs, 2),
        ),
        Workload(
            "narrow",
            [image],
            lambda x: tfops.narrow(x, 2, 16, 96),
            lambda x: x[:, :, 16:112],
            lambda x: x.narrow_copy(2, 16, 96),
        ),
        *indexing("last axis", matrix, permutations, half),
        *indexing("middle axis", cube, along_the_middle, along_the_middle),
        Workload(
            "index_select",
            [(16, 1024, 256)],
            lambda x, index: tfops.index_select(x, 1, index),
            lambda x, index: tf.gather(x, index, axis=1),
            lambda x, index: x.index_select(1, index),
            [permutations[0]],
        ),
        Workload(
            "pixel_shuffle",
            [image],
            lambda x: tfops.pixel_shuffle(x, 2),
            stock_pixel_shuffle,
            lambda x: torch.pixel_shuffle(x, 2),
        ),
        Workload(
            "channel_shuffle",
            [image],
            lambda x: tfops.channel_shuffle(x, 4),
            lambda x: tf.reshape(tf.transpose(tf.reshape(x, [4, 4, 16, 128, 128]), [0, 2, 1, 3, 4]), image),
            lambda x: torch.channel_shuffle(x, 4),
        ),
        Workload(
            "roll rows",
            [(8, 56, 56, 96)],
            lambda x: tfops.roll(x, (-3, -3), (1, 2)),
            lambda x: tf.roll(x, (-3, -3), (1, 2)),
            lambda x: x.roll((-3, -3), (1, 2)),
        ),
        Workload(
            "roll last axis",
            [image],
            lambda x: tfops.roll(x, 5, 3),
            lambda x: tf.roll(x, 5, 3),
            lambda x: x.roll(5, 3),
        ),
        Workload(
            "unfold",
            [(16, 96000)],
            lambda x: tfops.unfold(x, 1, 400, 160),
            lambda x: tf.signal.frame(x, 400, 160),
            lambda x: x.unfold(1, 400, 160).contiguous(),
        ),
        Workload(
            "expand",
            [(32, 1, 256, 64)],
            lambda x: tfops.expand(x, -1, 8, -1, -1),
            lambda x: tf.broadcast_to(x, [32, 8, 256, 64]),
            lambda x: x.expand(-1, 8, -1, -1).contiguous(),
        ),
        Workload(
            "batch_repeat_interleave",
            [(16, 128, 256)],
            lambda x, counts: tfops.batch_repeat_interleave(x, counts, output_size=1024)[0],
            stock_regulator,
            torch_regulator,
            [RANDOM.integers(0, 10, (16, 128))],
        ),
    ]
