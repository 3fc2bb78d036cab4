"""Find a tensor of a graph by its values. Names do not help: converters fuse nodes, and a hand port has its own."""

import collections
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array, Arrays
from tfops.compare.snr import decibels
from tfops.graph import Graph
from tfops.graph.dataflow import downstream_of, inside_v1_control_flow, with_outputs
from tfops.graph.frozen import FrozenGraph
from tfops.graph.nodes import Index, NodeDef, make_constant, make_node
from tfops.runtimes.protocol import Runtime
from tfops.targets.samples import SAMPLE_OFFSETS


@dataclass(frozen=True)
class Match:
    tensor: str
    shape: tuple[int, ...]
    decibels: float
    """The signal-to-noise ratio of the values that were searched for, against this tensor's."""
    samples: Array


class TensorSearch:
    """Samples of every float tensor of a graph. `calls` all have the same shapes."""

    def __init__(self, frozen: FrozenGraph, calls: Sequence[Arrays], session: Runtime, *, with_constants: bool) -> None:
        tensors = _float_tensors(frozen, with_constants)
        fetched = [f"tfops_{step}_{n}:0" for step in ("shape", "sample") for n in range(len(tensors))]
        probed = Graph(with_outputs(frozen, fetched, _sampling_nodes(frozen.flat_index, tensors)))
        runs = list(map(session.load(probed), calls)) if tensors else []
        self._by_size: dict[int, list[tuple[str, tuple[int, ...]]]] = collections.defaultdict(list)
        samples = collections.defaultdict(list)
        for n, tensor in enumerate(tensors):
            shape = tuple(runs[0][f"tfops_shape_{n}:0"].tolist())
            self._by_size[math.prod(shape)].append((tensor, shape))
            samples[math.prod(shape)].append([run[f"tfops_sample_{n}:0"] for run in runs])
        self._samples: dict[int, Array] = {size: np.array(rows) for size, rows in samples.items()}

    def shapes(self, size: int) -> list[tuple[int, ...]]:
        """Those of the tensors that have this many values."""
        return list(dict.fromkeys(shape for _, shape in self._by_size.get(size, ())))

    def nearest(self, size: int, samples: Array) -> Match | None:
        """Among the tensors of that size. `samples` has a row for each call, taken at the first `SAMPLE_OFFSETS`."""
        if size not in self._samples:
            return None
        candidates = self._samples[size][:, :, : samples.shape[1]].astype(np.float64)
        with np.errstate(all="ignore"):
            are_same = (candidates == samples) | (np.isnan(candidates) & np.isnan(samples))
            noises = np.where(are_same, 0, np.square(candidates - samples)).sum((1, 2))
            signals = np.where(np.isfinite(candidates), np.square(candidates), 0).sum((1, 2))
        ratios = np.where(noises == 0, math.inf, np.nan_to_num(decibels(signals, noises), nan=-math.inf))
        best = int(np.argmax(ratios))
        return Match(*self._by_size[size][best], float(ratios[best]), candidates[best])


def _float_tensors(frozen: FrozenGraph, with_constants: bool) -> list[str]:
    index = frozen.flat_index
    hidden = inside_v1_control_flow(index)
    varying = downstream_of(index, [spec.name for spec in frozen.inputs.values()])
    return [
        f"{name}:{port}"
        for name, node in index.nodes.items()
        if name not in hidden and node.op not in ("Identity", "IdentityN")
        for port, dtype in enumerate(index.output_dtypes(node))
        if dtype.is_floating and (with_constants or f"{name}:{port}" in varying)
    ]


def _sampling_nodes(index: Index, tensors: Sequence[str]) -> list[NodeDef]:
    constants = {
        "flat": np.array([-1], np.int32),
        "padding": np.array([[0, 1]], np.int32),
        "steps": SAMPLE_OFFSETS,
        "one": np.int64(1),
    }
    nodes = [make_constant(f"tfops_{name}", value) for name, value in constants.items()]
    for n, tensor in enumerate(tensors):
        shape, cast, flat, padded, size, limit, at, sample = (
            f"tfops_{step}_{n}" for step in ("shape", "cast", "flat", "padded", "size", "limit", "at", "sample")
        )
        nodes += [
            make_node(shape, "Shape", [tensor], T=index.dtype(tensor), out_type=tf.int64),
            make_node(cast, "Cast", [tensor], SrcT=index.dtype(tensor), DstT=tf.float32),
            make_node(flat, "Reshape", [cast, "tfops_flat"], T=tf.float32, Tshape=tf.int32),
            # Padded and limited, so that an empty tensor can be sampled too.
            make_node(padded, "Pad", [flat, "tfops_padding"], T=tf.float32, Tpaddings=tf.int32),
            make_node(size, "Size", [flat], T=tf.float32, out_type=tf.int64),
            make_node(limit, "Maximum", [size, "tfops_one"], T=tf.int64),
            make_node(at, "FloorMod", ["tfops_steps", limit], T=tf.int64),
            make_node(sample, "Gather", [padded, at], Tparams=tf.float32, Tindices=tf.int64),
        ]
    return nodes
