"""Choose the grids of an op that is to compute in integers, and get its form for those."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfops.base.arrays import Array
from tfops.targets.litert.building import FLOAT32, constant
from tfops.targets.litert.quantizing import structure
from tfops.targets.litert.quantizing.forms import stock
from tfops.targets.litert.quantizing.forms.weight_forms import Weights
from tfops.targets.litert.quantizing.grids import DTYPES, LARGEST, Grid, scales
from tfops.targets.litert.quantizing.learning.calibration import Calibration
from tfops.targets.litert.quantizing.plans import Precision
from tfops.targets.litert.quantizing.weights import Product
from tfops.targets.litert.subgraph import Op, Tensor

# The kernels of a sum cannot make up for more between the scales of an input and of the result.
_MOST_RESCALING = 2**7
# The quantiser gives each bias 32 bits, which LiteRT's 16-bit kernels for these do not take.
_WITH_64_BIT_BIAS = ("DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")


@dataclass(frozen=True)
class IntegerOp:
    template: Op
    """It has the options, the version and the constants."""
    inputs: Sequence[Grid | None]
    outputs: Sequence[Grid | None]
    """The grids of those that are computed floats in the original."""


class IntegerOps:
    def __init__(
        self, calibration: Calibration, weights: Weights, example: Mapping[Tensor, Array], *, guesses: bool
    ) -> None:
        """`example` has the value of each tensor in one run. With `guesses`, one that was always 0 gets a grid too."""
        self._calibration, self._weights, self._example, self._guesses = calibration, weights, example, guesses
        self._made: dict[Hashable, IntegerOp | None] = {}

    def grid(self, x: Tensor, dtype: np.dtype) -> Grid | None:
        if x.value is not None:
            is_usable = (np.abs(x.value) < LARGEST).all()
            return Grid.spanning(x.value.min(initial=0), x.value.max(initial=0), dtype) if is_usable else None
        if x in self._calibration.grids:
            return self._calibration.grids[x][dtype]
        was_zero = x in self._example and not self._example[x].any()
        return Grid.spanning(-1, 1, dtype) if self._guesses and was_zero else None

    def get(
        self, op: Op, precision: Precision, at_hand: Mapping[Tensor, Grid], suited: Mapping[Tensor, Grid]
    ) -> IntegerOp | None:
        """`at_hand` are the grids on which its inputs lie already, and `suited` those that its readers will need."""
        dtype, is_product = DTYPES[precision], Product.of(op) is not None

        def choose(x: Tensor, preferred: Mapping[Tensor, Grid]) -> Grid | None:
            return preferred[x] if x in preferred and preferred[x].dtype == dtype else self.grid(x, dtype)

        given = {x: choose(x, at_hand) for x in structure.floats(op.inputs)}
        wanted = {x: choose(x, suited) for x in structure.floats(op.outputs)}
        if structure.follows(op):
            wanted = dict.fromkeys(wanted, next(iter(given.values())))
        if None in (*given.values(), *wanted.values()):
            return None
        key = op, precision, *given.values(), *wanted.values()
        if key not in self._made:
            grids = {x: grid for x, grid in (given | wanted).items() if grid}
            self._made[key] = self._make(op, precision, grids) if is_product or self._add_constants(op, grids) else None
        return self._made[key]

    def _add_constants(self, op: Op, grids: dict[Tensor, Grid]) -> bool:
        """False if one cannot be held."""
        dtype = DTYPES[Precision.INT8] if not grids else next(iter(grids.values())).dtype
        masks = [grid for x, grid in grids.items() if x in self._calibration.masks]
        for x in (x for x in op.inputs if x.dtype == FLOAT32 and x.value is not None):
            if masks and structure.holds_fill(x):
                grids[x] = masks[-1]
            elif (grid := self.grid(x, dtype)) and not (op.kind.startswith("SELECT") and structure.holds_fill(x)):
                grids[x] = grid
            else:
                return False
        if op.kind in ("ADD", "SUB"):
            coarsest = max(grids[x].scale for x in op.inputs)
            for x in op.tensors:
                if grids[x].scale < coarsest / _MOST_RESCALING and (x.value is not None or x is op.output):
                    grids[x] = grids[x]._replace(scale=coarsest / _MOST_RESCALING)
        return True

    def _make(self, op: Op, precision: Precision, grids: Mapping[Tensor, Grid]) -> IntegerOp | None:
        product = Product.of(op)
        inputs = self._weights.inputs_of(product, precision) if product else op.inputs
        given, wanted = ([grids.get(x) for x in side] for side in (inputs, op.outputs))
        made = stock.integer_form(_with_inputs(op, inputs), DTYPES[precision], given, wanted)
        if made is None and op.kind in structure.REARRANGING:  # The quantiser has made another op of it, or none.
            source, result = (grids[op.output].tensor_like(x, "") for x in (inputs[0], op.output))
            made = replace(op, inputs=[source, *inputs[1:]], outputs=[result])
        if made is None:
            return None

        def as_asked(x: Tensor) -> Grid | None:
            """The quantiser has computed the scale anew, from the limits."""
            grid = Grid.of(x)
            return grid and next((one for one in grids.values() if one.is_near(grid)), grid)

        needed = [as_asked(x) if grid else None for x, grid in zip(made.inputs, given, strict=True)]
        results = [as_asked(x) if grid else None for x, grid in zip(made.outputs, wanted, strict=True)]
        for place, (x, grid) in enumerate(zip(inputs, needed, strict=True)):
            if grid:
                made.inputs[place] = grid.tensor_like(x, x.name)
            elif not (product and place == product.bias_place):
                made.inputs[place] = x if x.value is not None else replace(x, producer=None)
        if product:
            bias = made.inputs[product.bias_place]
            is_wide = precision == Precision.INT16 and op.kind in _WITH_64_BIT_BIAS
            made.inputs[product.bias_place] = constant(
                np.array(bias.value), np.int64 if is_wide else np.int32, scales(np.array(bias.quantization.scale))
            )
        made.outputs = [
            grid.tensor_like(x, "") if grid else replace(x) for x, grid in zip(op.outputs, results, strict=True)
        ]
        arrays = [self._example[x] for x in inputs if x.value is None]
        return IntegerOp(made, needed, results) if stock.runs(made, arrays) else None


def _with_inputs(op: Op, inputs: list[Tensor]) -> Op:
    """`replace` would make the copy the producer of the original's results."""
    return replace(op, inputs=inputs, outputs=[replace(x) for x in op.outputs])
