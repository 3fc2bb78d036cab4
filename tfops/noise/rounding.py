"""Which floating-point arithmetic each tensor of a graph has been through, and the tolerance that follows from it."""

import functools

import tensorflow as tf

from tfops.compare.tolerance import USUAL, Tolerance
from tfops.graph.dataflow import downstream_of, is_float, moves_data
from tfops.graph.effects import state_writer
from tfops.graph.nodes import Index, NodeDef, data_inputs, holds_values, node_name, port, reachable

# Recorded values have often been through text, or come from another machine.
_FINEST_FOR_RECORDED = 1e-7


def is_narrowing_cast(node: NodeDef) -> bool:
    """XLA may skip a cast that narrows, so only one that widens counts as moving."""
    if node.op != "Cast":
        return False
    source, result = (tf.as_dtype(node.attr[name].type).real_dtype for name in ("SrcT", "DstT"))
    return source.is_floating and result.is_floating and result != source and result.size <= source.size


class Tolerances:
    """The tolerance of each tensor in an inlined graph. `rtol` or `atol` selects fixed tolerances for floats."""

    def __init__(self, index: Index, rtol: float | None, atol: float | None, *, recorded: bool = False) -> None:
        self._index, self._rtol, self._atol = index, rtol, atol
        self._is_fixed = rtol is not None or atol is not None
        self._finest = _FINEST_FOR_RECORDED if recorded else 0.0
        self._has_writes = state_writer(index, index.nodes) is not None
        self._known: dict[str, frozenset[tf.DType]] = {}
        self._of_node: dict[str, frozenset[tf.DType]] = {}

    def of(self, tensor: str) -> Tolerance:
        if is_float(self._index.dtype(tensor)) and (rounded_in := self._rounded_in(tensor)):
            return self._for(self._index.dtype(tensor), rounded_in)
        if self._is_fixed:
            return self._fixed(0.0, 0.0) if is_float(self._index.dtype(tensor)) else Tolerance()
        # An integer, or data that an integer chose, can flip with a float that was nearly a tie.
        return Tolerance(follows_graph=tensor in self._after_rounding)

    def of_arithmetic(self, tensor: str) -> Tolerance:
        """For a float that the reference may have computed, even if the graph only moves it."""
        dtype = self._index.dtype(tensor)
        return self._for(dtype, self._rounded_in(tensor) | {dtype})

    def of_gradients(self, sources: list[str], outputs: list[str]) -> list[Tolerance]:
        """A backward pass adds floats even where the forward pass only moves them."""
        dtypes = {dtype.real_dtype for dtype in map(self._index.dtype, outputs) if is_float(dtype)}
        rounded_in = frozenset(dtypes).union(*map(self._rounded_in, outputs))
        return [self._for(dtype, rounded_in | {dtype.real_dtype}) for dtype in map(self._index.dtype, sources)]

    def _for(self, dtype: tf.DType, rounded_in: frozenset[tf.DType]) -> Tolerance:
        coarsest = max((USUAL.get(one.name, USUAL["bfloat16"]) for one in rounded_in), key=lambda usual: usual.rtol)
        if self._is_fixed:
            return self._fixed(*(max(default, self._finest) for default in coarsest.fixed))
        # What a coarser dtype on the way adds may be nothing, so it is left to be measured wherever it can be.
        can_be_measured = all(one.name in USUAL for one in rounded_in | {dtype.real_dtype})
        rtol = USUAL[dtype.real_dtype.name].rtol if can_be_measured else coarsest.rtol
        return Tolerance(max(rtol, self._finest), follows_graph=True, may_be_text=bool(self._finest))

    def _fixed(self, rtol: float, atol: float) -> Tolerance:
        if self._rtol is not None:
            rtol = self._rtol
        if self._atol is not None:
            return Tolerance(rtol, self._atol)
        return Tolerance(rtol, atol, atol_scales=True) if rtol else Tolerance()

    @functools.cached_property
    def _after_rounding(self) -> set[str]:
        index = self._index
        nodes = [node for name, node in index.nodes.items() if self._own_rounding(name)]
        results = [f"{node.name}:{number}" for node in nodes for number in range(len(index.output_dtypes(node)))]
        return downstream_of(index, results)

    def _rounded_in(self, tensor: str) -> frozenset[tf.DType]:
        """The dtypes of the floating-point arithmetic that a tensor's values have been through."""
        for name in reachable([tensor], lambda name: () if name in self._known else self._float_sources(name)):
            if name not in self._known:
                inherited = (self._known.get(source, frozenset()) for source in self._float_sources(name))
                self._known[name] = self._own_rounding(node_name(name)).union(*inherited)
        return self._known[tensor]

    def _float_sources(self, tensor: str) -> list[str]:
        """Integers end the search: however they were computed, they are exact, and so is data moved by them."""
        node = self._index.producer(tensor)
        sources = [node.input[port(tensor)]] if node.op == "IdentityN" else data_inputs(node)
        return [name for name in sources if is_float(dtype := self._index.dtype(name)) or not holds_values(dtype)]

    def _own_rounding(self, name: str) -> frozenset[tf.DType]:
        """The dtypes in which one node rounds, or the functions that it calls."""
        if name not in self._of_node:
            dtypes: list[tf.DType] = []
            for node in self._index.with_bodies([self._index.nodes[name]]):
                is_written = self._has_writes and "Variable" in node.op
                if is_narrowing_cast(node) or is_written or not moves_data(node):
                    dtypes += self._index.output_dtypes(node)
            self._of_node[name] = frozenset(dtype.real_dtype for dtype in dtypes if is_float(dtype))
        return self._of_node[name]
