"""Run PyTorch and the converted model on several inputs in turn, and say why they differ if they do."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf
import torch

from tfops.base import structure
from tfops.base.arrays import Array, Arrays, has_nan_or_overflow, is_inexact, to_numpy, to_torch
from tfops.base.errors import explain
from tfops.base.progress import show_count, showing
from tfops.base.snapshot import Slot, Snapshot, global_random_state
from tfops.base.structure import Position
from tfops.base.torch_modules import breaking_ties_by_position
from tfops.compare.comparison import Comparison, are_identical, compare_all
from tfops.compare.tolerance import after_arithmetic
from tfops.frontend.capture.check.op_by_op import blaming_ops, check_op
from tfops.frontend.capture.examples import Example, describe
from tfops.frontend.capture.export.exporting import failure_message
from tfops.frontend.capture.export.fake_quantizers import fixed_buffers
from tfops.frontend.capture.python_state import State, Unknown
from tfops.frontend.capture.subject import Subject
from tfops.frontend.capture.tensors import Tensors
from tfops.frontend.capture.variants import sizes_of
from tfops.frontend.errors import ConversionError
from tfops.frontend.execute import conditions
from tfops.frontend.execute.executor import Executor, updated_weights
from tfops.graph.dataflow import after_random_nodes, is_float
from tfops.graph.frozen import FrozenGraph
from tfops.graph.graph import from_trace
from tfops.noise.meter import NoiseMeter
from tfops.runtimes.protocol import DEFAULT_TIMEOUT
from tfops.runtimes.session import Session
from tfops.savedmodel import nest_file
from tfops.savedmodel.tracing import Traced, trace
from tfops.synthetic import sizes, values

_NAMES_SHOWN = 4
_SMALL_TENSOR = 2**18
# A module that reads a tensor's value, and could be captured all the same, may hide a branch from the export.
_FACTORS = (1000, -1000, 0.001)


@dataclass(frozen=True)
class Checker:
    subject: Subject
    executor: Executor
    tensors: Tensors
    training: bool
    for_file: Traced | None = None
    """The model's trace for a target. It is tried first, so that the model needs no other trace if all is well."""
    _calls: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    def check(self, examples: Sequence[Example]) -> None:
        """Raises ConversionError. State is carried from one call to the next, and then put back."""
        with self.subject.in_mode(self.training), showing("checking the capture"):
            for example in examples:
                self._check_call(example, f"for {_format_example(example)}", is_made_up=False)
            self._check_made_up(examples)
            # Back at the first example, a cache has settled, and whatever has counted the other calls shows.
            self._check_call(examples[0], f"for {_format_example(examples[0])} after other calls", is_made_up=False)
            self._check_state(examples[0])
        self._copy_state()

    @property
    def sees_more_than_a_proof(self) -> bool:
        """That of a file compares no buffers, and makes up no values that would take a hidden branch."""
        return bool(self._updated) or self._may_hide_a_branch

    @property
    def _may_hide_a_branch(self) -> bool:
        return self.subject.reads_values and any(is_float(spec.dtype) for spec in self.executor.specs)

    def check_module(self, examples: Sequence[Example]) -> None:
        """The part of `check` that needs PyTorch alone, for when a file is about to be compared with the module."""
        with self.subject.in_mode(self.training), showing("looking for state in the module"):
            for example in (*examples, examples[0]):  # A cache has then settled.
                self._on_example(example, f"for {_format_example(example)}")
            self._check_state(examples[0])

    def check_beside(self, example: Example, other: "Checker", others_example: Example) -> None:
        """Refuse if its results depend on what another signature leaves outside the buffers that they share."""
        if self.subject.program is not None or other.subject.program is not None:
            return
        shared = [one.tensors.sources[name] for one in (self, other) for name in one._updated]
        harmless = set(map(id, (*shared, *fixed_buffers(other.subject))))
        with self.subject.in_mode(self.training), other.subject.in_mode(other.training):
            values, torch_state = [x.detach().clone() for x in shared], torch.get_rng_state()

            def go_back(*snapshots: Snapshot) -> None:
                for snapshot in snapshots:
                    snapshot.restore()
                torch.set_rng_state(torch_state)
                for tensor, value in zip(shared, values, strict=True):
                    tensor.data.copy_(value)

            def left_by_other() -> State:
                before = other.subject.snapshot()
                other.subject.run(others_example)
                return State.changed_since(before, harmless, has_random_numbers=False)

            at_first = self.subject.snapshot(), other.subject.snapshot()
            if not (names := left_by_other().names):
                return
            # What only its first call changes may be a harmless cache, and is judged by the results alone.
            ongoing, go_on = left_by_other(), functools.partial(go_back, self.subject.snapshot())
            go_on()
            later = self._on_example(example, "after another signature")
            ignores = not ongoing.names or self._ignores(ongoing, example, go_on)
            go_back(*at_first)
            if ignores and _are_close(self._in_pytorch(example), later):
                return
        raise ConversionError(
            f"it depends on {', '.join(names[:_NAMES_SHOWN])}, which another signature changes, and a capture holds "
            "one value of that for good. Keep it in a buffer of a fixed shape, or pass it in and out as tensors."
        )

    @property
    def _updated(self) -> list[str]:
        return updated_weights(self.executor.mode(self.training))

    @property
    def _output_positions(self) -> list[Position]:
        return list(structure.leaves(nest_file.decode(self.executor.mode(self.training).output_layout)))

    def _check_made_up(self, examples: Sequence[Example]) -> None:
        rng = np.random.default_rng(0)
        calls = [{key: to_numpy(x) for key, x in example.items()} for example in examples]

        def first_taken(name: str, choices: Iterable[Arrays], otherwise: Arrays) -> Arrays:
            for arrays in choices:
                example = {key: to_torch(x) for key, x in arrays.items()}
                if self._takes_sizes(example) and self._check_call(
                    example, f"for {name} ({_format_example(example)})", is_made_up=True
                ):
                    return arrays
            return otherwise

        other = {key: values.like([call[key] for call in calls], x.shape, rng) for key, x in calls[0].items()}
        base = first_taken("other values", _in_turn(calls[0], other), calls[0])
        first_taken("zeros and ties", _in_turn(base, {key: values.with_zeros(x, rng) for key, x in base.items()}), base)
        for factor in _FACTORS if self._may_hide_a_branch else ():
            scaled = {key: np.asarray(x * factor, x.dtype) if is_inexact(x) else x for key, x in base.items()}
            first_taken(f"values {factor} times as large", [scaled], base)
        if not all(x.size for x in base.values()):
            return
        groups = sizes.unknown_axes({spec.name: spec.shape for spec in self.executor.specs}, calls)
        for name, resize in (("odd sizes", sizes.odd), ("sizes of 1", sizes.one)):
            if (arrays := sizes.resized(base, groups, resize, self._takes_sizes)) is not base:
                first_taken(name, [arrays], base)
        for choices in groups:
            arrays, largest = base, self.subject.largest_tensor
            larger = sizes.ever_larger(base, choices, self._takes_sizes)
            while 0 < (largest := 4 * largest) <= _SMALL_TENSOR:  # Cheap, even if the work grows by the square.
                arrays = next(larger, arrays)
            if arrays is not base:
                first_taken("a larger size", [arrays], base)

    def _takes_sizes(self, example: Mapping[str, Any]) -> bool:
        variants = self.executor.mode(self.training).variants
        return any(conditions.covers(variant.cases, sizes_of(example)) for variant in variants)

    def _copy_state(self) -> None:
        for name in self._updated:
            self.executor.variables[name].assign(
                self.tensors.value_of(name).transpose(self.tensors.weights[name].order)
            )

    def _check_call(self, example: Example, label: str, *, is_made_up: bool) -> bool:
        """False if the call was dropped, which only one that is made up can be."""
        show_count(f"call {next(self._calls)}")
        with showing(f"comparing with PyTorch {label}"):
            self._copy_state()
            expected = self._on_made_up(example) if is_made_up else self._on_example(example, label)
            if expected is None:
                return False
            inputs = [tf.constant(to_numpy(x)) for x in example.values()]
            if self.for_file and self._passes_as_traced(self.for_file, inputs, expected):
                return True
            try:
                converted = self._as_arrays(self.executor.traced(self.training, None)(*inputs))
            except tf.errors.OpError as error:
                if is_made_up:  # To refuse a call is no wrong result.
                    return False
                self._check_each_op(inputs)
                raise ConversionError(f"the converted model fails {label}: {explain(error)}") from error
            if _are_close(expected, converted):
                return True
            self._check_each_op(inputs)  # The noise of the whole graph could hide a wrong op.
            found = self._compare_with_noise(inputs, expected, converted)
            if unexplained := [one.mismatch for one in found if one.mismatch and not one.is_all_noise]:
                raise ConversionError(
                    f"what torch.export captured is not what the module computes {label}:\n"
                    f"  {unexplained[0]}\n"
                    "Each op agrees with PyTorch's, and rounding does not explain it. Look for state in Python "
                    "attributes, and for code that asks whether it is being exported or whether a size is an int. "
                    "Keep state in buffers."
                )
            return True

    def _passes_as_traced(self, traced: Traced, inputs: Sequence[tf.Tensor], expected: Arrays) -> bool:
        """A failure proves nothing yet: a target's trace does not mend TensorFlow's kernels, which run it here."""
        variables = [self.executor.variables[name] for name in self._updated]
        before, keys = [variable.numpy() for variable in variables], structure.leaves(traced.output_layout)
        try:
            outputs = traced.concrete(*inputs)
            results = [*(outputs[keys[at]] for at in self._output_positions), *map(tf.convert_to_tensor, variables)]
            return _are_close(expected, self._as_arrays(results))
        except tf.errors.OpError:
            return False
        finally:
            for variable, value in zip(variables, before, strict=True):
                variable.assign(value)

    def _on_example(self, example: Example, label: str) -> dict[str, Array]:
        try:
            return self._in_pytorch(example)
        except ConversionError:
            raise
        except Exception as error:
            what, advice = f"the module fails in PyTorch {label}", "Give examples on which it runs."
            raise ConversionError(failure_message(what, error, self.subject, advice)) from error

    def _on_made_up(self, example: Example) -> dict[str, Array] | None:
        """None if the module raises or gives no finite result. Its state is then as it was."""
        before = self.subject.snapshot()
        buffers = {name: self.tensors.sources[name].detach().clone() for name in self._updated}
        try:
            results = self._in_pytorch(example)
            if not any(map(has_nan_or_overflow, results.values())):
                return results
        except ConversionError:
            raise
        except Exception:
            pass
        before.restore()
        for name, value in buffers.items():
            self.tensors.sources[name].data.copy_(value)
        return None

    def _in_pytorch(self, example: Example) -> dict[str, Array]:
        with breaking_ties_by_position():
            outputs = self.subject.run(example)
        updates = [to_numpy(self.tensors.sources[name]) for name in self._updated]
        return self._named([to_numpy(x) for x in outputs], updates)

    def _as_arrays(self, results: Sequence[tf.Tensor]) -> dict[str, Array]:
        return {path: to_numpy(x) for path, x in self._in_pytorch_order(results).items()}

    def _in_pytorch_order(self, results: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
        output_count = len(results) - len(self._updated)
        orders = [np.argsort(self.tensors.weights[name].order) for name in self._updated]
        pairs = zip(results[output_count:], orders, strict=True)
        return self._named(results[:output_count], [tf.transpose(x, order) for x, order in pairs])

    def _named(self, outputs: Sequence[Array], updates: Sequence[Array]) -> dict[str, Array]:
        paths = [structure.format_path("output", position) for position in self._output_positions]
        names = [f"the new value of {name!r}" for name in self._updated]
        return dict(zip([*paths, *names], [*outputs, *updates], strict=True))

    def _check_each_op(self, inputs: Sequence[tf.Tensor]) -> None:
        """Each op gets the converted model's own values in PyTorch too, so that no rounding adds up."""
        with blaming_ops():
            self.executor.compute(inputs, self.training, None, check_op)

    def _compare_with_noise(
        self, inputs: Sequence[tf.Tensor], expected: dict[str, Array], converted: dict[str, Array]
    ) -> list[Comparison]:
        """The results that are not random, each allowed the graph's measured rounding noise, as `validate` does."""
        # Tracing takes longer than measuring. One graph serves all calls, unless state or a branch sets them apart.
        is_the_same = not self._updated and len(self.executor.mode(self.training).variants) == 1
        frozen, meter = self._for_all_calls if is_the_same else self._with_meter(inputs)
        paths = dict(zip(frozen.outputs, converted, strict=True))
        random = after_random_nodes(frozen)
        keys = [key for key in paths if key not in random]
        found = compare_all(
            {key: expected[paths[key]] for key in keys},
            {key: converted[paths[key]] for key in keys},
            {key: after_arithmetic(converted[paths[key]]) for key in keys},
            paths,
            meter.of_another({key: x.numpy() for key, x in zip(frozen.inputs, inputs, strict=True)}),
        )
        return list(found.values())

    @functools.cached_property
    def _for_all_calls(self) -> tuple[FrozenGraph, NoiseMeter]:
        return self._with_meter(self.executor.specs)

    def _with_meter(self, inputs: Sequence[tf.Tensor | tf.TensorSpec]) -> tuple[FrozenGraph, NoiseMeter]:
        @tf.autograph.experimental.do_not_convert
        def compute(*tensors: tf.Tensor) -> list[tf.Tensor]:
            return list(self._in_pytorch_order(self.executor.compute(tensors, self.training, None)).values())

        frozen = from_trace(trace(compute, inputs)).frozen
        return frozen, NoiseMeter(lambda: frozen, [], Session(DEFAULT_TIMEOUT))

    def _check_state(self, example: Example) -> None:
        """Refuse what a call goes on changing, unless it is captured, or no result can depend on it."""
        if self.subject.program is not None:
            return
        updated = {id(self.tensors.sources[name]) for name in self._updated}
        before, random_state = self.subject.snapshot(), global_random_state()
        buffers = {name: self.tensors.sources[name].detach().clone() for name in self._updated}
        torch_state = torch.get_rng_state()

        def go_back() -> None:
            before.restore()
            torch.set_rng_state(torch_state)
            for name, value in buffers.items():
                self.tensors.sources[name].data.copy_(value)

        expected = self._on_example(example, f"when it is called again for {_format_example(example)}")
        harmless = updated | set(map(id, fixed_buffers(self.subject)))
        state = State.changed_since(before, harmless, has_random_numbers=global_random_state() != random_state)
        changed = set(map(id, self.subject.changed_in_place())) - updated
        names = [name for name, x in self.tensors.sources.items() if id(x) in changed]
        try:
            if not names and state.names and not self._ignores(state, example, go_back):
                names = list(state.names)
            for slot in () if names else self.subject.running_extremes:
                if self._depends_on(slot, example, expected, go_back):
                    names = [slot.name]
        finally:
            before.restore()
        if names:
            raise ConversionError(
                f"what torch.export captured is not what the module computes, because each call changes "
                f"{', '.join(names[:_NAMES_SHOWN])}, and a capture holds one value of that for good.\n"
                "Keep state in buffers of a fixed shape, or pass it in and out as tensors. "
                "Draw random numbers with PyTorch. If no result depends on that state, turn off the code that keeps it."
            )

    def _ignores(self, state: State, example: Example, go_back: Callable[[], None]) -> bool:
        """Whether the results are computed in the same way, whatever the state is."""
        if state.slots is None or (self.subject.has_custom_backward and self.subject.traces_backward):
            return False  # The backward pass may read it. The next attempt is made without that pass.
        go_back()
        usual, untried = self.subject.observe_in_place(example), [Unknown()]
        while untried:
            go_back()
            with state.replaced_by(unknown := untried.pop()):
                seen = self.subject.observe_in_place(example)
            if seen.error or unknown.was_needed or seen.draws_outside_pytorch or seen.results != usual.results:
                return False
            untried += map(Unknown, unknown.other_answers())
        return True

    def _depends_on(self, slot: Slot, example: Example, expected: Arrays, go_back: Callable[[], None]) -> bool:
        """For the largest or the smallest size so far, which the calls that were tried may not have changed."""
        go_back()
        if not isinstance(size := slot.holder.read().get(slot.key), int):
            return False
        for other in (1, 2 * size + 1):
            go_back()
            slot.holder.write(slot.holder.read() | {slot.key: other})
            results = self._on_example(example, f"with {slot.name} at {other}")
            if not all(are_identical(x, expected[path]) for path, x in results.items()):
                return True
        return False


def _in_turn(base: Arrays, choices: Mapping[str, Iterable[Array]]) -> Iterator[Arrays]:
    """`base` with each input's first choice, then with its second; and then with the floats' alone."""
    rounds = {key: list(arrays) for key, arrays in choices.items()}
    of_floats = {key: arrays for key, arrays in rounds.items() if is_inexact(base[key])}
    for some in (rounds, of_floats) if len(of_floats) < len(rounds) else (rounds,):
        for number in range(max(map(len, some.values()), default=0)):
            yield {**base, **{key: arrays[min(number, len(arrays) - 1)] for key, arrays in some.items() if arrays}}


def _are_close(expected: Arrays, actual: Arrays) -> bool:
    found = compare_all(expected, actual, {path: after_arithmetic(x) for path, x in actual.items()})
    return not any(comparison.mismatch for comparison in found.values())


def _format_example(example: Example) -> str:
    return ", ".join(f"{key} {describe(x)}" for key, x in example.items())
