"""Find the nodes of a graph that a converter's refusal is about."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array
from tfops.base.errors import Refusal
from tfops.graph.frozen import FrozenGraph
from tfops.graph.nodes import CALL_OPS, Index, NodeDef, data_inputs, node_name, port
from tfops.graph.state import HOLDERS

# Each export and each import wraps the graph in a call, which adds a scope to the names of its nodes.
_CALL = re.compile(r"(Stateful)?PartitionedCall(_\d+)?")
_NAMED_NODE = re.compile(r""" ?(?:(?:in )?node (?:with name )?|with name:? |\((?='))['"(]([\w./>-]+)['")]\)?""")
_SMALL_CONSTANT = 64


def match(frozen: FrozenGraph, refusals: Sequence[Refusal], message: str) -> list[Refusal]:
    """The refusals with the graph's own names and ops, in its order. One whose node is not found stays as it is.

    Without `refusals`, it is the node that `message` names. A runtime that says so little has stopped at the first
    such node, so the others of its kind are added.
    """
    index, names = frozen.index, _Names(frozen.index)
    if refusals:
        found = [(refusal, names.find(refusal.node or "", refusal.op)) for refusal in refusals]
        classes = _value_numbers(index)
    elif (named := _NAMED_NODE.search(message)) and (nodes := names.find(named[1], None)):
        found = [(Refusal(message.replace(named[0], "")), nodes)]
        same_op = [node for node in index.nodes.values() if node.op == nodes[0].op]
        classes = {node.name: kind_of(frozen, node, with_values=True) for node in same_op}
    else:
        return []
    members: dict[Hashable, list[NodeDef]] = {}
    for name, key in classes.items():
        members.setdefault(key, []).append(index.nodes[name])
    matched: dict[str, Refusal] = {}
    for refusal, nodes in found:
        for node in nodes:
            is_outermost = index.nodes.get(node.name) is node
            for each in members.get(classes.get(node.name), [node]) if is_outermost else [node]:
                matched.setdefault(each.name, replace(refusal, node=each.name, op=each.op))
    in_order = [matched.pop(node.name) for node in names.nodes if node.name in matched]
    return [*in_order, *(refusal for refusal, nodes in found if not nodes)]


def kind_of(frozen: FrozenGraph, node: NodeDef, *, with_values: bool) -> Hashable:
    """What a converter goes by: op, attributes, and each input's dtype, unknown sizes and whether it is constant."""

    def describe(name: str) -> Hashable:
        tensor, value = frozen.imported.get_tensor_by_name(name), small_constant(frozen, name)
        sizes = None if tensor.shape.rank is None else tuple(size is None for size in tensor.shape)
        return tensor.dtype, sizes, value is not None and (not with_values or str(value.tolist()))

    return node.op, _attributes(node), *map(describe, data_inputs(node))


def small_constant(frozen: FrozenGraph, name: str) -> Array | None:
    """The value of a tensor such as an axis or a shape, if it is plain to see."""
    tensor = frozen.imported.get_tensor_by_name(name)
    count = tensor.shape.num_elements()
    value = tf.get_static_value(tensor) if count is not None and count <= _SMALL_CONSTANT else None
    return None if value is None else np.asarray(value, tensor.dtype.as_numpy_dtype)


def owners(index: Index, names: Sequence[str | None]) -> set[str]:
    """The outermost nodes that have these names, or that hold a node with one of them in a branch or a loop."""
    wanted = set(names)
    return {name for name, node in index.nodes.items() if any(one.name in wanted for one in index.with_bodies([node]))}


class _Names:
    def __init__(self, index: Index) -> None:
        self.nodes = index.with_bodies(index.nodes.values())
        self._by_scopes: dict[tuple[str, ...], list[NodeDef]] = {}
        for node in self.nodes:
            self._by_scopes.setdefault(scopes_of(node.name), []).append(node)

    def find(self, name: str, op: str | None) -> list[NodeDef]:
        """Several if the name fits them equally well, as in a function that is called twice."""
        if op in CALL_OPS:
            nodes = [node for node in self._by_scopes.get(scopes_of(name), ()) if "_XlaMustCompile" in node.attr]
        else:
            fitting = (self._by_scopes[scopes] for scopes in _readings(scopes_of(name)) if scopes in self._by_scopes)
            nodes = next(fitting, [])
            nodes = nodes or [one for one in self.nodes if one.name.endswith(f"/{name}") and one.op == op]
        nodes = [node for node in nodes if node.op == op] or nodes
        whole = [node for node in nodes if f"/{node.name}/" in f"/{name}/"]
        return [max(whole, key=lambda node: len(node.name))] if whole else nodes


def scopes_of(name: str) -> tuple[str, ...]:
    """With the node's own name last, and without those of calls."""
    return tuple(scope for scope in name.split("/") if not _CALL.fullmatch(scope))


def _readings(scopes: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """A converter may put scopes before a node's name. What it, or a decomposition, makes of a node adds an ending."""
    for start in range(len(scopes)):
        for end in range(len(scopes), start, -1):
            *outer, last = scopes[start:end]
            yield *outer, last
            # tf2onnx numbers its own nodes, as in `Conv2D_Cast__12`.
            if stem := re.fullmatch(r"(.+?)(_[A-Za-z]+)?__\d+", last):
                yield *outer, stem[1]


def _value_numbers(index: Index) -> dict[str, Hashable]:
    """Equal for nodes that compute the same thing. A converter keeps one of those, and so complains of only one."""
    numbers: dict[str, Hashable] = {}
    seen: dict[Hashable, int] = {}
    for node in index.ancestors(index.nodes):
        is_unique = node.op in HOLDERS or node.op.startswith("Placeholder")
        sources = tuple((numbers.get(node_name(name), name), port(name)) for name in data_inputs(node))
        key = node.name if is_unique else (node.op, hash(_attributes(node)), sources)
        numbers[node.name] = seen.setdefault(key, len(seen))
    return numbers


def _attributes(node: NodeDef) -> Hashable:
    own = sorted(key for key in node.attr if not key.startswith("_"))
    return tuple((key, node.attr[key].SerializeToString(deterministic=True)) for key in own)
