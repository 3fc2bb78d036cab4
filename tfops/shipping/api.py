"""`convert`: capture the subject, write a draft of the file, validate the draft, and publish it."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tfops._collector import fewer_full_collections
from tfops._internals import eager_mode
from tfops.base.errors import TooLargeError, UnavailableError, UnsupportedError
from tfops.base.paths import local_path
from tfops.base.progress import showing
from tfops.base.structure import Nest
from tfops.frontend import ConversionError
from tfops.generation.proof import generation_among
from tfops.graph import Graph
from tfops.runtimes.protocol import RemarkingRuntime, Remarks, Runtime
from tfops.shipping import planning, sources
from tfops.shipping.calibration import Calibration
from tfops.shipping.capturing import Captured, Capturing
from tfops.shipping.proof import Decodings, Proof
from tfops.shipping.quantizing import request
from tfops.shipping.quantizing.quantizing import Quantizing
from tfops.shipping.quantizing.request import Metric
from tfops.targets import format_of
from tfops.targets.converter import Converter
from tfops.targets.formats import Format
from tfops.targets.open_file import Quantization
from tfops.validation import Report, catalogue
from tfops.validation.options import Options
from tfops.validation.refusals import rehearsal
from tfops.validation.report.combining import combined
from tfops.validation.report.result import Result, Status
from tfops.validation.report.verdict import report_on_failed_write

DEFAULT_TIMEOUT = 3600.0
"""Longer than that of `validate`, since a large model takes minutes to convert."""


@eager_mode()
@fewer_full_collections()
def convert(
    subject: Any,
    path: str | os.PathLike[str],
    *inputs: Nest,
    kwargs: Mapping[str, Nest] | None = None,
    dynamic: bool | Sequence[Nest] = False,
    channels_last_outputs: bool = False,
    target: str = "cpu",
    quantize: Quantization | None = None,
    calibration: Calibration | None = None,
    metric: Metric | None = None,
    max_drop: float | None = None,
    keep_float: str | Iterable[str] = (),
    integer_only: bool = False,
    opset: int | None = None,
    overwrite: bool = False,
    check: bool = True,
    lowerings: Mapping[str, Callable[..., Any]] | None = None,
    **options: Any,
) -> Report:
    """Write `subject` to `path`. The file appears only once it has been loaded, run and compared.

    Args:
        subject: A `torch.nn.Module`, an `ExportedProgram`, a .pt2 file, or whatever `validate` takes.
            A dict of `tfops.Signature` gives a .tflite file or a SavedModel with several signatures.
        path: Its suffix chooses the format: .tflite, .onnx, .xml (OpenVINO), .keras, .pb, or none for a SavedModel.
        inputs: Examples, as for `from_torch` or `validate`. Without them, the calibration examples serve.
            `tfops.Image` marks one as a picture's pixels.
        kwargs: The example's keyword arguments.
        dynamic: More examples, or True, as for `from_torch` or `validate`.
        channels_last_outputs: Give each output of four axes, which has its channels first, with them last.
        target: What a .tflite file is made for and proved on: "cpu", "gpu", "web" or "micro".
        quantize: For .tflite: "float16", "dynamic" (int8) or "int4" weights; or "int8" or "int16" activations with
            int8 weights. The most harmful layers get more precision, until the file has `min_snr`.
        calibration: A list of real examples, or an .npz file whose first axis counts them. "int8" and "int16" need it.
        metric: A demand in the place of `min_snr`. It gets a function that runs a model on NumPy arrays, and returns
            a score, of which higher is better.
        max_drop: How much less than the original the file may score.
        keep_float: The names of submodules or layers that are not to be quantised.
        integer_only: Allow no float tensor, in the inputs and outputs either.
        opset: For .onnx. By default 18.
        overwrite: Replace the file that is at `path`.
        check: False writes the file unproved, and the report says so.
        lowerings: For a PyTorch subject, as for `from_torch`.
        options: Those of `validate`, such as `reference`, `min_snr` and `allow_unsafe`.

    Raises:
        ConversionError: `path` is as it was. If the file failed, the error's `report` says how.

    >>> report = tfops.convert(tf.square, "square.pb", tf.TensorSpec([None]))
    >>> report.ok, report.file
    (True, 'square.pb')
    """
    start = time.monotonic()
    settings = Options(**{"timeout": DEFAULT_TIMEOUT, "target": target, **options})
    destination, name = local_path(path), os.fspath(path)
    if name in catalogue.NAMES:  # The report has a row for each name.
        name = f"./{name}"
    format = format_of(destination, target)(settings.timeout, settings.allow_unsafe, quantize, opset)
    format = replace(format, file_name=destination.name)
    format.check_request(destination)
    sources.require_other_path(subject, format.places(destination))
    format.prepare()
    generation = generation_among(subject) if isinstance(subject, Mapping) else None
    planned = planning.plan(subject, inputs, kwargs, dynamic, settings, calibration, format, generation)
    format = replace(format, metadata=planned.metadata)
    is_calibrated = any(part.calibration is not None for part in planned.parts)
    asked = request.read(
        format, metric, max_drop, keep_float, integer_only=integer_only, is_calibrated=is_calibrated, check=check
    )
    if generation and asked:
        planned = planned.with_demand_on_decoding(generation)
    if check and settings.is_for_device and isinstance(format, Converter):
        _require_runtime(name, format)

    with showing(name), format.publishing(destination, overwrite) as draft:
        # 1. Capture.
        capturing = Capturing(format, lowerings, channels_last_outputs, check, np.random.default_rng(settings.seed))
        try:
            parts = capturing.all(planned.parts)
        except TooLargeError as error:
            raise _refusal(name, _not_run(name, "unsupported", error)) from None
        graphs = [part.examples.graph for part in parts]

        # 2. Write. A refusal should not wait for long work, so a converter is asked before a capture is checked.
        refusing = functools.partial(_refusing, name, parts, format)
        steps = generation.keys if generation else ()
        quantizing = asked and Quantizing(
            asked, parts, draft, name, refusing, steps, by_key=isinstance(subject, Mapping)
        )
        # The proof of an exact file is one of its capture too, which then needs a check only if that leaves a doubt.
        is_exact = isinstance(format, Converter) and not (quantize or settings.is_for_device)
        proved_by_file = [part for part in parts if is_exact and part.source.check_module]
        writes_first = len(proved_by_file) == len(parts) or (
            isinstance(format, Converter) and all(rehearsal.is_quick(graph.frozen) for graph in graphs)
        )

        def check_captures() -> None:
            for part in parts:
                if part in proved_by_file:
                    part.check_module()
                else:
                    part.check_capture()

        if not writes_first:
            for part in parts if isinstance(format, Converter) else ():
                with _refusing(name, [part], format):
                    rehearsal.require_support(_in_float(format), part.examples.graph, must_start=check)
            check_captures()
        if quantizing:
            file: Runtime = quantizing.first_file(start, may_run=check)
        else:
            with refusing(), showing("writing"):
                file = format.write(graphs, draft, name)
        if writes_first:
            check_captures()

        # 3. Validate, and improve the file where its accuracy falls short.
        if check:
            decodings = None
            if generation:
                decodings = Decodings.of(generation, planned.prompts, asked.demand(settings.min_snr) if asked else None)
            with contextlib.ExitStack() as references:
                proof = Proof(file, [references.enter_context(part.examined(file)) for part in parts], decodings)
                if quantizing:
                    proof = quantizing.best(proof)
                elif proof.is_too_coarse and (finer := format.more_exact()):
                    with refusing(), showing("writing again, more exactly"):
                        proof = proof.with_file(finer.write(graphs, draft, name))
                report = proof.report(capturing.rng, parts[0].required)
            for part, examination in zip(parts, proof.examinations, strict=True):
                if part in proved_by_file and not examination.matches_closely(name):
                    part.check_capture()
        else:
            report = combined({graph.key: _unproved(graph, file) for graph in graphs}, {})
        if quantizing:
            report = quantizing.added_to(report)
        if check and not report.ok:
            raise _refusal(name, report)

        # 4. Publish, by leaving the block without an error.
        return replace(report, file=name, file_size=_size_of(draft.parent))


def _in_float(format: Format) -> Converter:
    assert isinstance(format, Converter)
    return replace(format, quantize=None)


@contextlib.contextmanager
def _refusing(name: str, parts: Sequence[Captured], format: Format) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        part = _at_fault(parts, format) if isinstance(error, UnsupportedError) else parts[0]
        report = report_on_failed_write(name, error, part.examples, format, part.options)
        raise _refusal(name, combined({part.examples.graph.key: report}, {})) from None


def _at_fault(parts: Sequence[Captured], format: Format) -> Captured:
    """The first signature that the converter refuses by itself."""
    for part in parts if len(parts) > 1 and isinstance(format, Converter) else ():
        try:
            _in_float(format).rehearse(part.examples.graph, must_start=False)
        except Exception:
            return part
    return parts[0]


def _require_runtime(name: str, converter: Converter) -> None:
    try:
        converter.require_runtime()
    except UnavailableError as error:
        raise _refusal(name, _not_run(name, "unavailable", error)) from None


def _not_run(name: str, status: Status, error: Exception) -> Report:
    return Report({name: Result(status, str(error))}, "nothing", required=frozenset({name}), not_run={name: status})


def _refusal(name: str, report: Report) -> ConversionError:
    of_file = [result for key, result in report.results.items() if key == name or key.startswith(f"{name}[")]
    refusals = tuple(refusal for result in of_file for refusal in result.refusals)
    return ConversionError(f"{name} was not written:\n{report}", report=report, refusals=refusals)


def _unproved(graph: Graph, file: Runtime) -> Report:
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
