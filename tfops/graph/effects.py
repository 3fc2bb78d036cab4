"""What makes a graph's results differ from one call to the next: random numbers, and changes to its own state."""

import re
from collections.abc import Iterable

from tfops.graph.nodes import Index, NodeDef
from tfops.graph.stock_ops import CHANGES_STATE, listed_effect

_RANDOM = re.compile(
    r"Random|TruncatedNormal|Multinomial|Sampl|Shuffle|Stochastic|NonDeterministic|SeedGenerator|RngBitGenerator"
    r"|^Stateful(Uniform|Standard)|^Fractional|^(Timestamp|Skipgram|NegTrain|SdcaOptimizer|CudnnRNN)(V\d)?$"
)


def is_random(node: NodeDef) -> bool:
    return bool(_RANDOM.search(node.op))


def state_writer(index: Index, targets: Iterable[str]) -> NodeDef | None:
    """The first node that changes a variable, a table, a queue or an iterator when `targets` run."""
    nodes = index.with_bodies(index.ancestors(targets))
    return next((node for node in nodes if listed_effect(node.op) == CHANGES_STATE), None)
