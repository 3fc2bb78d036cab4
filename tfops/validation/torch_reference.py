"""All that is done with a `torch.nn.Module` as the reference. PyTorch is never imported unless the user has."""

import contextlib
import copy
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfops import structure
from tfops.graph.state import Array, as_array
from tfops.structure import Nest


def is_torch_module(reference: object) -> bool:
    return "torch" in sys.modules and isinstance(reference, sys.modules["torch"].nn.Module)


def is_training(module: Any) -> bool:
    return any(submodule.training for submodule in module.modules())


@contextlib.contextmanager
def preserving(module: Any) -> Iterator[None]:
    """Afterwards the module's attributes, weights and buffers, and PyTorch's random state, are as they were."""
    torch = sys.modules["torch"]
    if any(map(torch.nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
        yield  # Its first call makes its weights, and they must stay.
        return
    attributes = [vars(submodule) for submodule in module.modules()]
    values = [value for of_module in attributes for value in of_module.values()]
    containers = [(one, copy.copy(one)) for one in (*attributes, *values) if type(one) in (dict, list, set)]
    held = (x for one, _ in containers for x in (one.values() if isinstance(one, dict) else one))
    tensors = {id(x): x for x in (*module.parameters(), *module.buffers(), *held) if torch.is_tensor(x)}
    saved = [(x, x.detach().clone()) for x in tensors.values() if x.layout == torch.strided]
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        for container, before in containers:
            container.clear()
            if isinstance(container, list):
                container.extend(before)
            else:
                container.update(before)
        for tensor, before in saved:
            if tensor.shape != before.shape:
                tensor.data = before
            elif not torch.equal(tensor, before):
                tensor.data.copy_(before)


def call(module: Any, arguments: Sequence[Nest]) -> Nest:
    args, kwargs = structure.plain_arguments(structure.map_leaves(to_torch, arguments))
    with sys.modules["torch"].no_grad():
        return module(*args, **kwargs)


def to_torch(array: Array) -> Any:
    """A copy, so that a module that works in place cannot change what the runtimes are fed."""
    torch = sys.modules["torch"]
    if array.dtype == tf.bfloat16.as_numpy_dtype:
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(array.copy())


def to_numpy(value: Any) -> Array:
    """A copy, since the value may be a buffer that the reference's next call changes."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return as_array(value).copy()
    if value.dtype == torch.bfloat16:
        return value.detach().view(torch.int16).numpy(force=True).view(tf.bfloat16.as_numpy_dtype).copy()
    return value.numpy(force=True).copy()


@dataclass(frozen=True, eq=False)
class SubmoduleCall:
    name: str
    output: Array
    """The first floating tensor that it returned."""
    sources: Sequence["SubmoduleCall"]
    """The earlier calls whose outputs it was given, or passed on as its own."""


def submodule_calls(module: Any, arguments: Sequence[Nest]) -> list[SubmoduleCall]:
    """Call the module, and note each call of a submodule as it returns. So inner ones come before outer ones."""
    torch = sys.modules["torch"]
    calls: list[SubmoduleCall] = []
    makers: dict[int, list[SubmoduleCall]] = {}  # By the id of the tensor that they returned.
    kept_alive: list[Any] = []  # Otherwise the ids of those tensors could be given out again.

    def floats(nest: Nest) -> list[Any]:
        return [
            x for x in structure.leaves(nest).values() if torch.is_tensor(x) and x.is_floating_point() and x.numel()
        ]

    def watch(name: str, submodule: Any) -> Any:
        def hook(_: Any, args: Nest, kwargs: Nest, output: Nest) -> None:
            results = floats(output)
            if not results:
                return
            sources = [source for x in floats((args, kwargs)) for source in makers.get(id(x), [])]
            calls.append(SubmoduleCall(name, to_numpy(results[0]), sources))
            makers.setdefault(id(results[0]), []).append(calls[-1])
            kept_alive.append(results[0])

        return submodule.register_forward_hook(hook, with_kwargs=True)

    with preserving(module), contextlib.ExitStack() as hooks:
        for name, submodule in module.named_modules():
            if name and not isinstance(submodule, torch.jit.ScriptModule):  # TorchScript takes no hooks.
                hooks.enter_context(watch(name, submodule))
        call(module, arguments)
    return calls
