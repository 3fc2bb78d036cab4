"""The backward pass of a graph, with the model's own custom gradients and the graph's own weights."""

from dataclasses import replace

import tensorflow as tf

from tfops._internals import stored_gradients
from tfops.base.arrays import Array, Arrays
from tfops.base.errors import UnsupportedError, explain
from tfops.graph import Graph
from tfops.graph.captures import PrivateState, captured_holders
from tfops.graph.custom_gradients import can_be_found_by_name, custom_gradient, nodes_after_inputs
from tfops.graph.dataflow import is_float
from tfops.graph.functions import freeze, needs_v1_variable, to_function
from tfops.graph.nodes import NodeDef, describe
from tfops.runtimes.forward import Function, input_specs, private_state, stored_model, stored_signature
from tfops.savedmodel.tracing import Traced, trace


class Backward:
    """The backward pass of a graph, as a function of its inputs followed by a weight for each floating output."""

    def __init__(self, graph: Graph) -> None:
        self._inputs = graph.inputs
        self._weighted = {key: spec for key, spec in graph.outputs.items() if is_float(spec.dtype)}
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
            sources = {key: x for key, x in zip(self._inputs, inputs, strict=True) if is_float(x.dtype)}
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
    refuse_v1_writes(graph)
    backward = Backward(graph)
    forward, state = differentiable(graph)
    with state.in_place():
        traced = trace(backward.of(forward), backward.specs)
        frozen = freeze(traced)
    outputs = {key: frozen.outputs[traced.output_layout[key]] for key in graph.inputs if key in traced.output_layout}
    return Graph(replace(frozen, outputs=outputs))


def differentiable(graph: Graph) -> tuple[Function, PrivateState]:
    """The graph as a function that has the right gradients, and the state to put in place while it is used.

    A custom gradient is not among a graph's nodes. It is Python code that a trace holds, or a part of a SavedModel.
    """
    if isinstance(graph.origin, Traced):
        return graph.origin.python, private_state(graph)
    frozen = graph.frozen
    custom = [node for node in nodes_after_inputs(frozen) if custom_gradient(node)]
    if custom and graph.traced:
        # The user's weights may have changed since the graph was frozen, so all of them are replaced.
        forward = _from_trace(graph, graph.traced, custom[0])
        return forward, PrivateState(frozen, captured_holders(graph.traced, frozen))
    if custom and _are_stored(graph, custom):
        return stored_signature(graph), PrivateState(frozen)
    refuse_lost_gradients(graph)
    return to_function(frozen, differentiable=True), PrivateState(frozen)


def refuse_lost_gradients(graph: Graph) -> None:
    """For a graph without a trace: raise rather than let another gradient stand in for a custom one."""
    nodes = nodes_after_inputs(graph.frozen)
    if loop := next((node for node in nodes if node.op == "Enter"), None):
        raise UnsupportedError(f"node {describe(loop)} starts a v1 loop, which has no gradient once it is imported")
    lost = [node for node in nodes if custom_gradient(node) and not can_be_found_by_name(node)]
    if lost and not _are_stored(graph, lost):
        raise UnsupportedError(
            f"node {describe(lost[0])} has a custom gradient that this graph does not hold; "
            "give the function, the Keras model or a SavedModel that stores it, at the sizes it was saved with"
        )


def refuse_v1_writes(graph: Graph) -> None:
    """Such a variable lives in this process, so it would be missing from a copy of the backward pass."""
    for name in graph.frozen.state:
        if needs_v1_variable(graph.frozen, name):
            raise UnsupportedError(f"no gradients here for a graph that writes to the v1 reference variable {name!r}")


def _are_stored(graph: Graph, nodes: list[NodeDef]) -> bool:
    model = stored_model(graph)
    return model is not None and set(map(custom_gradient, nodes)) <= stored_gradients(model.folder, model.tags)


def _from_trace(graph: Graph, traced: Traced, custom: NodeDef) -> Function:
    specs = input_specs(graph)
    if all(spec.shape.is_subtype_of(own.shape) for spec, own in zip(specs, traced.specs.values(), strict=True)):
        return traced.concrete
    try:  # A gradient holds the sizes that it was traced with.
        return tf.function(traced.python).get_concrete_function(*specs)
    except Exception as error:
        raise UnsupportedError(
            f"node {describe(custom)} has a custom gradient that cannot be traced at these sizes: {explain(error)}"
        ) from error
