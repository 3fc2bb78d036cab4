"""Ask a converter what it lacks, by giving it copies of the graph that are quick to convert.

Only the converter knows which constants it folds and which patterns it fuses. So a node counts as refused only if it
is refused within the whole graph, and not for want of a weight that the copy leaves out.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

import tensorflow as tf

from tfops.base.errors import CrashError, Refusal, UnsupportedError, refusing
from tfops.base.progress import showing
from tfops.graph import Graph
from tfops.graph.dataflow import downstream_of
from tfops.graph.excerpts import excerpt, for_excerpts, outputs_of
from tfops.graph.frozen import FrozenGraph
from tfops.graph.graph import graph_for_target
from tfops.graph.nodes import Index, NodeDef, data_inputs, holds_values, node_name, reachable
from tfops.graph.state import is_only_read
from tfops.targets.converter import Converter
from tfops.targets.open_file import require_installed
from tfops.validation.refusals.matching import kind_of, match, owners, small_constant

# Below both of these, the conversion itself takes hardly longer than a rehearsal.
_MANY_NODES, _MANY_BYTES = 400, 2**22
_LARGE_WEIGHT = 2**14
_MOST_ROUNDS = 8


def is_quick(frozen: FrozenGraph) -> bool:
    index = frozen.index
    return len(index.with_bodies(index.nodes.values())) < _MANY_NODES and sum(_weights(frozen).values()) < _MANY_BYTES


def require_support(converter: Converter, graph: Graph, *, must_start: bool) -> None:
    """Raise `UnsupportedError` if the converter is sure to refuse the graph. If not, it may still do so.

    With `must_start`, the file's runtime has to find its kernels too.
    """
    require_installed(converter.all_modules, converter.file_type.extra)
    if converter.takes_folder_of(graph) or graph.v1_loader_failure or "Switch" in graph.op_types:
        return
    with showing(f"asking whether {converter.name} has the graph's ops"):
        frozen = for_excerpts(graph_for_target(graph, converter.target))
        refusals, are_all_sure = Rehearsal(replace(converter, quantize=None), must_start).ask(frozen, ())
    if refusals and are_all_sure:
        raise refusing(refusals)


@dataclass(frozen=True)
class Rehearsal:
    converter: Converter
    must_start: bool = True

    def further_refusals(self, frozen: FrozenGraph, known: Sequence[Refusal]) -> list[Refusal]:
        """A converter stops at the first step or the first function that fails. So ask again without what it named."""
        found: list[Refusal] = []
        has_v1_control_flow = any(node.op == "Switch" for node in frozen.graph_def.node)
        for _ in range(0 if has_v1_control_flow else _MOST_ROUNDS):
            named = [refusal.node for refusal in (*known, *found)]
            left_out = owners(frozen.index, named)
            new = [one for one in self.ask(frozen, left_out)[0] if one.node not in named] if left_out else []
            if not new:
                break
            found += new
        return found

    def ask(self, frozen: FrozenGraph, left_out: Iterable[str]) -> tuple[list[Refusal], bool]:
        """What is surely refused of the graph without these nodes, and whether that was all of the complaint."""
        index = frozen.index
        absent = _with_inseparable(index, left_out)
        weights = _weights(frozen)
        large = {name for name, size in weights.items() if size >= _LARGE_WEIGHT}
        dropped = large if sum(weights.values()) >= _MANY_BYTES else set()
        varying = downstream_of(index, [spec.name for spec in frozen.inputs.values()])
        kept = index.nodes.keys() - absent - dropped
        ends = [spec.name for spec in frozen.outputs.values()]
        ends += [tensor for name in sorted(absent) for tensor in data_inputs(index.nodes[name]) if tensor in varying]
        ends = [tensor for tensor in dict.fromkeys(ends) if node_name(tensor) in kept and _is_plain(index, tensor)]
        if not ends or (not is_quick(frozen) and self.takes(_one_of_each_kind(frozen, kept, varying))):
            return [], True
        if (error := self._failure(excerpt(frozen, kept, ends))) is None:
            return [], True
        refusals = match(frozen, error.refusals, str(error)) if isinstance(error, UnsupportedError) else []
        # In the real conversion these are constants, which the converter may fold or may insist on.
        from_weights = downstream_of(index, [f"{name}:0" for name in dropped]) - varying
        doubtful = {name for name in kept if from_weights.intersection(data_inputs(index.nodes[name]))}
        certain = {node.name for node in index.with_bodies(index.nodes[name] for name in kept - doubtful)}
        sure = [refusal for refusal in refusals if refusal.node in certain]
        return sure, len(sure) == len(refusals)

    def takes(self, frozen: FrozenGraph) -> bool:
        return self._failure(frozen) is None

    def _failure(self, frozen: FrozenGraph) -> Exception | None:
        try:
            if frozen.outputs:
                self.converter.rehearse(Graph(frozen), must_start=self.must_start)
        except (UnsupportedError, CrashError, TimeoutError, RuntimeError, ValueError) as error:
            return error
        return None


def alone(frozen: FrozenGraph, nodes: Sequence[NodeDef]) -> FrozenGraph:
    """These nodes, with their small constants."""
    index = frozen.index
    values = {tensor: small_constant(frozen, tensor) for node in nodes for tensor in data_inputs(node)}
    constants = {tensor: value for tensor, value in values.items() if value is not None}
    used = [
        tensor for node in nodes for tensor in outputs_of(index, node) if index.uses(tensor) or tensor.endswith(":0")
    ]
    return excerpt(frozen, [node.name for node in nodes], used, constants)


def can_stand_alone(index: Index, node: NodeDef) -> bool:
    tensors = (*data_inputs(node), *outputs_of(index, node))
    return bool(outputs_of(index, node)) and all(holds_values(index.dtype(tensor)) for tensor in tensors)


def _one_of_each_kind(frozen: FrozenGraph, names: set[str], varying: set[str]) -> FrozenGraph:
    """It is as quick to convert for a hundred layers as for one. If it converts, the whole is likely to."""
    index = frozen.index
    chosen: dict[Hashable, NodeDef] = {}
    for node in index.nodes.values():
        is_computed = node.name in names and varying.intersection(data_inputs(node))
        if is_computed and can_stand_alone(index, node) and len(index.with_bodies([node])) < _MANY_NODES:
            chosen.setdefault(kind_of(frozen, node, with_values=False), node)
    return alone(frozen, list(chosen.values()))


def _weights(frozen: FrozenGraph) -> dict[str, int]:
    """The number of bytes for each node that gives floats which never change."""
    index, sizes = frozen.index, {}
    for node in index.nodes.values():
        if node.op == "Const" and index.dtype(node.name).is_floating:
            sizes[node.name] = node.ByteSize()
    for name, (value, *_) in frozen.state.items():
        if is_only_read(index, index.nodes[name]) and tf.as_dtype(value.dtype).is_floating:
            sizes |= {read.name: value.nbytes for read, _ in index.uses(name)}
    return sizes


def _is_plain(index: Index, tensor: str) -> bool:
    """Whether every converter takes it as an input or an output, if it takes it at all."""
    dtype = index.dtype(tensor)
    return holds_values(dtype) and not dtype.is_complex


def _with_inseparable(index: Index, names: Iterable[str]) -> set[str]:
    """These nodes, and those that read a result of theirs for which no placeholder can stand."""

    def readers(name: str) -> list[str]:
        tensors = [tensor for tensor in outputs_of(index, index.nodes[name]) if not _is_plain(index, tensor)]
        return [node.name for tensor in tensors for node, _ in index.uses(tensor)]

    return set(reachable(names, readers))
