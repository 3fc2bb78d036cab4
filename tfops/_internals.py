"""Calls into TensorFlow and Keras that have no public form, each with its reason.

No other module makes one, and `graph_tests/test_internals.py` has a test for each function here.
"""

import contextlib
import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from keras.src.backend.common import stateless_scope
from tensorflow.core.function.capture import restore_captures
from tensorflow.lite.python import convert as lite_convert
from tensorflow.python.eager import context, record
from tensorflow.python.framework import config, ops
from tensorflow.python.ops.parallel_for import control_flow_ops
from tensorflow.python.saved_model import function_deserialization, loader_impl


@contextlib.contextmanager
def eager_mode() -> Iterator[None]:
    """Run eagerly, even inside `tf.Graph().as_default()` or after `disable_eager_execution()`. Also a decorator.

    The public `tf.init_scope` only leaves functions: it stays in a v1 graph.
    """
    if tf.executing_eagerly():
        yield
        return
    # Even in eager mode, a trace shares the default graph's collections. A spare graph keeps the caller's untouched.
    with tf.Graph().as_default(), context.eager_mode():
        yield


@contextlib.contextmanager
def keras_inference(layer: Any) -> Iterator[None]:
    """The next call of `layer` is one with `training=False`, for itself and for the layers inside it.

    Passing that argument is not enough: Keras 3.8 drops it if the layer's own `call` does not take it.
    """
    layer._get_call_context().training = False
    try:
        yield
    finally:
        layer._maybe_reset_call_context()


def replace_captures(concrete: Any, values: Sequence[Any]) -> None:
    """Make a concrete function use these variables and tensors in place of those that it captured.

    The only public way to bind a function to other variables is to trace it again, from other Python code.
    """
    concrete.graph.function_captures.reset_captures([], [])
    restore_captures.restore_captures(concrete, values)


def resource_of(handle: tf.Tensor) -> Any:
    """The lookup table that a handle belongs to, or None. Saving needs the table, and a function knows the handle."""
    return getattr(handle, "_parent_trackable", lambda: None)()


def trace_creation(resource: Any) -> Any:
    """A concrete function with the node that creates a table. A loaded table tells its kind in no other way."""
    attributes = dict(vars(resource))
    try:
        return tf.function(lambda: resource._create_resource(), autograph=False).get_concrete_function()
    finally:
        vars(resource).update(attributes)  # Tracing renames the table.


def is_registered_gradient(name: str) -> bool:
    """`tf.RegisterGradient` can add to the registry, but nothing public can read it."""
    return name in ops.gradient_registry.list()


def stored_gradients(folder: Path, tags: Sequence[str]) -> set[str]:
    """The names of the custom gradients that a SavedModel holds. The public loader only logs that some are missing."""
    meta_graphs = loader_impl.parse_saved_model(str(folder)).meta_graphs
    libraries = [meta.graph_def.library for meta in meta_graphs if set(meta.meta_info_def.tags) == set(tags)]
    return {gradient.registered_op_type for library in libraries for gradient in library.registered_gradients}


def import_with_gradients(graph_def: Any, input_map: Mapping[str, tf.Tensor], outputs: Sequence[str]) -> list[Any]:
    """`import_graph_def`, but with functions restored as `tf.saved_model.load` restores them. Alters `graph_def`.

    After the public import, a function call has no gradient, or in silence one of zero.
    """
    graph = tf.compat.v1.get_default_graph()
    functions = function_deserialization.load_function_def_library(graph_def.library, load_shared_name_suffix="")
    for function in functions.values():
        function.add_to_graph(graph)
    graph_def.ClearField("library")
    for node in graph_def.node:
        function_deserialization.fix_node_def(node, functions, "")
    tensors = tf.graph_util.import_graph_def(graph_def, input_map=input_map, return_elements=outputs, name="")
    function_deserialization._restore_gradient_functions(graph, {f.name: f for f in functions.values()}, {})
    return tensors


def under_xla() -> bool:
    """Whether the function being traced has `jit_compile=True`, which no public call tells."""
    return not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None


def is_meant_to_repeat() -> bool:
    """Whether a global seed is set, or determinism is on. The public way to ask uses up a seed."""
    return context.global_seed() is not None or config.is_op_determinism_enabled()


def function_depth() -> int:
    """How many `tf.function`s are being traced, one inside another. In public a branch or a loop looks like one too."""
    depth, graph = 0, tf.compat.v1.get_default_graph()
    while graph.building_function:
        depth += not graph.is_control_flow_graph
        graph = graph.outer_graph
    return depth


def is_taped(x: tf.Tensor) -> bool:
    """Whether a `GradientTape` is recording what happens to `x`. In public, only its holder can ask a tape."""
    return record.should_record_backprop([x])


def taped_as_one_step(function: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor, backward: Callable[..., Any]) -> Any:
    """`function(x)`, which tapes record as one step. `tf.custom_gradient` would also mark the graph.

    `backward` takes the gradient of the result, and the result's shape.
    """
    with record.stop_recording():
        y = tf.identity(function(x))
    shape = y.shape
    record.record_operation("Transposable", [y], [x], lambda gradient: [backward(gradient, shape)])
    return y


def keras_mask(tensor: Any) -> Any:
    """The mask that Keras has attached to a tensor, or None. Only a layer is handed it in public."""
    return getattr(tensor, "_keras_mask", None)


def attach_keras_mask(tensor: tf.Tensor, mask: tf.Tensor | None) -> None:
    """Give a tensor the mask that the next layer receives. Only a layer can do so in public."""
    tensor._keras_mask = mask


def in_vectorized_map() -> bool:
    """Whether `tf.vectorized_map` is tracing. It leaves no sign but a name scope, which a user's may resemble."""
    tracer = control_flow_ops._pfor_impl.__code__
    return any(frame.f_code is tracer for frame, _ in traceback.walk_stack(inspect.currentframe()))


def in_stateless_scope() -> bool:
    """Whether a `keras.StatelessScope` stands in for the values of variables. Only a variable can ask in public."""
    return stateless_scope.in_stateless_scope()


def register_gradient(op: str, function: Callable[..., Any]) -> None:
    """`tf.RegisterGradient`, also for an op that is registered as having none, which it refuses. Another one stays."""
    entries = ops.gradient_registry._registry
    if op not in entries or entries[op]["type"] is None:
        entries.pop(op, None)
        tf.RegisterGradient(op)(function)


def quantize_calibrated(model: bytes, dtype: tf.DType) -> bytes:
    """A LiteRT model whose tensors have their ranges, with activations, inputs and outputs of that dtype.

    The public `QuantizationDebugger` makes this call too, but only for int8, and on ranges of its own.
    """
    inference_type = lite_convert.convert_inference_tf_type_to_tflite_type(dtype)
    return lite_convert.mlir_quantize(
        model, fully_quantize=True, inference_type=inference_type, input_data_type=dtype, output_data_type=dtype
    )
