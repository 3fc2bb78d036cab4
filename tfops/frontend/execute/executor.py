"""A program together with its variables and lowerings: all that it takes to run it."""

import base64
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfops._internals import in_stateless_scope
from tfops.base import structure
from tfops.base.structure import Nest
from tfops.core.checks import Policy, checking
from tfops.core.target import TENSORFLOW, Target, current_target, targeting
from tfops.frontend.calls import CallSignature
from tfops.frontend.execute import axis_order, conditions
from tfops.frontend.execute.conditions import weight_in_branch
from tfops.frontend.execute.interpreter import Interpreter, Observer
from tfops.frontend.execute.registry import Supplied, current_lowerings
from tfops.frontend.ir.expressions import Numbers
from tfops.frontend.ir.program import Mode, Program, Variant
from tfops.savedmodel import nest_file


class Executor:
    """Keras does not look inside a plain object, so the variables are tracked once, by their layers."""

    def __init__(
        self,
        name: str,
        program: Program,
        user_lowerings: Mapping[str, Supplied],
        variables: Mapping[str, keras.Variable],
    ) -> None:
        self.name = name
        self.program = program
        self.signature = CallSignature.of(program)
        self.variables = variables
        self.specs = [tf.TensorSpec(spec.shape, spec.dtype, spec.name) for spec in program.inputs]
        self.user_lowerings = {op: user_lowerings[op] for op in program.user_ops}
        self._weights = {weight.name: weight for weight in program.weights}
        self._literals = {literal.name: literal for literal in program.literals}
        self._output_layouts = [nest_file.decode(mode.output_layout) for mode in program.modes]
        self._traces: dict[tuple[bool, tf.DType | None, Target], Any] = {}

    def mode(self, training: bool) -> Mode:
        return self.program.modes[-1 if training else 0]

    def output_keys(self, training: bool) -> list[str]:
        return list(structure.leaves(self._output_layouts[-1 if training else 0]).values())

    def nested(self, outputs: Sequence[Any], training: bool) -> Nest:
        by_key = dict(zip(self.output_keys(training), outputs, strict=True))
        return structure.without_wrappers(structure.unflatten(self._output_layouts[-1 if training else 0], by_key))

    def __call__(self, inputs: Sequence[tf.Tensor], training: bool, half: tf.DType | None) -> list[tf.Tensor]:
        """The outputs. Buffers that the module changes are changed here too."""
        mode = self.mode(training)
        if tf.executing_eagerly() and not in_stateless_scope() and not tf.config.functions_run_eagerly():
            named = {spec.name: x for spec, x in zip(self.specs, inputs, strict=True)}
            with checking(self.name, named, policy=Policy.CHECK_ALL):  # Here a failure is a plain ValueError.
                conditions.check_inputs(self.program.inputs, mode, inputs)
            results = self.traced(training, half)(*inputs)
        else:
            results = self.compute(inputs, training, half)
        updated = updated_weights(mode)
        output_count = len(results) - len(updated)
        for name, value in zip(updated, results[output_count:], strict=True):
            self.variables[name].assign(tf.stop_gradient(value))
        return results[:output_count]

    def traced(self, training: bool, half: tf.DType | None, target: Target = TENSORFLOW) -> Any:
        """One trace serves the eager calls of every size."""
        key = training, half, target
        if key not in self._traces:

            def converted(*inputs: tf.Tensor) -> list[tf.Tensor]:
                with tf.device(None), targeting(target):
                    return self.compute(inputs, training, half)

            self._traces[key] = tf.function(converted, autograph=False).get_concrete_function(*self.specs)
        return self._traces[key]

    def compute(
        self, inputs: Sequence[tf.Tensor], training: bool, half: tf.DType | None, observer: Observer | None = None
    ) -> list[tf.Tensor]:
        """The outputs, and then the new values of the weights that this mode updates."""
        mode = self.mode(training)
        interpreter = Interpreter(current_lowerings(self.user_lowerings), self._read, half, observer)
        run = functools.partial(self._run_variant, interpreter, updated_weights(mode))
        results = conditions.run_checked(self.name, self.program.inputs, mode, inputs, run)
        if not mode.gradient_problem:
            return results
        weights = [axis_order.stored(self._read(weight.name))[0] for weight in self.program.weights if weight.trainable]
        return without_gradient(results, [*inputs, *weights], f"{self.name} has no gradient: {mode.gradient_problem}")

    def _run_variant(
        self, interpreter: Interpreter, updated: list[str], variant: Variant, inputs: Sequence[Any], numbers: Numbers
    ) -> list[tf.Tensor]:
        results = interpreter.run(variant.block, inputs, numbers)
        output_count = len(results) - len(variant.updates)
        new = dict(zip(variant.updates, results[output_count:], strict=True))
        values = [axis_order.arranged(new.get(name, self._read(name)), self._weights[name].order) for name in updated]
        return [*results[:output_count], *values]

    def _read(self, name: str) -> tf.Tensor | axis_order.Permuted:
        if name in self._weights:
            value = tf.convert_to_tensor(self.variables[name].value)
            if len(self.program.modes[0].variants) > 1:
                value = weight_in_branch(value)
            return axis_order.permuted(value, self._weights[name].order)
        literal = self._literals[name]
        array = np.frombuffer(base64.b64decode(literal.data), tf.as_dtype(literal.dtype).as_numpy_dtype)
        return tf.constant(array.reshape(literal.shape))


def updated_weights(mode: Mode) -> list[str]:
    return list(dict.fromkeys(name for variant in mode.variants for name in variant.updates))


def without_gradient(results: Sequence[tf.Tensor], sources: Sequence[tf.Tensor], problem: str) -> list[tf.Tensor]:
    """The results, whose gradient with respect to any of the sources raises an error that states the problem."""
    if not current_target().needs_gradients:
        return list(results)
    tied = tf.identity_n([*results, *sources])[: len(results)]  # Even if no op between them has a gradient.
    refuse = functools.partial(tf.raw_ops.PreventGradient, message=problem)
    return [refuse(input=y) if y.dtype.is_floating or y.dtype.is_complex else y for y in tied]
