"""The PyTorch side of `tfops.convert`: the source as a file, and as the reference for what is made of it."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from tfops.base import structure
from tfops.base.calls import Call
from tfops.base.errors import explain
from tfops.base.structure import Nest
from tfops.frontend.capture.examples import read_example, read_signature
from tfops.frontend.capture.subject import Subject, as_nest, parameters_of


def load_program(path: Path) -> torch.export.ExportedProgram:
    with path.open("rb") as file:
        try:
            return torch.export.load(file)
        except Exception as error:
            raise ValueError(
                f"{path} is truncated, or was not written by torch.export.save: {explain(error)}"
            ) from error


def example_call(source: Any, call: Call) -> Call:
    """An exported program has an example of its own. One dict of arrays replaces its tensors by name."""
    if not isinstance(source, torch.export.ExportedProgram) or not source.example_inputs or call.kwargs:
        return call
    own = Call(*source.example_inputs)
    if not call.args:
        return own
    signature, (arrays, *others) = read_signature(parameters_of(source), own), call.args
    if others or not isinstance(arrays, Mapping) or not structure.difference(signature.layout, call.args):
        return call
    example = read_example(signature, own)
    if unknown := [name for name in arrays if name not in example]:
        raise ValueError(f"the program has no input {unknown[0]!r}; its inputs are {list(example)}")
    return Call(*structure.plain_arguments(structure.unflatten(signature.layout, {**example, **arrays})))


class _Function(torch.nn.Module):
    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self.owner, self.others, self.function = subject.root, subject.others, subject.function

    def forward(self, *args: Nest, **kwargs: Nest) -> Nest:
        return self.function(*args, **kwargs)


@contextlib.contextmanager
def as_converted(subject: Subject, source: Any, *, is_alone: bool) -> Iterator[torch.nn.Module]:
    """The source as a module that computes and returns what its converted model does. Afterwards it is as it was.

    Unless it `is_alone`, another signature may call the same module, and must not meet the hooks.
    """
    module = subject.root if subject.program or (source is subject.root and is_alone) else _Function(subject)

    def before(_: torch.nn.Module, args: tuple[Nest, ...], kwargs: dict[str, Nest]) -> Any:
        arguments = structure.map_with_position(subject.as_module_takes, structure.join_keywords(args, kwargs))
        call = subject.objects.rebuilt(Call.from_arguments(arguments), torch.clone)
        return call.args, dict(call.kwargs)

    def after(_: torch.nn.Module, inputs: Nest, output: Any) -> Nest:
        # A string among the results is a constant in the model, but an output like any other in a file.
        return structure.without_wrappers(structure.map_leaves(subject.as_result_gives, as_nest(output, ())))

    with (
        subject.in_mode(training=False),
        module.register_forward_pre_hook(before, with_kwargs=True, prepend=True),
        module.register_forward_hook(after),
    ):
        for submodule in module.modules() if subject.program else [module]:  # An exported program has no `eval`.
            submodule.training = False
        yield module
