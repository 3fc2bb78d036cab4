"""Turn a GraphDef that anyone may have written into a `Program`: choose its ends, check it, and read its state."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import tensorflow as tf

from tfops.graph import state
from tfops.graph.effects import hazards, refuse_hazards
from tfops.graph.inline import inlined
from tfops.graph.nodes import (
    GraphDef,
    Index,
    NodeDef,
    data_inputs,
    describe,
    every_node,
    full_name,
    holds_values,
    make_node,
    node_name,
    port,
    reachable,
    short_name,
)
from tfops.graph.program import Program, import_graph, tensor_spec

# Their V2 forms take the same arguments, with a handle that TF2 can hold.
_V1_TABLE_OPS = re.compile(
    r"(Mutable)?HashTable(OfTensors)?|InitializeTable(FromTextFile)?|LookupTable(Find|Insert|Size|Export|Import)"
)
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
    own_files: Sequence[str] = ()
    """The nodes that hold the names of a SavedModel's checkpoint and assets."""


def bare_source(graph_def: GraphDef) -> Source:
    """A GraphDef of which nothing more is known: all its placeholders, and its default outputs."""
    index = Index(graph_def)
    nodes = (node for node in graph_def.node if node.op == "Placeholder" and holds_values(index.dtype(node.name)))
    return Source(graph_def, _default_outputs(index), {node.name: node.name for node in nodes})


def _default_outputs(index: Index) -> dict[str, str]:
    """Every port of each unconsumed node, leaving out those that only set up, inspect or save variables."""
    savers = [name for name, node in index.nodes.items() if _CHECKPOINT_OPS.fullmatch(node.op)]
    saving = set(reachable(savers, lambda name: (node.name for node in index.consumers(name))))

    def is_bookkeeping(node: NodeDef) -> bool:
        variable = index.nodes.get(node_name(node.input[0])) if node.input else None
        belongs_to_variable = variable and variable.op in state.VARIABLES and node.name.startswith(f"{variable.name}/")
        return bool(belongs_to_variable) or node.name in saving or node.op == "Placeholder"

    sinks = [node for name, node in index.nodes.items() if not index.consumers(name) and not is_bookkeeping(node)]
    ports = [
        f"{node.name}:{n}" for node in sinks for n, dtype in enumerate(index.output_dtypes(node)) if holds_values(dtype)
    ]
    return {short_name(name): name for name in ports}


def outline(source: Source) -> tuple[Program, list[str]]:
    """The program without its state, and how it would reach outside the graph. Nothing runs."""
    index, inputs = _with_placeholders(source)
    program = _stateless_program(index, inputs, source)
    targets = [*source.outputs.values(), *(name for step in _setup(index, program, source) for name in step)]
    return program, hazards(index, targets, source.own_files)


def assemble(source: Source, allow_unsafe: bool) -> Program:
    index, inputs = _with_placeholders(source)
    program = _stateless_program(index, inputs, source)
    steps = _setup(index, program, source)
    setup = [name for step in steps for name in step]
    if not allow_unsafe:
        refuse_hazards(index, [*source.outputs.values(), *setup], source.own_files)
    for node in index.ancestors(setup):
        makes_resource = tf.resource in index.output_dtypes(node) and node.op not in ("Identity", "IdentityN")
        if makes_resource and node.name in program.index.nodes and node.op not in state.HOLDERS | {"Switch"}:
            raise ValueError(f"node {describe(node)} holds state that is neither a variable nor a plain lookup table")
    if not (holders := _holders(program)):
        return program
    graph = _checked_import(_portable(index.pruned([*setup, *(holder.name for holder in holders)])))
    return replace(program, state=state.snapshot(graph, holders, steps))


def _holders(program: Program) -> list[NodeDef]:
    return [node for node in program.graph_def.node if node.op in state.HOLDERS]


def _setup(index: Index, program: Program, source: Source) -> Sequence[Sequence[str]]:
    if source.setup is not None:
        _require_nodes(index, (name for step in source.setup for name in step))
        return source.setup
    return [state.initializers(index, holders)] if (holders := _holders(program)) else []


def _with_placeholders(source: Source) -> tuple[Index, dict[str, str]]:
    """The graph with a placeholder for each input, since a signature may feed any tensor, and their new names."""
    index = Index(source.graph_def)
    if len(index.nodes) < len(source.graph_def.node):
        repeated = next(node for node in source.graph_def.node if index.nodes[node.name] is not node)
        raise ValueError(f"two nodes are called {repeated.name!r}")
    if not source.outputs:
        raise ValueError("the graph has no outputs; name some with outputs= (--output)")
    for tensor in (*source.inputs.values(), *source.outputs.values()):
        _require_tensor(index, tensor)
    if any(node.op in state.HOLDERS for function in index.functions.values() for node in function.node_def):
        index = inlined(index)

    changed: dict[str, NodeDef] = {}
    inputs = {key: full_name(tensor) for key, tensor in source.inputs.items()}
    for key, tensor in inputs.items():
        node, dtype = index.producer(tensor), index.dtype(tensor)
        if node.op == "Placeholder":
            continue
        name = node.name if len(index.output_dtypes(node)) == 1 else f"{node.name}/fed_{port(tensor)}"
        changed[name] = make_node(name, "Placeholder", dtype=dtype, shape=_inferred_shape(index, tensor))
        inputs[key] = f"{name}:0"
        for consumer in index.consumers(tensor):
            old = changed.get(consumer.name, consumer)
            rewired = [name if short_name(edge) == short_name(tensor) else edge for edge in old.input]
            changed[old.name] = NodeDef(name=old.name, op=old.op, input=rewired, attr=old.attr)
    if changed or any(_V1_TABLE_OPS.fullmatch(node.op) for node in index.nodes.values()):
        graph_def = index.rebuilt((index.nodes | changed).values())
        for node in graph_def.node:
            node.op += "V2" if _V1_TABLE_OPS.fullmatch(node.op) else ""
        index = Index(graph_def)
    return index, inputs


def _inferred_shape(index: Index, tensor: str) -> tf.TensorShape:
    return tensor_spec(_checked_import(_portable(index.pruned([tensor]))), tensor).shape


def _stateless_program(index: Index, inputs: dict[str, str], source: Source) -> Program:
    graph_def = _portable(index.pruned([*source.outputs.values(), *inputs.values()]))
    listed = set(inputs.values())
    for op in ("Placeholder", "PlaceholderWithDefault"):
        inputs |= {n.name: f"{n.name}:0" for n in graph_def.node if n.op == op and f"{n.name}:0" not in listed}
    graph = _checked_import(graph_def)

    def input_spec(key: str) -> tf.TensorSpec:
        spec, declared = tensor_spec(graph, inputs[key]), source.shapes.get(key, tf.TensorShape(None))
        # Old TensorFlow wrote an unknown shape as that of a scalar, so a declared scalar adds nothing.
        if declared.rank and declared.is_compatible_with(spec.shape):
            return tf.TensorSpec(spec.shape.merge_with(declared), spec.dtype, spec.name)
        return spec

    outputs = {key: tensor_spec(graph, full_name(tensor)) for key, tensor in source.outputs.items()}
    kept = {node.name for node in graph_def.node}
    unused = frozenset(name for name, node in index.nodes.items() if node.op.startswith("Placeholder")) - kept
    return Program(graph_def, {key: input_spec(key) for key in inputs}, outputs, {}, unused)


def _portable(graph_def: GraphDef) -> GraphDef:
    """Drop, in place, what ties nodes to the devices of the machine that wrote them."""
    for node in every_node(graph_def):
        node.device = ""
        node.attr.pop("_class", None)
    return graph_def


def _checked_import(graph_def: GraphDef) -> tf.Graph:
    index = Index(graph_def)
    for node in every_node(graph_def):
        index.op_def(node)
    for node in graph_def.node:
        for argument, tensor in zip(index.op_def(node).input_arg, data_inputs(node), strict=False):
            if argument.is_ref and (target := index.producer(tensor)).op == "Const":
                raise ValueError(
                    f"node {describe(node)} writes to {target.name!r}, which is a constant: the graph was frozen with "
                    "an assignment left in. Remove the assignment, or keep the variable when freezing"
                )
    return import_graph(inlined(index).graph_def)  # Inlined, so that the nodes of called functions are checked too.


def _require_nodes(index: Index, tensors: Iterable[str]) -> None:
    for name in map(node_name, tensors):
        if name not in index.nodes:
            similar = difflib.get_close_matches(name, index.nodes)
            raise ValueError(f"the graph has no node {name!r}" + (f"; similar names are {similar}" if similar else ""))


def _require_tensor(index: Index, tensor: str) -> None:
    _require_nodes(index, [tensor])
    node = index.producer(tensor)
    dtypes = index.output_dtypes(node)
    if not re.fullmatch(r"[^^:]+(:\d+)?", tensor) or port(tensor) >= len(dtypes):
        raise ValueError(f"there is no tensor {tensor!r}: node {describe(node)} has {len(dtypes)} outputs")
    if not holds_values(dtypes[port(tensor)]):
        raise ValueError(f"tensor {tensor!r} is a {dtypes[port(tensor)].name} handle, which has no values to compare")
