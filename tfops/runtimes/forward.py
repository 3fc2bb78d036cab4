"""A graph as a TF2 function: the user's own, a SavedModel's signature, or an export that is loaded again."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import tensorflow as tf

from tfops.base.errors import UnsupportedError, explain
from tfops.base.scratch import Scratch
from tfops.graph import Graph
from tfops.graph.captures import PrivateState, captured_holders
from tfops.graph.data import SavedSignature
from tfops.graph.state import is_only_read
from tfops.savedmodel.model import load, write
from tfops.savedmodel.signatures import SIGNATURE
from tfops.savedmodel.tracing import Traced

Function: TypeAlias = Callable[..., dict[str, tf.Tensor]]
"""From tensors, in order, to tensors by key."""


def input_specs(graph: Graph) -> list[tf.TensorSpec]:
    return [tf.TensorSpec(spec.shape, spec.dtype) for spec in graph.inputs.values()]


def changes_stored_state(graph: Graph) -> bool:
    return bool(graph.frozen.state) and graph.frozen.is_stateful


def private_state(graph: Graph) -> PrivateState:
    """Copies of what the user's own function may write to. Any other graph's function has its own state already."""
    frozen = graph.frozen
    if not isinstance(graph.origin, Traced) or not changes_stored_state(graph):
        return PrivateState(frozen)
    holders = captured_holders(graph.origin, frozen)
    return PrivateState(frozen, [(node, handle) for node, handle in holders if not is_only_read(frozen.index, node)])


def stored_model(graph: Graph) -> SavedSignature | None:
    """The SavedModel that the graph was read from, if it is still there."""
    origin = graph.origin
    return origin if isinstance(origin, SavedSignature) and origin.is_unchanged else None


def stored_root(model: SavedSignature) -> Any:
    try:
        return tf.saved_model.load(str(model.folder), model.tags)
    except (ValueError, tf.errors.OpError) as error:  # TF2 refuses some TF1 models that a session serves.
        raise UnsupportedError(f"tf.saved_model.load cannot load it: {explain(error)}") from error


def stored_signature(graph: Graph, root: Any = None) -> Function:
    """The signature that the graph was read from, as `tf.saved_model.load` gives it; or that of a loaded `root`."""
    model = stored_model(graph)
    assert model
    if root is None:
        root = stored_root(model)

    @tf.autograph.experimental.do_not_convert
    def call(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        results = root.signatures[model.key](**dict(zip(graph.inputs, tensors, strict=True)))
        outputs = dict(_dense_parts(results))
        return {key: outputs[key] for key in graph.outputs}

    return call


def _dense_parts(results: Mapping[str, Any]) -> Iterator[tuple[str, tf.Tensor]]:
    """A sparse or ragged result under the keys that a graph has for its parts, in either form that a file may use."""
    for key, result in results.items():
        if isinstance(result, tf.Tensor):
            yield key, result
            continue
        for number, part in enumerate(tf.nest.flatten(result, expand_composites=True)):
            yield f"{key}_component_{number}", part
        if isinstance(result, tf.SparseTensor):
            for name in ("indices", "values", "dense_shape"):
                yield f"{key}_{name}", getattr(result, name)


def through_saved_model(traced: Traced) -> Function:
    scratch = Scratch()
    write({SIGNATURE: traced}, scratch.path)
    model = load(scratch.path)
    model.scratch = scratch  # type: ignore[attr-defined]  # The folder must last, since a call may read its assets.
    return model
