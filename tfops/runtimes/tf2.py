"""The four ways to run a graph in TF2: eagerly, traced, compiled by XLA, and from a reloaded SavedModel."""

import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import tensorflow as tf

from tfops.graph import Graph
from tfops.graph.errors import UnsupportedError, explain
from tfops.graph.graph import SavedSignature, flat_function, trace_for_export
from tfops.graph.state import Array, as_array
from tfops.runtimes.protocol import Arrays, GradientRunner, Runner
from tfops.savedmodel.model import load, write
from tfops.savedmodel.tracing import Traced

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


def traced(function: Function, specs: Sequence[tf.TensorSpec]) -> Function:
    return tf.function(function).get_concrete_function(*specs)


def compiled(function: Function, specs: Sequence[tf.TensorSpec]) -> Function:
    concrete = tf.function(function, jit_compile=True).get_concrete_function(*specs)

    def call(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        try:
            return concrete(*tensors)
        except tf.errors.ResourceExhaustedError:
            raise
        except tf.errors.OpError as error:  # XLA compiles at the first call, and compiled code checks nothing.
            raise UnsupportedError(_xla_reason(explain(error))) from error

    return call


def _xla_reason(message: str) -> str:
    missing = re.search(r"No registered '(\w+)' OpKernel", message)
    if missing is None:
        return re.sub(r"Detected unsupported operations when trying to compile graph .*? on \w+: ", "", message)
    if "DT_STRING" in message:
        return "XLA takes no strings"
    return f"XLA has no kernel for {missing[1]}" + " with these dtypes" * ("attributes didn't match" in message)


def eager(graph: Graph) -> Function:
    if not isinstance(graph.origin, Traced):
        raise UnsupportedError("only a function or a Keras model can run eagerly")
    return graph.origin.python


def function(graph: Graph) -> Function:
    return graph.origin.concrete if isinstance(graph.origin, Traced) else flat_function(graph)


def xla(graph: Graph) -> Function:
    forward = flat_function(graph)

    def call(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return forward(*inputs)

    return compiled(call, [tf.TensorSpec(spec.shape, spec.dtype) for spec in graph.inputs.values()])


def reloaded(graph: Graph) -> Function:
    """A SavedModel's own files as TF2 loads them. Any other graph is exported first."""
    origin = graph.origin
    if isinstance(origin, SavedSignature) and origin.is_unchanged:
        try:
            root = tf.saved_model.load(str(origin.folder), origin.tags)
        except (ValueError, tf.errors.OpError) as error:  # TF2 refuses some TF1 models that a session serves.
            raise UnsupportedError(f"tf.saved_model.load cannot load it: {explain(error)}") from error

        def call(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
            outputs = root.signatures[origin.key](**dict(zip(graph.inputs, tensors, strict=True)))
            return {key: outputs[key] for key in graph.outputs}

        return call
    with tempfile.TemporaryDirectory(prefix="tfops-") as folder:
        write(trace_for_export(graph, tuple(graph.inputs), {key: key for key in graph.outputs}), Path(folder))
        return load(folder)


@dataclass(frozen=True)
class Tf2Runtime:
    name: str
    make: Callable[[Graph], Function]
    compile_gradients: Callable[[Function, Sequence[tf.TensorSpec]], Function] | None = None
    """Builds both passes into one function. Without it, an eager tape records a call to what `make` gave."""
    can_be_bisected: bool = True
    can_be_stopped: bool = False

    def load(self, graph: Graph) -> Runner:
        forward, specs = self.make(graph), graph.inputs
        return lambda inputs: _call(forward, (inputs[key] for key in specs), specs.values())

    def load_gradients(self, graph: Graph) -> GradientRunner:
        backward = Backward(graph)
        if self.compile_gradients:
            both = self.compile_gradients(backward.of(flat_function(graph)), backward.specs)
        else:
            both = backward.of(self.make(graph))
        return lambda inputs, weights: _call(both, backward.arguments(inputs, weights), backward.specs)


def _call(callee: Function, arrays: Iterable[Array], specs: Iterable[tf.TensorSpec]) -> Arrays:
    tensors = [tf.constant(array, spec.dtype) for array, spec in zip(arrays, specs, strict=True)]
    return {key: as_array(tensor.numpy()) for key, tensor in callee(*tensors).items()}
