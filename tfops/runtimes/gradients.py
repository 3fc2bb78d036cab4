"""The backward pass of a graph."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import tensorflow as tf

from tfops.graph import Graph
from tfops.graph.functions import to_program
from tfops.graph.graph import flat_function
from tfops.graph.state import Array
from tfops.runtimes.protocol import Arrays
from tfops.savedmodel.tracing import trace

Function: TypeAlias = Callable[..., dict[str, tf.Tensor]]
"""From tensors, in order, to tensors by key."""


def is_differentiable(dtype: tf.DType) -> bool:
    return dtype.is_floating or dtype.is_complex


class Backward:
    """The backward pass of a graph, as a function of its inputs followed by a weight for each floating output."""

    def __init__(self, graph: Graph) -> None:
        self._inputs = graph.inputs
        self._weighted = {key: spec for key, spec in graph.outputs.items() if is_differentiable(spec.dtype)}
        self.specs = [tf.TensorSpec(s.shape, s.dtype) for s in (*self._inputs.values(), *self._weighted.values())]

    def arguments(self, inputs: Arrays, weights: Arrays) -> list[Array]:
        return [*(inputs[key] for key in self._inputs), *(weights[key] for key in self._weighted)]

    def of(self, forward: Function) -> Function:
        def call(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
            return forward(*inputs)

        # AutoGraph is for the user's function alone: converting the code below would only cost time.
        converted = tf.autograph.to_graph(call) if not isinstance(forward, tf.types.experimental.Callable) else forward

        @tf.autograph.experimental.do_not_convert
        def backward(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
            inputs, weights = tensors[: len(self._inputs)], tensors[len(self._inputs) :]
            sources = {key: x for key, x in zip(self._inputs, inputs, strict=True) if is_differentiable(x.dtype)}
            with tf.GradientTape() as tape:
                tape.watch(sources)
                outputs = (forward if tf.executing_eagerly() else converted)(*inputs)
            targets = [outputs[key] for key in self._weighted]
            gradients = tape.gradient(targets, sources, list(weights), tf.UnconnectedGradients.ZERO)
            return {key: tf.convert_to_tensor(gradient) for key, gradient in gradients.items()}

        return backward


def gradient_graph(graph: Graph) -> Graph:
    """The backward pass as a plain graph.

    Its inputs, in order, are those of `graph` and then a weight for each differentiable output. Its outputs are the
    gradients, by the keys of the differentiable inputs.
    """
    backward = Backward(graph)
    traced = trace(backward.of(flat_function(graph)), backward.specs)
    program = to_program(traced)
    outputs = {key: program.outputs[traced.output_layout[key]] for key in graph.inputs if key in traced.output_layout}
    return Graph(replace(program, outputs=outputs))
