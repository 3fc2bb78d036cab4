"""The four ways to run a graph in TF2: eagerly, traced, compiled by XLA, and from a reloaded SavedModel."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import tensorflow as tf

from tfops.base.arrays import Array, Arrays, as_array
from tfops.base.errors import UnsupportedError, explain
from tfops.graph import Graph
from tfops.graph.captures import PrivateState
from tfops.graph.functions import to_function
from tfops.graph.graph import flat_function, trace_for_export
from tfops.runtimes.forward import (
    Function,
    input_specs,
    private_state,
    stored_model,
    stored_root,
    stored_signature,
    through_saved_model,
)
from tfops.runtimes.gradients import Backward, differentiable, refuse_lost_gradients, refuse_v1_writes
from tfops.runtimes.protocol import GradientRunner, Runner
from tfops.runtimes.xla import compiled
from tfops.savedmodel.tracing import Traced, trace

Loaded: TypeAlias = tuple[Function, PrivateState]
"""A function, and the state to put in place while it runs."""


def eager(graph: Graph) -> Loaded:
    if not isinstance(graph.origin, Traced):
        raise UnsupportedError("only a function or a Keras model can run eagerly")
    return graph.origin.python, private_state(graph)


def eager_gradients(graph: Graph, backward: Backward) -> Loaded:
    forward, state = eager(graph)
    return backward.of(forward), state


def function(graph: Graph) -> Loaded:
    forward = graph.origin.concrete if isinstance(graph.origin, Traced) else flat_function(graph)
    return forward, private_state(graph)


def function_gradients(graph: Graph, backward: Backward) -> Loaded:
    forward, state = differentiable(graph)
    return tf.function(backward.of(forward)).get_concrete_function(*backward.specs), state


def xla(graph: Graph) -> Loaded:
    forward = flat_function(graph)

    def call(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return forward(*inputs)

    return compiled(call, input_specs(graph), functools.partial(_fails_without_xla, graph)), private_state(graph)


def xla_gradients(graph: Graph, backward: Backward) -> Loaded:
    forward, state = differentiable(graph)
    return compiled(backward.of(forward), backward.specs, functools.partial(_fails_without_xla, graph)), state


def _fails_without_xla(graph: Graph, *tensors: tf.Tensor) -> bool:
    """Whether the forward pass raises on its inputs, which are the first of these tensors."""
    try:
        to_function(graph.frozen)(*tensors[: len(graph.inputs)])
    except tf.errors.OpError as error:
        return not isinstance(error, tf.errors.UnimplementedError | tf.errors.NotFoundError)
    return False


def reloaded(graph: Graph) -> Loaded:
    """A SavedModel's own files as TF2 loads them. Any other graph is exported first."""
    if stored_model(graph):
        return stored_signature(graph), PrivateState(graph.frozen)
    traced = trace_for_export(graph, tuple(graph.inputs), {key: key for key in graph.outputs})
    return through_saved_model(traced), PrivateState(graph.frozen)


def reloaded_gradients(graph: Graph, backward: Backward) -> Loaded:
    """An eager tape records a call to the loaded model, as it would for a user."""
    if stored_model(graph):
        refuse_lost_gradients(graph)
        return backward.of(stored_signature(graph)), PrivateState(graph.frozen)
    refuse_v1_writes(graph)
    forward, state = differentiable(graph)

    def call(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return forward(*inputs)

    traced = trace(call, input_specs(graph))
    try:
        with state.in_place():
            loaded = through_saved_model(traced)
    except ValueError as error:  # A gradient that looks at its op, for one, cannot be saved.
        raise UnsupportedError(f"it cannot be saved with its gradients: {explain(error)}") from error
    return backward.of(loaded), PrivateState(graph.frozen)


@dataclass(frozen=True)
class Tf2Runtime:
    name: str
    make: Callable[[Graph], Loaded]
    make_gradients: Callable[[Graph, Backward], Loaded]
    can_be_bisected: bool = True
    can_be_stopped: bool = False
    needs_python: bool = False

    def load(self, graph: Graph) -> Runner:
        return _runner(self.make(graph), graph)

    def load_gradients(self, graph: Graph) -> GradientRunner:
        backward = Backward(graph)
        loaded = self.make_gradients(graph, backward)
        return lambda inputs, weights: _call(loaded, backward.arguments(inputs, weights), backward.specs)


EAGER = Tf2Runtime("eager", eager, eager_gradients, can_be_bisected=False, needs_python=True)
FUNCTION = Tf2Runtime("function", function, function_gradients)
XLA = Tf2Runtime("xla", xla, xla_gradients)
SAVED_MODEL = Tf2Runtime("savedmodel", reloaded, reloaded_gradients)


def _call(loaded: Loaded, arrays: Sequence[Array], specs: Iterable[tf.TensorSpec]) -> Arrays:
    callee, state = loaded
    tensors = [tf.constant(array, spec.dtype) for array, spec in zip(arrays, specs, strict=True)]
    with state.in_place():
        return {key: as_array(tensor.numpy()) for key, tensor in callee(*tensors).items()}


def sharing_state(graphs: Sequence[Graph]) -> list[Runner] | None:
    """The user's own functions, with the user's own variables; or the signatures of one loaded SavedModel."""
    if all(isinstance(graph.origin, Traced) for graph in graphs):
        functions = [function(graph)[0] for graph in graphs]
    elif (stored := stored_model(graphs[0])) and all(map(stored_model, graphs)):
        root = stored_root(stored)
        functions = [stored_signature(graph, root) for graph in graphs]
    else:
        return None
    return [_runner((one, PrivateState(graph.frozen)), graph) for one, graph in zip(functions, graphs, strict=True)]


def _runner(loaded: Loaded, graph: Graph) -> Runner:
    specs = graph.inputs
    return lambda inputs: _call(loaded, [inputs[key] for key in specs], specs.values())
