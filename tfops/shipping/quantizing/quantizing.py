"""One quantised file in the making: calibrate, judge one plan after another, and describe the one that is chosen."""

import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from tfops.base.arrays import Arrays
from tfops.base.progress import showing
from tfops.compare.comparison import Mismatch
from tfops.generation.loop import LOGITS
from tfops.runtimes.protocol import Runner
from tfops.shipping.capturing import Captured
from tfops.shipping.proof import Proof
from tfops.shipping.quantizing import metric, search
from tfops.shipping.quantizing.names import names_for, require_known
from tfops.shipping.quantizing.request import Request
from tfops.shipping.quantizing.search import Verdict
from tfops.targets.converted_file import OUTPUT, ConvertedFile
from tfops.targets.litert.quantizing.plans import (
    PORTS,
    WITH_INTEGER_PRODUCTS,
    WITH_INTEGER_WEIGHTS,
    Focus,
    Layer,
    Plan,
    Precision,
)
from tfops.targets.litert.quantizing.remote import RemoteQuantizer
from tfops.validation import Report
from tfops.validation.joint import originals
from tfops.validation.pipeline import Examination
from tfops.validation.report.combining import row
from tfops.validation.report.quantization import FloatOp, QuantizationReport, QuantizedLayer
from tfops.validation.report.result import Result

_TIMES_THE_FLOAT_CONVERSION, _FEWEST_SECONDS = 8, 10
"""From then on the search only makes sure of the demand, so that all is done within ten times."""
_MOST_IN_FOCUS, _MOST_DRAWN = 8, 4


class Quantizing:
    def __init__(
        self,
        request: Request,
        parts: Sequence[Captured],
        path: Path,
        name: str,
        refusing: Callable[[], AbstractContextManager[None]],
        steps: Collection[str],
        *,
        by_key: bool,
    ) -> None:
        """`refusing` turns an error of the converter's into a refusal. With `by_key`, a metric gets a dict of runs.

        `steps` are the keys of the signatures that are judged together, by decoding.
        """
        self._steps = steps
        self._request, self._parts, self._by_key = request, parts, by_key
        self._graphs = [part.examples.graph for part in parts]
        self._names = [names_for(part.examples.graph, part.subject) for part in parts]
        for kept in request.keep_float:
            require_known(kept, self._names)
        self._path, self._name, self._refusing = path, name, refusing
        self._scores: dict[Plan, float] = {}
        self._original_score: float | None = None
        self._judged: list[Sequence[Result]] = []
        self._focus: Sequence[Sequence[int]] = [() for _ in parts]
        self._proof: Proof

    def first_file(self, start: float, *, may_run: bool) -> ConvertedFile:
        """With each layer in its coarsest precision. `start` is when the user's call began."""
        calibration = [part.to_learn_from for part in self._parts]
        example = [part.examples.cases[0].inputs if may_run else None for part in self._parts]
        with self._refusing():
            with showing(f"writing {self._name} in float"):
                self._quantizer = RemoteQuantizer(self._request.converter, self._graphs, self._request.recipe)
            self._deadline = start + max(_TIMES_THE_FLOAT_CONVERSION * (time.monotonic() - start), _FEWEST_SECONDS)
            count = sum(map(len, calibration))
            with showing(f"calibrating on {count} examples" if count else "finding the layers"):
                self._layers: list[Layer] = self._quantizer.calibrate(calibration, example)
        self._kept = {number for name in self._request.keep_float for number in self._matching(name)}
        self._ladders = [
            (Precision.FLOAT32,) if number in self._kept else layer.ladder[:1] if layer.follows else layer.ladder
            for number, layer in enumerate(self._layers)
        ]
        with showing("rounding the weights"):
            return self._write(tuple(ladder[0] for ladder in self._ladders))

    def best(self, proof: Proof) -> Proof:
        """From the first file's, to that of the file which is then at the path."""
        self._proof = proof
        if self._request.metric:
            with showing("scoring the original"), originals(proof.examinations) as runners:
                self._original_score = self._score(runners)
            if not math.isfinite(self._original_score):
                raise ValueError("the metric gives no finite score for the original")
        self._examine(search.find(self._ladders, self))
        return self._proof

    def judge(self, plan: Plan) -> Verdict:
        self._examine(plan)
        examinations, results = self._proof.examinations, self._proof.results
        findings = [one.forward.findings[self._name] for one in examinations]
        self._judged.append(results)
        judged = [one.result for one, graph in zip(findings, self._graphs, strict=True) if graph.key not in self._steps]
        ratios = [ratio for result in judged for ratio in result.snr]
        channels = [(ratio.worst_channel, ratio.needed) for ratio in ratios if ratio.worst_channel is not None]
        figures = [*(ratio.decibels for ratio in ratios), *(2 * worst for worst, _ in channels)]
        spares = [*(finding.spare for finding in findings), self._proof.spare_in_decoding]
        spare = min(one for one in spares if one is not None)
        has_other_fault = any(one.spare is None and one.result.status != "match" for one in findings)
        return Verdict(
            passes=all(result.status == "match" for result in results),
            spare=None if spare == math.inf or has_other_fault or self._lacks_score(plan) else spare,
            score=self._scores.get(plan, min(figures, default=-math.inf if spare == math.inf else spare)),
            is_final=any(result.status not in ("match", "mismatch", "error") for result in results),
            worst_calls=list(map(self._worst_calls, examinations)),
            by_channel=any(worst < needed / 2 for worst, needed in channels),
        )

    def focus(self, verdict: Verdict, *, only_if_new: bool) -> bool:
        cases = [one.plan.cases for one in self._proof.examinations]
        # Examples are alike, so only a made-up set or the user's own call is a reason to rank the layers anew.
        is_new = any(
            calls[0] not in focus and not own[calls[0]].is_for_calibration
            for calls, focus, own in zip(verdict.worst_calls, self._focus, cases, strict=True)
        )
        if only_if_new and not is_new:
            return False
        self._focus = [calls[:_MOST_IN_FOCUS] for calls in verdict.worst_calls]
        findings = [one.forward.findings[self._name] for one in self._proof.examinations]
        spares = [-math.inf if one.result.status != "match" else one.spare or 0.0 for one in findings]
        focus = []  # The signature that falls shortest comes first.
        for number in sorted(range(len(findings)), key=spares.__getitem__):
            graph = self._graphs[number]
            examples = [cases[number][call].inputs for call in self._focus[number]]
            focus.append(
                Focus(number, examples, LOGITS if graph.key in self._steps and LOGITS in graph.outputs else None)
            )
        with self._refusing():
            self._quantizer.focus(focus, by_channel=verdict.by_channel)
        return True

    def harm(self, plan: Plan, chosen: Collection[int]) -> float:
        where = self._label(self._layers[min(chosen)].tensors) or "the module itself"
        with self._refusing(), showing(f"{self._progress(plan)}: measuring the harm in {where}"):
            return self._quantizer.harm(plan, chosen)

    def is_late(self) -> bool:
        return time.monotonic() > self._deadline

    def added_to(self, report: Report) -> Report:
        """What there is to say of the file that is at the path."""
        statuses = {result.status for result in self._proof.results} if report.results else set()
        if statuses - {"match", "mismatch"}:
            return report
        notes, best_file, examples = list(report.notes), None, []
        for number, part in enumerate(self._parts):
            cases = self._proof.examinations[number].plan.cases if statuses else []
            held_out = [case.inputs for case in cases if case.is_held_out]
            if statuses and part.to_learn_from and not held_out:
                name = row(self._name, part.examples.graph.key)
                notes.append(f"no example could be held out to judge {name}; give a hundred or so different ones")
            examples.append(held_out[:_MOST_DRAWN] or [case.inputs for case in cases[:1]])
        if "mismatch" in statuses:
            best_file = self._path.read_bytes()
            notes.append("this is the best file that was found; error.report.save_best(path) or --save-best keeps it")
        return replace(report, notes=notes, quantization=self._describe(examples), _best_file=best_file)

    def _worst_calls(self, examination: Examination) -> Sequence[int]:
        finding, cases = examination.forward.findings[self._name], examination.plan.cases
        if examination.plan.graph.key in self._steps and finding.result.status == "match":  # Those that decoding makes.
            return [number for number, case in enumerate(cases) if not case.is_extra or case.is_for_calibration]
        return finding.worst_calls or [min(finding.call, len(cases) - 1)]

    def _matching(self, name: str) -> Iterator[int]:
        for signature, names in enumerate(self._names):
            numbers = [number for number, layer in enumerate(self._layers) if signature in layer.tensors]
            tensors = [self._layers[number].tensors[signature] for number in numbers]
            yield from (numbers[place] for place in names.matching(name, tensors))

    def _label(self, tensors: Mapping[int, Sequence[str]]) -> str:
        """Of its names in several signatures, the longest says most."""
        return max((self._names[signature].of(names) for signature, names in tensors.items()), key=len)

    def _describe(self, examples: Sequence[Sequence[Arrays]]) -> QuantizationReport:
        with self._refusing(), showing("measuring each layer"):
            facts = self._quantizer.facts(self._plan, examples)
        layers = [
            QuantizedLayer(
                _port_name(layer) if layer.op in PORTS else self._label(layer.tensors),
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
            [
                FloatOp(self._label(dict.fromkeys(range(len(self._names)), (name,))), kind)
                for kind, name in self._float_ops
            ],
            integer_weights=share([layer.weights for layer in self._layers], WITH_INTEGER_WEIGHTS),
            integer_products=share([layer.products for layer in self._layers], WITH_INTEGER_PRODUCTS),
            size=self._path.stat().st_size,
            float_size=facts.float_size,
            speed=facts.speed,
            score=self._scores.get(self._plan),
            original_score=self._original_score,
            files_tried=len(self._judged),
            shortfall=_shortfall(self._judged[0], bool(self._steps))
            if any(layer.is_raised for layer in layers)
            else None,
        )

    def _write(self, plan: Plan) -> ConvertedFile:
        converter = self._request.converter
        min_snr = {one.key: -math.inf if one.key in self._steps else self._request.demand() for one in self._graphs}
        with self._refusing():
            self._plan, self._float_ops = plan, self._quantizer.write(plan, self._path)
            self._file = converter.written(self._graphs, self._path, self._name, min_snr)
        return self._file

    def _examine(self, plan: Plan) -> None:
        with showing(f"{self._progress(plan)}: proving the file"):
            if plan != self._plan:
                self._proof = self._proof.with_file(self._write(plan))
            if self._request.metric and all(result.status == "match" for result in self._proof.results):
                if plan not in self._scores:
                    self._scores[plan] = self._score(self._new_runners())
                if self._lacks_score(plan):
                    self._proof = self._proof.with_mismatch(self._on_score(plan))

    def _new_runners(self) -> Sequence[Runner]:
        """The proof may have changed the state of those that it had."""
        file = replace(self._file)
        together = file.load_together(self._graphs) if len(self._graphs) > 1 else None
        return together or list(map(file.load, self._graphs))

    def _score(self, runners: Sequence[Runner]) -> float:
        assert self._request.metric
        runs = {graph.key: metric.as_run(runner, graph) for runner, graph in zip(runners, self._graphs, strict=True)}
        return metric.score(self._request.metric, runs if self._by_key else runs[self._graphs[0].key])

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


def _port_name(layer: Layer) -> str:
    (names,) = layer.tensors.values()
    return names[0].removeprefix(OUTPUT)


def _shortfall(first: Sequence[Result], has_decoded: bool) -> str:
    for result in first:
        if result.status != "match":
            return str(result.mismatches[0] if result.mismatches else result.reason)
    if has_decoded:
        return f"the logits: {first[-1].reason}, too near the demand to hold on other prompts"
    lowest = min((ratio for result in first for ratio in result.snr), key=lambda ratio: ratio.decibels)
    return f"{lowest.path}: signal-to-noise ratio {lowest.decibels:.1f} dB, too near the demand to hold on other inputs"
