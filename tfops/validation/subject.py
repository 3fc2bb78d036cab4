"""Turn whatever is to be validated into one graph, and the inputs to feed it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfops import structure
from tfops.graph import Graph
from tfops.graph.errors import UnsupportedError, explain
from tfops.graph.functions import to_program
from tfops.graph.nodes import GraphDef
from tfops.graph.state import Array
from tfops.runtimes.protocol import Arrays
from tfops.runtimes.session import Session
from tfops.savedmodel.tracing import Traced, as_spec, declared_inputs, trace
from tfops.structure import Nest, Position
from tfops.validation.generate import generate, shape_guesses
from tfops.validation.inputs import bind

Subject: TypeAlias = Callable[..., Nest] | Graph | GraphDef | str | os.PathLike[str]


def as_graph(
    subject: Subject, inputs: Sequence[Nest], *, dynamic: bool, allow_unsafe: bool, expected: Nest = None
) -> Graph:
    if callable(subject):
        traced = trace(subject, _unknown_sizes(subject, inputs) if dynamic else inputs)
        return Graph(to_program(traced), traced.input_layout, traced.output_layout, traced, traced=traced)
    if isinstance(subject, Graph):
        return subject
    is_named = isinstance(expected, Mapping) and all(
        isinstance(k, str) and hasattr(v, "dtype") for k, v in expected.items()
    )
    outputs = {name: name for name in expected} if is_named and expected else None
    if isinstance(subject, tf.compat.v1.GraphDef):
        return Graph.from_graph_def(subject, outputs, allow_unsafe=allow_unsafe)
    if isinstance(subject, str | os.PathLike):
        return Graph.load(Path(subject), outputs=outputs, allow_unsafe=allow_unsafe)
    raise TypeError(f"expected a function, a Keras model, a Graph, a GraphDef or a path, got {type(subject).__name__}")


def _unknown_sizes(function: Callable[..., Nest], inputs: Sequence[Nest]) -> tuple[Nest, ...]:
    """Specs with every size unknown, except where a spec or the model itself says which sizes may vary."""
    declared = structure.leaves(declared_inputs(function))

    def relax(position: Position, value: Any) -> tf.TensorSpec:
        spec = as_spec(value)
        if not spec.shape.is_fully_defined():
            return spec
        shape = declared[position].shape if position in declared else [None] * spec.shape.rank
        return tf.TensorSpec(shape, spec.dtype, spec.name)

    return structure.map_with_position(relax, tuple(inputs))


def make_feeds(
    graph: Graph, calls: Sequence[Sequence[Nest]], *, dynamic: bool, random: np.random.Generator, timeout: float
) -> tuple[Graph, list[Arrays], dict[str, tuple[int, ...]]]:
    """The graph as it will be fed, the arrays for each call, and the shapes of those generated for the first."""
    given = [bind(_relaxed(graph) if dynamic and number else graph, call) for number, call in enumerate(calls)]
    left_out = set(graph.program.optional_inputs) - set(given[0])
    if graph.program.optional_inputs:
        graph = _reshaped(graph, {key: spec.shape for key, spec in graph.inputs.items() if key not in left_out})
    original = graph
    if dynamic:
        graph = _relaxed(graph)
    feeds: list[Arrays] = []
    generated = []
    for values in given:
        wanted = {key: values.get(key, spec) for key, spec in original.inputs.items()}
        specs = {key: value for key, value in wanted.items() if isinstance(value, tf.TensorSpec)}
        feeds.append(_complete(graph, wanted, specs, random, timeout))
        generated.append({key: feeds[-1][key].shape for key in specs})
    if not isinstance(graph.origin, Traced):  # Converters need every rank.
        ranked = {key: [None] * x.ndim if dynamic else x.shape for key, x in feeds[0].items()}
        shapes = {
            key: tf.TensorShape(ranked[key]) if s.shape.rank is None else s.shape for key, s in graph.inputs.items()
        }
        graph = _reshaped(graph, shapes)
    return graph, feeds, generated[0]


def _relaxed(graph: Graph) -> Graph:
    """A stored graph with every size unknown, unless it already says which sizes may vary."""
    specs = graph.inputs
    if isinstance(graph.origin, Traced) or not all(spec.shape.is_fully_defined() for spec in specs.values()):
        return graph
    shapes = {key: tf.TensorShape([None] * spec.shape.rank) for key, spec in specs.items()}
    return replace(_reshaped(graph, shapes), origin=None)


def _reshaped(graph: Graph, shapes: Mapping[str, tf.TensorShape]) -> Graph:
    return replace(graph, program=graph.program.with_inputs(shapes))


def _complete(
    graph: Graph,
    given: Mapping[str, Any],
    specs: Mapping[str, tf.TensorSpec],
    random: np.random.Generator,
    timeout: float,
) -> dict[str, Array]:
    """`given` with arrays in place of `specs`. Where sizes are unknown, the first guess that the graph accepts."""
    guesses = list(shape_guesses(specs))
    if len(guesses) == 1:
        return {**given, **generate(graph.program, guesses[0], random)}
    failures = []
    for shapes in guesses:
        feeds = {**given, **generate(graph.program, shapes, random)}
        try:
            Session(timeout).load(graph)(feeds)
        except tf.errors.OpError as error:
            failures.append(explain(error))
            continue
        except (UnsupportedError, TimeoutError, ValueError):
            pass  # No fault of these inputs; the report will show it.
        return feeds
    raise unusable(guesses[0], failures[0])


def spell_shapes(shapes: Mapping[str, tuple[int, ...]]) -> str:
    return ", ".join(f"{key} {list(shape)}" for key, shape in shapes.items())


def unusable(generated: Mapping[str, tuple[int, ...]], reason: str) -> ValueError:
    if not generated:
        return ValueError(f"the graph cannot run: {reason}")
    return ValueError(
        f"the graph fails on generated inputs ({spell_shapes(generated)}): {reason.rstrip('.')}. "
        "Give real inputs (--inputs) or their shapes (--shape)"
    )
