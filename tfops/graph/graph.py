"""The `Graph` type."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import text_format

from tfops._internals import eager_mode
from tfops.base import structure
from tfops.base.atomic import publishing_file
from tfops.base.errors import UnsupportedError
from tfops.base.paths import local_path, with_home
from tfops.base.provenance import Provenance
from tfops.base.structure import Nest
from tfops.core.target import Target
from tfops.graph import data
from tfops.graph.data import GraphData
from tfops.graph.functions import freeze, needs_v1_variable, to_function
from tfops.graph.load import loading
from tfops.graph.load.source import Source
from tfops.graph.nodes import GraphDef, as_node_name, make_node, short_name
from tfops.savedmodel.model import write
from tfops.savedmodel.paths import require_apart
from tfops.savedmodel.publish import publishing
from tfops.savedmodel.signatures import SIGNATURE
from tfops.savedmodel.tracing import Traced, for_target, trace


class Graph(GraphData):
    """An immutable TensorFlow graph with named inputs and outputs, and the values of its variables.

    Make one with `from_function`, `from_graph_def`, `load` or a `GraphBuilder`. The fields are internal.
    """

    @classmethod
    @eager_mode()
    def from_function(cls, fn_or_model: Callable[..., Nest], *inputs: Nest) -> "Graph":
        """Trace a function or a Keras model, with its present weights.

        `inputs` are nested structures of specs, example arrays and None.

        >>> graph = tfops.graph.Graph.from_function(tf.square, tf.TensorSpec([None]))
        >>> list(graph.inputs), list(graph.outputs), "Square" in graph.op_types
        (['x'], ['output'], True)
        """
        return from_trace(trace(fn_or_model, inputs))

    @classmethod
    @eager_mode()
    def from_graph_def(cls, graph_def: GraphDef, outputs: Nest = None, *, allow_unsafe: bool = False) -> "Graph":
        """Wrap a GraphDef. `outputs` is a structure of tensor names; by default, all outputs of unconsumed nodes.

        A graph that would touch files or call Python is refused unless `allow_unsafe` is set.

        >>> with tf.Graph().as_default() as v1_graph:
        ...     y = tf.square(tf.compat.v1.placeholder(tf.float32, [None], "x"), "y")
        >>> graph = tfops.graph.Graph.from_graph_def(v1_graph.as_graph_def(), "y")
        >>> tfops.run(graph, [2.0, 3.0]).tolist()
        [4.0, 9.0]
        """
        return _as_graph(data.from_graph_def(graph_def, outputs, allow_unsafe))

    @classmethod
    @eager_mode()
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        signature: str | None = None,
        outputs: Nest = None,
        tags: str | Iterable[str] | None = None,
        allow_unsafe: bool = False,
    ) -> "Graph":
        """Read a .pb, .pbtxt, .meta or .keras file, or a SavedModel.

        `outputs` is a structure of output keys or tensor names. `tags` chooses one of a SavedModel's graphs.

        >>> tfops.export(tf.square, "square", tf.TensorSpec([None]))
        >>> list(tfops.graph.Graph.load("square").inputs)
        ['x']
        """
        path = with_home(path)
        return replace(_as_graph(loading.load(path, signature, outputs, tags, allow_unsafe)), path=path.absolute())

    @eager_mode()
    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write `graph_def` if `path` ends in .pb or .pbtxt, and a SavedModel otherwise.

        >>> tfops.graph.Graph.from_function(tf.square, tf.TensorSpec([None])).save("square.pb")
        >>> tfops.run("square.pb", [2.0, 3.0])["output"].tolist()
        [4.0, 9.0]
        """
        path = local_path(path)
        if self.path:
            require_apart(self.path, [path])
        if path.suffix.lower() not in (".pb", ".pbtxt"):
            with publishing(path, overwrite) as draft:
                write({SIGNATURE: trace_for_export(self, *layouts(self))}, draft)
            return
        with publishing_file(path, overwrite) as draft:
            write_graph_def(_with_named_outputs(self.frozen.self_contained(), self.frozen.outputs), draft)

    def __repr__(self) -> str:
        return f"<Graph of {len(self.frozen.graph_def.node)} nodes: {list(self.inputs)} -> {list(self.outputs)}>"


def _as_graph(made: GraphData) -> Graph:
    return Graph(**{field.name: getattr(made, field.name) for field in fields(made)})


def from_trace(traced: Traced) -> Graph:
    return _as_graph(data.from_trace(traced))


def from_source(source: Source, output_layout: Nest, allow_unsafe: bool) -> Graph:
    return _as_graph(data.from_source(source, output_layout, allow_unsafe))


def layouts(graph: Graph) -> tuple[Nest, Nest]:
    """The layouts of the arguments and of the result."""
    return (
        tuple(graph.inputs) if graph.input_layout is None else graph.input_layout,
        {key: key for key in graph.outputs} if graph.output_layout is None else graph.output_layout,
    )


def signature_key(graph: Graph) -> str:
    """The key under which a file has this graph."""
    return graph.key or (graph.origin.key if isinstance(graph.origin, data.SavedSignature) else SIGNATURE)


def flat_function(graph: Graph) -> Callable[..., dict[str, tf.Tensor]]:
    """A TF2 function from the inputs, in order, to the outputs by key: the user's own, if the graph came from one."""
    return graph.origin.python if isinstance(graph.origin, Traced) else to_function(graph.frozen)


def trace_for_export(graph: Graph, input_layout: Nest, output_layout: Nest, *, named: bool = True) -> Traced:
    """Wrap the graph as a function with these layouts. Unless `named`, its inputs are `input_0`, `input_1`, ..."""
    for name in graph.frozen.state:
        if needs_v1_variable(graph.frozen, name):
            raise UnsupportedError(f"the graph writes to the v1 reference variable {name!r}, which TF2 cannot save")
    function = graph.origin.concrete if isinstance(graph.origin, Traced) else to_function(graph.frozen)

    def nested(*input: Nest, **kwargs: Nest) -> Nest:
        tensors = flatten(input_layout, (*input, kwargs) if kwargs else input, "inputs")
        return unflatten(output_layout, function(*[tensors[key] for key in graph.inputs]))

    flatten, unflatten = map(tf.autograph.experimental.do_not_convert, (structure.flatten, structure.unflatten))
    specs = {key: tf.TensorSpec(spec.shape, spec.dtype, key if named else None) for key, spec in graph.inputs.items()}
    return trace(nested, structure.unflatten(input_layout, specs))


def graph_for_target(graph: Graph, target: Target) -> Graph:
    """Only the user's own function can be traced anew. Any other graph stays as it is."""
    if not isinstance(graph.origin, Traced) or (traced := for_target(graph.origin, target)) is graph.origin:
        return graph
    return replace(graph, frozen=freeze(traced), origin=traced, traced=traced)


def submodule_of(graph: Graph, node: str) -> str | None:
    provenance = provenance_of(graph, node)
    return provenance.submodule or None if provenance else None


def provenance_of(graph: Graph, node: str) -> Provenance | None:
    """The call of PyTorch's that a node was made for, be it a node of the graph or of a body that one calls."""
    recorded, index = graph.traced.made_for if graph.traced else {}, graph.frozen.index
    if node in recorded:
        return recorded[node]
    owners = [
        name
        for name in recorded.keys() & index.nodes.keys()
        # Inlining puts a call's name before those of its nodes, and LiteRT numbers the tensors of one node.
        if node.startswith(name) or any(inner.name == node for inner in index.with_bodies([index.nodes[name]]))
    ]
    return recorded[max(owners, key=len)] if owners else None


def write_graph_def(graph_def: GraphDef, path: Path) -> None:
    is_text = path.suffix == ".pbtxt"
    path.write_bytes(text_format.MessageToString(graph_def).encode() if is_text else graph_def.SerializeToString())


def _with_named_outputs(graph_def: GraphDef, outputs: Mapping[str, Any]) -> GraphDef:
    """End each output in a node named by its key, so that reading the file back finds the same outputs."""
    taken = {node.name.lower() for node in graph_def.node}
    consumed = {short_name(tensor) for node in graph_def.node for tensor in node.input}
    for key, spec in outputs.items():
        if key != short_name(spec.name) or key in consumed:
            name = structure.unique(as_node_name(key), taken)
            taken.add(name.lower())
            graph_def.node.append(make_node(name, "Identity", [spec.name], T=spec.dtype))
    return graph_def
