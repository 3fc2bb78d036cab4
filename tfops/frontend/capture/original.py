"""The PyTorch side of `tfops.convert`: the source as a file, and as the reference for what is made of it."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from tfops import structure
from tfops.frontend.capture.examples import read_example, read_signature
from tfops.frontend.capture.subject import as_nest, owner_of, parameters_of, without_fast_attention
from tfops.graph.errors import explain
from tfops.structure import Nest


def load_program(path: Path) -> torch.export.ExportedProgram:
    with path.open("rb") as file:
        try:
            return torch.export.load(file)
        except Exception as error:
            raise ValueError(
                f"{path} is truncated, or was not written by torch.export.save: {explain(error)}"
            ) from error


def example_call(
    source: Any, args: Sequence[Nest], kwargs: Mapping[str, Nest]
) -> tuple[Sequence[Nest], Mapping[str, Nest]]:
    """An exported program has an example of its own. One dict of arrays replaces its tensors by name."""
    if not isinstance(source, torch.export.ExportedProgram) or not source.example_inputs or kwargs:
        return args, kwargs
    if not args:
        return source.example_inputs
    signature = read_signature(parameters_of(source), *source.example_inputs)
    if len(args) > 1 or not isinstance(args[0], Mapping) or not structure.difference(signature.layout, tuple(args)):
        return args, kwargs
    example = read_example(signature, *source.example_inputs)
    if unknown := [name for name in args[0] if name not in example]:
        raise ValueError(f"the program has no input {unknown[0]!r}; its inputs are {list(example)}")
    return structure.plain_arguments(structure.unflatten(signature.layout, {**example, **args[0]}))


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Nest]) -> None:
        super().__init__()
        self.owner, self.function = owner_of(function), function

    def forward(self, *args: Nest, **kwargs: Nest) -> Nest:
        return self.function(*args, **kwargs)


@contextlib.contextmanager
def as_converted(source: Any) -> Iterator[torch.nn.Module]:
    """The source as a module that computes and returns what its converted model does. Afterwards it is as it was."""
    module = source.module() if isinstance(source, torch.export.ExportedProgram) else source
    module = module if isinstance(module, torch.nn.Module) else _Function(module)
    modes = {submodule: submodule.training for submodule in module.modules()}
    with without_fast_attention(), module.register_forward_hook(lambda _, __, output: as_nest(output, ())):
        try:
            if not isinstance(source, torch.export.ExportedProgram):
                module.eval()
            else:  # Its mode was fixed when it was exported, and it has no `eval`.
                for submodule in modes:
                    submodule.training = False
            yield module
        finally:
            for submodule, training in modes.items():
                submodule.training = training
