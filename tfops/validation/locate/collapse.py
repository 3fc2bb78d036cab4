"""Find the tensor in a quantised file at which the signal-to-noise ratio collapses.

Converters rename and fuse nodes, so a tensor's counterpart in the graph is found by its values. From the wrong output,
the search goes back through tensors that have no good counterpart, and ends at the earliest of them.
"""

import math
import re
from collections.abc import Sequence

import numpy as np

from tfops.base.arrays import Array, Arrays
from tfops.compare.snr import decibels
from tfops.compare.tolerance import SHORTEST_CHANNEL
from tfops.graph.frozen import FrozenGraph
from tfops.graph.nodes import reachable
from tfops.runtimes.protocol import Runtime
from tfops.targets.converted_file import PairedFile
from tfops.targets.samples import SAMPLE_OFFSETS, InnerTensor, Sample, samples_of
from tfops.validation.locate.search import TensorSearch

# The result of such an op gets the range of the op after it, which is then the one to name.
_REARRANGING_OPS = re.compile(r"reshape|transpose|(un)?squeeze|expand_dims", re.IGNORECASE)


def first_collapsed(
    frozen: FrozenGraph,
    calls: Sequence[Arrays],
    session: Runtime,
    file: PairedFile,
    output: Array,
    needed: float,
    *,
    by_channel: bool,
) -> InnerTensor | None:
    """`output` is the file's wrong result for the first call. The other calls have the same shapes.

    None if the last op is at fault, whose inputs are all sound.
    """
    search = TensorSearch(frozen, calls, session, with_constants=False)
    runs = [file.inner_tensors(inputs) for inputs in calls]
    tensors = runs[0]
    in_each_call = {same[0].name: same for same in zip(*runs, strict=True)}

    def has_collapsed(name: str) -> bool:
        in_each_order = zip(*(same.samples for same in in_each_call[name]), strict=False)
        return not any(_has_enough_snr(samples, search, needed, by_channel) for samples in in_each_order)

    def collapsed_sources(name: str) -> list[str]:
        return [source for source in in_each_call[name][0].sources if source in in_each_call and has_collapsed(source)]

    last = _tensor_equal_to(output, tensors)
    if last is None:
        return None
    path = set(reachable([last.name], collapsed_sources))
    computed = (tensor for tensor in tensors if tensor.samples and not _REARRANGING_OPS.fullmatch(tensor.op))
    first = next((tensor for tensor in computed if tensor.name in path), last)
    return None if first is last else first


def _tensor_equal_to(output: Array, tensors: Sequence[InnerTensor]) -> InnerTensor | None:
    """The last of `tensors` that has the values of `output`."""
    samples = samples_of(output, may_be_channels_first=False)
    if not samples:
        return None
    wanted = samples[0]
    for tensor in reversed(tensors):
        if not tensor.samples or tensor.samples[0].shape != wanted.shape:
            continue
        if np.allclose(tensor.samples[0].values, wanted.values, rtol=1e-5, atol=0, equal_nan=True):
            return tensor
    return None


def _has_enough_snr(samples: Sequence[Sample], search: TensorSearch, needed: float, by_channel: bool) -> bool:
    """`samples` are of one tensor, in each call."""
    shape = samples[0].shape
    size = math.prod(shape)
    values = np.array([sample.values[:size] for sample in samples])  # Past its size, a tensor's samples repeat.
    match = search.nearest(size, values)
    if match is None or match.decibels < needed:
        return False
    if by_channel and len(shape) > 1:
        signals, noises = np.square(match.samples).ravel(), np.square(match.samples - values).ravel()
        indices = np.unravel_index(np.tile(SAMPLE_OFFSETS[:size] % size, len(samples)), shape)
        for channel in (indices[-1], indices[1]):
            is_judged = np.bincount(channel, signals > 0) >= SHORTEST_CHANNEL
            of_channels = decibels(np.bincount(channel, signals), np.bincount(channel, noises))
            if np.any(of_channels[is_judged] < needed / 2):
                return False
    return True
