"""Trace a function with nested arguments and results into a function of flat, named tensors."""

import contextlib
import gc
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfops._internals import eager_mode, keras_inference, resource_of
from tfops.base import provenance, structure
from tfops.base.calls import Call, positional_parameters
from tfops.base.graph_mode import detach
from tfops.base.image import Image
from tfops.base.structure import Nest, Position
from tfops.core.target import Target, current_target, targeting


@dataclass(frozen=True)
class Traced:
    """A function with its flat inputs, and the layouts that turn flat values back into nested ones."""

    python: Callable[..., dict[str, tf.Tensor]]
    """Takes one tensor for each of `specs`, in order, and returns the outputs by key."""
    concrete: Any
    specs: dict[str, tf.TensorSpec]
    input_layout: Nest
    output_layout: Nest
    subject: Callable[..., Nest]
    """The function or the model that was traced."""
    target: Target | None = None
    """What it was traced for. None if that makes no difference."""
    made_for: Mapping[str, provenance.Provenance] = field(default_factory=dict)
    """By a node's name, the call of PyTorch's that it was made for."""

    @property
    def output_keys(self) -> list[str]:
        return list(structure.leaves(self.output_layout).values())


@eager_mode()
def trace(function: Callable[..., Nest], inputs: Sequence[Nest]) -> Traced:
    """Trace `function(*inputs)`, where `inputs` are nested structures of specs, example arrays and None."""
    if not callable(function):
        raise TypeError(f"expected a function or a Keras model, got {type(function).__name__}")
    inputs = tuple(structure.map_leaves(as_spec, nest) for nest in inputs or declared_inputs(function))
    input_layout = _input_layout(function, inputs)
    specs = {
        key: tf.TensorSpec(spec.shape, spec.dtype, key)
        for key, spec in structure.flatten(input_layout, inputs, "inputs").items()
    }
    output_layouts: list[Nest] = []

    @tf.autograph.experimental.do_not_convert
    def nest_inputs(tensors: Sequence[tf.Tensor]) -> tuple[tuple[Nest, ...], dict[str, Nest]]:
        return structure.plain_arguments(structure.unflatten(input_layout, dict(zip(specs, tensors, strict=True))))

    @tf.autograph.experimental.do_not_convert
    def flatten_outputs(outputs: Nest) -> dict[str, tf.Tensor]:
        tensors = structure.map_with_position(_as_output, outputs)
        if not output_layouts:
            output_layouts.append(structure.output_layout(tensors))
        return structure.flatten(output_layouts[0], tensors, "output")

    def flat(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        args, kwargs = nest_inputs(tensors)
        with as_in_predict(function):
            return flatten_outputs(function(*args, **kwargs))

    concrete, target, made_for = _trace_flat(flat, specs, current_target())
    if not concrete.outputs:
        raise ValueError("the function returns no tensor, and a graph needs at least one output")
    python = _detached(concrete) if any(map(tf.is_symbolic_tensor, concrete.captured_inputs)) else flat
    return Traced(python, concrete, specs, input_layout, output_layouts[0], function, target, made_for)


@eager_mode()
def for_target(traced: Traced, target: Target) -> Traced:
    """The trace itself if it serves that target, and else a new one."""
    if traced.target in (None, target):
        return traced
    concrete, _, made_for = _trace_flat(traced.python, traced.specs, target)
    return replace(traced, concrete=concrete, target=target, made_for=made_for)


def _trace_flat(
    flat: Callable[..., Nest], specs: Mapping[str, tf.TensorSpec], target: Target
) -> tuple[Any, Target | None, dict[str, provenance.Provenance]]:
    with targeting(target) as choice, provenance.recording() as made_for:
        concrete = tf.function(flat).get_concrete_function(*specs.values())
    return concrete, target if choice.was_asked else None, made_for


def with_constants_marked(subject: object, call: Call) -> Call:
    """A Python scalar becomes a tensor where the subject declares one.

    Elsewhere it is a constant if it is a keyword argument, or if the subject declares constants of its own. In all
    other cases it becomes a tensor too.
    """
    if not call.arguments:
        return call
    declared = declared_inputs(subject)
    tensors = structure.leaves(declared)

    def mark(position: Position, value: Any) -> Any:
        may_be_constant = position[0] >= len(call.args) or structure.has_constants(declared)
        is_in_tensor = any(position[:length] in tensors for length in range(len(position) + 1))
        is_constant = may_be_constant and not is_in_tensor and structure.is_python_constant(value)
        return structure.Constant(value) if is_constant else value

    return Call.from_arguments(structure.with_constants(declared, structure.map_with_position(mark, call.arguments)))


@tf.autograph.experimental.do_not_convert
def as_in_predict(function: Callable[..., Nest]) -> contextlib.AbstractContextManager[None]:
    """Some layers, such as RandomFlip, are in training mode unless they are told otherwise."""
    return keras_inference(function) if isinstance(function, keras.layers.Layer) else contextlib.nullcontext()


def _detached(concrete: Any) -> Callable[..., dict[str, tf.Tensor]]:
    """Python code that uses a v1 graph cannot run outside it, so its trace stands in for it."""

    def call(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        return concrete(*tensors)

    call.copies = detach(concrete)  # type: ignore[attr-defined]  # A function refers to its variables only weakly.
    return call


def declared_inputs(function: object) -> tuple[Nest, ...]:
    """The input specs that a functional Keras model or a function with an `input_signature` already has."""
    if isinstance(function, keras.Model) and getattr(function, "inputs", None):
        tensors = function.inputs[0] if isinstance(function, keras.Sequential) else function.input
        return (structure.map_leaves(as_spec, tensors),)
    return tuple(getattr(function, "input_signature", None) or ())


def as_spec(value: Any) -> tf.TensorSpec:
    if isinstance(value, tf.TensorSpec):
        return value
    if isinstance(value, keras.KerasTensor):
        # Keras numbers the names that it makes up, so they would change from one run to the next.
        is_made_up = re.fullmatch(r"(keras_tensor|input_layer)(_\d+)?", value.name)
        return tf.TensorSpec(value.shape, value.dtype, None if is_made_up else value.name)
    if isinstance(value, Image):
        raise TypeError("tfops.Image is for from_torch and convert; give their result the plain pixels")
    if isinstance(value, np.ndarray | tf.Tensor | tf.Variable):
        return tf.TensorSpec(value.shape, tf.as_dtype(value.dtype).base_dtype)
    try:
        tensor = tf.convert_to_tensor(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"an input must be a TensorSpec, a dense array or None, got {type(value).__name__}") from error
    return tf.TensorSpec(tensor.shape, tensor.dtype)


def captured_resources(concrete: Any) -> list[Any]:
    """For each tensor that a function captured, the variable or lookup table that it is the handle of, or None."""
    variables = {id(variable.handle): variable for variable in concrete.variables}
    return [
        variables[id(tensor)] if id(tensor) in variables else resource_of(tensor) for tensor in concrete.captured_inputs
    ]


def captured_assets(concrete: Any) -> list[tf.saved_model.Asset]:
    """The assets whose paths a function captured. A path does not know its asset, so all live objects are searched."""
    paths = {id(tensor) for tensor in concrete.captured_inputs if tensor.dtype == tf.string and tensor.shape.rank == 0}
    objects = gc.get_objects() if paths else []
    assets = [one for one in objects if issubclass(type(one), tf.saved_model.Asset)]
    return [asset for asset in assets if id(asset.asset_path) in paths]


def _as_output(position: Position, value: Any) -> tf.Tensor:
    try:
        return tf.convert_to_tensor(value)
    except (TypeError, ValueError) as error:
        where = structure.format_path("output", position)
        raise TypeError(f"{where} must be a dense tensor or None, got {type(value).__name__}") from error


def _input_layout(function: Callable[..., Nest], inputs: tuple[Nest, ...]) -> Nest:
    arguments = argument_names(function, len(inputs))
    # A converted model knows its module's names for them, which those of its own `call` are not.
    declared = structure.leaves(getattr(function, "input_signature", ())) if isinstance(function, keras.Model) else {}

    def name_of(position: Position, spec: tf.TensorSpec) -> str:
        index, *rest = position
        argument = [] if isinstance(inputs[index], structure.Keywords) else [arguments[index]]
        name = spec.name or "_".join([*argument, *structure.words(inputs[index], tuple(rest))])
        if not spec.name and position in declared:
            name = declared[position].name or name
        return structure.as_input_key(name)

    return structure.make_layout(inputs, name_of)


def argument_names(function: Callable[..., Nest], count: int) -> list[str]:
    target = function.call if isinstance(function, keras.layers.Layer) else function
    parameters: Mapping[str, inspect.Parameter] = inspect.signature(target).parameters
    named = positional_parameters(target)
    rest = next((name for name, p in parameters.items() if p.kind is p.VAR_POSITIONAL), "input")
    return named + [f"{rest}_{number}" for number in structure.numbered(count - len(named))]
