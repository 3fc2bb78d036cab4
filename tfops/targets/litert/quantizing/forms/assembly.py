"""Put a graph together in which each op has the precision that it is given, with conversions between them."""

import collections
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tfops.base.progress import counted
from tfops.targets.litert.building import BOOL, FLOAT32, INT32, binary, cast, clip
from tfops.targets.litert.editor import new_code, options_of
from tfops.targets.litert.quantizing import structure
from tfops.targets.litert.quantizing.forms.integer_ops import IntegerOps
from tfops.targets.litert.quantizing.forms.weight_forms import Weights, with_stored_weights
from tfops.targets.litert.quantizing.grids import DTYPES, INT8, INT16, UINT8, Grid, retyped
from tfops.targets.litert.quantizing.learning.calibration import Calibration
from tfops.targets.litert.quantizing.plans import CALIBRATED, Ladder, Precision, Recipe
from tfops.targets.litert.quantizing.structure import REARRANGING, floats
from tfops.targets.litert.subgraph import Op, Subgraph, Tensor, in_order

_DEQUANTIZE_VERSIONS = {UINT8: 1, INT8: 2, INT16: 3}


@dataclass(frozen=True)
class Choices:
    ops: Mapping[Op, Ladder]
    """Each op takes the first that it has a form for. One that is not among them stays as it is."""
    inputs: Mapping[Tensor, Precision] = field(default_factory=dict)
    outputs: Mapping[Tensor, Precision] = field(default_factory=dict)
    has_integer_ports: bool = False
    """If not, those inputs and outputs are rounded, but stay floats."""


class Assembly:
    def __init__(
        self,
        source: Subgraph,
        choices: Choices,
        recipe: Recipe,
        calibration: Calibration,
        weights: Weights,
        integer_ops: IntegerOps,
    ) -> None:
        self._choices, self._recipe, self._masks = choices, recipe, calibration.masks
        self._weights, self._integer_ops = weights, integer_ops
        self._forms: dict[Tensor, dict[Grid | None, Tensor]] = {}
        """For each of the source's tensors, the one that its op gives, and then its conversions."""
        self._ops: dict[Op, None] = {}
        self._ports = {*source.inputs, *source.outputs}
        self.precisions: dict[Op, Precision] = {}
        """Those that the source's ops have got."""

        self._look_ahead(source)
        inputs = list(map(self._input, source.inputs))
        for op in counted(source.ops, "ops"):
            self._add(op)
        self.graph = Subgraph(inputs, list(map(self._output, source.outputs)), list(self._ops))
        self._name_tensors(source)

    def result(self, x: Tensor) -> Tensor:
        """What stands for a tensor of the source."""
        return next(iter(self._forms[x].values()))

    def _look_ahead(self, source: Subgraph) -> None:
        """A tensor is better rounded once, where it is made, than again for its readers."""
        readers = structure.value_readers(source)
        self._asked: dict[Op, Precision | None] = {}
        self._suited: dict[Tensor, Grid] = {}
        for op in reversed(source.ops):
            first = self._choices.ops.get(op, (None,))[0]
            if first in CALIBRATED and structure.follows(op):
                of_readers = {self._asked[one] for x in op.outputs for one in readers.get(x, ())}
                is_agreed = len(of_readers) == 1 and op.kind in (*REARRANGING, "PAD") and op.output not in self._ports
                first = of_readers.pop() if is_agreed else None
            self._asked[op] = Precision.INT8 if op.kind == "QUANTIZE" else first
            if first in DTYPES and op.kind in ("CONCATENATION", "PACK", *REARRANGING):
                grid = self._suited.get(op.output)
                grid = grid or (None if op.kind in REARRANGING else self._integer_ops.grid(op.output, DTYPES[first]))
                own = [x for x in floats(op.inputs) if len(readers[x]) == 1 and x not in self._ports]
                self._suited |= dict.fromkeys(own, grid) if grid else {}

    def _input(self, x: Tensor) -> Tensor:
        precision = self._choices.inputs.get(x)
        grid = self._integer_ops.grid(x, DTYPES[precision]) if precision else None
        of_port = self._for_port(grid)
        port = of_port.tensor_like(x, x.name) if of_port else replace(x)
        self._forms[x] = {of_port: port}
        if grid:
            self._forms[x] = {grid: self._get(x, grid)}
        return port

    def _output(self, x: Tensor) -> Tensor:
        precision, grid = self._choices.outputs.get(x), self._at_hand(x)
        if not (precision and grid and grid.dtype == DTYPES[precision]):
            grid = self._integer_ops.grid(x, DTYPES[precision]) if precision else None
        result, of_port = self._get(x, grid), self._for_port(grid)
        return result if of_port == grid else self._converted(result, of_port)

    def _for_port(self, grid: Grid | None) -> Grid | None:
        if not (grid and self._choices.has_integer_ports):
            return None
        return grid if self._recipe.has_int8_ports else Grid(UINT8, grid.scale, grid.zero_point + 128)

    def _at_hand(self, x: Tensor) -> Grid | None:
        return next(iter(self._forms.get(x, ())), None)

    def _get(self, x: Tensor, grid: Grid | None) -> Tensor:
        """The tensor on that grid, or with None in its own dtype."""
        if x.value is not None:
            return grid.tensor_like(x, x.name) if grid else x
        forms = self._forms.setdefault(x, {None: replace(x)})  # No op gives the state of a fused LSTM.
        if grid not in forms:
            source = self.result(x)
            if grid and x in self._masks and not source.quantization:  # Rounding an infinity is undefined.
                source = self._emitted(binary("MAXIMUM", source, grid.limits[0]), x.name)
            forms[grid] = self._converted(source, grid)
        return forms[grid]

    def _converted(self, x: Tensor, grid: Grid | None) -> Tensor:
        result = grid.tensor_like(x, x.name) if grid else retyped(x, x.name, FLOAT32)
        kind = "QUANTIZE" if grid else "DEQUANTIZE"
        op = Op(kind, [x], [result], options_of(kind), code=new_code(kind))
        if not grid:
            op.code.version = _DEQUANTIZE_VERSIONS[x.dtype]
        self._ops[op] = None
        return result

    def _emitted(self, x: Tensor, name: str) -> Tensor:
        """After the ops that it takes."""
        for op in list(in_order([x], self._ops)):
            self._ops[op] = None
            op.output.name = op.output.name or name
        return x

    def _add(self, op: Op) -> None:
        # Training's rounding, for which an op on integers needs no step of its own.
        if op.kind == "QUANTIZE" and floats(op.inputs) and op.output.dtype == INT8:
            self._forms[op.output] = {None: self._get(op.inputs[0], Grid.of(op.output))}
            return
        if op.kind == "DEQUANTIZE" and op.inputs[0].made_by("QUANTIZE") and op.inputs[0].dtype == INT8:
            self._forms[op.output] = {Grid.of(op.inputs[0]): self._get(op.inputs[0], None)}
            return
        for precision in self._candidates(op):
            if precision in CALIBRATED and self._add_in_integers(op, precision):
                break
            if precision not in CALIBRATED:
                self._add_in_floats(op, precision)
                break
        self.precisions[op] = precision

    def _candidates(self, op: Op) -> Ladder:
        ladder = (*self._choices.ops.get(op, ()), Precision.FLOAT32)
        if ladder[0] not in CALIBRATED or not structure.follows(op):
            return ladder
        grid = self._at_hand(floats(op.inputs)[0])
        first = next((one for one, dtype in DTYPES.items() if grid and grid.dtype == dtype), self._asked[op])
        return (first, *ladder) if first in CALIBRATED else (Precision.FLOAT32,)

    def _add_in_floats(self, original: Op, precision: Precision) -> None:
        get = self.result if original.kind == "SHAPE" else lambda x: self._get(x, None)
        inputs = [x if x.value is not None else get(x) for x in original.inputs]
        op = replace(original, inputs=inputs, outputs=[replace(x) for x in original.outputs])
        if precision != Precision.FLOAT32:
            with_stored_weights(op, original, precision, self._weights, self._recipe)
        for x, new in zip(original.outputs, op.outputs, strict=True):
            self._forms[x] = {None: self._emitted(new, x.name)}
        if not op.outputs:
            self._ops[op] = None

    def _add_in_integers(self, op: Op, precision: Precision) -> bool:
        if op.kind == "CAST":
            return self._add_cast(op)
        at_hand = {x: grid for x in floats(op.inputs) if (grid := self._at_hand(x))}
        form = self._integer_ops.get(op, precision, at_hand, self._suited)
        if form is None:
            return False
        inputs = list(form.template.inputs)
        for place, x in enumerate(op.inputs):
            if x.value is None:
                inputs[place] = self._get(x, form.inputs[place])
        outputs = []
        for x, grid in zip(op.outputs, form.outputs, strict=True):
            outputs.append(grid.tensor_like(x, x.name) if grid else replace(x))
            self._forms[x] = {grid: outputs[-1]}
        self._ops[replace(form.template, inputs=inputs, outputs=outputs)] = None
        return True

    def _add_cast(self, op: Op) -> bool:
        """Integers are quantised floats already, with a scale of 1."""
        (source,), result = op.inputs, op.output
        if source.dtype.kind not in "biu" or result.dtype != FLOAT32 or source.value is not None:
            return False
        x = self._get(source, None)
        if x.dtype == UINT8 and not x.producer:
            x.quantization = Grid(UINT8, 1.0, 0).tensor_like(x, "").quantization
            x.stored = retyped(x, "", UINT8, x.quantization).stored
            grid = Grid(INT8, 1.0, -128)
            integers = self._converted(x, grid)
        else:
            grid = Grid(INT8 if x.dtype in (BOOL, INT8) else INT16, 1.0, 0)
            wide = cast(x, INT32) if x.dtype.itemsize < 4 else x
            narrow = cast(wide if grid.dtype == INT8 else clip(wide, -32767, 32767), grid.dtype)
            assert narrow.producer
            integers = replace(narrow.producer, outputs=[grid.tensor_like(result, result.name)]).output
        self._forms[result] = {grid: self._emitted(integers, result.name)}
        return True

    def _name_tensors(self, source: Subgraph) -> None:
        """The inputs and outputs keep their names, and no other tensor shares one."""
        ports = [*self.graph.inputs, *self.graph.outputs]
        for old, new in zip([*source.inputs, *source.outputs], ports, strict=True):
            new.name = old.name
        uses = collections.Counter(x.name for x in ports)
        for x in (x for op in self._ops for x in op.outputs if x not in ports):
            uses[x.name] += 1
            x.name += f"/{uses[x.name]}" if uses[x.name] > 1 else ""
