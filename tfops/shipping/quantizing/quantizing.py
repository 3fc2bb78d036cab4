"""One quantised file in the making: calibrate, judge one plan after another, and describe the one that is chosen."""

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from tfops.base.arrays import Arrays
from tfops.base.progress import showing
from tfops.compare import snr
from tfops.compare.comparison import Mismatch
from tfops.graph import Graph
from tfops.shipping.quantizing import metric, search
from tfops.shipping.quantizing.names import names_for
from tfops.shipping.quantizing.request import Request
from tfops.shipping.quantizing.search import Verdict
from tfops.targets.converted_file import OUTPUT, ConvertedFile
from tfops.targets.litert.quantizing.plans import (
    PORTS,
    WITH_INTEGER_PRODUCTS,
    WITH_INTEGER_WEIGHTS,
    Layer,
    Plan,
    Precision,
)
from tfops.targets.litert.quantizing.remote import RemoteQuantizer
from tfops.validation import Report
from tfops.validation.pipeline import Examination
from tfops.validation.report.quantization import FloatOp, QuantizationReport, QuantizedLayer
from tfops.validation.report.result import Result

_TIMES_THE_FLOAT_CONVERSION, _FEWEST_SECONDS = 8, 10
"""From then on the search only makes sure of the demand, so that all is done within ten times."""
_MOST_IN_FOCUS, _MOST_DRAWN = 8, 4


class Quantizing:
    def __init__(
        self,
        request: Request,
        graph: Graph,
        subject: object,
        path: Path,
        name: str,
        refusing: Callable[[], AbstractContextManager[None]],
    ) -> None:
        """`refusing` turns an error of the converter's into a refusal."""
        self._request, self._graph, self._names = request, graph, names_for(graph, subject)
        for kept in request.keep_float:
            self._names.require_known(kept)
        self._path, self._name, self._refusing = path, name, refusing
        self._scores: dict[Plan, float] = {}
        self._original_score: float | None = None
        self._judged: list[Result] = []
        self._focus: Sequence[int] = ()

    def first_file(self, calibration: Mapping[str, Arrays], example: Arrays | None, start: float) -> ConvertedFile:
        """With each layer in its coarsest precision. `start` is when the user's call began."""
        with self._refusing():
            with showing(f"writing {self._name} in float"):
                self._quantizer = RemoteQuantizer(self._request.converter, self._graph, self._request.recipe)
            self._deadline = start + max(_TIMES_THE_FLOAT_CONVERSION * (time.monotonic() - start), _FEWEST_SECONDS)
            with showing(f"calibrating on {len(calibration)} examples" if calibration else "finding the layers"):
                self._layers: list[Layer] = self._quantizer.calibrate(calibration, example)
        tensors = [layer.tensors for layer in self._layers]
        self._kept = {number for name in self._request.keep_float for number in self._names.matching(name, tensors)}
        self._ladders = [
            (Precision.FLOAT32,) if number in self._kept else layer.ladder[:1] if layer.follows else layer.ladder
            for number, layer in enumerate(self._layers)
        ]
        with showing("rounding the weights"):
            return self._write(tuple(ladder[0] for ladder in self._ladders))

    def best(self, examination: Examination) -> Examination:
        """From the first file's, to that of the file which is then at the path."""
        self._examination = examination
        if self._request.metric:
            with showing("scoring the original"), examination.original() as runner:
                self._original_score = metric.score(self._request.metric, runner, self._graph)
            if not math.isfinite(self._original_score):
                raise ValueError("the metric gives no finite score for the original")
        self._examine(search.find(self._ladders, self))
        return self._examination

    def judge(self, plan: Plan) -> Verdict:
        self._examine(plan)
        finding = self._examination.forward.findings[self._name]
        result = finding.result
        self._judged.append(result)
        channels = [(ratio.worst_channel, ratio.needed) for ratio in result.snr if ratio.worst_channel is not None]
        figures = [*(ratio.decibels for ratio in result.snr), *(2 * worst for worst, _ in channels)]
        return Verdict(
            passes=result.status == "match",
            spare=finding.spare if finding.spare != math.inf and not self._lacks_score(plan) else None,
            score=self._scores.get(plan, min(figures, default=-math.inf)),
            is_final=result.status not in ("match", "mismatch", "error"),
            worst_calls=finding.worst_calls or [min(finding.call, len(self._examination.plan.cases) - 1)],
            by_channel=any(worst < needed / 2 for worst, needed in channels),
        )

    def focus(self, verdict: Verdict, *, only_if_new: bool) -> bool:
        cases = self._examination.plan.cases
        # Examples are alike, so only a made-up set or the user's own call is a reason to rank the layers anew.
        if only_if_new and (verdict.worst_calls[0] in self._focus or cases[verdict.worst_calls[0]].is_for_calibration):
            return False
        self._focus = verdict.worst_calls[:_MOST_IN_FOCUS]
        with self._refusing():
            self._quantizer.focus([cases[number].inputs for number in self._focus], by_channel=verdict.by_channel)
        return True

    def harm(self, plan: Plan, chosen: Collection[int]) -> float:
        where = self._names.of(self._layers[min(chosen)].tensors) or "the module itself"
        with self._refusing(), showing(f"{self._progress(plan)}: measuring the harm in {where}"):
            return self._quantizer.harm(plan, chosen)

    def is_late(self) -> bool:
        return time.monotonic() > self._deadline

    def added_to(self, report: Report, *, is_calibrated: bool) -> Report:
        """What there is to say of the file that is at the path."""
        result = report.results.get(self._name)
        if result and result.status not in ("match", "mismatch"):
            return report
        cases = self._examination.plan.cases if result else []
        held_out = [case.inputs for case in cases if case.is_held_out]
        notes, best_file = list(report.notes), None
        if result and is_calibrated and not held_out:
            notes.append(f"no example could be held out to judge {self._name}; give a hundred or so different ones")
        if result and result.status == "mismatch":
            best_file = self._path.read_bytes()
            notes.append("this is the best file that was found; error.report.save_best(path) or --save-best keeps it")
        description = self._describe(held_out or [case.inputs for case in cases[:1]])
        return replace(report, notes=notes, quantization=description, _best_file=best_file)

    def _describe(self, examples: Sequence[Arrays]) -> QuantizationReport:
        with self._refusing(), showing("measuring each layer"):
            facts = self._quantizer.facts(self._plan, examples[:_MOST_DRAWN])
        layers = [
            QuantizedLayer(
                layer.tensors[0].removeprefix(OUTPUT) if layer.op in PORTS else self._names.of(layer.tensors),
                layer.op,
                str(facts.precisions[number]),
                is_raised=self._ladders[number][0] not in (self._plan[number], facts.precisions[number]),
                is_kept=number in self._kept,
                decibels=facts.decibels[number],
            )
            for number, layer in enumerate(self._layers)
            if not layer.follows
        ]

        def share(amounts: Sequence[int], precisions: Collection[Precision]) -> float | None:
            in_integers = sum(
                amount for amount, one in zip(amounts, facts.precisions, strict=True) if one in precisions
            )
            return in_integers / sum(amounts) if any(amounts) else None

        return QuantizationReport(
            layers,
            [FloatOp(self._names.of([name]), kind) for kind, name in self._float_ops],
            integer_weights=share([layer.weights for layer in self._layers], WITH_INTEGER_WEIGHTS),
            integer_products=share([layer.products for layer in self._layers], WITH_INTEGER_PRODUCTS),
            size=self._path.stat().st_size,
            float_size=facts.float_size,
            speed=facts.speed,
            score=self._scores.get(self._plan),
            original_score=self._original_score,
            files_tried=len(self._judged),
            shortfall=_shortfall(self._judged[0]) if any(layer.is_raised for layer in layers) else None,
        )

    def _write(self, plan: Plan) -> ConvertedFile:
        converter = self._request.converter
        min_snr = -math.inf if self._request.metric else snr.MIN_SNR_OF_OWN_FILE[converter.quantize or ""]
        with self._refusing():
            self._plan, self._float_ops = plan, self._quantizer.write(plan, self._path)
            self._file = converter.written(self._graph, self._path, self._name, min_snr)
        return self._file

    def _examine(self, plan: Plan) -> None:
        with showing(f"{self._progress(plan)}: proving the file"):
            if plan != self._plan:
                self._examination = self._examination.with_runtime(self._write(plan))
            if self._request.metric and self._examination.forward.findings[self._name].result.status == "match":
                if plan not in self._scores:
                    self._scores[plan] = metric.score(self._request.metric, self._new_runner(), self._graph)
                if self._lacks_score(plan):
                    self._examination = self._examination.with_mismatch(self._name, self._on_score(plan))

    def _new_runner(self) -> Callable[[Arrays], Arrays]:
        """The proof may have changed the state of the one that it had."""
        return replace(self._file).load(self._graph)

    def _lacks_score(self, plan: Plan) -> bool:
        if plan not in self._scores or self._original_score is None:
            return False
        drop, allowed = self._original_score - self._scores[plan], self._request.max_drop
        return drop > allowed and not math.isclose(drop, allowed)

    def _on_score(self, plan: Plan) -> Mismatch:
        scores = f"{self._scores[plan]:.6g}, and the original {self._original_score:.6g}"
        return Mismatch("the metric", f"the file scores {scores}; max_drop is {self._request.max_drop:g}")

    def _progress(self, plan: Plan) -> str:
        raised = sum(precision != ladder[0] for precision, ladder in zip(plan, self._ladders, strict=True))
        count = sum(len(ladder) > 1 for ladder in self._ladders)
        return f"quantising, file {len(self._judged) + 1}, {raised} of {count} layers raised"


def _shortfall(first: Result) -> str:
    if first.status != "match":
        return str(first.mismatches[0] if first.mismatches else first.reason)
    lowest = min(first.snr, key=lambda ratio: ratio.decibels)
    return f"{lowest.path}: signal-to-noise ratio {lowest.decibels:.1f} dB, too near the demand to hold on other inputs"
