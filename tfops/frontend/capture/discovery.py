"""Run a module once in eager PyTorch, to see which modules, tensors and random numbers it really uses."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from tfops.frontend.capture.torch_calls import tensors_in
from tfops.validation.snapshot import global_random_state

# No module seeds with this number, so one that sets a seed of its own is seen to.
_SEED = 0x7F0B5_2B1D_93A7


@dataclass
class Observation:
    modules: dict[int, torch.nn.Module] = field(default_factory=dict)
    """By id, those that were called."""
    parameters: dict[int, torch.Tensor] = field(default_factory=dict)
    """By id, the parameters that went into an op."""
    tensor_ids: set[int] = field(default_factory=set)
    ops: list[str] = field(default_factory=list)
    """Each op with its arguments, of which the tensors are told by their shapes."""
    draws: bool = False
    sets_seed: bool = False
    draws_outside_pytorch: bool = False
    error: Exception | None = None


class _Recorder(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, seen: Observation) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._seen = seen

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        seen, kwargs = self._seen, kwargs or {}
        for tensor in tensors_in((args, kwargs)):
            seen.tensor_ids.add(id(tensor))
            if isinstance(tensor, torch.nn.Parameter):
                seen.parameters[id(tensor)] = tensor
        if not isinstance(op, torch._ops.OpOverload):
            return op(*args, **kwargs)
        seen.ops.append(f"{op}{tree_map_only(torch.Tensor, _described, (args, kwargs))}")
        if torch.Tag.nondeterministic_seeded not in op.tags:
            return op(*args, **kwargs)
        before = torch.get_rng_state()
        result = op(*args, **kwargs)
        if not torch.equal(before, torch.get_rng_state()):
            seen.draws = True
            seen.sets_seed |= torch.initial_seed() != _SEED
        return result


def _described(tensor: torch.Tensor) -> Any:
    return tensor.dtype, () if tensor.is_nested else tuple(tensor.shape)


def observe(call: Callable[[], Any], on_module: Callable[[torch.nn.Module], None]) -> Observation:
    """`on_module` gets each module just before its first call. An exception is noted, not raised."""
    seen, random_state = Observation(), global_random_state()

    def note(module: torch.nn.Module, _: Any) -> None:
        if not torch.compiler.is_compiling() and id(module) not in seen.modules:
            seen.modules[id(module)] = module
            on_module(module)

    with torch.random.fork_rng(devices=[]), contextlib.ExitStack() as watching:
        torch.default_generator.manual_seed(_SEED)
        watching.enter_context(register_module_forward_pre_hook(note))
        try:
            with _Recorder(seen):
                call()
        except Exception as error:
            seen.error = error
        seen.sets_seed |= seen.draws and torch.initial_seed() != _SEED
    seen.draws_outside_pytorch = global_random_state() != random_state
    return seen
