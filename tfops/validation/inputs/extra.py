"""Extra sets of inputs, at other sizes and with other values, that show faults which the first set hides."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from tfops.base.arrays import Array, Arrays, is_inexact
from tfops.compare.comparison import are_identical
from tfops.compare.tolerance import magnitudes_of
from tfops.synthetic import sizes, values
from tfops.synthetic.sizes import Shapes
from tfops.synthetic.usage import Usage
from tfops.validation.inputs.cases import Case, Examples
from tfops.validation.inputs.domain import Domain

_FEW_VALUES = 16
# When inputs do not work together, this many are tried one by one.
_MOST_SINGLED_OUT = 8


class ExtraCases:
    """Collects `cases`, each of which lies in the graph's domain."""

    def __init__(self, examples: Examples, domain: Domain, rng: np.random.Generator) -> None:
        self._examples, self._domain, self._rng = examples, domain, rng
        self._first = examples.cases[0].inputs
        self.usages = {key: Usage(examples.graph.frozen, key) for key in self._first}
        self.cases: list[Case] = []
        self.skipped: dict[str, str] = {}
        """The reason for each kind of input that was skipped."""

    def add_generated(self) -> None:
        keys, usages, rng = list(self._examples.generated), self.usages, self._rng
        specs, first_shapes = self._examples.generated, self._examples.generated_shapes
        even = self._resized("even sizes", sizes.other_shapes(specs, first_shapes, parity=0))
        moderate = self.varied("other values", even, {k: values.moderate(usages[k], even[k], rng) for k in keys})
        self.add(moderate)
        odd = self._resized("odd sizes", sizes.other_shapes(specs, first_shapes, parity=1))
        wide = self.varied("wide values", odd, {key: values.wide(usages[key], odd[key], rng) for key in keys})
        self.add(wide, is_wide=True)
        has_branches = any(op.endswith(("If", "Switch")) for op in self._examples.graph.op_types)
        if has_branches or any(wide[key].size < _FEW_VALUES for key in keys):
            mirrored = {key: values.mirrored(usages[key], wide[key]) for key in keys}
            self.add(self.varied("the other sign", wide, mirrored), is_wide=True)
        flags = [key for key in keys if wide[key].dtype == bool and wide[key].size == 1]
        if len(flags) > 1:  # So far they were all off, and all on.
            for key in flags[:_MOST_SINGLED_OUT]:
                self.add(self.varied("one flag off", wide, {key: [np.asarray(~wide[key])]}), is_wide=True)
        rounds = {key: values.with_constants(usages[key], moderate[key], rng) for key in keys}
        for arrays in _each_round(rounds):
            with_constants = self.varied("its own constants", moderate, {key: [array] for key, array in arrays.items()})
            self.add(with_constants, checks_gradients=False)
        # Keras masks a time step whose features are all zero.
        with_zeros = {key: values.with_zeros(moderate[key], rng) for key in keys if usages[key].looks_for_zero_rows}
        if with_zeros:
            self.add(self.varied("rows of zeros", moderate, with_zeros), checks_gradients=False)

    def add_extremes(self) -> None:
        """These are meant to go where runtimes differ, so only an exception rules them out."""
        base = self.cases[0].inputs if self.cases else self._first
        for kind, make in {"NaN": values.with_nan, "limits": values.with_limits, "ties": values.with_ties}.items():
            rounds = list(_each_round({key: make(self.usages[key], x, self._rng) for key, x in base.items()}))
            for number, arrays in enumerate(rounds, 1):
                choices = {key: [array] for key, array in arrays.items()}
                inputs = self.varied(f"extreme {kind}", base, choices, self._domain.refusal)
                name = f"extremes: {kind} {number}" if len(rounds) > 1 else f"extremes: {kind}"
                self.add(inputs, name, checks_gradients=False, is_extreme=True)
        ones = sizes.shapes_of_one(self._examples.generated, self._examples.generated_shapes)
        self.add(self._resized("sizes of 1", ones), "extremes: sizes of 1")

    def add(self, inputs: Arrays, name: str | None = None, **traits: bool) -> None:
        for case in (self._examples.cases[0], *self.cases):
            if all(are_identical(array, case.inputs[key]) for key, array in inputs.items()):
                return
        name = name or f"generated set {len(self.cases) + 2}"
        self.cases.append(Case(name, inputs, is_extra=True, answer=self._domain.answer_for(inputs), **traits))

    def _resized(self, what: str, choices: Iterable[Shapes]) -> Arrays:
        """Inputs like the first, at the first of these shapes that the graph and the reference take."""
        reason = None
        for shapes in choices:
            inputs = {**self._first, **values.generate(self.usages, shapes, self._rng)}
            for key, shape in shapes.items():
                usage = self.usages[key]
                # Distinct integers grow with their number, which a count or a shift must not.
                if usage.spec.dtype.is_integer and not usage.index_limit and usage.is_range_sensitive:
                    inputs[key] = np.resize(self._first[key], shape)
            if (reason := self._domain.refusal_of_sizes(inputs)) is None:
                return inputs
        if reason:
            self.skipped[what] = reason
        return self._first

    def varied(
        self,
        what: str,
        base: Arrays,
        choices: Mapping[str, Iterable[Array]],
        find_problem: Callable[[Arrays], str | None] | None = None,
    ) -> Arrays:
        """`base` with the most extreme choice for each input that stays in the domain."""
        find_problem = find_problem or self._find_problem
        remaining = {key: iter(arrays) for key, arrays in choices.items()}
        boldest = {key: array for key, arrays in remaining.items() if (array := next(arrays, None)) is not None}
        if not boldest or (reason := find_problem({**base, **boldest})) is None:
            return {**base, **boldest}
        self.skipped[what] = reason
        inputs = dict(base)
        for key in list(boldest)[:_MOST_SINGLED_OUT]:
            untried = remaining[key]
            if len(boldest) > 1:  # It has failed only together with the others.
                untried = itertools.chain([boldest[key]], untried)
            inputs[key] = next((array for array in untried if not find_problem({**inputs, key: array})), base[key])
        return inputs

    def _find_problem(self, inputs: Arrays) -> str | None:
        floats = [inputs[key] for key in self._examples.generated if is_inexact(inputs[key])]
        is_wide = any(magnitudes_of(array).max(initial=0) > values.MODERATE for array in floats)
        return self._domain.problem(inputs, may_overflow=is_wide)


def _each_round(rounds: Mapping[str, list[Array]]) -> Iterator[dict[str, Array]]:
    for number in range(max(map(len, rounds.values()), default=0)):
        yield {key: arrays[number] for key, arrays in rounds.items() if number < len(arrays)}
