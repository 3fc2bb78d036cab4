"""The recipe's model in PyTorch, which gives its recorded outputs."""

import numpy as np
import torch


def in_pytorch(image: torch.Tensor, kernel: np.ndarray, bias: np.ndarray) -> tuple:
    """The results of the body, and of the whole model."""
    x = torch.nn.functional.pad(image.movedim(-1, 1), (1, 1, 1, 1), "replicate")
    x = torch.nn.functional.conv2d(x, torch.tensor(kernel).permute(3, 2, 0, 1), torch.tensor(bias)).relu()
    top, bottom = torch.pixel_shuffle(x, 2).movedim(1, -1).roll((1, -1), (1, 2)).split([6, 10], 1)
    pair = torch.stack([top.repeat_interleave(torch.tensor([1, 2, 3, 0, 2, 2]), 1), bottom], 1)
    edges = bottom[:, :, [0, 15]]
    return [pair, edges], (pair, None, {"edges": edges, "halves": edges.chunk(2, 1)})
