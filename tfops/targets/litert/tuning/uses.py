"""Who reads a tensor. Folding a step into another pays only if nothing else needs what lay between them."""

import collections
from collections.abc import Sequence

from tfops.targets.litert.subgraph import Op, Subgraph, Tensor

_SMALL_WEIGHTS = 2**12


class Uses:
    """As a graph is before it is rewritten. Of a tensor that a rule makes meanwhile, nothing is known."""

    def __init__(self, graph: Subgraph, all_graphs: Sequence[Subgraph]) -> None:
        self._readers, self._outputs = graph.readers(), set(graph.outputs)
        constants = (x.value for one in all_graphs for op in one.ops for x in op.inputs if x.value is not None)
        self._of_memory = collections.Counter(value.ctypes.data for value in constants)

    def readers(self, x: Tensor) -> list[Op]:
        """None for an output, since its caller reads that too."""
        return [] if x in self._outputs else self._readers.get(x, [])

    def only_for_this(self, x: Tensor, *kinds: str) -> Op | None:
        """The op that makes it, if that is of such a kind, and one op alone reads it."""
        return x.made_by(*kinds) if len(self.readers(x)) == 1 else None

    def may_change(self, weights: Tensor) -> bool:
        """Not if another op or signature shares them, since the file would then hold them twice."""
        value = weights.value
        return value is not None and (value.nbytes < _SMALL_WEIGHTS or self._of_memory[value.ctypes.data] == 1)
