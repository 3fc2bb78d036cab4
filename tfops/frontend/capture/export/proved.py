"""Take out the assertions that an export makes about a size which depends on data, where its op cannot break them."""

from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from tfops.frontend.capture.export.decisions import unknown_sizes

aten = torch.ops.aten


def drop_proved_assertions(program: ExportedProgram) -> None:
    ranges: dict[Any, Any] = {}
    for node in list(program.graph.nodes):
        value = node.meta.get("val")
        if node.meta.get("unbacked_bindings") and isinstance(value, torch.Tensor):
            sizes = unknown_sizes(value)
            ranges = {size: ValueRanges(0, _most(node)) for size in sizes if size.is_Symbol} | ranges
        elif node.target is aten._assert_scalar.default and _is_proved(node.args[0], ranges):
            program.graph.erase_node(node)


def _most(node: torch.fx.Node) -> Any:
    count = node.all_input_nodes[0].meta["val"].numel() if node.target is aten.nonzero.default else None
    return count if isinstance(count, int) else int_oo


def _is_proved(condition: Any, ranges: dict[Any, Any]) -> bool:
    value = condition.meta.get("val") if isinstance(condition, torch.fx.Node) else None
    if not isinstance(value, torch.SymBool) or not value.node.expr.free_symbols <= ranges.keys():
        return False
    return bool(bound_sympy(value.node.expr, ranges).lower)
