"""Samples of the tensors inside a converted file, small enough to compare all of them with the graph's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfops.base.arrays import Array

# A tensor is sampled at these offsets, modulo its size. Their step is a large prime, so it never aligns with a row.
SAMPLE_OFFSETS = np.arange(4096, dtype=np.int64) * 2654435761


@dataclass(frozen=True)
class Sample:
    shape: tuple[int, ...]
    values: Array


@dataclass(frozen=True)
class InnerTensor:
    name: str
    op: str
    sources: Sequence[str]
    """The names of the tensors that it is computed from."""
    samples: Sequence[Sample]
    """One for each order of axes that it may have in the graph. Empty if the tensor is not to be compared."""


def samples_of(array: Array, *, may_be_channels_first: bool) -> list[Sample]:
    if array.dtype.kind != "f" or not array.size:
        return []
    views = [array, np.moveaxis(array, 1, -1)] if may_be_channels_first and array.ndim > 2 else [array]
    return [Sample(view.shape, view.flat[SAMPLE_OFFSETS % view.size].astype(np.float32)) for view in views]
