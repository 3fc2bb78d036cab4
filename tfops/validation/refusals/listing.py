"""From a converter's first complaint to the whole list."""

from tfops.base.errors import Refusal
from tfops.graph import Graph
from tfops.graph.excerpts import for_excerpts
from tfops.targets.converter import Converter
from tfops.validation.refusals.matching import match
from tfops.validation.refusals.rehearsal import Rehearsal
from tfops.validation.refusals.remedies import with_remedies
from tfops.validation.report.result import Result


def listed(result: Result, graph: Graph, converter: Converter, *, search: bool) -> list[Refusal]:
    """The refusals of the graph's own nodes. Only with `search` does that take further conversions."""
    if not (result.refusals or search):
        return []
    frozen = for_excerpts(graph)
    refusals = match(frozen, result.refusals, result.reason or "")
    if search:
        refusals += Rehearsal(converter).further_refusals(frozen, refusals)
    return list(with_remedies(refusals, frozen, converter, may_try=search))
