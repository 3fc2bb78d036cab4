"""The Keras layer that stands in for a call of an op.

A layer holds the call as a template: the op's arguments, with a slot wherever one of the layer's inputs goes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from tfops.ops.composite.constants import from_stored, to_stored
from tfops.ops.composite.masks import masks_of_results
from tfops.ops.composite.op import Arguments, Op
from tfops.ops.composite.registry import BUILTIN_OPS, find_op


def slot(position: int | None = None) -> dict[str, int | None]:
    """The place of the layer's input at `position`, or of all that the layer is called on."""
    return {"input": position}


@dataclass(frozen=True)
class Template:
    """An op's name and its arguments in JSON types. As an object it also escapes Keras's tracking of dicts."""

    op: str
    arguments: Arguments
    builtin: bool

    def find_op(self) -> Op:
        return find_op(self.op, builtin=self.builtin)

    def filled(self, inputs: Any) -> Arguments:
        def fill(value: Any) -> Any:
            match value:
                case {"input": None}:
                    return inputs
                case {"input": int(position)}:
                    if not isinstance(inputs, list | tuple) or position >= len(inputs):
                        raise TypeError(f"tfops.{self.op}: this layer is called on a list of {self._slot_names()}.")
                    return inputs[position]
                case _:
                    return from_stored(value)

        return _map_arguments(fill, self.arguments)

    def _slot_names(self) -> str:
        return " and ".join(f"`{name}`" for name, value in self.arguments.items() if isinstance(value, dict))


class BaseOpLayer(keras.layers.Layer):
    """Runs an op. It keeps the dtype of its input and propagates a Keras mask."""

    def __init__(self, op: str, arguments: Arguments, builtin: bool = False, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self._template = Template(op, _map_arguments(to_stored, arguments), builtin)
        self._template.find_op()  # Fails while the model loads, and not at its first call.

    def call(self, inputs: Any) -> Any:
        return self._template.find_op().run(self._template.filled(inputs))

    def compute_output_spec(self, inputs: Any) -> Any:
        return _symbolic_results(self.call, inputs)

    def compute_output_shape(self, input_shape: Any) -> Any:
        # Shapes come without dtypes. What follows the first input may be counts.
        dtypes = iter(["float32"])
        inputs = keras.tree.map_shape_structure(lambda s: keras.KerasTensor(s, next(dtypes, "int32")), input_shape)
        return _map_tensors(lambda tensor: tensor.shape, self.compute_output_spec(inputs))

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Any:
        masks = {str(place): mask for place, mask in enumerate(tf.nest.flatten(previous_mask)) if mask is not None}
        if not masks:
            return None
        both = {"inputs": inputs, "masks": masks}
        if not is_symbolic(masks):
            return _result_masks(self._template, **both)
        form = _symbolic_results(lambda both: _result_masks(self._template, **both), both)
        if form is None:
            return None
        computed = iter(OpMask(**vars(self._template))(both))
        return _map_tensors(lambda _: next(computed), form)


@keras.saving.register_keras_serializable("tfops")
class OpLayer(BaseOpLayer):
    """What a call of an op on a `KerasTensor` leaves in a model."""

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **vars(self._template)}


@keras.saving.register_keras_serializable("tfops")
class OpMask(OpLayer):
    """Computes the masks of an op's results. It is a layer so that a functional model can hold and save the step."""

    def call(self, inputs: Any) -> Any:
        return [mask for mask in tf.nest.flatten(_result_masks(self._template, **inputs)) if mask is not None]

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> None:
        return None


def is_symbolic(values: Any) -> bool:
    return any(isinstance(value, keras.KerasTensor) for value in tf.nest.flatten(values))


def apply_as_layer(op: Op, arguments: Arguments) -> Any:
    inputs: list[keras.KerasTensor] = []

    def lift(value: Any) -> Any:
        if not isinstance(value, keras.KerasTensor):
            return value
        inputs.append(value)
        return slot(len(inputs) - 1)

    template = _map_arguments(lift, arguments)
    name = f"tfops_{op.name}"
    builtin = BUILTIN_OPS.get(op.name) is op
    return OpLayer(op.name, template, builtin, name=f"{name}_{keras.backend.get_uid(name)}")(inputs)


def _symbolic_results(function: Callable[[Any], Any], inputs: Any) -> Any:
    specs = tf.nest.map_structure(lambda tensor: tf.TensorSpec(tensor.shape, tensor.dtype), inputs)
    outputs = tf.function(function, autograph=False).get_concrete_function(specs).structured_outputs
    return _map_tensors(lambda tensor: keras.KerasTensor(tuple(tensor.shape), tensor.dtype.name), outputs)


def _result_masks(template: Template, inputs: Any, masks: dict[str, tf.Tensor]) -> Any:
    tensors = tf.nest.flatten(inputs)
    by_tensor = {id(tensors[int(place)]): mask for place, mask in masks.items()}
    return masks_of_results(template.find_op(), template.filled(inputs), lambda tensor: by_tensor.get(id(tensor)))


def _map_arguments(function: Callable[[Any], Any], arguments: Arguments) -> dict[str, Any]:
    def apply(value: Any) -> Any:
        return list(map(apply, value)) if isinstance(value, list | tuple) else function(value)

    return {name: apply(value) for name, value in arguments.items()}


def _map_tensors(function: Callable[[Any], Any], results: Any) -> Any:
    return tf.nest.map_structure(lambda tensor: None if tensor is None else function(tensor), results)
