"""The four ways to run a graph in TF2: eagerly, traced, compiled by XLA, and from a reloaded SavedModel."""

import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf

from tfops.graph import Graph
from tfops.graph.errors import UnsupportedError, explain
from tfops.graph.graph import SavedSignature, flat_function, trace_for_export
from tfops.graph.state import Array, as_array
from tfops.runtimes.gradients import Backward, Function, is_differentiable
from tfops.runtimes.protocol import Arrays, GradientRunner, Runner
from tfops.savedmodel.model import load, write
from tfops.savedmodel.tracing import Traced

__all__ = ["Tf2Runtime", "is_differentiable"]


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
