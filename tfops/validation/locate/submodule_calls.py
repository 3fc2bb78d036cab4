"""What each submodule of a PyTorch reference returns during one call."""

import contextlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tfops.base import structure
from tfops.base.arrays import Array, to_numpy
from tfops.base.structure import Nest
from tfops.base.torch_modules import call, preserving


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
