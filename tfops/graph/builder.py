"""Build a graph node by node, in the v1 style."""

import contextlib
from collections.abc import Sequence
from typing import Any, Self

import tensorflow as tf

from tfops._internals import eager_mode
from tfops.base import structure
from tfops.base.structure import Nest, Position
from tfops.graph.graph import Graph, from_source
from tfops.graph.load.source import Source


class GraphBuilder:
    """Inside `with GraphBuilder() as b:`, TensorFlow ops add nodes to a private graph instead of running.

    >>> with tfops.graph.GraphBuilder() as builder:
    ...     x = builder.placeholder(tf.float32, [None], "x")
    ...     graph = builder.build({"total": tf.reduce_sum(x)})
    >>> tfops.run(graph, [1.0, 2.0])["total"].tolist()
    3.0
    """

    def __init__(self) -> None:
        self._graph = tf.Graph()
        self._inputs: dict[str, str] = {}
        self._entered = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._entered.enter_context(self._graph.as_default())
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered.close()

    def placeholder(self, dtype: Any, shape: Sequence[int | None] | None = None, name: str | None = None) -> tf.Tensor:
        """Add an input, called `input0`, `input1`, ... unless it is given a name."""
        name = name or f"input{len(self._inputs)}"
        if name in self._inputs:
            raise ValueError(f"the graph already has an input called {name!r}")
        with self._graph.as_default():
            tensor = tf.compat.v1.placeholder(dtype, shape, name)
        self._inputs[name] = tensor.name
        return tensor

    @eager_mode()
    def build(self, outputs: Nest, *, allow_unsafe: bool = False) -> Graph:
        """The graph that computes `outputs`, a structure of tensors and None. Variables take their initial values."""
        names = structure.map_with_position(self._tensor_name, outputs)
        layout = structure.output_layout(names)
        source = Source(self._graph.as_graph_def(), structure.flatten(layout, names, "output"), self._inputs)
        return from_source(source, layout, allow_unsafe)

    def _tensor_name(self, position: Position, value: Any) -> str:
        where = structure.format_path("output", position)
        if getattr(value, "graph", self._graph) is not self._graph:
            raise ValueError(f"{where} belongs to another graph; make it inside this builder's `with` block")
        with self._graph.as_default():
            try:
                return tf.convert_to_tensor(value).name
            except (TypeError, ValueError) as error:
                raise TypeError(f"{where} must be a dense tensor or None, got {type(value).__name__}") from error
