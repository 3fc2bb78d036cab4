"""What a `Graph` holds. The readers of files make this, so that they need not import the class that calls them."""

import functools
import os
from dataclasses import dataclass, replace
from pathlib import Path

import tensorflow as tf

from tfops._internals import eager_mode
from tfops.base.structure import Nest
from tfops.graph.frozen import FrozenGraph
from tfops.graph.functions import freeze
from tfops.graph.load import remarks
from tfops.graph.load.assemble import assemble
from tfops.graph.load.source import Source, bare_source, select
from tfops.graph.nodes import GraphDef, Index, every_node
from tfops.savedmodel.tracing import Traced


@dataclass(frozen=True)
class SavedSignature:
    """Where a graph lies on disk, so that it can also be loaded the way TF2 users load it."""

    folder: Path
    tags: list[str]
    key: str
    stat: os.stat_result
    whole: FrozenGraph | None
    """The frozen graph of the signature with all its outputs, if those are what was loaded."""
    was_chosen: bool
    """Whether the user named the signature."""

    @property
    def is_unchanged(self) -> bool:
        return self.folder.exists() and self.folder.stat().st_ctime_ns == self.stat.st_ctime_ns


@dataclass(frozen=True, eq=False, repr=False)
class GraphData:
    frozen: FrozenGraph
    input_layout: Nest = None
    """The structure of the arguments, with keys for leaves. None means one argument for each input."""
    output_layout: Nest = None
    """The structure of the result, with keys for leaves. None means a dict of all outputs."""
    origin: Traced | SavedSignature | None = None
    has_initial_values: bool = False
    """Whether the variables were set by their initializers, because there is no checkpoint."""
    traced: Traced | None = None
    """The trace that `frozen` was frozen from. Only it has the custom gradients, which are Python code."""
    repairs: tuple[str, ...] = ()
    """What had to be changed before the file would run, each as a sentence for the report."""
    notes: tuple[str, ...] = ()
    """What else a report should say about the file."""
    other_signatures: tuple[str, ...] = ()
    """The SavedModel's signatures that this graph leaves out."""
    key: str | None = None
    """Its signature's, if it is one of several that are written or checked together."""
    sibling_keys: tuple[str, ...] = ()
    """Those of the others."""
    is_from_saved_model: bool = False
    v1_loader_failure: str | None = None
    """Why only TF2 can load this SavedModel, and the remedy."""
    path: Path | None = None
    """What it was loaded from."""

    @property
    def inputs(self) -> dict[str, tf.TensorSpec]:
        """The inputs by key, in order. Each spec's `name` is its tensor in `graph_def`."""
        return dict(self.frozen.inputs)

    @property
    def outputs(self) -> dict[str, tf.TensorSpec]:
        """The outputs by key, in order. Each spec's `name` is its tensor in `graph_def`."""
        return dict(self.frozen.outputs)

    @property
    def op_types(self) -> frozenset[str]:
        """The ops of all nodes that the outputs need, those in called functions included."""
        return frozenset(node.op for node in every_node(self.frozen.graph_def))

    @functools.cached_property
    @eager_mode()
    def graph_def(self) -> GraphDef:
        """The nodes, with weights frozen in. Variables and tables that cannot be are filled by a node `init`."""
        return self.frozen.self_contained()


def from_trace(traced: Traced) -> GraphData:
    frozen = freeze(traced)
    notes = tuple(remarks.graph_notes(frozen))
    return GraphData(frozen, traced.input_layout, traced.output_layout, traced=traced, notes=notes)


def from_source(source: Source, output_layout: Nest, allow_unsafe: bool) -> GraphData:
    frozen = assemble(source, allow_unsafe)
    repairs, notes = tuple(remarks.graph_repairs(source.graph_def)), tuple(remarks.graph_notes(frozen))
    return GraphData(frozen, output_layout=output_layout, repairs=repairs, notes=notes)


def from_graph_def(graph_def: GraphDef, outputs: Nest, allow_unsafe: bool) -> GraphData:
    if outputs is None:
        source, layout = bare_source(graph_def), None
    else:
        tensors, layout = select(outputs, {}, Index(graph_def))
        source = Source(graph_def, tensors)
    graph = from_source(source, layout, allow_unsafe)
    return replace(graph, has_initial_values=bool(graph.frozen.state))
