"""The `Graph` type."""

import functools
import os
import re
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import text_format

from tfops import structure
from tfops.graph import files
from tfops.graph.assemble import Source, assemble, bare_source
from tfops.graph.effects import refuse_hazards
from tfops.graph.errors import UnsupportedError
from tfops.graph.functions import needs_v1_variable, to_function, to_program
from tfops.graph.nodes import GraphDef, every_node, make_node, short_name
from tfops.graph.program import Program
from tfops.graph.signatures import StoredModel
from tfops.savedmodel import nest_file
from tfops.savedmodel.model import SIGNATURE, write
from tfops.savedmodel.publish import publishing
from tfops.savedmodel.tracing import Traced, trace
from tfops.structure import Nest


@dataclass(frozen=True)
class SavedSignature:
    """Where a graph lies on disk, so that it can also be loaded the way TF2 users load it."""

    folder: Path
    tags: list[str]
    key: str
    stat: os.stat_result

    @property
    def is_unchanged(self) -> bool:
        return self.folder.exists() and self.folder.stat().st_ctime_ns == self.stat.st_ctime_ns


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """An immutable TensorFlow graph with named inputs and outputs, and the values of its variables.

    Make one with `from_function`, `from_graph_def`, `load` or a `GraphBuilder`. The fields are internal.
    """

    program: Program
    input_layout: Nest = None
    """The arguments as nests of keys. None: one argument for each input."""
    output_layout: Nest = None
    """The result as a nest of keys. None: a dict of all outputs."""
    origin: Traced | SavedSignature | None = None
    has_initial_values: bool = False
    """Whether the variables were set by their initializers, for want of a checkpoint."""
    traced: Traced | None = None
    """The trace that `program` was frozen from. Only it has the custom gradients, which are Python code."""
    repairs: tuple[str, ...] = ()
    """What had to be changed before the file would run, each as a sentence for the report."""
    notes: tuple[str, ...] = ()
    """What else a report should say about the file."""
    other_signatures: tuple[str, ...] = ()
    """The SavedModel's signatures that this graph leaves out."""
    v1_loader_failure: str | None = None
    """Why only TF2 can load this SavedModel, and the remedy."""

    @classmethod
    def from_function(cls, fn_or_model: Callable[..., Nest], *inputs: Nest) -> "Graph":
        """Trace a function or Keras model for nests of specs, example arrays and None, with its present weights."""
        traced = trace(fn_or_model, inputs)
        return cls(to_program(traced), traced.input_layout, traced.output_layout, traced=traced)

    @classmethod
    def from_graph_def(cls, graph_def: GraphDef, outputs: Nest = None, *, allow_unsafe: bool = False) -> "Graph":
        """Wrap a GraphDef. `outputs` is a nest of tensor names; by default, every port of each unconsumed node.

        A graph that would touch files or call Python is refused unless `allow_unsafe` is set.
        """
        if outputs is None:
            source, layout = bare_source(graph_def), None
        else:
            tensors, layout = _select(outputs, {})
            source = Source(graph_def, tensors)
        program = assemble(source, allow_unsafe)
        return cls(program, output_layout=layout, has_initial_values=bool(program.state))

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        signature: str | None = None,
        outputs: Nest = None,
        allow_unsafe: bool = False,
    ) -> "Graph":
        """Read a .pb, .pbtxt or .keras file, or a SavedModel. `outputs` is a nest of output keys or tensor names."""
        path = Path(path)
        if model_file := files.saved_model_file(path):
            return _load_saved_model(StoredModel(model_file), signature, outputs, allow_unsafe)
        if signature is not None:
            raise ValueError(f"{path} is not a SavedModel, so it has no signature {signature!r}")
        if files.is_keras_file(path):
            return _load_keras(path, outputs, allow_unsafe)
        return cls.from_graph_def(files.read_graph_def(path), outputs, allow_unsafe=allow_unsafe)

    @property
    def inputs(self) -> dict[str, tf.TensorSpec]:
        """The inputs by key, in order. Each spec's `name` is its tensor in `graph_def`."""
        return dict(self.program.inputs)

    @property
    def outputs(self) -> dict[str, tf.TensorSpec]:
        """The outputs by key, in order. Each spec's `name` is its tensor in `graph_def`."""
        return dict(self.program.outputs)

    @property
    def op_types(self) -> frozenset[str]:
        """The ops of all nodes that the outputs need, those in called functions included."""
        return frozenset(node.op for node in every_node(self.program.graph_def))

    @functools.cached_property
    def graph_def(self) -> GraphDef:
        """The nodes, with weights frozen in. Variables and tables that cannot be are filled by a node `init`."""
        return self.program.self_contained()

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write `graph_def` if `path` ends in .pb or .pbtxt, and a SavedModel otherwise."""
        path = Path(path)
        if path.suffix.lower() not in (".pb", ".pbtxt"):
            with publishing(path, overwrite) as draft:
                write(trace_for_export(self, *layouts(self)), draft)
            return
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists; pass overwrite=True to replace it")
        graph_def = _with_named_outputs(self.program.self_contained(), self.program.outputs)
        content = (
            text_format.MessageToString(graph_def).encode() if files.is_text(path) else graph_def.SerializeToString()
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".tfops-export-", dir=path.parent) as staging:
            Path(staging, "graph").write_bytes(content)
            Path(staging, "graph").replace(path)

    def __repr__(self) -> str:
        return f"<Graph of {len(self.program.graph_def.node)} nodes: {list(self.inputs)} -> {list(self.outputs)}>"


def layouts(graph: Graph) -> tuple[Nest, Nest]:
    """The layouts of the arguments and of the result."""
    return (
        tuple(graph.inputs) if graph.input_layout is None else graph.input_layout,
        {key: key for key in graph.outputs} if graph.output_layout is None else graph.output_layout,
    )


def flat_function(graph: Graph) -> Callable[..., dict[str, tf.Tensor]]:
    """A TF2 function from the inputs, in order, to the outputs by key: the user's own, if the graph came from one."""
    return graph.origin.python if isinstance(graph.origin, Traced) else to_function(graph.program)


def trace_for_export(graph: Graph, input_layout: Nest, output_layout: Nest, *, named: bool = True) -> Traced:
    """The graph as a function of these nests. Unless `named`, its inputs are called `input_0`, `input_1`, ..."""
    for name in graph.program.state:
        if needs_v1_variable(graph.program, name):
            raise UnsupportedError(f"the graph writes to the v1 reference variable {name!r}, which TF2 cannot save")
    function = flat_function(graph)

    def nested(*input: Nest) -> Nest:
        tensors = flatten(input_layout, input, "inputs")
        return unflatten(output_layout, function(*[tensors[key] for key in graph.inputs]))

    flatten, unflatten = map(tf.autograph.experimental.do_not_convert, (structure.flatten, structure.unflatten))
    specs = {key: tf.TensorSpec(spec.shape, spec.dtype, key if named else None) for key, spec in graph.inputs.items()}
    return trace(nested, structure.unflatten(input_layout, specs))


def _select(outputs: Nest, known: Mapping[str, str]) -> tuple[dict[str, str], Nest]:
    """The tensors by key, and their layout, for a nest of keys in `known` and tensor names."""
    for name in structure.leaves(outputs).values():
        if not isinstance(name, str):
            raise TypeError(f"outputs must be names, got {type(name).__name__}")
    layout = structure.map_leaves(lambda name: name if name in known else short_name(name), outputs)
    return {key: known.get(key, key) for key in structure.leaves(layout).values()}, layout


def _load_saved_model(model: StoredModel, signature: str | None, outputs: Nest, allow_unsafe: bool) -> Graph:
    key = model.choose(signature, required=outputs is None and bool(model.signatures))
    source = model.source(key)
    input_layout = output_layout = None
    if key == SIGNATURE and (model.folder / nest_file.LOCATION).exists():
        input_layout, output_layout = nest_file.read(model.folder, source.inputs, source.outputs)
        source = replace(
            source,
            inputs={key: source.inputs[key] for key in structure.leaves(input_layout).values()},
            outputs={key: source.outputs[key] for key in structure.leaves(output_layout).values()},
        )
    signature_keys = {*source.inputs}, {*source.outputs}
    if outputs is not None:
        tensors, output_layout = _select(outputs, source.outputs)
        source = replace(source, outputs=tensors, inputs=source.inputs if key else {})
    program = assemble(source, allow_unsafe)
    if key is None or program.inputs.keys() != signature_keys[0] or not program.outputs.keys() <= signature_keys[1]:
        return Graph(program, output_layout=output_layout)
    return Graph(
        program, input_layout, output_layout, SavedSignature(model.folder, model.tags, key, model.folder.stat())
    )


def _load_keras(path: Path, outputs: Nest, allow_unsafe: bool) -> Graph:
    model, inputs = files.read_keras(path)
    graph = Graph.from_function(model, *inputs)
    if not allow_unsafe:
        refuse_hazards(graph.program.index, graph.program.index.nodes)
    if outputs is None:
        return graph
    tensors, layout = _select(outputs, {key: spec.name for key, spec in graph.outputs.items()})
    inputs_by_key = {key: spec.name for key, spec in graph.inputs.items()}
    return Graph(assemble(Source(graph.graph_def, tensors, inputs_by_key), allow_unsafe), graph.input_layout, layout)


def _with_named_outputs(graph_def: GraphDef, outputs: Mapping[str, Any]) -> GraphDef:
    """End each output in a node named by its key, so that reading the file back finds the same outputs."""
    taken = {node.name.lower() for node in graph_def.node}
    consumed = {short_name(tensor) for node in graph_def.node for tensor in node.input}
    for key, spec in outputs.items():
        if key != short_name(spec.name) or key in consumed:
            name = structure.unique(re.sub(r"^[^A-Za-z0-9]|[^\w./-]", "0", key, flags=re.ASCII), taken)
            taken.add(name.lower())
            graph_def.node.append(make_node(name, "Identity", [spec.name], T=spec.dtype))
    return graph_def
