"""The steps before and after the module that `Image` and `channels_last_outputs` ask for, in PyTorch."""

import torch
from torch.nn import functional

from tfops.base.image import Image


def prepared(pixels: torch.Tensor, image: Image, dtype: torch.dtype) -> torch.Tensor:
    x = pixels.permute(0, 3, 1, 2).to(torch.promote_types(dtype, torch.float32))
    if image.size and not all(isinstance(have, int) and have == want for have, want in zip(x.shape[2:], image.size)):  # noqa: B905
        x = functional.interpolate(x, image.size, mode="bilinear", align_corners=False)
    if image.scale != 1:
        x = x * image.scale
    if image.mean.any():
        x = x - torch.tensor(image.mean.tolist(), dtype=x.dtype).view(-1, 1, 1)
    if (image.std != 1).any():
        x = x / torch.tensor(image.std.tolist(), dtype=x.dtype).view(-1, 1, 1)
    return x.to(dtype).clone(memory_format=torch.contiguous_format)


def channels_last(output: torch.Tensor) -> torch.Tensor:
    return output.permute(0, 2, 3, 1) if output.ndim == 4 else output
