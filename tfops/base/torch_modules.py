"""All that is done with a `torch.nn.Module` as the reference. PyTorch is never imported unless the user has."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from tfops.base import structure
from tfops.base.arrays import to_torch
from tfops.base.snapshot import Snapshot, keeping_random_state
from tfops.base.structure import Nest


def is_torch_module(reference: object) -> bool:
    return "torch" in sys.modules and isinstance(reference, sys.modules["torch"].nn.Module)


def is_training(module: Any) -> bool:
    return any(submodule.training for submodule in module.modules())


@contextlib.contextmanager
def preserving(module: Any) -> Iterator[None]:
    """Afterwards all that the module holds, and the global random generators, are as they were."""
    torch = sys.modules["torch"]
    if any(map(torch.nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
        yield  # Its first call makes its weights, and they must stay.
        return
    before = Snapshot(module)
    try:
        with keeping_random_state():
            yield
    finally:
        before.restore()


def breaking_ties_by_position() -> contextlib.AbstractContextManager[Any]:
    """Among equal values, `topk`, `kthvalue` and `median` then point to the first, as TensorFlow does.

    PyTorch leaves open which they point to, so no other choice is a fault. Its values stay as they are.
    """
    torch = sys.modules["torch"]
    names = ("topk", "kthvalue", "median", "nanmedian")
    functions = {getattr(owner, name): name for owner in (torch, torch.Tensor) for name in names}

    def top_k(input: Any, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
        return [part.narrow(dim, 0, k) for part in input.sort(dim=dim, descending=largest, stable=True)]

    def in_the_middle(name: str, result: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(["k", "dim"] if name == "kthvalue" else ["dim"], args, strict=False)) | kwargs
        dim = given.get("dim", -1)
        numbers = (~input.isnan()).sum(dim, keepdim=True)
        place = torch.full_like(numbers, given["k"] - 1) if name == "kthvalue" else (numbers - 1).clamp(min=0) // 2
        if name == "median":  # That of a row with NaN is its first NaN.
            place = torch.where(numbers < input.shape[dim], numbers, place)
        return result[0], input.sort(dim=dim, stable=True).indices.gather(dim, place).view_as(result[1])

    class Ties(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined]
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs = kwargs or {}
            result = func(*args, **kwargs)
            if torch.compiler.is_dynamo_compiling() or func not in functions:
                return result
            if not isinstance(result, tuple) or "out" in kwargs or not (args[0] if args else kwargs["input"]).ndim:
                return result
            name = functions[func]
            return type(result)(
                top_k(*args, **kwargs) if name == "topk" else in_the_middle(name, result, *args, **kwargs)
            )

    return Ties()


def call(module: Any, arguments: Sequence[Nest]) -> Nest:
    args, kwargs = structure.plain_arguments(structure.map_leaves(to_torch, arguments))
    with sys.modules["torch"].no_grad():
        return module(*args, **kwargs)
