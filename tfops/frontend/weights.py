"""A program's weights as Keras variables, in layers that follow the module's submodules."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfops.base import structure
from tfops.base.arrays import Array
from tfops.frontend.execute.interpreter import node_name
from tfops.frontend.ir.program import Weight

Values: TypeAlias = Callable[[Weight], tf.Tensor]
"""A weight's value, in the order of axes that its variable has."""


class Submodule(keras.layers.Layer):
    """It only holds weights, so that `summary` lists them and `trainable` freezes them. The model does the work."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name)
        self.built = True

    @property
    def layers(self) -> list["Submodule"]:
        return list(getattr(self, "submodules", ()))


def add_weights(
    layer: keras.layers.Layer, weights: Sequence[Weight], values: Values | None, depth: int = 0
) -> dict[str, keras.Variable]:
    """Give the layer the weights whose names end at this depth, and a `Submodule` for each group of the others."""
    variables = {}
    groups: dict[str, list[Weight]] = {}
    for weight in weights:
        step, *deeper = weight.name.split(".")[depth:]
        if deeper:
            groups.setdefault(step, []).append(weight)
        else:
            variables[weight.name] = _add_weight(layer, node_name(step), weight, values)
    submodules: list[Submodule] = []
    for step, group in groups.items():
        taken = {submodule.name.lower() for submodule in submodules}
        submodules.append(Submodule(structure.unique(node_name(step), taken)))
        with keras.name_scope(layer.name, caller=layer):
            variables |= add_weights(submodules[-1], group, values, depth + 1)
    layer.submodules = submodules
    return variables


def _add_weight(layer: keras.layers.Layer, name: str, weight: Weight, values: Values | None) -> keras.Variable:
    def initial_value(shape: Sequence[int], dtype: Any = None) -> tf.Tensor:
        if values is None:  # The values are about to be loaded.
            return tf.zeros(shape, weight.dtype)
        return values(weight)

    is_averaged = weight.trainable or tf.as_dtype(weight.dtype).is_floating
    return layer.add_weight(
        name=name,
        shape=[weight.shape[axis] for axis in weight.order],
        dtype=weight.dtype,
        initializer=initial_value,
        trainable=weight.trainable,
        autocast=False,
        aggregation="mean" if is_averaged else "only_first_replica",
    )


def in_pytorch_order(variable: keras.Variable, weight: Weight) -> Array:
    return np.asarray(variable.numpy()).transpose(np.argsort(weight.order))


def frozen_parts(model: keras.layers.Layer, variables: Mapping[str, keras.Variable]) -> dict[str, list[str]]:
    """The paths of the layers, and the names of the weights, that are not trainable now."""
    return {
        "layers": [path for path, layer in _submodules(model) if not layer.trainable],
        "weights": [name for name, variable in variables.items() if not variable.trainable],
    }


def freeze(
    model: keras.layers.Layer, variables: Mapping[str, keras.Variable], frozen: Mapping[str, Sequence[str]]
) -> None:
    """Bring back what `frozen_parts` saw. Outer layers come first, since each sets all that is inside it."""
    layers, weights = set(frozen["layers"]), set(frozen["weights"])
    for path, layer in _submodules(model):
        layer.trainable = path not in layers
    for name, variable in variables.items():
        variable.trainable = name not in weights


def _submodules(layer: keras.layers.Layer, prefix: str = "") -> Iterator[tuple[str, Submodule]]:
    for submodule in layer.submodules:
        yield f"{prefix}{submodule.name}", submodule
        yield from _submodules(submodule, f"{prefix}{submodule.name}/")
