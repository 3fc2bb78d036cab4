"""A GraphDef as it was found, and the choice of its inputs and outputs."""

import contextlib
import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import tensorflow as tf

from tfops.base import structure
from tfops.base.structure import Nest
from tfops.graph.nodes import GraphDef, Index, NodeDef, holds_values, node_name, short_name
from tfops.graph.state import VARIABLES, State

_CHECKPOINT_OPS = re.compile(r"(Save|Restore)(V2|Slices?)?")


@dataclass(frozen=True)
class Source:
    """A GraphDef and what is known of how to run it. Inputs and outputs are tensor names by key."""

    graph_def: GraphDef
    outputs: Mapping[str, str]
    inputs: Mapping[str, str] = field(default_factory=dict)
    """Placeholders that the outputs need are inputs too, whether or not they are listed."""
    shapes: Mapping[str, tf.TensorShape] = field(default_factory=dict)
    """What a signature says about the inputs."""
    setup: Sequence[Sequence[str]] | None = None
    """Lists of nodes to run in turn before the first call. None: look for initializers."""
    own_files: Mapping[str, Path] = field(default_factory=dict)
    """The nodes that a loader feeds with the names of the model's checkpoint and assets, and those names."""
    weights: State = field(default_factory=dict)
    """The values of variables that `setup` does not fill."""


def bare_source(graph_def: GraphDef) -> Source:
    """A GraphDef of which nothing more is known: all its placeholders, and its default outputs."""
    index = Index(graph_def)
    nodes = (node for node in graph_def.node if node.op == "Placeholder" and holds_values(index.dtype(node.name)))
    return Source(graph_def, _default_outputs(index), {node.name: node.name for node in nodes})


def _default_outputs(index: Index) -> dict[str, str]:
    """Every port of each unconsumed node, leaving out those that only set up, inspect or save variables."""
    savers = [name for name, node in index.nodes.items() if _CHECKPOINT_OPS.fullmatch(node.op)]
    saving = index.descendants(savers)

    def is_bookkeeping(node: NodeDef) -> bool:
        variable = index.nodes.get(node_name(node.input[0])) if node.input else None
        belongs_to_variable = variable and variable.op in VARIABLES and node.name.startswith(f"{variable.name}/")
        return bool(belongs_to_variable) or node.name in saving or node.op == "Placeholder"

    sinks = [node for name, node in index.nodes.items() if not index.consumers(name) and not is_bookkeeping(node)]
    ports = [
        f"{node.name}:{n}" for node in sinks for n, dtype in enumerate(index.output_dtypes(node)) if holds_values(dtype)
    ]
    return {short_name(name): name for name in ports}


def select(outputs: Nest, known: Mapping[str, str], index: Index) -> tuple[dict[str, str], Nest]:
    """The tensors by key, and their layout, for nested `outputs` that are keys in `known` or tensor names."""
    for name in structure.leaves(outputs).values():
        if not isinstance(name, str):
            raise TypeError(f"outputs must be names, got {type(name).__name__}")
        if name not in known and node_name(name) not in index.nodes:
            raise ValueError(_no_such_output(name, list(known), index))
    layout = structure.map_leaves(lambda name: name if name in known else short_name(name), outputs)
    return {key: known.get(key, key) for key in structure.leaves(layout).values()}, layout


def _no_such_output(name: str, keys: list[str], index: Index) -> str:
    if not keys:
        with contextlib.suppress(ValueError):  # An unknown op, in a part of the graph that was not asked for.
            keys = list(_default_outputs(index))
    problem = _no_such_node(node_name(name), index)
    return f"{problem}; its outputs are {keys}" if keys else problem


def require_nodes(index: Index, tensors: Iterable[str]) -> None:
    for name in map(node_name, tensors):
        if name not in index.nodes:
            raise ValueError(_no_such_node(name, index))


def _no_such_node(name: str, index: Index) -> str:
    similar = difflib.get_close_matches(name, index.nodes)
    return f"the graph has no node {name!r}" + (f"; similar names are {similar}" if similar else "")
