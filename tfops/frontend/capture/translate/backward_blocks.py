"""Move each traced backward out of the block that it was traced in, into a block of its own."""

from collections.abc import Mapping
from dataclasses import replace

from tfops.frontend.errors import ConversionError
from tfops.frontend.ir import program
from tfops.frontend.ir.program import Block, Node, Spec, Value

_GIVEN_LATER, _WITH_BACKWARD = "tfops.given_later.default", "tfops.with_backward.default"


def with_backward_blocks(block: Block, stored: Mapping[str, Spec]) -> Block:
    """`stored` describes the weights and literals."""
    markers = [node for node in block.nodes if node.op == _WITH_BACKWARD]
    if not any(node.op == _GIVEN_LATER for node in block.nodes):
        return block
    results = [spec for node in block.nodes for spec in node.results if spec]
    specs = {**stored, **{spec.name: spec for spec in (*block.inputs, *results)}}
    nodes = list(block.nodes)
    for marker in markers:
        outputs, inputs, given, gradients = marker.args
        later = _names(given)
        inside = _depending_on(later, [node for node in nodes if node is not marker])
        made = {*later, *(spec.name for node in inside for spec in node.results if spec)}
        read = [*(name for node in inside for name in _names(tuple(program.arguments_of(node)))), *_names(gradients)]
        operands = [name for name in dict.fromkeys(read) if name not in made]
        assert isinstance(gradients, tuple)
        backward = Block(tuple(specs[name] for name in (*later, *operands)), tuple(inside), gradients)
        whole = replace(marker, args=(outputs, inputs, backward, tuple(map(Value, operands))))
        moved = {*map(id, inside), *(id(node) for node in nodes if node.op == _GIVEN_LATER and _makes(node, later))}
        nodes = [whole if node is marker else node for node in nodes if id(node) not in moved]
        if made & set(_names(block.outputs)):
            raise ConversionError("a custom backward changes the module's state")
    # The backward of a function whose results go unused has lost its marker.
    unused = [node.results[0].name for node in nodes if node.op == _GIVEN_LATER and node.results[0]]
    dead = {*map(id, _depending_on(unused, nodes)), *(id(node) for node in nodes if node.op == _GIVEN_LATER)}
    return replace(block, nodes=tuple(node for node in nodes if id(node) not in dead))


def _names(argument: program.Argument) -> list[str]:
    return [item.value for item in program.flat_arguments(argument) if isinstance(item, Value)]


def _makes(node: Node, names: list[str]) -> bool:
    return any(spec and spec.name in names for spec in node.results)


def _depending_on(names: list[str], nodes: list[Node]) -> list[Node]:
    reached, found = set(names), []
    for node in nodes:
        if not reached.isdisjoint(_names(tuple(program.arguments_of(node)))):
            found.append(node)
            reached |= {spec.name for spec in node.results if spec}
    return found
