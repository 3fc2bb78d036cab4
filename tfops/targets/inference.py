"""What the targets of the converters share. Their files are never trained, and have little int64 arithmetic."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tfops.core.target import Failure, Target
from tfops.frontend.ir.program import Argument, Block, Node
from tfops.targets.decompositions.rewriting import Decomposition


def inference_target(name: str, *passes: Callable[[Block], Block], decompositions: Sequence[Decomposition]) -> Target:
    """The converters drop `Assert`, but it words the error when the validator runs the same graph in a session."""
    return Target(
        name,
        needs_gradients=False,
        keeps_nan=False,
        has_float64=False,
        fails_by=Failure.ASSERT | Failure.TRAP,
        passes=(without_gradient_marks, *passes),
        decompositions=tuple(decompositions),
    )


def without_gradient_marks(block: Block) -> Block:
    """A pass that takes out custom backward passes, and all else that only says how a gradient flows."""
    nodes = []
    for node in block.nodes:
        if node.op == "tfops.with_gradient_of.default":
            nodes += _passing_on(node, node.args[:1])
        elif node.op == "tfops.with_backward.default":
            assert isinstance(node.args[0], tuple)
            nodes += _passing_on(node, node.args[0])
        else:
            nodes.append(replace(node, stops_gradient=False))
    return replace(block, nodes=tuple(nodes))


def _passing_on(node: Node, values: Sequence[Argument]) -> list[Node]:
    pairs = zip(values, node.results, strict=True)
    return [Node("aten.alias.default", (value,), (spec,), module=node.module) for value, spec in pairs if spec]
