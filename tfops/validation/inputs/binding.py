"""Match the arrays and specs that a user gave to the inputs of a graph."""

from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf

from tfops.base import structure
from tfops.base.arrays import Array, as_array
from tfops.base.calls import Call
from tfops.base.dtypes import cast_array, round_array
from tfops.base.image import hint_for_pixels
from tfops.base.structure import Nest
from tfops.base.text import describe
from tfops.graph import Graph
from tfops.graph.nodes import short_name
from tfops.savedmodel.tracing import Traced


def by_key(graph: Graph, call: Call) -> dict[str, Any]:
    return {key: value for key, value in _by_key(graph, call.arguments).items() if value is not None}


def checked(given: Mapping[str, Any], specs: Mapping[str, tf.TensorSpec]) -> dict[str, Array | tf.TensorSpec]:
    """Arrays in the graph's dtypes, and specs for what is to be generated at that shape."""
    return {key: _checked(key, value, specs[key]) for key, value in given.items()}


def rounded(given: Mapping[str, Any], specs: Mapping[str, tf.TensorSpec]) -> dict[str, Array]:
    """Those of the given arrays that fit the graph only once they are rounded to its coarser floats."""
    misfits = [
        key for key, x in given.items() if not isinstance(x, tf.TensorSpec) and cast_array(x, specs[key].dtype) is None
    ]
    return {key: array for key in misfits if (array := round_array(given[key], specs[key].dtype)) is not None}


def _by_key(graph: Graph, arguments: tuple[Nest, ...]) -> dict[str, Any]:
    if not arguments:
        return {}
    completed = structure.with_constants(graph.input_layout or (), arguments)
    is_nested = graph.input_layout is not None and not structure.difference(graph.input_layout, completed)
    if not is_nested and len(arguments) == 1 and isinstance(arguments[0], Mapping):
        return by_name(graph, arguments[0].items())
    if is_nested or isinstance(graph.origin, Traced):
        return structure.flatten(graph.input_layout, completed, "inputs")
    if len(arguments) > len(graph.inputs):
        raise ValueError(f"got {len(arguments)} inputs, but the graph has {len(graph.inputs)}: {list(graph.inputs)}")
    return dict(zip(graph.inputs, arguments, strict=False))


def by_name(graph: Graph, values: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Values that are named by key or by tensor, under their input keys."""
    specs, found = graph.inputs, {}
    for name, value in values:
        if name in specs or short_name(str(name)) not in graph.frozen.unused_inputs:
            if (key := find_key(name, specs, "input")) in found:
                raise ValueError(f"input {key!r} is given twice")
            found[key] = value
    return found


def find_key(name: str, specs: Mapping[str, tf.TensorSpec], what: str) -> str:
    """The key that `name` stands for, as a key or as a tensor's name."""
    if name in specs:
        return name
    for key, spec in specs.items():
        if short_name(spec.name) == short_name(str(name)):
            return key
    raise ValueError(f"the graph has no {what} {name!r}; its {what}s are {list(specs)}")


def _checked(key: str, value: Any, spec: tf.TensorSpec) -> Array | tf.TensorSpec:
    if isinstance(value, tf.TensorSpec):
        if not spec.is_compatible_with(value):
            raise ValueError(f"input {key!r} is {describe(spec)}, so it cannot be {describe(value)}")
        return tf.TensorSpec(spec.shape.merge_with(value.shape), spec.dtype)
    array = cast_array(value, spec.dtype)
    if array is None:
        problem = f"input {key!r} is {spec.dtype.name}, which cannot hold these {as_array(value).dtype} values"
        raise ValueError(problem + _hint(spec, as_array(value)))
    if not spec.shape.is_compatible_with(array.shape):
        raise ValueError(f"input {key!r} is {describe(spec)}, got shape {list(array.shape)}{_hint(spec, array)}")
    return array


def _hint(spec: tf.TensorSpec, array: Array) -> str:
    return hint_for_pixels(spec.dtype.name, spec.shape if spec.shape.rank else (), array.dtype.name, array.shape)
