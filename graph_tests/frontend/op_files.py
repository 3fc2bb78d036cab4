"""Put PyTorch's samples of its ops in files, many to a file, and compare what each runtime alone gives with PyTorch."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Sample:
    summary: str
    inputs: list
    expected: list


def grown(x):
    """One longer on each axis that may be unknown, with the same values."""
    for axis, size in enumerate(x.shape):
        if size > 1:
            x = x.index_select(axis, torch.arange(size + 1) % size)
    return x
