"""Find what would make a converter take a node. Another dtype or another option is tried before it is suggested."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import tensorflow as tf

from tfops.base.errors import Refusal
from tfops.graph.frozen import FrozenGraph
from tfops.graph.nodes import Index, NodeDef, make_constant
from tfops.targets.converter import Converter
from tfops.validation.refusals.matching import kind_of
from tfops.validation.refusals.rehearsal import Rehearsal, alone, can_stand_alone


def with_remedies(
    refusals: Sequence[Refusal], frozen: FrozenGraph, converter: Converter, *, may_try: bool
) -> Iterator[Refusal]:
    index = frozen.index
    nodes = {node.name: node for node in reversed(index.with_bodies(index.nodes.values()))}
    tried: dict[Hashable, str | None] = {}
    for refusal in refusals:
        node = nodes.get(refusal.node or "")
        remedy = refusal.remedy or (converter.remedy(node, frozen) if node else None)
        if node and may_try and not remedy and node.name in index.nodes and can_stand_alone(index, node):
            kind = kind_of(frozen, node, with_values=False)
            if kind not in tried:
                tried[kind] = next(_proven_remedies(converter, alone(frozen, [node]), node), None)
            remedy = tried[kind]
        yield replace(refusal, remedy=remedy)


def _proven_remedies(converter: Converter, single: FrozenGraph, node: NodeDef) -> Iterator[str]:
    trials = [(remedy, other, single) for remedy, other in converter.other_options().items()]
    for dtype in dict.fromkeys(tf.as_dtype(value.type) for _, value in sorted(node.attr.items()) if value.type):
        usual = tf.float32 if dtype.is_floating else tf.int32 if dtype.is_integer else dtype
        if usual != dtype:
            remedy = f"compute it in {usual.name} instead of {dtype.name}"
            remedy += ", if its values fit" if dtype.is_integer and dtype.max > usual.max else ""
            trials.append((remedy, converter, _retyped(single, dtype, usual)))
    # If the node converts by itself, its neighbours are the cause, and a trial without them would prove nothing.
    if trials and not Rehearsal(converter).takes(single):
        yield from (remedy for remedy, other, changed in trials if Rehearsal(other).takes(changed))


def _retyped(frozen: FrozenGraph, old: tf.DType, new: tf.DType) -> FrozenGraph:
    graph_def = frozen.index.rebuilt(frozen.graph_def.node)
    for node in graph_def.node:
        if node.op == "Const" and node.attr["dtype"].type == old:
            node.CopyFrom(make_constant(node.name, tf.make_ndarray(node.attr["value"].tensor).astype(new.name)))
        for value in node.attr.values():
            if value.type == old:
                value.type = new.as_datatype_enum
    index = Index(graph_def)
    inputs, outputs = (
        {key: tf.TensorSpec(spec.shape, index.dtype(spec.name), spec.name) for key, spec in specs.items()}
        for specs in (frozen.inputs, frozen.outputs)
    )
    return FrozenGraph(graph_def, inputs, outputs, frozen.state)
