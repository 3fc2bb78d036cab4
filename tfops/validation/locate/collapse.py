"""Find the tensor in a quantised file at which the signal-to-noise ratio collapses.

Converters rename and fuse nodes, so a tensor's counterpart in the graph is found by its values. From the wrong output,
the search goes back through tensors that have no good counterpart, and ends at the earliest of them.
"""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array, Arrays
from tfops.compare.snr import decibels
from tfops.compare.tolerance import SHORTEST_CHANNEL
from tfops.graph import Graph
from tfops.graph.dataflow import downstream_of, inside_v1_control_flow, with_outputs
from tfops.graph.frozen import FrozenGraph
from tfops.graph.nodes import make_constant, make_node, node_name, reachable
from tfops.runtimes.protocol import Runtime
from tfops.targets.converted_file import PairedFile
from tfops.targets.samples import SAMPLE_OFFSETS, InnerTensor, Sample, samples_of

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
    counterparts = _samples_by_size(frozen, calls, session)
    runs = [file.inner_tensors(inputs) for inputs in calls]
    tensors = runs[0]
    in_each_call = {same[0].name: same for same in zip(*runs, strict=True)}

    def has_collapsed(name: str) -> bool:
        layouts = zip(*(same.samples for same in in_each_call[name]), strict=False)
        return not any(_has_enough_snr(samples, counterparts, needed, by_channel) for samples in layouts)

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


def _has_enough_snr(
    samples: Sequence[Sample], counterparts: Mapping[int, Array], needed: float, by_channel: bool
) -> bool:
    """`samples` are of one tensor, in each call."""
    shape = samples[0].shape
    size = math.prod(shape)
    if size not in counterparts:
        return False
    positions, chosen = np.unique(SAMPLE_OFFSETS % size, return_index=True)
    values = np.concatenate([sample.values[chosen] for sample in samples])
    candidates = counterparts[size][:, :, chosen].reshape(-1, values.size).astype(np.float64)
    with np.errstate(all="ignore"):
        signals, noises = np.square(candidates), np.square(candidates - values)
    ratios = np.nan_to_num(decibels(signals.sum(1), noises.sum(1)), nan=-math.inf)
    best = int(np.argmax(ratios))
    if ratios[best] < needed:
        return False
    if by_channel and len(shape) > 1:
        indices = np.unravel_index(np.tile(positions, len(samples)), shape)
        for channel in (indices[-1], indices[1]):
            is_judged = np.bincount(channel, signals[best] > 0) >= SHORTEST_CHANNEL
            of_channels = decibels(np.bincount(channel, signals[best]), np.bincount(channel, noises[best]))
            if np.any(of_channels[is_judged] < needed / 2):
                return False
    return True


def _samples_by_size(frozen: FrozenGraph, calls: Sequence[Arrays], session: Runtime) -> dict[int, Array]:
    """The samples of the graph's float tensors, by their number of values, then by tensor, then by call."""
    index = frozen.flat_index
    hidden = inside_v1_control_flow(index)
    reached = downstream_of(index, [spec.name for spec in frozen.inputs.values()])
    tensors = sorted(
        tensor for tensor in reached if index.dtype(tensor).is_floating and node_name(tensor) not in hidden
    )
    constants = {
        "flat": np.array([-1], np.int32),
        "padding": np.array([[0, 1]], np.int32),
        "steps": SAMPLE_OFFSETS,
        "one": np.int64(1),
    }
    nodes = [make_constant(f"tfops_{name}", value) for name, value in constants.items()]
    for n, tensor in enumerate(tensors):
        cast, flat, padded, size, limit, at, sample = (
            f"tfops_{step}_{n}" for step in ("cast", "flat", "padded", "size", "limit", "at", "sample")
        )
        nodes += [
            make_node(cast, "Cast", [tensor], SrcT=index.dtype(tensor), DstT=tf.float32),
            make_node(flat, "Reshape", [cast, "tfops_flat"], T=tf.float32, Tshape=tf.int32),
            # Padded and limited, so that an empty tensor can be sampled too.
            make_node(padded, "Pad", [flat, "tfops_padding"], T=tf.float32, Tpaddings=tf.int32),
            make_node(size, "Size", [flat], T=tf.float32, out_type=tf.int64),
            make_node(limit, "Maximum", [size, "tfops_one"], T=tf.int64),
            make_node(at, "FloorMod", ["tfops_steps", limit], T=tf.int64),
            make_node(sample, "Gather", [padded, at], Tparams=tf.float32, Tindices=tf.int64),
        ]
    names = [f"tfops_{step}_{n}:0" for step in ("size", "sample") for n in range(len(tensors))]
    runs = list(map(session.load(Graph(with_outputs(frozen, names, nodes))), calls)) if tensors else []
    rows: dict[int, list[list[Array]]] = {}
    for n in range(len(tensors)):
        rows.setdefault(int(runs[0][f"tfops_size_{n}:0"]), []).append([run[f"tfops_sample_{n}:0"] for run in runs])
    return {size: np.array(samples) for size, samples in rows.items()}
