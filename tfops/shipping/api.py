"""`convert`: read the subject, write a draft of the file, validate the draft, and publish it."""

import contextlib
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tfops._internals import eager_mode
from tfops.base.paths import local_path
from tfops.base.structure import Nest
from tfops.frontend import ConversionError
from tfops.runtimes.protocol import RemarkingRuntime, Remarks, Runtime
from tfops.shipping import calibration as calibrating
from tfops.shipping import sources, targets
from tfops.shipping.calibration import Calibration
from tfops.targets.formats import Quantization
from tfops.validation import Report, catalogue, pipeline
from tfops.validation.inputs.cases import Examples
from tfops.validation.options import Options

DEFAULT_TIMEOUT = 3600.0
"""Longer than that of `validate`, since a large model takes minutes to convert."""


@eager_mode()
def convert(
    subject: Any,
    path: str | os.PathLike[str],
    *inputs: Nest,
    quantize: Quantization | None = None,
    calibration: Calibration | None = None,
    opset: int | None = None,
    overwrite: bool = False,
    check: bool = True,
    lowerings: Mapping[str, Callable[..., Any]] | None = None,
    **options: Any,
) -> Report:
    """Write `subject` to `path`. The file appears only once it has been loaded, run and compared.

    Args:
        subject: A `torch.nn.Module`, an `ExportedProgram`, a .pt2 file, or whatever `validate` takes.
        path: Its suffix chooses the format: .tflite, .onnx, .xml (OpenVINO), .keras, .pb, or none for a SavedModel.
        inputs: Examples, as for `from_torch` or `validate`. Without them, the calibration examples serve.
        quantize: For .tflite: "float16" weights, "dynamic" (int8 weights), or "int8" weights and activations.
        calibration: For "int8": a list of examples, or an .npz file whose first axis counts them.
        opset: For .onnx. By default 18.
        overwrite: Replace the file that is at `path`.
        check: False writes the file unproved, and the report says so.
        lowerings: For a PyTorch subject, as for `from_torch`.
        options: Those of `validate`, such as `kwargs`, `dynamic`, `reference`, `min_snr` and `allow_unsafe`.

    Raises:
        ConversionError: `path` is as it was. If the file failed, the error's `report` says how.

    >>> report = tfops.convert(tf.square, "square.pb", tf.TensorSpec([None]))
    >>> report.ok, report.file
    (True, 'square.pb')
    """
    settings = Options(**{"timeout": DEFAULT_TIMEOUT, "runtimes": (), **options})
    destination, name = local_path(path), os.fspath(path)
    if name in catalogue.NAMES:  # The report has a row for each name.
        name = f"./{name}"
    target = targets.choose(destination, settings, quantize, opset, is_calibrated=calibration is not None)
    sources.require_other_path(subject, target.places(destination))
    samples = calibrating.read(calibration)
    reading: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
    if samples and not (inputs or settings.kwargs) and sources.needs_example(subject):
        inputs, kwargs = calibrating.first_call(samples)
        settings = replace(settings, kwargs=kwargs)
        reading = calibrating.blaming(calibration, (inputs, kwargs))

    with target.publishing(destination, overwrite) as draft, contextlib.ExitStack() as stack:
        with reading:
            is_keras = destination.suffix == ".keras"
            source = stack.enter_context(
                sources.in_tensorflow(subject, inputs, settings, lowerings, check=check, may_be_trained=is_keras)
            )
        settings, rng = source.options, np.random.default_rng(settings.seed)
        others, required = catalogue.choose(settings.runtimes, settings.timeout, is_callable=callable(source.subject))
        calls = pipeline.read_calls(source.subject, source.inputs, settings)
        graph = sources.exportable(pipeline.read_graph(source.subject, calls, settings))
        feeds = calibrating.as_feeds(samples, graph)
        calls = calibrating.filled(calls, feeds, graph)
        examples = pipeline.complete_calls(graph, calls, others.values(), settings, rng, may_run=check)

        file = target.write(examples.graph, draft, name, feeds)
        if check or isinstance(file, targets.Unwritten):
            examples = calibrating.with_cases(examples, feeds)
            report = pipeline.examine(examples, {name: file, **others}, settings, rng, like_examples=True)
            report = sources.with_submodules(replace(report, required=frozenset({name, *required})), examples.graph)
            if not report.ok:
                raise ConversionError(f"{name} was not written:\n{report}", report=report)
        else:
            report = _unproved(examples, file)
        return replace(report, file=name, file_size=_size_of(draft.parent))


def _unproved(examples: Examples, file: Runtime) -> Report:
    graph = examples.graph
    remarks = file.remarks(graph, has_run=False) if isinstance(file, RemarkingRuntime) else Remarks()
    return Report(
        {},
        "nothing",
        [*graph.notes, *remarks.notes],
        not_run={file.name: "check=False"},
        repairs=[*graph.repairs, *remarks.repairs],
    )


def _size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
