"""Run the examples in PyTorch and in the converted model, and say why they differ if they do."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
import torch

from tfops import structure
from tfops.frontend.capture.examples import Example, describe
from tfops.frontend.capture.exporting import failure_message
from tfops.frontend.capture.replay import blaming_ops, check_op, tolerance_for
from tfops.frontend.capture.subject import Subject
from tfops.frontend.capture.tensors import Tensors
from tfops.frontend.capture.variants import Captured
from tfops.frontend.errors import ConversionError
from tfops.frontend.runner import Runner, updated_weights
from tfops.graph.errors import explain
from tfops.graph.state import Array
from tfops.savedmodel import nest_file
from tfops.validation.compare import Comparison, compare
from tfops.validation.progress import showing
from tfops.validation.torch_reference import to_numpy

# Rounding that adds up to this many times the usual tolerance is worth a warning.
_NOTABLE_EXCESS = 1000
# One run shows only roughly how far rounding can take a result.
_ROUNDING_MARGIN = 4


@dataclass(frozen=True)
class Checker:
    subject: Subject
    runner: Runner
    tensors: Tensors
    variants: Sequence[Captured]
    training: bool

    def check(self, examples: Sequence[Example]) -> None:
        """Raises ConversionError. State is carried from one example to the next, and then put back."""
        # A second call shows any state that the module keeps in Python.
        calls = examples if len(examples) > 1 else [*examples, *examples]
        with self.subject.in_mode(self.training):
            for example in calls:
                with showing(f"comparing with PyTorch for {_spell(example)}"):
                    self._check_call(example)
                    self._copy_state()
        self._copy_state()

    @property
    def _updated(self) -> list[str]:
        return updated_weights(self.runner.mode(self.training))

    def _copy_state(self) -> None:
        for name in self._updated:
            self.runner.variables[name].assign(self.tensors.value_of(name).transpose(self.tensors.weights[name].order))

    def _check_call(self, example: Example) -> None:
        before = {name: self.tensors.sources[name].detach().clone() for name in self._updated}
        random_state = torch.get_rng_state()
        expected = self._in_pytorch(example)
        is_random = not torch.equal(random_state, torch.get_rng_state())
        inputs = [tf.constant(to_numpy(x)) for x in example.values()]
        try:
            converted = self._in_tensorflow(inputs)
        except tf.errors.OpError as error:
            self._check_each_op(inputs)
            raise ConversionError(f"the converted model fails for {_spell(example)}: {explain(error)}") from error
        differences = _differences(expected, converted)
        if not differences:
            return

        self._check_each_op(inputs)
        if is_random:
            return
        exported = self._in_export(example, before)
        suspects = {path: x for path, x in exported.items() if not _is_rounding(x, expected[path], converted[path])}
        if unfaithful := _differences(expected, suspects):
            raise ConversionError(
                f"what torch.export captured is not what the module computes for {_spell(example)}:\n"
                f"  {unfaithful[0].mismatch}\n"
                "Look for state in Python attributes, for Python's or NumPy's random numbers, and for code that asks "
                "whether it is being exported. Keep state in buffers; or pass check=False to accept the capture."
            )
        worst = max(differences, key=lambda difference: difference.excess)
        if worst.wrong is None or worst.excess > _NOTABLE_EXCESS:
            warnings.warn(
                f"each op agrees with PyTorch's, but rounding or a tie changes the result: {worst.mismatch}",
                stacklevel=2,
            )

    def _named(self, outputs: Sequence[Array], updates: Sequence[Array]) -> dict[str, Array]:
        positions = structure.leaves(nest_file.decode(self.runner.mode(self.training).output_layout))
        paths = [structure.spell("output", position) for position in positions]
        return dict(zip([*paths, *self._updated], [*outputs, *updates], strict=True))

    def _in_pytorch(self, example: Example) -> dict[str, Array]:
        try:
            outputs = self.subject.run(example)
        except Exception as error:
            what, advice = f"the module fails in PyTorch for {_spell(example)}", "Give examples on which it runs."
            raise ConversionError(failure_message(what, error, self.subject, advice)) from error
        return self._with_state(outputs)

    def _in_export(self, example: Example, state: dict[str, torch.Tensor]) -> dict[str, Array]:
        if self.subject.program is not None:
            return {}
        program = next(variant for variant in self.variants if variant.covers(example)).translation.export.program
        with torch.no_grad():
            for name, value in state.items():
                self.tensors.sources[name].copy_(value)
            outputs = program.module(check_guards=False).forward(*(x.clone() for x in example.values()))
        return self._with_state(outputs)

    def _with_state(self, outputs: Sequence[torch.Tensor]) -> dict[str, Array]:
        updates = [to_numpy(self.tensors.sources[name]) for name in self._updated]
        return self._named([to_numpy(x) for x in outputs], updates)

    def _in_tensorflow(self, inputs: Sequence[tf.Tensor]) -> dict[str, Array]:
        results = [to_numpy(x) for x in self.runner.traced(self.training, None)(*inputs)]
        output_count = len(results) - len(self._updated)
        orders = [np.argsort(self.tensors.weights[name].order) for name in self._updated]
        updates = [x.transpose(order) for x, order in zip(results[output_count:], orders, strict=True)]
        return self._named(results[:output_count], updates)

    def _check_each_op(self, inputs: Sequence[tf.Tensor]) -> None:
        """Each op gets the converted model's own values in PyTorch too, so that no rounding adds up."""
        with blaming_ops():
            self.runner.compute(inputs, self.training, None, check_op)


def _differences(expected: dict[str, Array], actual: dict[str, Array]) -> list[Comparison]:
    found = (compare(path, expected[path], x, tolerance_for(x)) for path, x in actual.items())
    return [comparison for comparison in found if comparison.mismatch]


def _is_rounding(exported: Array, expected: Array, converted: Array) -> bool:
    """Whether rounding explains why the export differs from the module: it breaks some ops down into others.

    The export and the converted model agree op by op, so their distance shows how much rounding adds up here.
    """
    if exported.dtype.kind in "biu" or not exported.shape == expected.shape == converted.shape:
        return False
    exported, expected, converted = (x.astype(np.complex128) for x in (exported, expected, converted))
    are_finite = np.isfinite(exported) & np.isfinite(converted)
    distance = np.abs(exported[are_finite] - converted[are_finite]).max(initial=0)
    return np.allclose(exported, expected, rtol=0, atol=_ROUNDING_MARGIN * distance, equal_nan=True)


def _spell(example: Example) -> str:
    return ", ".join(f"{key} {describe(x)}" for key, x in example.items())
