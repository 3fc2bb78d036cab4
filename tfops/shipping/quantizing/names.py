"""The submodule or Keras layer that an op of a .tflite file was made for, from the names of its tensors."""

import abc
import difflib
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, TypeAlias

import keras

from tfops.base.torch_modules import is_torch_module
from tfops.frontend.execute.interpreter import scope_of
from tfops.graph import Graph
from tfops.targets.converted_file import OUTPUT
from tfops.validation.quantized import source_of
from tfops.validation.refusals.matching import scopes_of

Node: TypeAlias = tuple[str, ...]
"""A node's scopes, and last its own name."""

_PRODUCT = re.compile(r"MatMul|Conv\d|Depthwise|Einsum|Tensordot|Gather", re.IGNORECASE)


def names_for(graph: Graph, subject: object) -> "Names":
    return _Submodules(graph, subject) if graph.traced and graph.traced.made_for else _Scopes(graph)


def require_known(name: str, of_signatures: Sequence["Names"]) -> None:
    if not any(names.knows(name) for names in of_signatures):
        known = sorted({choice for names in of_signatures for choice in names.choices()})
        near = difflib.get_close_matches(name, known, cutoff=0.4) or known[:8]
        hint = f"; it has {', '.join(map(repr, near))}" if near else ""
        raise ValueError(f"keep_float names {name!r}, and the model has no such submodule or layer{hint}")


class Names(abc.ABC):
    """An op or a layer is given by the names of its tensors, in which the converter has joined those of the nodes."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    @abc.abstractmethod
    def _label(self, node: Node) -> str: ...

    @abc.abstractmethod
    def _is_in(self, name: str, node: Node) -> bool: ...

    @abc.abstractmethod
    def knows(self, name: str) -> bool: ...

    @abc.abstractmethod
    def choices(self) -> Collection[str]: ...

    def of(self, tensors: Sequence[str]) -> str:
        return self._label(self._main_node(tensors))

    def matching(self, name: str, layers: Sequence[Sequence[str]]) -> list[int]:
        """Those that are in that submodule or layer. If there is none, those into which the converter has fused it."""
        own = [number for number, tensors in enumerate(layers) if self._is_in(name, self._main_node(tensors))]
        fused = (n for n, tensors in enumerate(layers) if any(self._is_in(name, node) for node in self._nodes(tensors)))
        return own or list(fused)

    def _main_node(self, tensors: Sequence[str]) -> Node:
        nodes = self._nodes(tensors)
        return next((node for node in nodes if _PRODUCT.search(node[-1])), nodes[0] if nodes else ("unnamed",))

    def _nodes(self, tensors: Sequence[str]) -> list[Node]:
        names = [name for tensor in tensors for name in self._behind(tensor)]
        return [scopes for name in names if name and not name.startswith("arith.") and (scopes := scopes_of(name))]

    def _behind(self, tensor: str) -> Collection[str]:
        """The converter names an output after its place alone. Its op's weights may have more names."""
        frozen = self._graph.frozen
        if not (tensor.startswith(OUTPUT) and (spec := frozen.outputs.get(tensor.removeprefix(OUTPUT)))):
            return tensor.split(";")
        return [source_of(frozen.flat_index, spec.name).name]


class _Submodules(Names):
    """A label is a submodule's path, or "" for the module itself."""

    def __init__(self, graph: Graph, subject: Any) -> None:
        super().__init__(graph)
        assert graph.traced
        self._model_name = getattr(graph.traced.subject, "name", None)
        self._by_node = {scopes_of(node): one.submodule for node, one in graph.traced.made_for.items()}
        used = [path.split(".") for path in set(self._by_node.values()) - {""}]
        paths = {".".join(parts[:end]) for parts in used for end in range(1, len(parts) + 1)}
        self._by_scopes = {tuple(scope_of(path).split("/")): path for path in sorted(paths)}
        self._aliases = {path: {path} for path in paths}
        """A submodule may have several paths."""
        by_module: dict[int, set[str]] = {}
        for path, module in subject.named_modules(remove_duplicate=False) if is_torch_module(subject) else ():
            if path:
                self._aliases[path] = by_module.setdefault(id(module), set())
                self._aliases[path].add(path)

    def knows(self, name: str) -> bool:
        return name in self._aliases

    def choices(self) -> Collection[str]:
        return self._aliases

    def _is_in(self, name: str, node: Node) -> bool:
        label = self._label(node)
        return any(f"{path}.".startswith(f"{name}.") for path in self._aliases.get(label, ()))

    def _label(self, node: Node) -> str:
        """If the converter has changed its name, the longest path among its scopes. The model's name comes first."""
        if node in self._by_node:
            return self._by_node[node]
        for start in (1, 0, *range(2, len(node))):
            for end in range(len(node) - 1, start, -1):
                if path := self._by_scopes.get(node[start:end]):
                    return path
            if start == 0 and node[0] == self._model_name:
                break
        return ""


class _Scopes(Names):
    """A label is a node's scope, or its name if it has none. In a Keras model, the scopes are the layers."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        index, model = graph.frozen.index, graph.traced and graph.traced.subject
        nodes = index.with_bodies(index.nodes.values())
        self._all = [scopes_of(node.name) for node in nodes]
        self._layers = set(_layer_names(model))
        self._first_calls: dict[Node, str] = {}
        """For a later call of a layer, whose scope TensorFlow numbers: that of the first, which has the weights."""
        for node in (node for node in nodes if node.op == "ReadVariableOp" and self._layers):
            own, first = scopes_of(node.name), scopes_of(node.input[0])
            for depth, (scope, other) in enumerate(zip(own, first, strict=False), 1):
                if scope != other and _unnumbered(scope) in (other, _unnumbered(other)):
                    self._first_calls[own[:depth]] = other

    def knows(self, name: str) -> bool:
        return name in self._layers or any(self._is_in(name, node) for node in self._all)

    def choices(self) -> Collection[str]:
        return self._layers or {scope for node in self._all for scope in node[:-1] or node}

    def _is_in(self, name: str, node: Node) -> bool:
        return f"/{name}/" in f"/{'/'.join(self._by_layers(node))}/"

    def _label(self, node: Node) -> str:
        return "/".join(self._by_layers(node)[:-1] or node)

    def _by_layers(self, node: Node) -> list[str]:
        """A layer's first call is numbered too, if another's later call has taken its name."""
        scopes = [self._first_calls.get(node[:depth], scope) for depth, scope in enumerate(node, 1)]
        return [_unnumbered(x) if x not in self._layers and _unnumbered(x) in self._layers else x for x in scopes]


def _unnumbered(scope: str) -> str:
    return re.sub(r"_\d+$", "", scope)


def _layer_names(model: object) -> Iterator[str]:
    for layer in model.layers if isinstance(model, keras.Model) else ():
        yield layer.name
        yield from _layer_names(layer)
