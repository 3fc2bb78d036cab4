"""Run a module once in eager PyTorch, to see which modules, tensors and random numbers it really uses."""

import contextlib
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from tfops.base.arrays import to_numpy
from tfops.base.snapshot import global_random_state, is_dense
from tfops.frontend.capture import patches
from tfops.frontend.capture.memory import Memory, memory_of
from tfops.frontend.capture.torch_calls import tensors_in

# No module seeds with this number, so one that sets a seed of its own is seen to.
_SEED = 0x7F0B5_2B1D_93A7
_READING_VALUES = ("aten._local_scalar_dense.default", "aten.is_nonzero.default", "aten.equal.default")


@dataclass
class Observation:
    modules: dict[int, torch.nn.Module] = field(default_factory=dict)
    """By id, those that were called."""
    parameters: dict[int, torch.Tensor] = field(default_factory=dict)
    """By id, the parameters that went into an op."""
    tensor_ids: set[int] = field(default_factory=set)
    derived_ids: set[int] = field(default_factory=set)
    """Those of the tensors that an earlier call has computed from weights, and that still lead back to them."""
    ops: list[int] = field(default_factory=list)
    """A hash of each op and its arguments. A tensor counts by how it was computed, and a weight by its identity."""
    results: list[int] = field(default_factory=list)
    """The same for the tensors that the call gave."""
    backward: list[Any] = field(default_factory=list)
    """The steps of their backward pass, if they have one."""
    reads_values: bool = False
    """Whether Python got to see the value of a tensor."""
    largest_tensor: int = 0
    changed: set[str] = field(default_factory=set)
    """The names of the state that the call changed."""
    draws: bool = False
    sets_seed: bool = False
    draws_outside_pytorch: bool = False
    error: Exception | None = None


class _Recorder(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, seen: Observation, lasting: Container[int]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._seen, self._lasting = seen, lasting
        self._origins = WeakIdKeyDictionary()
        self._last_writes: dict[Memory, int] = {}

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        seen, kwargs = self._seen, kwargs or {}
        for tensor in tensors_in((args, kwargs)):
            seen.tensor_ids.add(id(tensor))
            if isinstance(tensor, torch.nn.Parameter):
                seen.parameters[id(tensor)] = tensor
            elif id(tensor) in self._lasting and tensor.grad_fn is not None:
                seen.derived_ids.add(id(tensor))
        if not isinstance(op, torch._ops.OpOverload):
            return op(*args, **kwargs)
        origin = hash(f"{op}{tree_map_only(torch.Tensor, self.origin_of, (args, kwargs))}")
        seen.ops.append(origin)
        seen.reads_values |= str(op) in _READING_VALUES
        result = self._run(op, args, kwargs)
        for position, tensor in enumerate(tensors_in(result)):
            self._origins[tensor] = hash((origin, position))
            seen.largest_tensor = max(seen.largest_tensor, tensor.numel())
        if op._schema.is_mutable:
            written = tensors_in(args if result is None else result)
            self._last_writes |= dict.fromkeys(map(memory_of, written), origin)
        return result

    def origin_of(self, tensor: torch.Tensor) -> int:
        if tensor not in self._origins:
            is_lasting = id(tensor) in self._lasting or not is_dense(tensor)
            self._origins[tensor] = id(tensor) if is_lasting else hash((tensor.shape, to_numpy(tensor).tobytes()))
        return hash((self._origins[tensor], self._last_writes.get(memory_of(tensor))))

    def _run(self, op: Any, args: Any, kwargs: Any) -> Any:
        seen = self._seen
        if torch.Tag.nondeterministic_seeded not in op.tags:
            return op(*args, **kwargs)
        before = torch.get_rng_state()
        result = op(*args, **kwargs)
        if not torch.equal(before, torch.get_rng_state()):
            seen.draws = True
            seen.sets_seed |= torch.initial_seed() != _SEED
        return result


def _backward_steps(results: Sequence[torch.Tensor]) -> list[Any]:
    """Each node's name, what a custom function left in it, and the numbers of the nodes that follow it."""
    nodes = list(dict.fromkeys(result.grad_fn for result in results if result.grad_fn))
    numbers = {node: number for number, node in enumerate(nodes)}
    steps = []
    for node in nodes:  # The list grows meanwhile.
        following = [after for after, _ in node.next_functions]
        for after in following:
            if after is not None and after not in numbers:
                numbers[after] = len(nodes)
                nodes.append(after)
        kept = {name: value for name, value in getattr(node, "__dict__", {}).items() if isinstance(value, int | float)}
        steps.append((node.name(), kept, [numbers.get(after) for after in following]))  # type: ignore[arg-type]
    return steps


def observe(
    call: Callable[[], Sequence[torch.Tensor]],
    lasting: Container[int],
    on_module: Callable[[torch.nn.Module], None] = lambda module: None,
) -> Observation:
    """An exception is noted, not raised.

    `lasting` are the ids of the tensors that were there before, and `on_module` gets each module before its first call.
    """
    seen, random_state = Observation(), global_random_state()

    def note(module: torch.nn.Module, _: Any) -> None:
        if not torch.compiler.is_compiling() and id(module) not in seen.modules:
            seen.modules[id(module)] = module
            on_module(module)

    with torch.random.fork_rng(devices=[]), contextlib.ExitStack() as watching:
        torch.default_generator.manual_seed(_SEED)
        watching.enter_context(register_module_forward_pre_hook(note))
        watching.enter_context(patches.watching_hooks(lambda: seen.backward.append("a hook")))
        try:
            with (recorder := _Recorder(seen, lasting)):
                results = call()
            seen.results = list(map(recorder.origin_of, results))
            seen.backward += _backward_steps(results)
        except Exception as error:
            seen.error = error
        seen.sets_seed |= seen.draws and torch.initial_seed() != _SEED
    seen.draws_outside_pytorch = global_random_state() != random_state
    return seen
