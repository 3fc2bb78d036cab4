"""Turn whatever is to be validated into one graph, with the sizes unknown that are to vary."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import tensorflow as tf

from tfops.base import structure
from tfops.base.arrays import Arrays
from tfops.base.calls import Call, Calls, common_shape
from tfops.base.structure import Nest, Position
from tfops.base.text import describe
from tfops.base.torch_modules import is_torch_module
from tfops.graph import Graph
from tfops.graph.graph import from_trace
from tfops.graph.nodes import GraphDef
from tfops.savedmodel.tracing import Traced, as_spec, declared_inputs, trace
from tfops.validation.inputs.binding import find_key

Subject: TypeAlias = Callable[..., Nest] | Graph | GraphDef | str | os.PathLike[str]


def declared_arguments(subject: Subject) -> tuple[Nest, ...]:
    return subject.input_layout or () if isinstance(subject, Graph) else declared_inputs(subject)


def as_graph(
    subject: Subject,
    calls: Calls,
    allow_unsafe: bool,
    tags: str | Iterable[str] | None,
    signature: str | None = None,
    expected: Nest = None,
) -> Graph:
    is_path = isinstance(subject, str | os.PathLike)
    if tags is not None and not is_path:
        raise ValueError("tags choose a meta graph of a SavedModel, so the subject must be its path")
    if is_torch_module(subject):
        raise TypeError(
            "a torch.nn.Module cannot be the subject: give tfops.from_torch(module, ...) and reference=module, "
            "or use tfops.convert"
        )
    if callable(subject):
        traced = trace(
            subject, _with_unknown_sizes(subject, calls) if calls.is_dynamic else _with_names(subject, calls)
        )
        return replace(from_trace(traced), origin=traced)
    return _with_keywords(_stored_graph(subject, allow_unsafe, tags, signature, expected), calls.first)


def _stored_graph(
    subject: Subject, allow_unsafe: bool, tags: str | Iterable[str] | None, signature: str | None, expected: Nest
) -> Graph:
    if isinstance(subject, Graph):
        return subject
    is_named = isinstance(expected, Mapping) and all(
        isinstance(k, str) and hasattr(v, "dtype") for k, v in expected.items()
    )
    outputs = {name: name for name in expected} if is_named and expected else None
    if isinstance(subject, tf.compat.v1.GraphDef):
        return Graph.from_graph_def(subject, outputs, allow_unsafe=allow_unsafe)
    if isinstance(subject, str | os.PathLike):
        return Graph.load(Path(subject), signature=signature, outputs=outputs, tags=tags, allow_unsafe=allow_unsafe)
    raise TypeError(f"expected a function, a Keras model, a Graph, a GraphDef or a path, got {type(subject).__name__}")


def _with_keywords(graph: Graph, call: Call) -> Graph:
    """If a graph has no keyword arguments of its own, those of the call name its inputs, for a reference to take."""
    args, kwargs = call.args, call.kwargs
    if not kwargs or structure.split_keywords(graph.input_layout or ())[1]:
        return graph
    keys = {
        name: find_key(name, graph.inputs, "input") if structure.leaves(value) else value
        for name, value in kwargs.items()
    }
    others = [key for key in graph.inputs if key not in keys.values()]
    if len(args) != len(others):
        raise ValueError(f"beside the keywords the graph has the inputs {others}, but {len(args)} were given")
    return replace(graph, input_layout=structure.join_keywords(others, keys))


def _with_names(function: Callable[..., Nest], calls: Calls) -> tuple[Nest, ...]:
    """Specs for the first call, with the names that the model has for its inputs."""
    names = {position: spec.name for position, spec in structure.leaves(declared_inputs(function)).items()}

    def named(position: Position, value: Any) -> tf.TensorSpec:
        spec = as_spec(value)
        return tf.TensorSpec(spec.shape, spec.dtype, spec.name or names.get(position))

    return structure.map_with_position(named, calls.first.arguments)


def _with_unknown_sizes(function: Callable[..., Nest], calls: Calls) -> tuple[Nest, ...]:
    """Specs for the first call, in which the sizes that vary are unknown, unless a spec or the model says which."""
    declared = structure.leaves(declared_inputs(function))
    first, *others = (structure.leaves(call.arguments) for call in calls.all)
    specs = {position: as_spec(value) for position, value in first.items()}
    shapes = _freed({position: spec.shape for position, spec in specs.items()}, others)

    def relax(position: Position, _: Any) -> tf.TensorSpec:
        spec = specs[position]
        if not spec.shape.is_fully_defined():
            return spec
        if position in declared and declared[position].shape.rank is not None:
            return tf.TensorSpec(declared[position].shape, spec.dtype, spec.name or declared[position].name)
        return tf.TensorSpec(shapes[position], spec.dtype, spec.name)

    return structure.map_with_position(relax, calls.first.arguments)


def _freed(shapes: Mapping[Any, tf.TensorShape], examples: Sequence[Mapping[Any, Any]]) -> dict[Any, tf.TensorShape]:
    """`shapes` with the sizes unknown that differ in an example. All of them, if there is none or they misfit."""
    everything = {key: tf.TensorShape(None if s.rank is None else [None] * s.rank) for key, s in shapes.items()}
    if not examples or any(key not in shapes for example in examples for key in example):
        return everything
    freed = {
        key: common_shape([tf.TensorSpec(shape), *(example[key] for example in examples if key in example)])
        for key, shape in shapes.items()
    }
    return freed if all(freed[key].rank == shape.rank for key, shape in shapes.items()) else everything


def with_free_sizes(graph: Graph, examples: Sequence[Mapping[str, Any]]) -> Graph:
    """A stored graph in which the sizes that vary are unknown, unless it already says which sizes may vary."""
    shapes = {key: spec.shape for key, spec in graph.inputs.items()}
    if isinstance(graph.origin, Traced) or not all(shape.is_fully_defined() for shape in shapes.values()):
        return graph
    freed = _reshaped(graph, _freed(shapes, examples))
    changes = [f"{key} to {describe(spec)}" for key, spec in freed.inputs.items() if spec.shape != shapes[key]]
    if not changes:
        return graph
    repair = f"the graph's sizes are fixed; tfops checked a copy with {', '.join(changes)}"
    return replace(freed, origin=None, repairs=(*graph.repairs, repair))


def with_sizes_of(graph: Graph, example: Mapping[str, Any]) -> Graph:
    """A stored graph with the sizes of these arrays or specs."""
    own = {key: spec.shape for key, spec in graph.inputs.items()}
    shapes = own | {key: own[key].merge_with(value.shape) for key, value in example.items()}
    return graph if isinstance(graph.origin, Traced) or shapes == own else _reshaped(graph, shapes)


def with_defaults(graph: Graph, given: Iterable[str]) -> Graph:
    """The graph without the optional inputs that were not given."""
    if not graph.frozen.optional_inputs:
        return graph
    left_out = set(graph.frozen.optional_inputs) - set(given)
    return _reshaped(graph, {key: spec.shape for key, spec in graph.inputs.items() if key not in left_out})


def with_known_ranks(graph: Graph, inputs: Arrays, *, dynamic: bool) -> Graph:
    """Converters need every rank, so a stored graph takes those that it lacks from `inputs`."""
    specs = graph.inputs
    unknown = [key for key, spec in specs.items() if spec.shape.rank is None]
    if isinstance(graph.origin, Traced) or not unknown:
        return graph
    shapes = {key: spec.shape for key, spec in specs.items()}
    for key in unknown:
        shapes[key] = tf.TensorShape([None] * inputs[key].ndim if dynamic else inputs[key].shape)
    ranked = _reshaped(graph, shapes)
    taken = ", ".join(f"{key} as {describe(ranked.frozen.inputs[key])}" for key in unknown)
    return replace(ranked, repairs=(*graph.repairs, f"a rank is unknown, which converters refuse; tfops took {taken}"))


def _reshaped(graph: Graph, shapes: Mapping[str, tf.TensorShape]) -> Graph:
    return replace(graph, frozen=graph.frozen.with_inputs(shapes))
