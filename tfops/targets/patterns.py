"""Passes that find one of PyTorch's ops where a model has spelled it out in views and copies.

The nodes that they pass over stay in the block. A graph drops those that nothing reads.
"""

from dataclasses import replace

from tfops.core.target import current_target
from tfops.frontend.ir.program import VIEWS, Argument, Block, Node, Spec, Value

_TO_THE_END = 2**63 - 1
RANK_OF_SHARED_HEADS = 5


class _Origins:
    def __init__(self, block: Block) -> None:
        self._nodes = {spec.name: node for node in block.nodes for spec in node.results if spec}
        results = (spec for node in block.nodes for spec in node.results if spec)
        self._specs: dict[str, Spec] = {spec.name: spec for spec in (*block.inputs, *results)}

    def made_by(self, argument: Argument, *ops: str) -> Node | None:
        """The node that gives it, behind any that only copy, if that is of such a kind."""
        node = self._nodes.get(argument.value) if isinstance(argument, Value) else None
        if node and _only_copies(node):
            return self.made_by(node.args[0], *ops)
        return node if node and node.op in ops else None

    def shape(self, argument: Argument) -> tuple[int | None, ...]:
        """No axes for a weight."""
        spec = self._specs.get(argument.value) if isinstance(argument, Value) else None
        return spec.shape if spec else ()

    def regroups(self, view: Node, given: tuple[int | None, ...], wanted: tuple[int | None, ...]) -> bool:
        """Whether the view is from the one shape to the other, and leaves their unknown sizes as they are."""
        has_shapes = self.shape(view.args[0]) == given and _shape_of(view) == wanted
        return has_shapes and (view.keeps_unknown_sizes or None not in given)


def _only_copies(node: Node) -> bool:
    is_whole = node.op == "aten.slice.Tensor" and node.args[2:] in ((0, _TO_THE_END, 1), (None, None, 1))
    return is_whole or node.op in ("aten.alias.default", "aten.clone.default")


def _shape_of(node: Node) -> tuple[int | None, ...]:
    return node.results[0].shape if node.results and node.results[0] else ()


def sharing_heads(block: Block) -> Block:
    """Attention reads the keys and values of a group of heads, and not their copy for each head."""
    if current_target().max_rank < RANK_OF_SHARED_HEADS:
        return block
    origins = _Origins(block)

    def rewritten(node: Node) -> Node:
        if node.op != "aten.scaled_dot_product_attention.default":
            return node
        query, *copies = node.args[:3]
        shared = [_before_repeating(origins, copy) for copy in copies]
        heads = {origins.shape(x)[1:2] if len(origins.shape(x)) == 4 else () for x in (query, *copies)}
        if None in shared or len(heads) > 1 or origins.shape(shared[0])[1] != origins.shape(shared[1])[1]:
            return node
        return replace(
            node,
            args=(query, *shared, *node.args[3:]),
            kwargs=node.kwargs | {"enable_gqa": True},
            defaults=tuple(key for key in node.defaults if key != "enable_gqa"),
        )

    return replace(block, nodes=tuple(map(rewritten, block.nodes)))


def _before_repeating(origins: _Origins, copy: Argument) -> Argument:
    """`x`, if the copy is `x[:, :, None].expand(batch, groups, copies, length, depth).flatten(1, 2)`."""
    view = origins.made_by(copy, *VIEWS)
    expand = view and origins.made_by(view.args[0], "aten.expand.default")
    unsqueeze = expand and origins.made_by(expand.args[0], "aten.unsqueeze.default")
    if not (view and expand and unsqueeze) or unsqueeze.args[1] not in (2, -3) or len(_shape_of(expand)) != 5:
        return None
    batch, groups, copies, length, depth = expanded = _shape_of(expand)
    if not (groups and copies) or origins.shape(unsqueeze.args[0]) != (batch, groups, length, depth):
        return None
    return unsqueeze.args[0] if origins.regroups(view, expanded, (batch, groups * copies, length, depth)) else None


def shuffling_channels(block: Block) -> Block:
    """`x.view(batch, groups, -1, ...).transpose(1, 2).flatten(1, 2)` needs the channels first, and the op does not."""
    origins = _Origins(block)

    def rewritten(node: Node) -> Node:
        swap = origins.made_by(node.args[0], "aten.permute.default") if node.op in VIEWS else None
        split = swap and origins.made_by(swap.args[0], *VIEWS)
        if not (swap and split) or len(_shape_of(split)) < 4:
            return node
        batch, groups, members, *spatial = grouped = _shape_of(split)
        if not (groups and members) or swap.args[1] != (0, 2, 1, *range(3, len(grouped))):
            return node
        image = (batch, groups * members, *spatial)
        if not (origins.regroups(split, image, grouped) and origins.regroups(node, _shape_of(swap), image)):
            return node
        shuffle = Node("aten.channel_shuffle.default", (split.args[0], groups), node.results, module=node.module)
        return replace(shuffle, measurements=node.measurements, source=node.source)

    return replace(block, nodes=tuple(map(rewritten, block.nodes)))
