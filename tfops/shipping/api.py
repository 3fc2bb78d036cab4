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

from tfops._internals import eager_mode
from tfops.base.calls import read_calls, with_images_read
from tfops.base.errors import UnavailableError
from tfops.base.paths import local_path
from tfops.base.progress import showing
from tfops.base.structure import Nest
from tfops.frontend import ConversionError
from tfops.runtimes.protocol import RemarkingRuntime, Remarks, Runtime
from tfops.shipping import calibration as calibrating
from tfops.shipping import sources
from tfops.shipping.calibration import Calibration
from tfops.shipping.quantizing import request
from tfops.shipping.quantizing.quantizing import Quantizing
from tfops.shipping.quantizing.request import Metric
from tfops.targets import format_of
from tfops.targets.converter import Converter
from tfops.targets.formats import Format
from tfops.targets.open_file import CALIBRATED_KINDS, Quantization
from tfops.validation import Report, catalogue, pipeline
from tfops.validation.inputs.cases import Examples
from tfops.validation.options import Options
from tfops.validation.refusals import rehearsal
from tfops.validation.report.result import Result
from tfops.validation.report.verdict import report_on_failed_write
from tfops.validation.subject import declared_arguments

DEFAULT_TIMEOUT = 3600.0
"""Longer than that of `validate`, since a large model takes minutes to convert."""


@eager_mode()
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
    format.check_request(destination)
    is_calibrated = calibration is not None
    asked = request.read(
        format, metric, max_drop, keep_float, integer_only=integer_only, is_calibrated=is_calibrated, check=check
    )
    lacks_calibration = quantize in CALIBRATED_KINDS and not is_calibrated
    if lacks_calibration:
        request.require_trained_ranges(format, subject, None)
    sources.require_other_path(subject, format.places(destination))
    calls = read_calls(inputs, kwargs, dynamic, declared_arguments(subject))
    calls = with_images_read(calls, channels_last_outputs=channels_last_outputs)
    samples = calibrating.read(calibration)
    if check and settings.is_for_device and isinstance(format, Converter):
        _require_runtime(name, format)

    with format.publishing(destination, overwrite) as draft:
        # 1. Capture.
        with calibrating.standing_in(calibration, samples, subject, calls) as calls:
            source = sources.captured(subject, calls, format, settings, lowerings, check=check)
        format.check_source(source.graph)
        if lacks_calibration:
            request.require_trained_ranges(format, subject, source.graph.op_types)
        rng = np.random.default_rng(settings.seed)
        wanted = settings.runtimes or ()
        others, required = catalogue.choose(wanted, settings.timeout, target, is_callable=source.is_callable)
        feeds = calibrating.as_feeds(samples, source.graph)
        calls = calibrating.filled(source.calls, feeds, source.graph)
        examples = pipeline.complete_calls(source.graph, calls, others.values(), settings, rng, may_run=check)
        to_learn_from = {calibrating.name_of(number): feed for number, feed in enumerate(feeds)}
        if check and feeds:
            to_learn_from, examples = calibrating.hold_out(examples, feeds, settings.seed)

        # 2. Write. A refusal should not wait for long work, so a converter is asked before the capture is checked.
        refusing = functools.partial(_refusing, name, examples, format, settings)
        quantizing = asked and Quantizing(asked, examples.graph, subject, draft, name, refusing)
        writes_first = isinstance(format, Converter) and rehearsal.is_quick(examples.graph.frozen)
        if not writes_first:
            if isinstance(format, Converter):
                with refusing():
                    rehearsal.require_support(replace(format, quantize=None), examples.graph, must_start=check)
            source.check_capture()
        if quantizing:
            file: Runtime = quantizing.first_file(to_learn_from, examples.cases[0].inputs if check else None, start)
        else:
            with refusing(), showing(f"writing {name}"):
                file = format.write(examples.graph, draft, name)
        if writes_first:
            source.check_capture()

        # 3. Validate, and improve the file where its accuracy falls short.
        if check:
            with source.as_reference() as reference:
                if settings.reference is None and settings.expected is None:
                    settings = replace(settings, reference=reference)
                examination = pipeline.examine(examples, {name: file, **others}, settings, like_examples=True)
                if quantizing:
                    examination = quantizing.best(examination)
                elif _is_too_coarse(examination.forward.findings[name].result) and (finer := format.more_exact()):
                    with refusing(), showing(f"writing {name} again, more exactly"):
                        examination = examination.with_runtime(finer.write(examples.graph, draft, name))
                report = replace(examination.report(rng), required=frozenset({name, *required}))
        else:
            report = _unproved(examples, file)
        if quantizing:
            report = quantizing.added_to(report, is_calibrated=bool(feeds))
        if check and not report.ok:
            raise _refusal(name, report)

        # 4. Publish, by leaving the block without an error.
        return replace(report, file=name, file_size=_size_of(draft.parent))


@contextlib.contextmanager
def _refusing(name: str, examples: Examples, format: Format, options: Options) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _refusal(name, report_on_failed_write(name, error, examples, format, options)) from None


def _is_too_coarse(result: Result) -> bool:
    return result.status == "mismatch" and bool(result.snr) and not result.refusals


def _require_runtime(name: str, converter: Converter) -> None:
    try:
        converter.require_runtime()
    except UnavailableError as error:
        report = Report({name: Result("unavailable", str(error))}, "nothing", required=frozenset({name}))
        raise _refusal(name, replace(report, not_run={name: "unavailable"})) from None


def _refusal(name: str, report: Report) -> ConversionError:
    refusals = report.results[name].refusals
    return ConversionError(f"{name} was not written:\n{report}", report=report, refusals=refusals)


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
