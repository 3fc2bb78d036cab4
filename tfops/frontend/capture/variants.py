"""Capture a module in one mode, as often as it takes to cover every example and a size of 1."""

import contextlib
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tfops.base.progress import showing
from tfops.frontend.capture.examples import Axis, Example, axes_of, resized, size_at
from tfops.frontend.capture.export import decisions, exporting
from tfops.frontend.capture.subject import Subject
from tfops.frontend.capture.tensors import Tensors
from tfops.frontend.capture.translate import assumptions, forks
from tfops.frontend.capture.translate.equivalence import is_special_case
from tfops.frontend.capture.translate.translation import Translation
from tfops.frontend.errors import ConversionError, place
from tfops.frontend.execute import conditions
from tfops.frontend.execute.registry import Lowering
from tfops.frontend.ir import expressions
from tfops.frontend.ir.program import Block, Condition, Expression, Formula, size_symbol

# PyTorch traces a size of 0 or 1 in ways of its own, so an unknown one is enlarged to one that few layers have.
_ENLARGED = 5
# Each combination of small sizes costs a capture.
_MOST_SMALL_SIZES = 3
_MOST_EXTRA_CAPTURES = 7
# Each group of axes that is enlarged on trial costs a run of the module.
_MOST_GROUPS = 32


@dataclass
class Captured:
    translation: Translation
    block: Block
    example: Example
    sizes: dict[Axis, object]
    """As SymPy expressions."""
    cases: list[list[Condition]]

    @property
    def fixed(self) -> list[Axis]:
        return [axis for axis, size in self.sizes.items() if size == size_at(self.example, axis)]

    @property
    def tied_axes(self) -> list[list[Axis]]:
        """The unknown sizes, in groups that are equal."""
        tied: dict[object, list[Axis]] = {}
        for axis, size in self.sizes.items():
            if axis not in self.fixed:
                tied.setdefault(size, []).append(axis)
        return list(tied.values())

    def covers(self, example: Example) -> bool:
        return bool(conditions.covers(self.cases, sizes_of(example)))


@dataclass
class Capturer:
    subject: Subject
    tensors: Tensors
    lowerings: Mapping[str, Lowering]
    training: bool
    variants: list[Captured] = field(default_factory=list)
    """The first is the general one."""

    def cover(self, examples: Sequence[Example], unknown: Collection[Axis], *, must_vary: bool) -> None:
        """With `must_vary`, it is an error if the module fixes one of the unknown sizes."""
        self.variants.append(self._general(examples, unknown, must_vary))
        for example in examples:
            if not self._covers(example):
                self._add(self._capture(example, unknown))
        if self.subject.program is None:
            self._cover_small_sizes(unknown)

    def _cover_small_sizes(self, unknown: Collection[Axis]) -> None:
        """Where one of these captures fails, the model refuses those sizes."""
        general = self.variants[0]
        for example in itertools.islice(self._smallest_examples(), _MOST_EXTRA_CAPTURES):
            # Another variant weighs on every runtime. A size of 1 is worth it, and the smallest image is not.
            shrunk = [axis for axis in sorted(unknown) if size_at(example, axis) != size_at(general.example, axis)]
            with contextlib.suppress(ConversionError):
                captured = self._capture(example, unknown)
                if shrunk == _small(example, shrunk):
                    self._add(captured)
                else:
                    self._add_if_same(captured)
        for example in self._ones_refused_by_ops():
            with contextlib.suppress(ConversionError):
                self._add_if_same(self._capture(example, unknown))

    def _covers(self, example: Example) -> bool:
        return any(variant.covers(example) for variant in self.variants)

    def _general(self, examples: Sequence[Example], unknown: Collection[Axis], must_vary: bool) -> Captured:
        """The capture of an example at which no unknown size is special."""
        captures = []
        for example in sorted(examples, key=lambda example: len(_small(example, unknown))):
            larger = self._enlarged(example, unknown)
            try:
                captures.append(self._capture(larger, unknown))
            except ConversionError:
                if larger is example:
                    raise
                captures.append(self._capture(example, unknown))
            if not (must_vary and set(captures[-1].fixed) & set(unknown)):
                return captures[-1]
        raise ConversionError(_fixes_a_size(captures[0], unknown))

    def _enlarged(self, example: Example, unknown: Collection[Axis]) -> Example:
        """With the unknown sizes of 0 and 1 enlarged, as far as the module runs on that."""
        if self.subject.program is not None:
            return example
        for group in _groups(_small(example, unknown)):
            if all(size_at(example, axis) <= 1 for axis in group):
                larger = resized(example, group, _ENLARGED)
                example = larger if self._runs(larger) else example
        return example

    def _runs(self, example: Example) -> bool:
        with contextlib.suppress(Exception), self.subject.in_mode(self.training):
            self.subject.run(example)
            return True
        return False

    def _ones_refused_by_ops(self) -> Iterator[Example]:
        """Examples with a size of 1 on which the module runs, although the tracing of some op seemed to forbid it."""
        general = self.variants[0]
        needs = [each for each in general.cases[0] if not each.branch]
        for axes in general.tied_axes:
            example = resized(general.example, axes, 1)
            if not (conditions.covers([needs], sizes_of(example)) or self._covers(example)) and self._runs(example):
                yield example

    def _smallest_examples(self) -> Iterator[Example]:
        """The general example with some sizes as small as its ops allow, where the module then asks about a 1."""
        general = self.variants[0]
        questions = [each for each in general.cases[0] if each.branch and _asks_about_one(each.holds)]
        needs = [each for each in general.cases[0] if not each.branch]
        asked = {part for each in questions for part in expressions.parts(each.holds)}
        groups = [axes for axes in general.tied_axes if any(size_symbol(*axis) in asked for axis in axes)]

        for count in range(1, _MOST_SMALL_SIZES + 1):
            for chosen in itertools.combinations(groups, count):
                example = general.example
                for axes in chosen:
                    example = _shrunk(example, axes, needs)
                if not (conditions.covers([questions], sizes_of(example)) or self._covers(example)):
                    yield example

    def _capture(self, example: Example, unknown: Collection[Axis]) -> Captured:
        shapes = ", ".join(f"{key} {list(x.shape)}" for key, x in example.items())
        mode = "training" if self.training else "eval"
        with showing(f"capturing the module in {mode} mode for {shapes}"), self.subject.in_mode(self.training):
            if self.subject.program is None:
                free = set(unknown) - set(_small(example, unknown))
                tree = exporting.export(self.subject, example, free, self.lowerings)
            else:
                tree = exporting.adopt(self.subject, example, self.lowerings)
            ways = [self._translated(export, example) for export in decisions.leaves(tree)]
        first = max(ways, key=lambda way: bool(way.translation.export.gradient_problem))
        if any(
            (_kind_of_result(way), way.translation.updates) != (_kind_of_result(first), first.translation.updates)
            for way in ways
        ):
            raise ConversionError(
                f"the module's results or changed buffers differ in structure, dtype or number of axes after the "
                f"branch at {first.translation.export.decisions[0].where}, and one model cannot do both. "
                "Return empty tensors of the usual kind where nothing is found."
            )
        block = forks.joined(tree, [(way.translation, way.block) for way in ways])
        return replace(first, block=block, cases=[list(dict.fromkeys(each for way in ways for each in way.cases[0]))])

    def _translated(self, export: exporting.Export, example: Example) -> Captured:
        sizes = assumptions.input_sizes(export)
        symbols = assumptions.name_symbols(sizes)
        translation = Translation(export, self.tensors, self.lowerings, dict(symbols))
        block = translation.translate()
        return Captured(translation, block, example, sizes, [assumptions.conditions_of(export, self.subject, symbols)])

    def _add(self, new: Captured) -> None:
        general = self.variants[0]
        if _kind_of_result(new) != _kind_of_result(general):
            broken = [each for each in general.cases[0] if not conditions.holds(each, sizes_of(new.example))]
            raise ConversionError(
                f"the module returns another structure, dtype or number of axes unless {_format_condition(broken)}, "
                "and one model cannot do both. Give only examples on one side of that, or convert it twice."
            )
        if not self._add_if_same(new):
            self.variants.append(new)

    def _add_if_same(self, new: Captured) -> bool:
        for variant in self.variants:
            has_same_outputs = _kind_of_result(new) == _kind_of_result(variant)
            if has_same_outputs and is_special_case(variant.translation, new.translation):
                variant.cases += new.cases
                return True
        return False


def sizes_of(example: Mapping[str, Any]) -> expressions.Numbers:
    return conditions.input_sizes({key: x.shape for key, x in example.items()})


def _asks_about_one(condition: Expression) -> bool:
    """As `x.shape[0] == 1` and `length > 1` do, and `height % 2 == 1` does not."""
    if not isinstance(condition, Formula) or not {1, 2} & set(condition.operands):
        return False
    return not any(isinstance(part, Formula) and part.function == "mod" for part in expressions.parts(condition))


def _shrunk(example: Example, axes: Sequence[Axis], needs: Sequence[Condition]) -> Example:
    present = size_at(example, axes[0])
    # A reshape can tie two inputs' sizes in a way that PyTorch does not see as one symbol.
    alike = [axis for axis in axes_of(example) if axis[1] == axes[0][1] and size_at(example, axis) == present]
    for group in (axes, [*axes, *alike]):
        if (size := _smallest_size(example, group, needs)) < present:
            return resized(example, group, size)
    return example


def _smallest_size(example: Example, axes: Sequence[Axis], needs: Sequence[Condition]) -> int:
    def is_allowed(size: int) -> bool:
        changed = {size_symbol(*axis): size for axis in axes}
        return bool(conditions.covers([needs], expressions.Numbers(sizes_of(example).symbols | changed)))

    present = size_at(example, axes[0])
    return next(filter(is_allowed, range(1, present)), present)


def _small(example: Example, axes: Collection[Axis]) -> list[Axis]:
    return sorted(axis for axis in axes if size_at(example, axis) <= 1)


def _groups(axes: Sequence[Axis]) -> list[Sequence[Axis]]:
    """Which of these axes may have to change together: those at one place, as the batch is; each alone; or two."""
    places = sorted({axis for _, axis in axes})
    by_place = [tuple(axis for axis in axes if axis[1] == place) for place in places]
    groups = [*by_place, *itertools.combinations(axes, 1), *itertools.combinations(axes, 2)]
    return list(dict.fromkeys(groups[:_MOST_GROUPS]))


def _kind_of_result(captured: Captured) -> object:
    export = captured.translation.export
    by_name = {node.name: node.meta.get("val") for node in export.program.graph.nodes}
    outputs = [by_name.get(name) for name in export.program.graph_signature.user_outputs]
    return export.output_layout, [(getattr(x, "dtype", None), getattr(x, "ndim", None)) for x in outputs]


def _format_condition(broken: Sequence[Condition]) -> str:
    condition = max(broken, key=lambda each: bool(each.branch))
    return expressions.format_expression(condition.holds) + (f" (see {condition.branch})" if condition.branch else "")


def _fixes_a_size(captured: Captured, unknown: Collection[Axis]) -> str:
    axis = next(axis for axis in captured.fixed if axis in unknown)
    size = size_at(captured.example, axis)
    where = assumptions.where_fixed(captured.translation.export, axis)
    reason = f" {place(*where)}" if where else ""
    return (
        f"{size_symbol(*axis).symbol} differs between the examples, but the module fixes it at {size}{reason}\n"
        "A Python loop over a size fixes it, as do NumPy, a weight of that size, and some of PyTorch's ops. "
        "Use x.shape and tensor ops there, or give all examples the same size on that axis."
    )
