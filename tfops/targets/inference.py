"""What the targets of the converters share. Their files are never trained, and have little int64 arithmetic."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tfops.core.target import Failure, Target
from tfops.frontend.ir.program import VIEWS, Argument, Block, Node, Value, arguments_of
from tfops.targets import inference_lowerings
from tfops.targets.decompositions.rewriting import Decomposition
from tfops.targets.patterns import sharing_heads, shuffling_channels

_PASSING_ON = ("aten.alias.default", "aten.clone.default", "aten.permute.default", *VIEWS)
_PRODUCTS = tuple(f"aten.{op}.default" for op in ("linear", "matmul", "bmm", "scaled_dot_product_attention"))


def inference_target(
    name: str, *passes: Callable[[Block], Block], decompositions: Sequence[Decomposition] = ()
) -> Target:
    """The converters drop `Assert`, but it words the error when the validator runs the same graph in a session."""
    target = Target(
        name,
        needs_gradients=False,
        keeps_nan=False,
        has_float64=False,
        fails_by=Failure.ASSERT | Failure.TRAP,
        passes=(without_gradient_marks, sharing_heads, shuffling_channels, marking_views, *passes),
        decompositions=tuple(decompositions),
    )
    inference_lowerings.register(target)
    return target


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


def marking_views(block: Block) -> Block:
    """A pass that tells each view what is known of it, by the keyword arguments of `inference_lowerings.view`."""
    seen_as_they_are = {output.value for output in block.outputs if isinstance(output, Value)}
    nodes = []
    for node in reversed(block.nodes):
        only_multiplied = not any(spec.name in seen_as_they_are for spec in filter(None, node.results))
        if not (node.op in _PRODUCTS or (node.op in _PASSING_ON and only_multiplied)):
            seen_as_they_are |= {argument.value for argument in arguments_of(node) if isinstance(argument, Value)}
        facts: dict[str, Argument] = {"keeps_unknown_sizes": True, "only_multiplied": only_multiplied}
        nodes.append(replace(node, kwargs=facts) if node.keeps_unknown_sizes else node)
    return replace(block, nodes=tuple(reversed(nodes)))


def next_threshold(threshold: np.float32) -> np.float32:
    """The least overlap of boxes that exceeds this one. Runtimes take a subnormal number for 0, and nothing above 1."""
    return np.clip(np.nextafter(threshold, np.float32(2)), np.finfo(np.float32).tiny, np.float32(1))
