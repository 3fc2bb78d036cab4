"""Capture whatever `convert` is given, as a graph."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras

from tfops.base import structure
from tfops.base.arrays import to_numpy
from tfops.base.calls import Calls
from tfops.base.errors import needing_extra
from tfops.base.paths import with_home
from tfops.base.torch_modules import is_torch_module
from tfops.core.target import TENSORFLOW
from tfops.frontend.model import ConvertedModel
from tfops.graph import Graph
from tfops.graph.graph import from_trace
from tfops.savedmodel.paths import require_apart
from tfops.savedmodel.tracing import Traced, declared_inputs
from tfops.shipping import images
from tfops.targets.converter import Converter
from tfops.targets.formats import Format
from tfops.validation import pipeline
from tfops.validation.options import Options
from tfops.validation.subject import Subject


@dataclass(frozen=True)
class Source:
    graph: Graph
    calls: Calls
    check_capture: Callable[[], None] = lambda: None
    """It raises if the graph does not compute what a PyTorch subject does. All signatures are captured before it."""
    check_module: Callable[[], None] | None = None
    """If it is given, this and a close match of a float file with the module leave `check_capture` nothing to find."""
    as_reference: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext
    """Gives a PyTorch subject in eval mode, or None for any other. Afterwards the subject is as it was."""

    @property
    def is_callable(self) -> bool:
        return isinstance(self.graph.origin, Traced)


class Shared:
    """What the signatures of one file have in common while they are captured."""

    def __init__(self) -> None:
        self.captures: list[Any] = []
        """Those of the PyTorch subjects."""

    @functools.cached_property
    def weights(self) -> Any:
        from tfops.frontend.capture.tensors import SharedWeights

        return SharedWeights()


def is_program_file(subject: object) -> bool:
    return isinstance(subject, str | os.PathLike) and Path(subject).suffix.lower() == ".pt2"


def require_other_path(subject: object, places: Sequence[Path]) -> None:
    path = subject.path if isinstance(subject, Graph) else subject
    if isinstance(path, str | os.PathLike):
        require_apart(with_home(path), places)


def captured(
    subject: Any,
    calls: Calls,
    format: Format,
    options: Options,
    lowerings: Mapping[str, Callable[..., Any]] | None,
    *,
    check: bool,
    shared: Shared | None = None,
) -> Source:
    if not (is_program_file(subject) or _is_from_pytorch(subject, calls)):
        if lowerings and shared is None:
            raise ValueError("lowerings are for a PyTorch module, and the subject is none")
        if calls.has_images:
            return _taking_pixels(subject, calls, options)
        calls = _for_validator(subject, calls, options)
        return Source(_exportable(pipeline.read_graph(subject, calls, options)), calls)
    if is_program_file(subject) and not options.allow_unsafe:
        raise ValueError(
            f"loading {subject} runs pickle, which can run any code. "
            "If you trust it, pass allow_unsafe=True (--allow-unsafe)"
        )
    with needing_extra("torch", "converting a PyTorch program"):
        from tfops.frontend.capture import conversion, original
        from tfops.frontend.capture.export.fake_quantizers import require_no_observing

    module = original.load_program(with_home(subject)) if is_program_file(subject) else subject
    # Other runtimes, and the session where it stands in for recorded outputs, need a graph that is for TensorFlow.
    is_for_file_alone = not options.runtimes and options.expected is None
    capture = conversion.capture(
        module,
        calls,
        training=None if format.can_be_trained else False,  # False spares the look at the module's training mode.
        lowerings=lowerings,
        check=check,
        target=format.target if is_for_file_alone else TENSORFLOW,
        shared=shared.weights if shared else None,
        check_size=format.check_size,
    )
    if isinstance(format, Converter) and not format.keeps_state:
        require_no_observing(capture.subject, format.name)
    assert capture.traced
    graph = replace(from_trace(capture.traced), origin=capture.traced)
    as_reference = functools.partial(original.as_converted, capture.subject, module, is_alone=shared is None)
    calls = _for_validator(capture.model, capture.calls, options)
    captures = shared.captures if shared and check else []
    captures.append(capture)

    def with_others(check_alone: Callable[[], None] | None) -> None:
        if check_alone:
            check_alone()
        for other in captures:
            if other is not capture:
                capture.check_beside(other)

    source = Source(graph, calls, functools.partial(with_others, capture.pending_check), as_reference=as_reference)
    is_reference = options.reference is None and options.expected is None
    if capture.pending_check and is_reference and not capture.checker.sees_more_than_a_proof:
        check_module = functools.partial(capture.checker.check_module, capture.examples)
        return replace(source, check_module=functools.partial(with_others, check_module))
    return source


def _taking_pixels(subject: Subject, calls: Calls, options: Options) -> Source:
    if calls.channels_last_outputs and isinstance(subject, keras.Layer) and not isinstance(subject, ConvertedModel):
        raise ValueError(
            "channels_last_outputs is for a model with PyTorch's order of axes; Keras has them last already"
        )
    calls = pipeline.marked(subject, calls.map(lambda call: call.map_leaves(_without_torch)))

    def read_graph(prepared: Calls) -> Graph:
        return pipeline.read_graph(subject, _for_validator(subject, prepared, options), options)

    return Source(images.taking_pixels(subject, calls, read_graph, fixes_sizes=options.is_for_device), calls)


def _is_from_pytorch(subject: object, calls: Calls) -> bool:
    """A plain function is taken for PyTorch's if its examples are PyTorch's tensors."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    if is_torch_module(subject) or isinstance(subject, torch.export.ExportedProgram):
        return True
    is_plain = callable(subject) and not hasattr(subject, "input_signature") and not hasattr(subject, "weights")
    examples = [*structure.leaves(calls.first.arguments).values(), *(image.given for image in calls.images.values())]
    return is_plain and any(map(torch.is_tensor, torch.utils._pytree.tree_leaves(examples)))  # noqa: SLF001


def _for_validator(subject: Subject, calls: Calls, options: Options) -> Calls:
    # Otherwise the examples would fix the sizes that the model itself leaves unknown, as only a device wants.
    if declared_inputs(subject) and not options.is_for_device:
        calls = replace(calls, is_dynamic=True)
    return pipeline.marked(subject, calls.map(lambda call: call.map_leaves(_without_torch)))


def _without_torch(value: Any) -> Any:
    return to_numpy(value) if "torch" in sys.modules and sys.modules["torch"].is_tensor(value) else value


def _exportable(graph: Graph) -> Graph:
    """A SavedModel that only TF2 can load would lose its weights in a converter, so the graph is exported anew."""
    if not graph.v1_loader_failure:
        return graph
    repair = "only TF2 can load this SavedModel, so tfops read its weights there, and converted a new export"
    return replace(graph, v1_loader_failure=None, origin=None, repairs=(*graph.repairs, repair))
