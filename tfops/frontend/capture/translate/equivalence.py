"""Prove that one export computes what another does, at the sizes for which the other was made.

Libraries often branch on a size of 1 only to skip a step that does nothing there. One graph then serves both sides.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from torch.fx import Node as FxNode

from tfops.frontend.capture.export.exporting import Export, stops_gradient
from tfops.frontend.capture.translate.assumptions import as_sympy, input_sizes
from tfops.frontend.capture.translate.translation import SYMBOLIC, Translation

aten = torch.ops.aten
# The sizes of its result say all about each of these, and with those of its input it does nothing.
_RESHAPES = (aten.view.default, aten._unsafe_view.default, aten.unsqueeze.default, aten.squeeze.dims, aten.squeeze.dim)
_COPIES = (aten.expand.default, aten.alias.default, aten.clone.default, aten._to_copy.default, aten.repeat.default)


def is_special_case(general: Translation, special: Translation) -> bool:
    # An export with decisions is only one of several ways through the module.
    if general.updates != special.updates or general.export.decisions or special.export.decisions:
        return False
    sizes = _substitution(general.export, special.export)
    if sizes is None:
        return False
    known: dict[Hashable, int] = {}
    return _Numbering(general, sizes, known).of_outputs() == _Numbering(special, {}, known).of_outputs()


def _substitution(general: Export, special: Export) -> dict[Any, Any] | None:
    """Each symbol of the general export in terms of the special one's, if its sizes are a special case at all."""
    wide, narrow = input_sizes(general), input_sizes(special)
    sizes = {wide[axis]: narrow[axis] for axis in reversed(wide) if wide[axis].is_Symbol}
    return sizes if all(wide[axis].xreplace(sizes) == narrow[axis] for axis in wide) else None


def _is_plain_slice(node: FxNode) -> bool:
    return node.target is aten.slice.Tensor and node.args[4:] in ((), (1,))


class _Numbering:
    """Value numbering: two values get one number only if they are computed alike from values of one number."""

    def __init__(self, translation: Translation, sizes: Mapping[Any, Any], known: dict[Hashable, int]) -> None:
        self._translation = translation
        self._sizes = sizes
        self._known = known
        self._numbers: dict[FxNode, Hashable] = {}
        self._random_draws = 0

    def of_outputs(self) -> Hashable:
        *nodes, output = self._translation.export.program.graph.nodes
        measured = []
        for node in nodes:
            value = node.meta.get("val")
            if node.meta.get("unbacked_bindings"):  # Its symbols have no number, so what defines them must agree.
                measured.append((self._computation(node), self._describe(value)))
            if isinstance(value, (*SYMBOLIC, int, float)):
                self._numbers[node] = self._describe(value)
            elif self._does_nothing(node):
                self._numbers[node] = self._numbers[node.all_input_nodes[0]]
            else:
                self._numbers[node] = self._known.setdefault(self._computation(node), len(self._known))
        return self._describe(output.args[0]), tuple(measured)

    def _describe(self, value: Any) -> Hashable:
        if isinstance(value, FxNode):
            return self._numbers[value]
        if isinstance(value, list | tuple):
            return tuple(map(self._describe, value))
        if isinstance(value, dict):
            return tuple((name, self._describe(item)) for name, item in sorted(value.items()))
        if isinstance(value, torch.Tensor):
            return value.dtype, self._describe(value.shape)
        return str(as_sympy(value).xreplace(self._sizes)) if isinstance(value, SYMBOLIC) else repr(value)

    def _computation(self, node: FxNode) -> Hashable:
        if node.op == "placeholder":
            return self._translation.names.get(node)
        if node.op == "get_attr":  # Branches and loops are not compared, so they never agree.
            return node
        if node.target in _RESHAPES:
            return "reshape", self._describe((node.args[0], node.meta["val"])), stops_gradient(node)
        if _is_plain_slice(node):
            x, dim, start = (*node.args, None, None)[:3]
            return "slice", self._describe((x, dim or 0, start or 0, node.meta["val"])), stops_gradient(node)
        draw = None
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):  # No two draws are the same value.
            self._random_draws += 1
            draw = self._random_draws
        return node.target, self._describe((node.args, node.kwargs)), stops_gradient(node), draw

    def _does_nothing(self, node: FxNode) -> bool:
        if not (node.target in _RESHAPES + _COPIES or _is_plain_slice(node)):
            return False
        source = node.all_input_nodes[0]
        may_pass_gradient = source.meta["val"].is_floating_point() and not stops_gradient(source)
        if stops_gradient(node) and may_pass_gradient:
            return False
        return self._describe(node.meta["val"]) == self._describe(source.meta["val"])
