"""Write a model with other graphs in the place of its own, and run one to look at any of its tensors."""

import copy
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from tfops.base.arrays import Array
from tfops.targets.litert import model_file, subgraph
from tfops.targets.litert.file import as_feed
from tfops.targets.litert.quantizing.grids import Grid
from tfops.targets.litert.subgraph import Subgraph, Tensor


def with_graphs(model: Any, graphs: Sequence[Subgraph]) -> Any:
    """A copy, which shares only the memory of its constants."""
    new = copy.copy(model)
    new.subgraphs, new.buffers = list(map(copy.copy, model.subgraphs)), list(model.buffers)
    new.signatureDefs = copy.deepcopy(model.signatureDefs)
    # That version is the one which the float model needed.
    new.metadata = [copy.copy(entry) for entry in model.metadata or () if entry.name != b"min_runtime_version"]
    for number, graph in enumerate(graphs):
        subgraph.write(new, number, graph)
    subgraph.tidy(new)
    return new


def with_outputs(model: Any, graphs: Sequence[Subgraph], main: int, tensors: Sequence[Tensor]) -> "Runner":
    """Runs the graph with that number, with these tensors as its outputs."""
    model, graphs, shown = copy.copy(model), list(graphs), replace(graphs[main], outputs=list(tensors))
    for signature in model.signatureDefs:  # The interpreter would prepare the weights of each.
        graphs[signature.subgraphIndex] = Subgraph([], [], [])
    model.signatureDefs = None
    # Without a signature the interpreter runs the first graph. That is a signature's, so no op refers to it.
    model.subgraphs = [model.subgraphs[main], *model.subgraphs[1:]]
    graphs[0] = shown
    return Runner(model_file.serialized(with_graphs(model, graphs)))


class Runner:
    def __init__(self, model: bytes) -> None:
        self._interpreter = Interpreter(model_content=model)
        self._inputs = self._interpreter.get_input_details()
        self._outputs = self._interpreter.get_output_details()
        self._shapes: list[tuple[int, ...]] | None = None
        self.seconds: list[float] = []
        """Those that LiteRT has taken for each call."""

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        """Quantised inputs and outputs are given and returned as the numbers that they stand for."""
        interpreter, shapes = self._interpreter, [array.shape for array in inputs]
        if shapes != self._shapes:
            for details, shape in zip(self._inputs, shapes, strict=True):
                interpreter.resize_tensor_input(details["index"], shape)
            interpreter.allocate_tensors()
            self._shapes = shapes
        for details, array in zip(self._inputs, inputs, strict=True):
            if array.dtype.kind == "f" and details["quantization"][0]:
                array = Grid(np.dtype(details["dtype"]), *details["quantization"]).integers(array)
            if array.size:
                interpreter.set_tensor(details["index"], as_feed(array))
        start = time.perf_counter()
        interpreter.invoke()
        self.seconds.append(time.perf_counter() - start)
        return [self._output(place) for place in range(len(self._outputs))]

    def _output(self, place: int) -> Array:
        details = self._outputs[place]
        try:
            values = self._interpreter.get_tensor(details["index"])
        except ValueError:  # An empty tensor has no memory to copy.
            return np.empty(self._interpreter.get_output_details()[place]["shape"], details["dtype"])
        scale, zero_point = details["quantization"]
        return (values.astype(np.float32) - zero_point) * np.float32(scale) if scale else values
