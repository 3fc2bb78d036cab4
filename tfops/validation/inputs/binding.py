"""Match the arrays and specs that a user gave to the inputs of a graph."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfops.base import structure
from tfops.base.arrays import Array, as_array
from tfops.base.structure import Nest
from tfops.base.text import describe
from tfops.graph import Graph
from tfops.graph.nodes import short_name
from tfops.savedmodel.tracing import Traced


def by_key(graph: Graph, arguments: Sequence[Nest]) -> dict[str, Any]:
    return {key: value for key, value in _by_key(graph, tuple(arguments)).items() if value is not None}


def checked(given: Mapping[str, Any], specs: Mapping[str, tf.TensorSpec]) -> dict[str, Array | tf.TensorSpec]:
    """Arrays in the graph's dtypes, and specs for what is to be generated at that shape."""
    return {key: _checked(key, value, specs[key]) for key, value in given.items()}


def rounded(given: Mapping[str, Any], specs: Mapping[str, tf.TensorSpec]) -> dict[str, Array]:
    """Those of the given arrays that fit the graph only once they are rounded to its coarser floats."""
    arrays = {}
    for key, value in given.items():
        dtype = specs[key].dtype
        if isinstance(value, tf.TensorSpec) or not dtype.is_floating or convert(value, dtype) is not None:
            continue
        if (array := as_array(value)).dtype.kind == "f":
            with np.errstate(over="ignore"):
                coarser = array.astype(dtype.as_numpy_dtype)
            if np.array_equal(np.isfinite(coarser), np.isfinite(array)):
                arrays[key] = coarser
    return arrays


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
    array = convert(value, spec.dtype)
    if array is None:
        raise ValueError(f"input {key!r} is {spec.dtype.name}, which cannot hold these {as_array(value).dtype} values")
    if not spec.shape.is_compatible_with(array.shape):
        raise ValueError(f"input {key!r} is {describe(spec)}, got shape {list(array.shape)}")
    return array


def convert(value: Any, dtype: tf.DType) -> Array | None:
    """`value` as an array of `dtype`, or None if that would change it. Python floats may round, as in TensorFlow."""
    array, target = as_array(value), np.dtype(dtype.as_numpy_dtype)
    if "O" in (array.dtype.kind, target.kind):
        is_text = array.dtype == target and all(isinstance(item, bytes) for item in array.flat)
        return array if is_text else None
    if array.dtype == target:
        return array
    if array.dtype == f"V{target.itemsize}" and dtype == tf.bfloat16:  # How NumPy saves bfloat16.
        return array.view(target)
    if array.dtype.kind in "Mm" or array.dtype.type is np.void:
        return None
    with warnings.catch_warnings(action="ignore"):
        converted = array.astype(target)
        # Both ways, since a negative number survives the round trip through an unsigned type.
        same = (converted.astype(array.dtype) == array) & (converted.astype(complex) == array.astype(complex))
    may_round = not hasattr(value, "dtype") and (dtype.is_floating or dtype.is_complex) and array.dtype.kind == "f"
    if may_round:
        return converted
    both_nan = (array != array) & (converted != converted)
    return converted if np.all(same | both_nan) else None
