"""Further sets of inputs, at other sizes and with other values, that show faults which the first set hides."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tfops.graph import Graph
from tfops.graph.errors import UnsupportedError, explain
from tfops.graph.state import Array
from tfops.runtimes.protocol import Arrays, Runtime
from tfops.validation import values
from tfops.validation.cases import Case, Given, unusable
from tfops.validation.compare import are_identical, is_inexact
from tfops.validation.domain import Domain
from tfops.validation.generate import MAX_BYTES, Shapes, generate, item_size
from tfops.validation.progress import showing
from tfops.validation.reference import NestMismatchError, Reference
from tfops.validation.repeatability import is_stateful
from tfops.validation.running import run_forward
from tfops.validation.tolerance import magnitudes_of
from tfops.validation.usage import Usage

_FEW_VALUES = 16
# When inputs do not work together, this many are tried one by one.
_MOST_SINGLED_OUT = 8


def all_cases(
    given: Given, session: Runtime, reference: Reference | None, seed: int, *, extremes: bool, is_recorded: bool
) -> tuple[list[Case], list[str]]:
    """Every call that the runtimes are to get, and notes on what was left out.

    `is_recorded` says that the first call has expected outputs, so that it must stay.
    """
    program, cases = given.graph.program, list(given.cases)
    notes: list[str] = []
    if is_stateful(program):
        cases.append(Case(f"call {len(cases) + 1}", cases[0].inputs, is_repeat=True))
    if given.generated or extremes:
        cases, notes = _with_further(given, cases, session, reference, seed, extremes=extremes, is_recorded=is_recorded)
    if is_stateful(program):
        # An iterator may run out. That is no fault of a graph that the user meant to call only once.
        run = run_forward(session, Graph(program), [case.inputs for case in cases])
        if run.failure == "error" and len(run.outputs) >= len(given.cases):
            notes.append(
                f"the calls ended before {cases[len(run.outputs)].name}: the session raised: {run.reason:.160}"
            )
            cases = cases[: len(run.outputs)]
    return cases, notes


def _with_further(
    given: Given,
    cases: list[Case],
    session: Runtime,
    reference: Reference | None,
    seed: int,
    *,
    extremes: bool,
    is_recorded: bool,
) -> tuple[list[Case], list[str]]:
    program = given.graph.program
    # A reference with state of its own must get only the calls that the runtimes get.
    consulted = None if is_stateful(program) else reference
    with showing("generating inputs"), consulted.preserved() if consulted else contextlib.nullcontext():
        try:
            domain = Domain(program, cases[0].inputs, session, consulted.outputs if consulted else None)
        except NestMismatchError:
            return cases, []
        except (tf.errors.OpError, UnsupportedError, TimeoutError) as error:
            if given.generated and isinstance(error, tf.errors.OpError):
                raise unusable(given.generated_shapes, explain(error)) from error
            return cases, ["no further inputs were generated, because the session cannot run the first"]
        maker = _Maker(given, domain, np.random.default_rng([seed, 1]))
        with contextlib.suppress(TimeoutError):  # What was found until then is kept.
            if given.generated:
                maker.add_generated()
            if extremes:
                maker.add_extremes()

    notes = []
    if maker.skipped:
        names, reason = ", ".join(maker.skipped), next(iter(maker.skipped.values()))
        notes.append(f"skipped as outside the graph's domain: {names} ({reason:.160})")
    if domain.first_is_too_small and maker.cases and len(cases) == 1 and not is_recorded:
        return maker.cases, [*notes, "set 1 was skipped: at its sizes, an output is empty or NaN"]
    cases = [*cases, *maker.cases]
    masks = [key for key in given.generated if maker.usages[key].is_mask]
    is_meaningful = [all(_is_binary(case.inputs[key]) for key in masks) for case in cases]
    if reference and any(is_meaningful) and not all(is_meaningful):
        cases = [replace(case, asks_reference=flag) for case, flag in zip(cases, is_meaningful, strict=True)]
        notes.append(f"{masks[0]} is taken for a mask, so only the sets where it is 0 or 1 were held to the reference")
    return cases, notes


class _Maker:
    def __init__(self, given: Given, domain: Domain, random: np.random.Generator) -> None:
        self._given, self._domain, self._random = given, domain, random
        self._first = given.cases[0].inputs
        self.usages = {key: Usage(given.graph.program, key) for key in self._first}
        self.cases: list[Case] = []
        self.skipped: dict[str, str] = {}
        """Why, by what was tried."""

    def add_generated(self) -> None:
        keys, usages, random = list(self._given.generated), self.usages, self._random
        even = self._resized("even sizes", parity=0)
        moderate = self._varied("other values", even, {k: values.moderate(usages[k], even[k], random) for k in keys})
        self._add(moderate)
        odd = self._resized("odd sizes", parity=1)
        wide = self._varied("wide values", odd, {key: values.wide(usages[key], odd[key], random) for key in keys})
        self._add(wide)
        has_branches = any(op.endswith(("If", "Switch")) for op in self._given.graph.op_types)
        if has_branches or any(wide[key].size < _FEW_VALUES for key in keys):
            self._add(self._varied("the other sign", wide, {k: values.mirrored(usages[k], wide[k]) for k in keys}))
        rounds = {key: values.with_constants(usages[key], moderate[key], random) for key in keys}
        for arrays in _each_round(rounds):
            planted = self._varied("its own constants", moderate, {key: [array] for key, array in arrays.items()})
            self._add(planted, checks_gradients=False)

    def add_extremes(self) -> None:
        """These are meant to go where runtimes differ, so only an exception rules them out."""
        base = self.cases[0].inputs if self.cases else self._first
        for kind, make in {"NaN": values.with_nan, "limits": values.with_limits, "ties": values.with_ties}.items():
            rounds = list(_each_round({key: make(self.usages[key], x, self._random) for key, x in base.items()}))
            for number, arrays in enumerate(rounds, 1):
                choices = {key: [array] for key, array in arrays.items()}
                inputs = self._varied(f"extreme {kind}", base, choices, self._domain.refusal)
                name = f"extremes: {kind} {number}" if len(rounds) > 1 else f"extremes: {kind}"
                self._add(inputs, name, checks_gradients=False)

    def _add(self, inputs: Arrays, name: str | None = None, *, checks_gradients: bool = True) -> None:
        for case in (self._given.cases[0], *self.cases):
            if all(are_identical(array, case.inputs[key]) for key, array in inputs.items()):
                return
        name = name or f"generated set {len(self.cases) + 2}"
        self.cases.append(Case(name, inputs, is_further=True, checks_gradients=checks_gradients))

    def _resized(self, what: str, parity: int) -> Arrays:
        """Inputs like the first, at the first other sizes that the graph and the reference take."""
        reason = None
        for shapes in _other_shapes(self._given.generated, self._given.generated_shapes, parity):
            inputs = {**self._first, **generate(self.usages, shapes, self._random)}
            if (reason := self._domain.refusal_of_sizes(inputs)) is None:
                return inputs
        if reason:
            self.skipped[what] = reason
        return self._first

    def _varied(
        self,
        what: str,
        base: Arrays,
        choices: Mapping[str, Iterable[Array]],
        find_problem: Callable[[Arrays], str | None] | None = None,
    ) -> Arrays:
        """`base` with the boldest choice for each input that stays in the domain."""
        find_problem = find_problem or self._find_problem
        remaining = {key: iter(arrays) for key, arrays in choices.items()}
        boldest = {key: array for key, arrays in remaining.items() for array in itertools.islice(arrays, 1)}
        if not boldest or (reason := find_problem({**base, **boldest})) is None:
            return {**base, **boldest}
        self.skipped[what] = reason
        inputs = dict(base)
        for key in list(boldest)[:_MOST_SINGLED_OUT]:
            untried = itertools.chain([boldest[key]] if len(boldest) > 1 else [], remaining[key])
            inputs[key] = next((array for array in untried if not find_problem({**inputs, key: array})), base[key])
        return inputs

    def _find_problem(self, inputs: Arrays) -> str | None:
        floats = [inputs[key] for key in self._given.generated if is_inexact(inputs[key])]
        is_wide = any(magnitudes_of(array).max(initial=0) > values.MODERATE for array in floats)
        return self._domain.problem(inputs, may_overflow=is_wide)


def _is_binary(array: Array) -> bool:
    return bool(np.all((array == 0) | (array == 1)))


def _each_round(rounds: Mapping[str, list[Array]]) -> Iterator[dict[str, Array]]:
    for number in range(max(map(len, rounds.values()), default=0)):
        yield {key: arrays[number] for key, arrays in rounds.items() if number < len(arrays)}


def _other_shapes(specs: Mapping[str, tf.TensorSpec], first: Shapes, parity: int) -> Iterator[Shapes]:
    """Even or odd sizes for the unknown axes: all different, then ever more alike, for graphs that need them so."""
    unknown = [
        (key, axis)
        for key, spec in specs.items()
        if spec.shape.rank
        for axis, size in enumerate(spec.shape)
        if size is None
    ]
    if not unknown:
        return
    batch = 5 if parity else 2
    smallest = max(7, *(first[key][axis] for key, axis in unknown))
    smallest += (smallest + parity) % 2
    inner = [(key, axis) for key, axis in unknown if axis]
    # The batch sizes are all different too, since the first axis of one input may be any axis of another.
    starts = [(key, axis) for key, axis in unknown if not axis]

    def apart(axes: list[tuple[str, int]], size: int) -> dict[tuple[str, int], int]:
        return {at: size + 2 * (number % 8) for number, at in enumerate(axes)}

    def by_position(size: int, step: int) -> dict[tuple[str, int], int]:
        return {(key, axis): size + step * (axis - 1) for key, axis in inner}

    one_batch: dict[tuple[str, int], int] = dict.fromkeys(starts, batch)
    plans: list[dict[tuple[str, int], int]] = [
        apart([*inner, *starts[1:]], smallest) | dict.fromkeys(starts[:1], batch),
        one_batch | apart(inner, smallest),
        one_batch | by_position(smallest, 2),
        one_batch | by_position(smallest, 0),
        dict.fromkeys(unknown, smallest),
        one_batch | by_position(64, 32),  # A network that halves an image five times needs multiples of 32.
        one_batch,
    ]
    seen = [first]
    for plan in plans:
        shapes = {key: tuple(plan.get((key, axis), size) for axis, size in enumerate(first[key])) for key in specs}
        size = sum(math.prod(shape) * item_size(specs[key].dtype) for key, shape in shapes.items())
        if shapes not in seen and size <= MAX_BYTES:
            seen.append(shapes)
            yield shapes
