"""Get the right answer from a NumPy function or a `torch.nn.Module`. Neither imports PyTorch unless the user has."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfops import structure
from tfops.graph import Graph
from tfops.graph.graph import layouts
from tfops.graph.state import Array, as_array
from tfops.runtimes.protocol import Arrays
from tfops.structure import Nest
from tfops.validation.inputs import convert, find_key


class NestMismatchError(Exception):
    """The graph's result and the right answer are nested differently."""


def is_torch_module(reference: object) -> bool:
    return "torch" in sys.modules and isinstance(reference, sys.modules["torch"].nn.Module)


def call(reference: Callable[..., Nest], graph: Graph, inputs: Arrays) -> Nest:
    # Copies, so that a reference that works in place cannot change what the runtimes are fed.
    if not is_torch_module(reference):
        return reference(*structure.unflatten(layouts(graph)[0], {key: x.copy() for key, x in inputs.items()}))
    with sys.modules["torch"].no_grad():
        return reference(*structure.unflatten(layouts(graph)[0], {key: _to_torch(x) for key, x in inputs.items()}))


def gradients(module: Callable[..., Nest], graph: Graph, inputs: Arrays, weights: Arrays) -> dict[str, Array]:
    torch = sys.modules["torch"]
    tensors = {key: _to_torch(x) for key, x in inputs.items()}
    sources = {key: x.requires_grad_() for key, x in tensors.items() if x.is_floating_point() or x.is_complex()}
    with torch.enable_grad():
        copies = {key: x.clone() for key, x in tensors.items()}  # A leaf cannot be changed in place.
        outputs = _by_key(graph, module(*structure.unflatten(layouts(graph)[0], copies)))
    targets = [key for key in weights if getattr(outputs[key], "requires_grad", False)]
    found = [None] * len(sources)
    if targets:
        found = torch.autograd.grad(
            [outputs[key] for key in targets],
            list(sources.values()),
            [_to_torch(weights[key]) for key in targets],
            allow_unused=True,
        )
    return {
        key: np.zeros_like(inputs[key]) if x is None else _to_numpy(x) for key, x in zip(sources, found, strict=True)
    }


def arrays_by_key(graph: Graph, answer: Nest) -> dict[str, Array]:
    """The right answer under the graph's output keys. Python numbers and lists of them take the output's dtype."""
    specs, arrays = graph.outputs, {}
    for key, value in _by_key(graph, answer).items():
        typed = None if hasattr(value, "dtype") else convert(value, specs[key].dtype)
        arrays[key] = _to_numpy(value) if typed is None else typed
    return arrays


def _by_key(graph: Graph, answer: Nest) -> dict[str, Any]:
    layout = layouts(graph)[1]
    if graph.output_layout is None:  # A bare graph has no nest of its own: take names of any form, or an order.
        if isinstance(answer, Mapping):
            answer = {_key_or_name(name, graph): value for name, value in answer.items()}
        elif len(layout) == 1 and not (
            structure.is_branch(answer) and len(answer) == 1 and hasattr(answer[0], "dtype")
        ):
            layout = next(iter(layout))
        else:
            layout = list(layout)
    if found := structure.difference(layout, answer):
        position, actual, expected = found
        raise NestMismatchError(f"{structure.spell('output', position)} is {actual}, expected {expected}")
    return structure.flatten(layout, answer, "output")


def _key_or_name(name: str, graph: Graph) -> str:
    try:
        return find_key(name, graph.outputs, "output")
    except ValueError:
        return name


def _to_torch(array: Array) -> Any:
    torch = sys.modules["torch"]
    if array.dtype == tf.bfloat16.as_numpy_dtype:
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(array.copy())


def _to_numpy(value: Any) -> Array:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return as_array(value)
    if value.dtype == torch.bfloat16:
        return value.detach().view(torch.int16).numpy(force=True).view(tf.bfloat16.as_numpy_dtype)
    return value.numpy(force=True)
