"""One `.keras` file with every spatial layer, and with plain calls of the spatial ops that have none."""

import keras
import numpy as np
import torch
from torch.nn import functional

import tfops
from tfops import layers

POOLS = {"MaxPool": (3, 2, 1), "AvgPool": (2, 2, 1, True, False), "AdaptiveAvgPool": (3,), "AdaptiveMaxPool": (2,)}
ON_IMAGES = {
    "Upsample": (None, (1.5, 0.8), "bicubic"),
    "UpsamplingNearest2d": (None, 2),
    "UpsamplingBilinear2d": ((3, 6),),
    "Unfold": (2, 1, 1, 2),
}


def apply(nn, ops, signal, image, volume, theta) -> list:
    """The same calls serve `tfops.layers` with `tfops`, and `torch.nn` with its functions."""
    by_axes = {1: signal, 2: image, 3: volume}
    results = [
        getattr(nn, f"{kind}{n}d")(*arguments)(x) for kind, arguments in POOLS.items() for n, x in by_axes.items()
    ]
    results += [getattr(nn, name)(*arguments)(image) for name, arguments in ON_IMAGES.items()]
    results.append(nn.Fold((4, 5), 2)(nn.Unfold(2)(image)))
    results.append(ops.grid_sample(image, ops.affine_grid(theta, (1, 2, 3, 3), False), align_corners=False))
    return results


def build() -> keras.Model:
    inputs = [keras.Input(batch_shape=array.shape) for array in example()]
    return keras.Model(inputs, apply(layers, tfops, *inputs))


def in_pytorch(*inputs: torch.Tensor) -> list[torch.Tensor]:
    return apply(torch.nn, functional, *inputs)


def example() -> list[np.ndarray]:
    random = np.random.default_rng(0)
    return [random.random(shape, np.float32) for shape in [(1, 2, 7), (1, 2, 4, 5), (1, 1, 3, 4, 5), (1, 2, 3)]]
