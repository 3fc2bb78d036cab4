"""Note which unknown sizes a view or an expansion leaves as they are, so that no file has to compute them."""

from dataclasses import replace
from typing import Any

from torch.fx import Node as FxNode

from tfops.frontend.capture.translate.assumptions import as_sympy
from tfops.frontend.ir.program import VIEWS, Node


def with_kept_sizes(node: Node, exported: FxNode) -> Node:
    if node.op not in (*VIEWS, "aten.expand.default"):
        return node
    before, after = (list(map(as_sympy, each.meta["val"].shape)) for each in (exported.all_input_nodes[0], exported))
    if node.op in VIEWS:
        return replace(node, keeps_unknown_sizes=_unknown(before) == _unknown(after) != [])
    x, sizes = node.args
    assert isinstance(sizes, tuple)
    axes = zip([None] * (len(after) - len(before)) + before, after, sizes, strict=True)
    return replace(node, args=(x, tuple(-1 if old == new and new.free_symbols else size for old, new, size in axes)))


def _unknown(sizes: list[Any]) -> list[Any]:
    return [size for size in sizes if size.free_symbols]
