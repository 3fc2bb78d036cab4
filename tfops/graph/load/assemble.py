"""Turn a GraphDef that anyone may have written into a `FrozenGraph`: check it, prune it, and read its state."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import tensorflow as tf

from tfops.graph import state
from tfops.graph.frozen import FrozenGraph, import_graph, tensor_spec
from tfops.graph.inline import inlined
from tfops.graph.load import safety
from tfops.graph.load.source import Source, require_nodes
from tfops.graph.nodes import (
    GraphDef,
    Index,
    NodeDef,
    data_inputs,
    describe,
    every_node,
    full_name,
    holds_values,
    make_constant,
    make_node,
    node_name,
    port,
    short_name,
)
from tfops.graph.stock_ops import RUN_ON_IMPORT

# Their V2 forms take the same arguments, with a handle that TF2 can hold.
_V1_TABLE_OPS = re.compile(
    r"(Mutable)?HashTable(OfTensors)?|InitializeTable(FromTextFile)?|LookupTable(Find|Insert|Size|Export|Import)"
)


def outline(source: Source) -> tuple[FrozenGraph, list[str]]:
    """The frozen graph without its state, and a description of each unsafe node. This runs nothing."""
    index, inputs = _with_placeholders(source)
    graph_def = _needed(index, inputs, source)
    frozen = _stateless_program(graph_def, _checked_import(_safe_to_import(graph_def)), index, inputs, source)
    return frozen, _hazards(source, index, _setup(index, graph_def, source))


def assemble(source: Source, allow_unsafe: bool) -> FrozenGraph:
    index, inputs = _with_placeholders(source)
    graph_def = _needed(index, inputs, source)
    steps = _setup(index, graph_def, source)
    if not allow_unsafe:
        safety.refuse(_hazards(source, index, steps))
    frozen = _stateless_program(graph_def, _checked_import(graph_def), index, inputs, source)
    setup = [name for step in steps for name in step]
    for node in index.ancestors(setup):
        makes_resource = tf.resource in index.output_dtypes(node) and node.op not in ("Identity", "IdentityN")
        if makes_resource and node.name in frozen.index.nodes and node.op not in state.HOLDERS | {"Switch"}:
            raise ValueError(f"node {describe(node)} holds state that is neither a variable nor a plain lookup table")
    values = {name: value for name, value in source.weights.items() if name in frozen.index.nodes}
    if holders := [holder for holder in _holders(graph_def) if holder.name not in values]:
        graph = _checked_import(_portable(index.pruned([*setup, *(holder.name for holder in holders)])))
        values |= state.snapshot(graph, holders, steps)
    return _with_assets(replace(frozen, state=values), source.own_files)


def _with_assets(frozen: FrozenGraph, files: Mapping[str, Path]) -> FrozenGraph:
    """The graph with a constant for each asset's path. TF1 has those already, and TF2 reads it from a variable."""
    index, paths = frozen.index, {bytes(path): path for path in files.values()}
    assets = {name: path for name, path in files.items() if name in index.nodes}
    for name, (value, *_) in frozen.state.items():
        if value.dtype == object and value.ndim == 0 and value.item() in paths:
            assets |= {read.name: paths[value.item()] for read in index.consumers(name) if read.op == "ReadVariableOp"}
    if not assets:
        return frozen
    constants = {name: make_constant(name, bytes(path)) for name, path in assets.items()}
    ends = [spec.name for spec in (*frozen.inputs.values(), *frozen.outputs.values())]
    graph_def = Index(index.rebuilt((index.nodes | constants).values())).pruned(ends)
    values = {node.name: frozen.state[node.name] for node in graph_def.node if node.name in frozen.state}
    return replace(frozen, graph_def=graph_def, state=values, assets=assets)


def _hazards(source: Source, index: Index, steps: Sequence[Sequence[str]]) -> list[str]:
    setup = [name for step in steps for name in step]
    original, fed = Index(source.graph_def), source.inputs.values()
    # In the graph as it came: inlining drops the nodes of a function that nothing reads, and a stock runtime may not.
    found = safety.hazards(original, [*source.outputs.values(), *setup], source.own_files, fed)
    inner_setup = [name for name in setup if node_name(name) not in original.nodes]
    return found + safety.hazards(index, inner_setup)


def _holders(graph_def: GraphDef) -> list[NodeDef]:
    return [node for node in graph_def.node if node.op in state.HOLDERS]


def _setup(index: Index, needed: GraphDef, source: Source) -> Sequence[Sequence[str]]:
    if source.setup is not None:
        require_nodes(index, (name for step in source.setup for name in step))
        return source.setup
    holders = _holders(needed)
    return [state.initializers(index, holders)] if holders else []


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

    changed = {name: make_constant(name, bytes(path)) for name, path in source.own_files.items()}
    inputs = {key: full_name(tensor) for key, tensor in source.inputs.items()}
    for key, tensor in inputs.items():
        node, dtype = index.producer(tensor), index.dtype(tensor)
        if node.op == "Placeholder":
            changed.pop(node.name, None)
            if node.input:  # A fed node does not run, and so neither do its control inputs.
                changed[node.name] = NodeDef(name=node.name, op=node.op, attr=node.attr)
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
            if _V1_TABLE_OPS.fullmatch(node.op):
                node.op += "V2"
        index = Index(graph_def)
    return index, inputs


def _inferred_shape(index: Index, tensor: str) -> tf.TensorShape:
    return tensor_spec(_checked_import(_safe_to_import(_portable(index.pruned([tensor])))), tensor).shape


def _needed(index: Index, inputs: dict[str, str], source: Source) -> GraphDef:
    return _portable(index.pruned([*source.outputs.values(), *inputs.values()]))


def _stateless_program(
    graph_def: GraphDef, graph: tf.Graph, index: Index, inputs: dict[str, str], source: Source
) -> FrozenGraph:
    listed = set(inputs.values())
    for op in ("Placeholder", "PlaceholderWithDefault"):
        inputs |= {n.name: f"{n.name}:0" for n in graph_def.node if n.op == op and f"{n.name}:0" not in listed}

    def input_spec(key: str) -> tf.TensorSpec:
        spec, declared = tensor_spec(graph, inputs[key]), source.shapes.get(key, tf.TensorShape(None))
        # Old TensorFlow wrote an unknown shape as that of a scalar, so a declared scalar adds nothing.
        if declared.rank and declared.is_compatible_with(spec.shape):
            return tf.TensorSpec(spec.shape.merge_with(declared), spec.dtype, spec.name)
        return spec

    outputs = {key: tensor_spec(graph, full_name(tensor)) for key, tensor in source.outputs.items()}
    kept = {node.name for node in graph_def.node}
    unused = frozenset(name for name, node in index.nodes.items() if node.op.startswith("Placeholder")) - kept
    return FrozenGraph(graph_def, {key: input_spec(key) for key in inputs}, outputs, {}, unused)


def _portable(graph_def: GraphDef) -> GraphDef:
    """Drop, in place, what ties nodes to the devices of the machine that wrote them."""
    for node in every_node(graph_def):
        node.device = ""
        node.attr.pop("_class", None)
    return graph_def


def _safe_to_import(graph_def: GraphDef) -> GraphDef:
    """A graph that is safe to import for its shapes, even if it has not passed the safety check."""
    if not any(node.op in RUN_ON_IMPORT for node in every_node(graph_def)):
        return graph_def
    index, nodes = Index(graph_def), []
    for node in graph_def.node:
        if not any(inner.op in RUN_ON_IMPORT for inner in index.with_bodies([node])):
            nodes.append(node)
            continue
        dtypes = index.output_dtypes(node)
        unknowns = [make_node(f"{node.name}/unknown_{n}", "Placeholder", dtype=t) for n, t in enumerate(dtypes)]
        names = [unknown.name for unknown in unknowns]
        nodes += unknowns
        nodes.append(make_node(node.name, "IdentityN", names, T=dtypes) if names else make_node(node.name, "NoOp"))
    return index.rebuilt(nodes)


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


def _require_tensor(index: Index, tensor: str) -> None:
    require_nodes(index, [tensor])
    node = index.producer(tensor)
    dtypes = index.output_dtypes(node)
    if not re.fullmatch(r"[^^:]+(:\d+)?", tensor) or port(tensor) >= len(dtypes):
        raise ValueError(f"there is no tensor {tensor!r}: node {describe(node)} has {len(dtypes)} outputs")
    if not holds_values(dtypes[port(tensor)]):
        raise ValueError(f"tensor {tensor!r} is a {dtypes[port(tensor)].name} handle, which has no values to compare")
