"""The proof of one file: each signature by itself, then all in turn, and decoding if the file is made for that."""

import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfops.base.arrays import Arrays
from tfops.base.errors import explain
from tfops.base.progress import counted, showing
from tfops.compare.comparison import Mismatch
from tfops.generation import proof as decoding
from tfops.generation.loop import Step
from tfops.generation.settings import Settings
from tfops.runtimes.protocol import Runtime
from tfops.validation import Report, joint
from tfops.validation.inputs.files import approximations
from tfops.validation.pipeline import Examination
from tfops.validation.report.combining import row
from tfops.validation.report.result import Result
from tfops.validation.running import status_of

_ROW = "greedy decoding"
_IN_FLOAT32 = 60.0
"""The decibels that decoding needs in a file that is not quantised. Its steps were held to their rounding noise."""


@dataclass(frozen=True)
class Decodings:
    """What PyTorch makes of some prompts."""

    settings: Settings
    recordings: Sequence[decoding.Recording]
    min_snr: float | None
    """The demand on a file that is searched for. Any other needs what its steps need."""

    @classmethod
    def of(cls, generation: decoding.Generation, prompts: Sequence[Arrays], min_snr: float | None) -> "Decodings":
        with showing("decoding in PyTorch"):
            return cls(generation.settings, list(map(generation.record, counted(prompts, "prompts"))), min_snr)


@dataclass(frozen=True)
class Proof:
    file: Runtime
    examinations: Sequence[Examination]
    """One for each signature."""
    decodings: Decodings | None = None

    def with_file(self, file: Runtime) -> "Proof":
        """In the place of the one with its name."""
        return replace(self, file=file, examinations=[one.with_runtime(file) for one in self.examinations])

    def with_mismatch(self, mismatch: Mismatch) -> "Proof":
        """One that was found in another way."""
        first, *others = self.examinations
        return replace(self, examinations=[first.with_mismatch(self.file.name, mismatch), *others])

    @property
    def results(self) -> list[Result]:
        """The file's, for each signature and then for decoding."""
        return [*self._of_signatures, *([self._of_decoding[0]] if self._of_decoding else [])]

    @property
    def spare_in_decoding(self) -> float:
        return self._of_decoding[1] if self._of_decoding else math.inf

    @property
    def is_too_coarse(self) -> bool:
        """Whether it lacks nothing but decibels."""
        if self._of_decoding:
            return self._of_decoding[0].status == "mismatch"
        return any(one.status == "mismatch" and one.snr and not one.refusals for one in self._of_signatures)

    def report(self, rng: np.random.Generator, required: Collection[str]) -> Report:
        rows = {row(self.file.name, _ROW): self._of_decoding[0]} if self._of_decoding else {}
        by_key = {one.plan.graph.key: one for one in self.examinations}
        return joint.report_on(by_key, rng, {self.file.name, *required}, rows)

    @property
    def _of_signatures(self) -> list[Result]:
        return [one.forward.findings[self.file.name].result for one in self.examinations]

    @functools.cached_property
    def _of_decoding(self) -> tuple[Result, float] | None:
        """With the decibels beyond the demand and a margin. None if a signature has failed already."""
        if not self.decodings or any(result.status != "match" for result in self._of_signatures):
            return None
        try:
            with showing(f"decoding with {self.file.name}"):
                found = decoding.compare(self.decodings.recordings, self._steps(), self.decodings.settings)
        except Exception as error:
            return Result(status_of(error), explain(error)), -math.inf
        needed = self._needed_in_steps() if self.decodings.min_snr is None else self.decodings.min_snr
        spare = found.decibels - needed - found.margin if math.isfinite(needed) else math.inf
        demand = f", needed {needed:g}" if math.isfinite(needed) else ""
        ratio = f"signal-to-noise ratio {found.decibels:.1f} dB{demand}"
        summary = f"{ratio}; the best token is PyTorch's at {found.equal_tokens:.0%} of {found.count} steps"
        if found.decibels >= needed:
            return Result("match", summary), spare
        return Result("mismatch", mismatches=[Mismatch("the logits", summary)]), spare

    def _steps(self) -> dict[str, Step]:
        graphs = [one.plan.graph for one in self.examinations]
        return {str(graph.key): Step(dict.fromkeys(graph.inputs), self.file.load(graph)) for graph in graphs}

    def _needed_in_steps(self) -> float:
        demands = []
        for plan in (one.plan for one in self.examinations):
            if file := approximations(plan.graph, [self.file]).get(self.file.name):
                demands.append(file.min_snr if plan.options.min_snr is None else plan.options.min_snr)
        return min(demands, default=_IN_FLOAT32)
