"""The first step of `convert`: each signature as a graph, with the calls that are to calibrate and to prove it."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfops.base.arrays import Arrays
from tfops.base.calls import with_images_read
from tfops.base.progress import showing
from tfops.runtimes.protocol import Runtime
from tfops.shipping import calibration as calibrating
from tfops.shipping import sources
from tfops.shipping.quantizing import request
from tfops.shipping.sources import Source
from tfops.targets.formats import Format
from tfops.targets.open_file import CALIBRATED_KINDS
from tfops.validation import catalogue, pipeline
from tfops.validation.inputs.cases import Examples
from tfops.validation.options import Options
from tfops.validation.pipeline import Examination
from tfops.validation.signatures import Part, naming


@dataclass(frozen=True, eq=False)
class Captured:
    subject: Any
    source: Source
    examples: Examples
    options: Options
    to_learn_from: Mapping[str, Arrays]
    """The calibration examples that are not held out, by name."""
    others: Mapping[str, Runtime]
    """The runtimes that are to run beside the file."""
    required: set[str]

    def check_capture(self) -> None:
        with naming(self.examples.graph.key):
            self.source.check_capture()

    def check_module(self) -> None:
        assert self.source.check_module
        with naming(self.examples.graph.key):
            self.source.check_module()

    @contextlib.contextmanager
    def examined(self, file: Runtime) -> Iterator[Examination]:
        """The original serves as its reference until the block ends."""
        with self.source.as_reference() as reference:
            options = self.options
            if options.reference is None and options.expected is None:
                options = replace(options, reference=reference)
            with naming(self.examples.graph.key):
                examination = pipeline.examine(
                    self.examples, {file.name: file, **self.others}, options, like_examples=True
                )
            yield examination


@dataclass(frozen=True)
class Capturing:
    format: Format
    lowerings: Mapping[str, Callable[..., Any]] | None
    channels_last_outputs: bool
    check: bool
    rng: np.random.Generator

    def all(self, parts: Sequence[Part]) -> list[Captured]:
        """What can be found wrong without a capture is found first."""
        samples, captured = [], []
        for part in parts:
            with naming(part.key):
                if self._lacks_calibration(part):
                    request.require_trained_ranges(self.format, part.subject, None)
                samples.append(calibrating.read(part.calibration))
        shared = sources.Shared() if len(parts) > 1 else None
        for number, (part, own) in enumerate(zip(parts, samples, strict=True), 1):
            which = f"signature {number} of {len(parts)}" if shared else "the model"
            with naming(part.key), showing(f"reading {which}"):
                captured.append(self._one(part, own, shared))
        return captured

    def _lacks_calibration(self, part: Part) -> bool:
        return self.format.quantize in CALIBRATED_KINDS and part.calibration is None

    def _one(self, part: Part, samples: calibrating.Samples, shared: sources.Shared | None) -> Captured:
        subject, options, format, check = part.subject, part.options, self.format, self.check
        calls = with_images_read(part.calls, channels_last_outputs=self.channels_last_outputs)
        with calibrating.standing_in(part.calibration, samples, subject, calls) as calls:
            source = sources.captured(subject, calls, format, options, self.lowerings, check=check, shared=shared)
        graph = part.marked(source.graph)
        format.check_source(graph)
        format.check_size(graph.frozen.size)
        if self._lacks_calibration(part):
            request.require_trained_ranges(format, subject, graph.op_types)
        wanted = options.runtimes or ()
        others, required = catalogue.choose(wanted, options.timeout, options.target, is_callable=source.is_callable)
        feeds = calibrating.as_feeds(samples, graph)
        calls = calibrating.filled(source.calls, feeds, graph)
        examples = pipeline.complete_calls(graph, calls, others.values(), options, self.rng, may_run=check)
        to_learn_from = {calibrating.name_of(number): feed for number, feed in enumerate(feeds)}
        if check and feeds:
            to_learn_from, examples = calibrating.hold_out(examples, feeds, options.seed)
        return Captured(subject, source, examples, options, to_learn_from, others, required)
