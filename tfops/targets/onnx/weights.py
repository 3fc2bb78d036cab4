"""Put the weights that tf2onnx did not get into its model, or into a file beside that. Imported in the worker only."""

import collections
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tfops.base.arrays import Array
from tfops.base.progress import counted
from tfops.base.structure import unique
from tfops.graph.frozen import fits_protobuf
from tfops.targets.onnx.file import with_subgraphs
from tfops.targets.weights import StoredWeight

_PAGE = 2**16
"""ONNX Runtime maps a tensor into memory if it starts at a multiple of this."""


class Load(NamedTuple):
    """A tensor that is read only when it is written, so that one at a time is in memory."""

    value: Callable[[], Array]
    size: int


def take_over(graph: Any, weights: Mapping[str, StoredWeight]) -> dict[str, Load]:
    """Remove these inputs, and the nodes that only rearrange them. Returns the tensors that are then missing."""
    for position in reversed(range(len(graph.input))):
        if graph.input[position].name in weights:
            del graph.input[position]
    graphs = list(with_subgraphs(graph))
    taken = {name.lower() for each in graphs for node in each.node for name in node.output}
    names = {}
    for name, weight in weights.items():  # A name such as `input_07` could be that of one of the user's inputs.
        names[name] = unique(weight.name, taken)
        taken.add(names[name].lower())
    for node in (node for each in graphs for node in each.node):
        node.input[:] = [names.get(name, name) for name in node.input]

    loads = {names[name]: Load(weight.load, weight.path.stat().st_size) for name, weight in weights.items()}
    constants, outputs = {one.name: one for one in graph.initializer}, {one.name for one in graph.output}
    readers = collections.Counter(name for each in graphs for node in each.node for name in node.input)
    rearranging = []
    for position, node in enumerate(graph.node):
        # A tied weight stays in the file once. The runtime rearranges it when it loads.
        owns_weight = node.input and node.input[0] in loads and readers[node.input[0]] == 1
        if owns_weight and node.output[0] not in outputs and (load := _rearranged(node, loads, constants)):
            loads[node.output[0]] = load
            rearranging.append(position)
    for position in reversed(rearranging):
        del graph.node[position]
    read = {name for each in with_subgraphs(graph) for node in each.node for name in node.input}
    return {name: load for name, load in loads.items() if name in read}


def _rearranged(node: Any, loads: Mapping[str, Load], constants: Mapping[str, Any]) -> Load | None:
    load = loads[node.input[0]]
    if node.op_type == "Identity":
        return load
    if node.op_type == "Transpose":
        order = list(node.attribute[0].ints) if node.attribute else None
        return load._replace(value=lambda: load.value().transpose(order))
    if node.op_type == "Reshape" and node.input[1] in constants:
        sizes = numpy_helper.to_array(constants[node.input[1]])
        return load._replace(value=lambda: load.value().reshape(sizes)) if sizes.all() else None
    return None


def write(model: Any, loads: Mapping[str, Load], path: Path, data_name: str) -> None:
    """If one protocol buffer cannot hold the weights, they go into a file beside it."""
    size = model.ByteSize() + sum(load.size + _PAGE for load in loads.values())
    if not loads or fits_protobuf(size):
        for name, load in counted(loads.items(), "weights"):
            model.graph.initializer.append(numpy_helper.from_array(load.value(), name))
    else:
        with path.with_name(data_name).open("wb") as data:
            for name, load in counted(loads.items(), "weights"):
                value, offset = np.ascontiguousarray(load.value()), data.seek(-data.tell() % _PAGE, os.SEEK_CUR)
                data.write(value.data)
                tensor = model.graph.initializer.add(name=name, dims=value.shape, data_location=TensorProto.EXTERNAL)
                tensor.data_type = helper.np_dtype_to_tensor_dtype(value.dtype)
                for key, entry in {"location": data_name, "offset": offset, "length": value.nbytes}.items():
                    tensor.external_data.add(key=key, value=str(entry))
    path.write_bytes(model.SerializeToString())
