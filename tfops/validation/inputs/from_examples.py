"""The sets of inputs that `convert` makes from the user's examples, so that its proof holds for more than those."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from tfops.base.arrays import Array, Arrays, is_inexact
from tfops.synthetic import sizes, values
from tfops.synthetic.sizes import Axes, Shapes
from tfops.validation.inputs.cases import Examples
from tfops.validation.inputs.domain import Domain
from tfops.validation.inputs.extra import ExtraCases

# Past this, runtimes change their kernels, and a float16 stops counting by halves.
_LARGE_SIZE = 1024
# An axis is doubled while no tensor has more values than the first of these; and once, unless one has more than the
# second. That keeps a set cheap even where the work grows by the square, as in attention.
_SMALL_TENSOR, _HUGE_TENSOR = 2**19, 2**25
# As large as a token's id, which a file must take. It may refuse the others, but must not get them wrong.
_LARGE_INTEGERS = {"large integers": 30_011, "integers past 2**24": 123_456_789, "integers past 2**31": 2**40 + 11}


class CasesFromExamples:
    def __init__(self, examples: Examples, extra: ExtraCases, domain: Domain, rng: np.random.Generator) -> None:
        self._examples, self._extra, self._domain, self._rng = examples, extra, domain, rng
        self._first = examples.cases[0].inputs
        self._arrays = {key: [case.inputs[key] for case in examples.cases] for key in self._first}
        # Token ids or pixels may hold only 0 and 1 by chance. So those are tried as masks, and as numbers too.
        self._numbers = [key for key, x in self._first.items() if x.dtype != object and not self._is_surely_mask(key)]

    def add_all(self) -> None:
        """Those that a runtime may refuse come last, since that ends its run."""
        first, rng = self._first, self._rng
        others = {key: values.like(self._arrays[key], first[key].shape, rng) for key in self._numbers}
        base = self._add_varied("other values", first, others, is_like_examples=True)
        self._add_varied("zeros and ties", base, {key: values.with_zeros(base[key], rng) for key in self._numbers})
        self._add_varied("only zeros", base, {key: [np.zeros_like(base[key])] for key in self._numbers})
        self._add_masks(base)
        if all(array.size for array in first.values()):
            self._add_sizes(base)
        self._add_integers(base)

    def _is_surely_mask(self, key: str) -> bool:
        examples = self._arrays[key]
        is_additive = values.may_be_mask(examples) and any(np.any(example < 0) for example in examples)
        is_binary = key in self._examples.generated or values.may_be_mask(examples)
        return is_additive or (self._extra.usages[key].is_mask and is_binary)

    def _add_masks(self, base: Arrays) -> None:
        masks = {}
        for key, examples in self._arrays.items():
            is_blank = is_inexact(examples[0]) and not any(example.any() for example in examples)
            if self._is_surely_mask(key) or (values.may_be_mask(examples) and not is_blank):
                masks[key] = values.padded(examples, self._rng)
        for name in dict.fromkeys(name for kinds in masks.values() for name in kinds):
            choices = {key: [kinds[name]] for key, kinds in masks.items() if name in kinds}
            self._add_varied(name, base, choices, is_padded=True)
        if any(case.is_for_calibration for case in self._examples.cases):  # The file is made for no other values.
            choices = {key: [kinds[values.ON_THE_RIGHT]] for key, kinds in masks.items()}
            self._add_varied("the example with padding", self._first, choices, is_padded_example=True)

    def _add_integers(self, base: Arrays) -> None:
        usages, rng = self._extra.usages, self._rng
        ends = {key: values.first_and_last_index(usages[key], base[key], rng) for key in self._numbers}
        self._add_varied("the first and last index", base, ends)
        negative = {key: values.negative(usages[key], base[key], rng) for key in self._numbers}
        self._add_varied("negative integers", base, negative, are_wide=True)
        for number, (name, top) in enumerate(_LARGE_INTEGERS.items()):
            keys = [key for key in self._numbers if not number or base[key].itemsize > 1]  # Bytes go no further.
            large = {key: values.large(usages[key], base[key], top, rng) for key in keys}
            numbers = (base[key] for key in keys if not usages[key].index_limit)
            is_wide = any(x.dtype.kind in "iu" and x.itemsize > 1 for x in numbers)
            if self._add_varied(name, base, large, are_wide=True, is_wide=is_wide, may_be_refused=number > 0) is base:
                break

    def _add_varied(
        self, name: str, base: Arrays, choices: Mapping[str, Iterable[Array]], *, are_wide: bool = False, **traits: bool
    ) -> Arrays:
        """Returns the inputs that were added; or `base`, if none of the choices lies in the domain."""
        inputs = self._extra.varied(name, base, choices, functools.partial(self._domain.problem, may_overflow=are_wide))
        is_new = any(inputs[key] is not base[key] for key in base)
        if is_new or are_wide:  # It is no news that an index cannot be negative or huge.
            self._extra.skipped.pop(name, None)
        if not is_new:
            return base
        self._extra.add(inputs, name, checks_gradients=False, is_unusual=True, **traits)
        return inputs

    def _add_sizes(self, base: Arrays) -> None:
        shapes = {key: self._examples.graph.inputs[key].shape for key in base}
        groups = sizes.unknown_axes(shapes, [case.inputs for case in self._examples.cases])
        self._add_odd_sizes(base, groups)
        for choices in groups:
            key, axis = choices[0][0]
            self._add_resized(f"size 1 for {key}.shape[{axis}]", base, sizes.one(base, choices))
            self._add_resized(f"a large size for {key}.shape[{axis}]", base, self._large_shapes(base, choices))

    def _add_odd_sizes(self, base: Arrays, groups: Sequence[Sequence[Axes]]) -> None:
        """With the example's own values if it can, so that a file that was calibrated for such values is judged too."""
        first = self._first
        blank = {key: base[key] for key in self._numbers if first[key].size > 1 and len(np.unique(first[key])) == 1}
        start = {**first, **blank}
        inputs = sizes.resized(start, groups, sizes.odd, self._domain.largest_tensor)
        if inputs is start:
            return
        if self._domain.problem(inputs, may_overflow=False):
            self._add_resized("odd sizes", base, [{key: array.shape for key, array in inputs.items()}])
        else:
            self._extra.add(inputs, "odd sizes", checks_gradients=False, is_unusual=bool(blank), is_resized=True)

    def _add_resized(self, name: str, base: Arrays, choices: Iterable[Shapes]) -> None:
        varied = [key for key in base if base[key] is not self._first[key]]
        for shapes in choices:
            inputs = sizes.repeated_all(base, shapes)
            inputs |= {key: next(values.like([base[key]], shapes[key], self._rng)) for key in varied}
            if not self._domain.problem(inputs, may_overflow=False):
                self._extra.add(inputs, name, checks_gradients=False, is_unusual=True)
                return

    def _large_shapes(self, inputs: Arrays, choices: Sequence[Axes]) -> Iterator[Shapes]:
        """The largest that the graph takes at a small cost, and then smaller ones."""
        key, axis = choices[0][0]
        taken: list[Shapes] = []
        largest = [self._domain.largest_tensor(inputs)]

        def takes(arrays: Arrays) -> bool:
            largest.append(self._domain.largest_tensor(arrays))
            return largest[-1] > 0

        for larger in sizes.ever_larger(inputs, choices, takes) if 0 < largest[0] <= _HUGE_TENSOR else ():
            taken.append({name: array.shape for name, array in larger.items()})
            if largest[-1] > _SMALL_TENSOR or larger[key].shape[axis] >= _LARGE_SIZE:
                break
        return reversed(taken)
