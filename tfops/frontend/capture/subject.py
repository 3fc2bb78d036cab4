"""Whatever is to be converted, as one module that takes and returns flat tensors."""

import collections
import contextlib
import dataclasses
import functools
import inspect
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from tfops import structure
from tfops.frontend.calls import Signature
from tfops.frontend.capture.examples import Example, positional_parameters
from tfops.frontend.errors import ConversionError
from tfops.structure import Constant, Nest, Position
from tfops.validation.torch_reference import preserving

ROOT = "root"
"""The attribute of `Subject` that holds the user's module, and so the first step of each path in an export."""


class Subject(torch.nn.Module):
    def __init__(self, source: Any, signature: Signature) -> None:
        super().__init__()
        self.program = source if isinstance(source, torch.export.ExportedProgram) else None
        function = source.module() if self.program else source
        self.root = owner_of(function)
        self.function = functools.partial(function)  # A module would be registered a second time.
        self.signature = signature
        self.around_call: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext
        self.note_layout: Callable[[Nest], None] = lambda layout: None

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        keys = structure.leaves(self.signature.layout).values()
        arguments = structure.unflatten(self.signature.layout, dict(zip(keys, tensors, strict=True)))
        args, kwargs = structure.plain_arguments(arguments)
        buffers = [(module, name, x) for module in self.modules() for name, x in module.named_buffers(recurse=False)]
        with self.around_call():
            outputs = as_nest(self.function(*args, **kwargs), ())
        replaced = [(module, name, x) for module, name, x in buffers if _is_new_value(getattr(module, name), x)]
        if replaced:
            outputs = structure.map_leaves(torch.clone, outputs)
            _write_back(replaced)
        layout = structure.output_layout(outputs)
        self.note_layout(layout)
        return tuple(structure.flatten(layout, outputs, "output").values())

    def run(self, example: Example) -> tuple[torch.Tensor, ...]:
        with torch.no_grad():
            return self(*(x.clone() for x in example.values()))

    @contextlib.contextmanager
    def in_mode(self, training: bool) -> Iterator[None]:
        """Afterwards the module is as it was. If it is training already, its submodules in eval mode stay so."""
        with preserving(self), without_fast_attention():
            if self.program is None and not (training and self.root.training):
                self.root.train(training)
            yield


@contextlib.contextmanager
def without_fast_attention() -> Iterator[None]:
    """That path of `nn.TransformerEncoder` writes zeros at padded positions, which no export does."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


def _is_new_value(new: Any, old: torch.Tensor) -> bool:
    return new is not old and torch.is_tensor(new) and new.dtype == old.dtype and new.shape == old.shape


def _write_back(buffers: list[tuple[torch.nn.Module, str, torch.Tensor]]) -> None:
    """An export sees `self.total += 1`, and misses `self.total = self.total + 1`. This makes the one of the other."""
    values = [getattr(module, name).clone() for module, name, _ in buffers]
    for (module, name, buffer), value in zip(buffers, values, strict=True):
        module._buffers[name] = buffer.copy_(value.detach())


def parameters_of(source: Any) -> list[str]:
    if isinstance(source, torch.export.ExportedProgram):
        signature = source.module_call_graph[0].signature
        return list(signature.forward_arg_names or ()) if signature else []
    if isinstance(source, torch.jit.ScriptModule):
        raise ConversionError("torch.export cannot capture TorchScript: pass the module that it was made from")
    if not callable(source):
        raise TypeError(f"expected a torch.nn.Module, a function or an ExportedProgram, got {type(source).__name__}")
    return positional_parameters(source.forward if isinstance(source, torch.nn.Module) else source)


def owner_of(function: Any) -> torch.nn.Module:
    """The module that has the weights: for a plain function, one made of the modules and parameters that it names."""
    while isinstance(function, functools.partial):
        function = function.func
    for candidate in (function, getattr(function, "__self__", None)):
        if isinstance(candidate, torch.nn.Module):
            return candidate
    owner = torch.nn.Module().eval()
    if inspect.isfunction(function):
        named = inspect.getclosurevars(function)
        for name, value in {**named.globals, **named.nonlocals}.items():
            if isinstance(value, torch.nn.Module | torch.nn.Parameter):
                setattr(owner, f"{name}_" if hasattr(owner, name) else name, value)
    return owner


def as_nest(value: Any, position: Position) -> Nest:
    """The module's result as tensors, None and strings, nested in tuples, lists and dicts."""
    if value is None or isinstance(value, torch.Tensor):
        return value
    if isinstance(value, str):
        return Constant(value)
    if isinstance(value, numbers.Real | np.bool_ | torch.SymInt | torch.SymFloat | torch.SymBool):
        return _as_tensor(value)
    if isinstance(value, Mapping):
        return {key: as_nest(child, (*position, key)) for key, child in value.items()}
    if dataclasses.is_dataclass(value):
        return as_nest({field.name: getattr(value, field.name) for field in dataclasses.fields(value)}, position)
    if not isinstance(value, tuple | list):
        raise ConversionError(_cannot_return(value, position))
    children = [as_nest(child, (*position, index)) for index, child in enumerate(value)]
    if fields := getattr(value, "__match_args__", None):  # A named tuple, or one of `torch.return_types`.
        return collections.namedtuple(type(value).__name__, fields, rename=True)(*children)
    return children if isinstance(value, list) else tuple(children)


def _as_tensor(number: Any) -> torch.Tensor:
    dtype = torch.int64 if isinstance(number, numbers.Integral | torch.SymInt) else torch.float64
    is_truth = isinstance(number, bool | np.bool_ | torch.SymBool)
    return torch.scalar_tensor(number, dtype=torch.bool if is_truth else dtype)


def _cannot_return(value: Any, position: Position) -> str:
    problem = f"{structure.spell('output', position)} is a {type(value).__name__}, which cannot be captured."
    if "Cache" in type(value).__name__:
        return (
            f'{problem} Pass kwargs={{..., "use_cache": False}}; '
            "or, to keep the cache, convert a module that takes and returns its keys and values as tensors."
        )
    return f"{problem} Convert a small module that calls yours and returns the tensors that you need."
