"""How closely a tensor must agree: exactly if its values were only moved, else as its coarsest arithmetic allows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfops.graph.effects import state_writer
from tfops.graph.nodes import Index, NodeDef, data_inputs, holds_values, port, reachable
from tfops.graph.state import Array

# Relative and absolute.
DEFAULTS = {tf.float64: (1e-9, 1e-10), tf.float32: (1e-4, 1e-5), tf.float16: (1e-2, 2e-3), tf.bfloat16: (4e-2, 2e-2)}
# Recorded values have often been through text, or come from another machine.
_FINEST_FOR_RECORDED = (1e-7, 1e-7)
# Magnitudes from here on may be a mask's fill, which must not loosen the check of the other values.
_MASK_FILL = 9e3

_MOVERS = re.compile(
    r"""(Const|Placeholder(WithDefault)?|Identity|IdentityN|Snapshot|StopGradient|PreventGradient|EnsureShape
    |CheckNumerics|Variable|VarHandleOp|ReadVariableOp|HashTable|LookupTableFind|Cast|Bitcast|Complex|Real|Imag
    |Reshape|Squeeze|ExpandDims|Transpose|Reverse(Sequence)?|Roll|BroadcastTo|Tile|Fill|ZerosLike|OnesLike|OneHot
    |Pack|Unpack|Concat|ParallelConcat|Split|SplitV|Slice|StridedSlice|Pad|MirrorPad|Select
    |(Resource)?Gather(Nd)?|TensorScatterUpdate|TensorStridedSliceUpdate|DynamicPartition|DynamicStitch
    |SpaceTo(Depth|Batch(ND)?)|DepthToSpace|BatchToSpace(ND)?|Diag(Part)?|Matrix(Diag(Part)?|SetDiag|BandPart)
    |Switch|Merge|Enter|Exit|NextIteration|(Stateless)?(If|While|Case)|(Stateful)?PartitionedCall
    |(Empty)?TensorList.*|Optional.*|FakeParam)(V\d)?""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Tolerance:
    rtol: float = 0.0
    atol: float = 0.0
    scales: bool = False
    """Whether `atol` grows with the typical expected value: a sum of large terms is no more exact for being near 0."""

    @property
    def is_exact(self) -> bool:
        return self.rtol == self.atol == 0

    def absolute(self, expected: Array) -> float:
        if not self.scales:
            return self.atol
        magnitudes = np.abs(expected)
        magnitudes = magnitudes[magnitudes < _MASK_FILL]
        return self.atol * max(1.0, float(np.median(magnitudes)) if magnitudes.size else 0.0)

    def __str__(self) -> str:
        return "exact" if self.is_exact else f"rtol {self.rtol:g}, atol {self.atol:g}"


def moves_data(node: NodeDef) -> bool:
    return bool(_MOVERS.fullmatch(node.op))


def _is_float(dtype: tf.DType) -> bool:
    return dtype.is_floating or dtype.is_complex


class Tolerances:
    """The tolerance of each tensor in an inlined graph. `rtol` and `atol` override the defaults for floats."""

    def __init__(self, index: Index, rtol: float | None, atol: float | None, *, recorded: bool = False) -> None:
        self._index, self._rtol, self._atol = index, rtol, atol
        self._finest = _FINEST_FOR_RECORDED if recorded else (0.0, 0.0)
        self._has_writes = state_writer(index, index.nodes) is not None
        self._known: dict[str, frozenset[tf.DType]] = {}

    def of(self, tensor: str) -> Tolerance:
        return self._for(self._rounded_in(tensor)) if _is_float(self._index.dtype(tensor)) else Tolerance()

    def of_gradient(self, source: str, outputs: list[str]) -> Tolerance:
        """A backward pass adds floats even where the forward pass only moves them."""
        dtypes = [self._index.dtype(tensor) for tensor in (source, *outputs)]
        return self._for(frozenset(d.real_dtype for d in dtypes if _is_float(d)).union(*map(self._rounded_in, outputs)))

    def _for(self, rounded_in: frozenset[tf.DType]) -> Tolerance:
        defaults = [max(DEFAULTS.get(dtype, DEFAULTS[tf.bfloat16]), self._finest) for dtype in rounded_in]
        rtol, atol = max(defaults, default=(0.0, 0.0))
        if self._atol is not None:
            return Tolerance(rtol if self._rtol is None else self._rtol, self._atol)
        if self._rtol == 0:
            return Tolerance()
        return Tolerance(rtol if self._rtol is None else self._rtol, atol, scales=atol > 0)

    def _rounded_in(self, tensor: str) -> frozenset[tf.DType]:
        """The dtypes of the floating-point arithmetic that a tensor's values have been through."""
        for name in reachable([tensor], lambda name: () if name in self._known else self._float_sources(name)):
            if name not in self._known:
                inherited = (self._known.get(source, frozenset()) for source in self._float_sources(name))
                self._known[name] = frozenset(self._own_rounding(self._index.producer(name))).union(*inherited)
        return self._known[tensor]

    def _float_sources(self, tensor: str) -> list[str]:
        """Integers end the search: however they were computed, they are exact, and so is data moved by them."""
        node = self._index.producer(tensor)
        sources = data_inputs(node)
        if node.op == "IdentityN":
            sources = [sources[port(tensor)]]
        return [name for name in sources if _is_float(dtype := self._index.dtype(name)) or not holds_values(dtype)]

    def _own_rounding(self, caller: NodeDef) -> Iterator[tf.DType]:
        for node in self._index.with_bodies([caller]):
            results = [dtype.real_dtype for dtype in self._index.output_dtypes(node) if _is_float(dtype)]
            if node.op == "Cast":
                source = tf.as_dtype(node.attr["SrcT"].type).real_dtype
                # XLA may skip a cast that narrows, so only one that widens counts as moving.
                yield from (
                    dtype for dtype in results if source.is_floating and dtype != source and dtype.size <= source.size
                )
            elif not moves_data(node) or (self._has_writes and "Variable" in node.op):
                yield from results
