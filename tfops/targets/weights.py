"""Keep large weights out of a converter, which would copy them many times over and takes less than 2 GiB of them.

They become inputs of the graph that it is given. Each format then puts their values into the converted model.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array
from tfops.graph.frozen import FrozenGraph
from tfops.graph.nodes import Index, NodeDef, control_inputs, make_node
from tfops.graph.state import is_only_read

LARGE_WEIGHT, MANY_BYTES = 2**16, 2**23
"""The bytes from which one weight is worth keeping out, and those of a model that has enough of them."""

_TAKING_WEIGHTS = re.compile(r"MatMul|BatchMatMulV2|Conv2D|DepthwiseConv2dNative|GatherV2")


@dataclass(frozen=True)
class StoredWeight:
    name: str
    path: Path

    def load(self) -> Array:
        return np.load(self.path)


class Store:
    """A folder of weights. One that several signatures share lies there once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stored: dict[object, tuple[StoredWeight, Array]] = {}

    def add(self, name: str, value: Array) -> StoredWeight:
        place = value.ctypes.data, value.dtype, value.shape, value.strides
        if place not in self._stored:  # The array is kept too, so that no other can come to lie there.
            path = self._folder / f"weight_{len(self._stored)}.npy"
            np.save(path, value)
            self._stored[place] = StoredWeight(name.removesuffix("/resource"), path), value
        return self._stored[place][0]


def large_weights(frozen: FrozenGraph, *, of_any_op: bool) -> dict[str, Array]:
    """By the name of their variable. A converter would compute from any but a product's or a table's in advance."""
    index, found = frozen.index, {}
    for name, (value, *_) in frozen.state.items():
        holder = index.nodes[name]
        is_plain = holder.op == "VarHandleOp" and value.dtype in (np.float16, np.float32)
        if not (is_plain and value.nbytes >= LARGE_WEIGHT and is_only_read(index, holder)):
            continue
        if of_any_op or all(_takes_as_weight(*use) for use in _uses(index, name)):
            found[name] = value
    return found


def _uses(index: Index, name: str) -> Iterator[tuple[NodeDef, int]]:
    for node, position in index.uses(name):
        yield from _uses(index, node.name) if node.op in ("ReadVariableOp", "Identity") else [(node, position)]


def _takes_as_weight(node: NodeDef, position: int) -> bool:
    return bool(_TAKING_WEIGHTS.fullmatch(node.op)) and position == (0 if node.op == "GatherV2" else 1)


def as_inputs(frozen: FrozenGraph, weights: Mapping[str, Array]) -> FrozenGraph:
    """With an input in the place of each of these variables, after its own inputs and in the same order."""
    index = frozen.index
    nodes, inputs = dict(index.nodes), dict(frozen.inputs)
    for name, value in weights.items():
        spec = tf.TensorSpec(value.shape, value.dtype, f"{name}:0")
        inputs[f"tfops weight {name}"] = spec
        nodes[name] = make_node(name, "Placeholder", dtype=spec.dtype, shape=spec.shape)
        for read, _ in index.uses(name):
            nodes[read.name] = make_node(read.name, "Identity", [name, *control_inputs(read)], T=spec.dtype)
    state = {name: values for name, values in frozen.state.items() if name not in weights}
    return replace(frozen, graph_def=index.rebuilt(nodes.values()), inputs=inputs, state=state)
