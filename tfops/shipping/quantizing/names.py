"""The submodule or Keras layer that an op of a .tflite file was made for, from the names of its tensors."""

import difflib
import re
from collections.abc import Collection, Sequence

from tfops.base.torch_modules import is_torch_module
from tfops.frontend.execute.interpreter import scope_of
from tfops.graph import Graph
from tfops.targets.converted_file import OUTPUT
from tfops.validation.quantized import source_of
from tfops.validation.refusals.matching import scopes_of

_PRODUCT = re.compile(r"MatMul|Conv\d|Depthwise|Einsum|Tensordot|Gather", re.IGNORECASE)


class Names:
    def __init__(self, graph: Graph, subject: object) -> None:
        self._graph = graph
        modules = {one.submodule for one in graph.traced.made_for.values()} if graph.traced else set()
        modules |= {name for name, _ in subject.named_modules()} if is_torch_module(subject) else set()  # type: ignore[attr-defined]
        parents = {".".join(parts[:end]) for name in modules if (parts := name.split(".")) for end in range(len(parts))}
        self._submodules = {tuple(scope_of(name).split("/")): name for name in (modules | parents) - {""}}
        self._model_name = getattr(graph.traced and graph.traced.subject, "name", None)
        self._is_from_torch = bool(graph.traced and graph.traced.made_for)

    def require_known(self, names: Collection[str]) -> None:
        if not names:
            return
        index = self._graph.frozen.index
        nodes = [scopes_of(node.name) for node in index.with_bodies(index.nodes.values())]
        for name in names:
            if name not in self._submodules.values() and not any(self._is_in(name, node) for node in nodes):
                known = self._submodules.values() if self._is_from_torch else {x for node in nodes for x in node[:-1]}
                near = difflib.get_close_matches(name, sorted(known), cutoff=0.4) or sorted(known)[:8]
                hint = f"; it has {', '.join(map(repr, near))}" if near else ""
                raise ValueError(f"keep_float names {name!r}, and the model has no such submodule or layer{hint}")

    def of(self, tensors: Sequence[str]) -> str:
        """For a PyTorch module the submodule's path, and else the node's scope. "" is the module itself."""
        node = self._main_node(tensors)
        return self._submodule(node) if self._is_from_torch else "/".join(node[:-1] or node)

    def matching(self, name: str, layers: Sequence[Sequence[str]]) -> list[int]:
        """Those that are in that submodule or layer. If there is none, those into which the converter has fused it."""
        own = [number for number, tensors in enumerate(layers) if self._is_in(name, self._main_node(tensors))]
        fused = (n for n, tensors in enumerate(layers) if any(self._is_in(name, node) for node in self._nodes(tensors)))
        return own or list(fused)

    def _is_in(self, name: str, node: Sequence[str]) -> bool:
        if self._is_from_torch and name in self._submodules.values():
            return f"{self._submodule(node)}.".startswith(f"{name}.")
        return not self._is_from_torch and f"/{name}/" in f"/{'/'.join(node)}/"

    def _submodule(self, node: Sequence[str]) -> str:
        """The longest path among its scopes. Those begin with the model's name, unless the converter has dropped it."""
        for start in (1, 0, *range(2, len(node))):
            for end in range(len(node) - 1, start, -1):
                if name := self._submodules.get(tuple(node[start:end])):
                    return name
            if start == 0 and len(node) > 1 and node[0] == self._model_name:
                break
        return ""

    def _main_node(self, tensors: Sequence[str]) -> Sequence[str]:
        """Of those that were fused into one op."""
        nodes = self._nodes(tensors)
        return next((node for node in nodes if _PRODUCT.search(node[-1])), nodes[0] if nodes else ("unnamed",))

    def _nodes(self, tensors: Sequence[str]) -> list[Sequence[str]]:
        names = [name for tensor in tensors for name in self._behind(tensor)]
        return [scopes for name in names if name and not name.startswith("arith.") and (scopes := scopes_of(name))]

    def _behind(self, tensor: str) -> Collection[str]:
        """The converter names an output after its place alone. Its op's weights may have more names."""
        frozen = self._graph.frozen
        if not (tensor.startswith(OUTPUT) and (spec := frozen.outputs.get(tensor.removeprefix(OUTPUT)))):
            return tensor.split(";")
        return [source_of(frozen.flat_index, spec.name).name]
