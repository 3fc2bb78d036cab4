"""Get the right outputs, under the graph's own keys, from a NumPy function, a Keras model or a `torch.nn.Module`."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from tfops.base import structure, torch_modules
from tfops.base.arrays import Array, Arrays, to_numpy, to_torch
from tfops.base.dtypes import cast_array
from tfops.base.structure import Nest
from tfops.base.torch_modules import is_torch_module
from tfops.graph import Graph
from tfops.graph.graph import layouts
from tfops.savedmodel.tracing import as_in_predict
from tfops.validation.inputs.binding import find_key
from tfops.validation.repeatability import rewinding


class NestMismatchError(Exception):
    """The graph's result and the right answer are nested differently."""


@dataclass(frozen=True)
class Reference:
    function: Callable[..., Nest]
    graph: Graph

    @property
    def is_torch(self) -> bool:
        return is_torch_module(self.function)

    @functools.cached_property
    def _ranks(self) -> bool:
        return "TopKV2" in self.graph.op_types

    @contextlib.contextmanager
    def preserved(self) -> Iterator[None]:
        """Calls within this block follow on from each other, and leave no trace after it."""
        with contextlib.ExitStack() as undo:
            undo.enter_context(rewinding(self.graph))
            if self.is_torch:
                undo.enter_context(torch_modules.preserving(self.function))
            elif isinstance(self.function, keras.layers.Layer) and self.function.built:
                undo.enter_context(keras.StatelessScope())  # An RNN's state is not among its layer's variables.
            yield

    def arguments(self, inputs: Mapping[str, Any]) -> Nest:
        return structure.unflatten(layouts(self.graph)[0], inputs)

    def outputs(self, inputs: Arrays) -> dict[str, Array]:
        if self.is_torch:
            with torch_modules.breaking_ties_by_position() if self._ranks else contextlib.nullcontext():
                return arrays_by_key(self.graph, torch_modules.call(self.function, self.arguments(inputs)))
        # Copies, so that a reference that works in place cannot change what the runtimes are fed.
        args, kwargs = structure.plain_arguments(self.arguments({key: x.copy() for key, x in inputs.items()}))
        with np.errstate(all="ignore"), as_in_predict(self.function):
            return arrays_by_key(self.graph, self.function(*args, **kwargs))

    def gradients(self, inputs: Arrays, weights: Arrays) -> dict[str, Array]:
        torch = sys.modules["torch"]
        tensors = {key: to_torch(x) for key, x in inputs.items()}
        sources = {key: x.requires_grad_() for key, x in tensors.items() if x.is_floating_point() or x.is_complex()}
        with torch.enable_grad():
            copies = {key: x.clone() for key, x in tensors.items()}  # A leaf cannot be changed in place.
            args, kwargs = structure.plain_arguments(self.arguments(copies))
            outputs = _by_key(self.graph, self.function(*args, **kwargs))
        targets = [key for key in weights if getattr(outputs[key], "requires_grad", False)]
        found = [None] * len(sources)
        if targets:
            found = torch.autograd.grad(
                [outputs[key] for key in targets],
                list(sources.values()),
                [to_torch(weights[key]) for key in targets],
                allow_unused=True,
                retain_graph=True,  # A module with state may have kept a tensor of this call for the next.
            )
        return {
            key: np.zeros_like(inputs[key]) if x is None else to_numpy(x) for key, x in zip(sources, found, strict=True)
        }


def arrays_by_key(graph: Graph, answer: Nest) -> dict[str, Array]:
    """The right answer under the graph's output keys. Python numbers and lists of them take the output's dtype."""
    specs, arrays = graph.outputs, {}
    for key, value in _by_key(graph, answer).items():
        typed = None if hasattr(value, "dtype") else cast_array(value, specs[key].dtype)
        arrays[key] = to_numpy(value) if typed is None else typed
    return arrays


def _by_key(graph: Graph, answer: Nest) -> dict[str, Any]:
    layout = layouts(graph)[1]
    if graph.output_layout is None:  # A bare graph has no structure, so match its outputs by name or by order.
        if isinstance(answer, Mapping):
            answer = {_key_or_name(name, graph): value for name, value in answer.items()}
        elif len(layout) == 1 and not _is_sequence_of_one_array(answer):
            layout = next(iter(layout))
        else:
            layout = list(layout)
    if found := structure.difference(layout, answer):
        position, actual, expected = found
        raise NestMismatchError(f"{structure.format_path('output', position)} is {actual}, expected {expected}")
    return structure.flatten(layout, answer, "output")


def _is_sequence_of_one_array(answer: Nest) -> bool:
    return structure.is_branch(answer) and len(answer) == 1 and hasattr(answer[0], "dtype")


def _key_or_name(name: str, graph: Graph) -> str:
    try:
        return find_key(name, graph.outputs, "output")
    except ValueError:
        return name
