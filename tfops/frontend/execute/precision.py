"""Find the values of a block that need more than ordinary rounding, because of what is made of them."""

from collections.abc import Mapping

from tfops.frontend.execute.promotion import Promotion
from tfops.frontend.execute.registry import Lowering, Need
from tfops.frontend.ir import program
from tfops.frontend.ir.program import Block, Node

_WHOLE_NUMBERS = {name for name in program.DTYPES if "int" in name}


def needs_of_results(block: Block, lowerings: Mapping[str, Lowering], of_outputs: Need) -> list[Need]:
    """For each node, what the nodes after it need of its results."""
    needs = {output.value: of_outputs for output in block.outputs if isinstance(output, program.Value)}
    by_node = []
    for node in reversed(block.nodes):
        of_results = Need.NOTHING
        for spec in filter(None, node.results):
            if "float" in spec.dtype:
                of_results |= needs.get(spec.name, Need.NOTHING)
        by_node.append(of_results)
        of_arguments = _need_of_arguments(node, lowerings[node.op], of_results)
        for argument in program.arguments_of(node):
            if isinstance(argument, program.Value):
                needs[argument.value] = needs.get(argument.value, Need.NOTHING) | of_arguments
    return by_node[::-1]


def _need_of_arguments(node: Node, lowering: Lowering, of_results: Need) -> Need:
    if any(isinstance(argument, Block) for argument in program.arguments_of(node)):
        return Need.ALL
    promotions = lowering.promotions.values()
    if Promotion.FACTOR in promotions:  # No two runtimes add up a matrix product alike.
        return Need.NOTHING
    dtypes = {spec.dtype for spec in filter(None, node.results)}
    if dtypes <= _WHOLE_NUMBERS and Promotion.STORED in promotions:  # A cast.
        return Need.ALL
    if dtypes <= {*_WHOLE_NUMBERS, "bool"}:  # A comparison, or a search.
        return Need.LAST_BIT
    return of_results | lowering.needs
