"""Find the unsafe nodes of a graph, such as those that touch files or call Python, before it is imported or run.

Importing is no safer than running: TensorFlow runs constant parts of a graph to infer shapes.
"""

import collections
import enum
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import tensorflow as tf

from tfops.graph import stock_ops
from tfops.graph.nodes import (
    CALL_OPS,
    Index,
    NodeDef,
    describe,
    function_attributes,
    node_name,
    reachable,
    registered_op,
    short_name,
)
from tfops.graph.state import VARIABLES

_BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
_DEEPEST = 8  # A function may call itself.

# These ops touch a file only if this attribute names one: (attribute, how the values that name none begin).
_FILE_ATTRIBUTES = {
    "PrintV2": ("output_stream", (b"stdout", b"stderr", b"log(")),
    "DecodeProtoV2": ("descriptor_source", (b"local://", b"bytes://")),
    "EncodeProto": ("descriptor_source", (b"local://", b"bytes://")),
    "FixedUnigramCandidateSampler": ("vocab_file", ()),
}


class FileName(enum.Enum):
    """What a string tensor is known to hold."""

    OWN = "the name of the model's own checkpoint or asset"
    EMPTY = "the empty string"


Call: TypeAlias = tuple[str, tuple[FileName | None, ...]]
"""A function's name, and what is known of its last arguments."""


def hazards(
    index: Index, targets: Iterable[str], own_files: Collection[str] = (), fed: Collection[str] = ()
) -> list[str]:
    """Describe each unsafe node that running `targets` would execute, if the tensors in `fed` are given.

    The nodes in `own_files` name files that it may read.
    """
    known = dict.fromkeys(own_files, FileName.OWN) | dict.fromkeys(map(short_name, fed))
    found, calls = _Body(index, index.nodes, known).search(index.running(targets, fed))
    return found + hazards_of_calls(index, calls)


def hazards_of_calls(index: Index, calls: Iterable[Call]) -> list[str]:
    """The same for functions. Every node of a body counts: TensorFlow may keep a stateful one that nothing reads."""
    found: list[str] = []
    waiting, seen = collections.deque(calls), set()
    while waiting:
        name, arguments = call = waiting.popleft()
        if call not in seen and name in index.functions:
            seen.add(call)
            function = index.functions[name]
            in_body, called = _Body.of(index, function, arguments).search(function.node_def)
            found += in_body
            waiting += [*called, *((other, ()) for other in _companions(index, function))]
    return list(dict.fromkeys(found))


def refuse(found: Sequence[str]) -> None:
    if found:
        raise ValueError(
            f"refusing to run the graph: {found[0]}. If you trust it, pass allow_unsafe=True (--allow-unsafe)"
        )


def _danger(op: str) -> str | None:
    """Why an op is unsafe, or None if it is safe. The ops of the user's own library are trusted."""
    what = stock_ops.effect(op)
    return None if what in (stock_ops.HARMLESS, stock_ops.CHANGES_STATE) or library_ops([op]) else what


def library_ops(ops: Iterable[str]) -> list[str]:
    """Those of `ops` that come from a library that was loaded with `tf.load_op_library`."""
    others = sorted(op for op in set(ops) if not hasattr(tf.raw_ops, op) and registered_op(op))
    if not others:
        return []
    # TensorFlow keeps no public record of these libraries. It makes a module for each, and marks it so.
    namespaces = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    libraries = [names for names in namespaces if "_IS_TENSORFLOW_PLUGIN" in names]
    return [op for op in others if any(op in names for names in libraries)]


def _companions(index: Index, function: Any) -> Iterator[str]:
    """The functions that may run in the place of this one, or as its gradient."""
    for gradient in index.graph_def.library.gradient:
        if gradient.function_name == function.signature.name:
            yield gradient.gradient_func
    if interface := function.attr.get("api_implements"):  # TensorFlow's optimizer picks one that suits the device.
        yield from (name for name, other in index.functions.items() if other.attr.get("api_implements") == interface)


@dataclass(frozen=True)
class _Body:
    """The nodes of the graph or of one call of a function, and the file names that come in."""

    index: Index
    nodes: Mapping[str, NodeDef]
    known: Mapping[str, FileName | None]
    depth: int = 0
    """How many calls a file name has been followed through."""
    callees: dict[str, "_Body | None"] = field(default_factory=dict)
    """By the calling node. Without it, many strings that pass through many calls would take exponential time."""

    @classmethod
    def of(cls, index: Index, function: Any, arguments: Sequence[FileName | None]) -> "_Body":
        names = [argument.name for argument in function.signature.input_arg]
        known = dict.fromkeys(names) | dict(zip(reversed(names), reversed(arguments), strict=False))
        return cls(index, {node.name: node for node in function.node_def}, known)

    def search(self, nodes: Iterable[NodeDef]) -> tuple[list[str], list[Call]]:
        """The hazards among `nodes`, and the calls that they lead to."""
        found: list[str] = []
        calls: list[Call] = []
        for node in nodes:
            if (danger := _danger(node.op)) and not self._is_harmless_here(node):
                found.append(f"node {describe(node)} {danger}")
            calls += self._calls(node)
            if gradient_type := node.attr.get("_gradient_op_type"):
                stored = self.index.graph_def.library.registered_gradients
                calls += [(g.gradient_func, ()) for g in stored if g.registered_op_type.encode() == gradient_type.s]
        return found, calls

    def _is_harmless_here(self, node: NodeDef) -> bool:
        if node.op in _FILE_ATTRIBUTES:
            attribute, harmless = _FILE_ATTRIBUTES[node.op]
            value = node.attr.get(attribute)  # A generic function leaves the value to its caller.
            return value is None or (value.HasField("s") and (not value.s or value.s.startswith(harmless)))
        positions = stock_ops.path_inputs(registered_op(node.op))
        paths = {self._file_name(tensor) for n, tensor in enumerate(_values_in(node)) if n in positions}
        if node.op in ("CacheDataset", "CacheDatasetV2"):
            return paths == {FileName.EMPTY}
        return _danger(node.op) == stock_ops.READS_FILES and paths == {FileName.OWN}

    def _calls(self, node: NodeDef) -> list[Call]:
        names = [node.op, *(function.name for function in function_attributes(node))]
        passed: list[str] = []
        if node.op in CALL_OPS or node.op in self.index.functions:
            passed = _values_in(node)
        elif node.op in _BRANCHES:
            passed = _values_in(node)[1:]
        return [(name, self._arguments(name, passed)) for name in names if name in self.index.functions]

    def _arguments(self, function: str, tensors: Sequence[str]) -> tuple[FileName | None, ...]:
        arguments = self.index.functions[function].signature.input_arg
        if len(arguments) != len(tensors):
            return ()
        pairs = zip(arguments, tensors, strict=True)
        return tuple(self._file_name(tensor) if argument.type == tf.string else None for argument, tensor in pairs)

    def _file_name(self, tensor: str) -> FileName | None:
        """What a string tensor holds, if all the places that it can come from agree."""
        sources = [name for name in reachable([tensor], self._copied_from) if not self._copied_from(name)]
        names = {self._made_at(source) for source in sources}
        return names.pop() if len(names) == 1 else None

    def _copied_from(self, tensor: str) -> list[str]:
        node = self.nodes.get(node_name(tensor))
        if node is None or short_name(tensor) in self.known:
            return []
        if node.op in ("Identity", "IdentityN", "ReadVariableOp"):
            return _values_in(node)[_position(tensor) :][:1]
        if node.op in VARIABLES:  # A SavedModel keeps the name of each asset in a variable.
            users = [other for other in self.nodes.values() if node.name in map(node_name, _values_in(other))]
            writers = [user for user in users if not self._only_reads(node, user)]
            if all(writer.op in ("Assign", "AssignVariableOp") for writer in writers):
                return [value for writer in writers for value in _values_in(writer)[1:]]
        return []

    @staticmethod
    def _only_reads(variable: NodeDef, user: NodeDef) -> bool:
        if variable.op == "VarHandleOp":
            return user.op in ("ReadVariableOp", "VarIsInitializedOp")
        op_def = registered_op(user.op)
        return op_def is not None and not any(argument.is_ref for argument in op_def.input_arg)

    def _made_at(self, tensor: str) -> FileName | None:
        node = self.nodes.get(node_name(tensor))
        if node is None or short_name(tensor) in self.known:
            return self.known.get(short_name(tensor))
        if node.op == "Const" and "value" in node.attr:
            value = node.attr["value"].tensor
            return FileName.EMPTY if list(value.string_val) == [b""] and not value.tensor_content else None
        if node.op in CALL_OPS and "f" in node.attr:
            return self._returned_by(node, _position(tensor))
        return None

    def _returned_by(self, call: NodeDef, position: int) -> FileName | None:
        name = call.attr["f"].func.name
        function = self.index.functions.get(name)
        if function is None or position >= len(function.signature.output_arg) or self.depth > _DEEPEST:
            return None
        if call.name not in self.callees:
            self.callees[call.name] = None  # Until it is known, in case the call feeds itself.
            arguments = replace(self, depth=self.depth + 1)._arguments(name, _values_in(call))  # noqa: SLF001
            self.callees[call.name] = replace(_Body.of(self.index, function, arguments), depth=self.depth + 1)
        body = self.callees[call.name]
        result = function.ret.get(function.signature.output_arg[position].name, "")
        return body._file_name(result) if body else None  # noqa: SLF001


def _values_in(node: NodeDef) -> list[str]:
    """A node's inputs without its control inputs. Unlike `data_inputs`, this keeps a function's `node:output:0`."""
    return [name for name in node.input if not name.startswith("^")]


def _position(tensor: str) -> int:
    """The 1 of `node:1`, and of `node:output:1` in a function."""
    _, colon, last = tensor.rpartition(":")
    return int(last) if colon and last.isdigit() else 0
