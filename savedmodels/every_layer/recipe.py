"""One `.keras` file with every layer that moves data, so that a change to their configs cannot slip by."""

import keras
import numpy as np
import torch

import tfops
from tfops import layers

PADS = {
    f"{kind}Pad{axes}d": ((1, 0) * axes, *value)
    for kind, value in [("Replication", ()), ("Reflection", ()), ("Circular", ()), ("Constant", (0.5,))]
    for axes in (1, 2, 3)
}
SHUFFLES = {"PixelShuffle": (2,), "PixelUnshuffle": (2,), "ChannelShuffle": (2,)}


def build() -> keras.Model:
    x, tokens = keras.Input([4, 4, 2, 2]), keras.Input([3], dtype="int32")
    results = [getattr(layers, name)(*arguments)(x) for name, arguments in (PADS | SHUFFLES).items()]
    results += [layers.RepeatInterleave([2, 1], 3)(x), layers.Stack(1)(layers.Chunk(2, 2)(x)), layers.Split(3, 1)(x)[1]]
    # A plain call with a constant array, and a mask that a later layer needs.
    steps = keras.layers.Embedding(3, 3, "identity", mask_zero=True)(tokens)
    mean = keras.layers.GlobalAveragePooling1D()(tfops.index_select(steps, 1, np.array([2, 0, 0, 1])))
    return keras.Model([x, tokens], [*results, mean])


def in_pytorch(x: torch.Tensor, tokens: torch.Tensor) -> list[torch.Tensor]:
    merged = {1: x.flatten(0, 2), 2: x.flatten(0, 1), 3: x}  # PyTorch pads under one batch and one channel axis.
    results = []
    for name, arguments in PADS.items():
        axes = int(name[-2])
        padded = getattr(torch.nn, name)(*arguments)(merged[axes])
        results.append(padded.reshape(*x.shape[:-axes], *padded.shape[-axes:]))
    results += [getattr(torch.nn, name)(*arguments)(x) for name, arguments in SHUFFLES.items()]
    results += [x.repeat_interleave(torch.tensor([2, 1]), 3), torch.stack(x.chunk(2, 2), 1), x.split(3, 1)[1]]
    chosen = tokens[:, [2, 0, 0, 1]].long()
    counted = torch.eye(3)[chosen] * (chosen > 0)[..., None]
    return [*results, counted.sum(1) / (chosen > 0).sum(1, keepdim=True)]


def example() -> list[np.ndarray]:
    return [np.arange(64, dtype=np.float32).reshape(1, 4, 4, 2, 2), np.int32([[1, 2, 0]])]
