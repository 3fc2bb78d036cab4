"""Whatever `convert` is given, as a subject that `validate` takes. A PyTorch one becomes its own reference."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tfops.base import structure
from tfops.base.arrays import to_numpy
from tfops.base.paths import with_home
from tfops.base.structure import Nest
from tfops.base.torch_modules import is_torch_module
from tfops.frontend.api import convert_with_subject
from tfops.frontend.errors import needing_torch
from tfops.frontend.execute.interpreter import scope_of
from tfops.frontend.ir.program import all_nodes
from tfops.frontend.model import ConvertedModel, executor_of
from tfops.graph import Graph
from tfops.savedmodel.paths import require_apart
from tfops.savedmodel.tracing import declared_inputs
from tfops.validation import Report
from tfops.validation.options import Options
from tfops.validation.subject import Subject


@dataclass(frozen=True)
class Source:
    subject: Subject
    inputs: Sequence[Nest]
    options: Options


def is_program_file(subject: object) -> bool:
    return isinstance(subject, str | os.PathLike) and Path(subject).suffix.lower() == ".pt2"


def needs_example(subject: object) -> bool:
    return callable(subject) and not declared_inputs(subject)


def require_other_path(subject: object, places: Sequence[Path]) -> None:
    path = subject.path if isinstance(subject, Graph) else subject
    if isinstance(path, str | os.PathLike):
        require_apart(with_home(path), places)


@contextlib.contextmanager
def in_tensorflow(
    subject: Any,
    inputs: Sequence[Nest],
    options: Options,
    lowerings: Mapping[str, Callable[..., Any]] | None,
    *,
    check: bool,
    may_be_trained: bool,
) -> Iterator[Source]:
    if not (is_program_file(subject) or _is_from_pytorch(subject, (inputs, options.kwargs))):
        if lowerings:
            raise ValueError("lowerings are for a PyTorch module, and the subject is none")
        yield _as_source(subject, inputs, options)
        return
    if is_program_file(subject) and not options.allow_unsafe:
        raise ValueError(
            f"loading {subject} runs pickle, which can run any code. "
            "If you trust it, pass allow_unsafe=True (--allow-unsafe)"
        )
    with needing_torch("converting a PyTorch program"):
        from tfops.frontend.capture import original

    module = original.load_program(with_home(subject)) if is_program_file(subject) else subject
    inputs, kwargs = original.example_call(module, inputs, options.kwargs or {})
    training = None if may_be_trained else False  # False spares the look at the module's training mode.
    model, captured = convert_with_subject(module, inputs, kwargs, options.dynamic, training, lowerings, check)
    with original.as_converted(captured, module) as reference:
        if options.reference is None and options.expected is None:
            options = replace(options, reference=reference)
        yield _as_source(model, inputs, replace(options, kwargs=kwargs))


def _is_from_pytorch(subject: object, examples: Nest) -> bool:
    """A plain function is taken for PyTorch's if its examples are PyTorch's tensors."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    if is_torch_module(subject) or isinstance(subject, torch.export.ExportedProgram):
        return True
    is_plain = callable(subject) and not hasattr(subject, "input_signature") and not hasattr(subject, "weights")
    return is_plain and any(map(torch.is_tensor, structure.leaves(examples).values()))


def _as_source(subject: Subject, inputs: Sequence[Nest], options: Options) -> Source:
    inputs, kwargs, dynamic = structure.map_leaves(_without_torch, (tuple(inputs), options.kwargs, options.dynamic))
    # Otherwise the examples would fix the sizes that the model itself leaves unknown.
    if dynamic is False and callable(subject) and declared_inputs(subject):
        dynamic = True
    return Source(subject, inputs, replace(options, kwargs=kwargs, dynamic=dynamic))


def _without_torch(value: Any) -> Any:
    return to_numpy(value) if "torch" in sys.modules and sys.modules["torch"].is_tensor(value) else value


def exportable(graph: Graph) -> Graph:
    """A SavedModel that only TF2 can load would lose its weights in a converter, so the graph is exported anew."""
    if not graph.v1_loader_failure:
        return graph
    repair = "only TF2 can load this SavedModel, so tfops read its weights there, and converted a new export"
    return replace(graph, v1_loader_failure=None, origin=None, repairs=(*graph.repairs, repair))


def with_submodules(report: Report, graph: Graph) -> Report:
    """The report with the PyTorch submodule of each node that it blames. Name scopes follow the submodules' paths."""
    model = graph.traced.subject if graph.traced else None
    if not isinstance(model, ConvertedModel):
        return report
    variants = executor_of(model).mode(training=False).variants
    modules = {node.module for variant in variants for node in all_nodes(variant.block)} - {""}

    def submodule_of(node: str | None) -> str | None:
        around = [module for module in modules if f"/{scope_of(module)}/" in f"/{node}"]
        return max(around, key=len, default=None)

    results = {name: replace(result, submodule=submodule_of(result.node)) for name, result in report.results.items()}
    return replace(report, results=results)
