"""A float model that is calibrated once, and then written, tried and described under any number of plans."""

import functools
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.tools import flatbuffer_utils

from tfops.base.arrays import Array, Arrays
from tfops.base.errors import explain
from tfops.compare.snr import decibels
from tfops.targets.converted_file import OUTPUT
from tfops.targets.litert import subgraph
from tfops.targets.litert.building import FLOAT32
from tfops.targets.litert.converter import signature_of
from tfops.targets.litert.quantizing import harm, layers, left_in_float, lowering, models
from tfops.targets.litert.quantizing.forms.assembly import Assembly, Choices
from tfops.targets.litert.quantizing.forms.integer_ops import IntegerOps
from tfops.targets.litert.quantizing.forms.weight_forms import Weights
from tfops.targets.litert.quantizing.learning import calibration, equalizing
from tfops.targets.litert.quantizing.plans import Facts, Ladder, Layer, Plan, Precision, Recipe
from tfops.targets.litert.quantizing.weights import identity, multiplications, weights_of
from tfops.targets.litert.subgraph import Op, Subgraph, Tensor

_SECONDS_OF_TIMING, _FEWEST_TIMINGS = 0.1, 3


class Quantizer:
    def __init__(self, path: Path, signature: str, recipe: Recipe, finish: Callable[[Any], bytes]) -> None:
        """`finish` makes the file that ships of a model as the stock converter leaves it."""
        self._recipe, self._finish = recipe, finish
        self._model = flatbuffer_utils.read_model_from_bytearray(path.read_bytes())
        self._graphs = [subgraph.read(self._model, number) for number in range(len(self._model.subgraphs))]
        entries = signature_of(self._model, signature)
        self._number = entries.subgraphIndex
        self._main, stored = self._graphs[self._number], self._model.subgraphs[self._number]
        names = [
            {one.tensorIndex: one.name.decode() for one in side or ()} for side in (entries.inputs, entries.outputs)
        ]
        self._input_names = [names[0][number] for number in (() if stored.inputs is None else stored.inputs)]
        self._own_output_names = [x.name for x in self._main.outputs]
        for number, x in zip(stored.outputs, self._main.outputs, strict=True):
            if x not in self._main.inputs:  # The converter has named it after its place, and not after its nodes.
                x.name = f"{OUTPUT}{names[1][number]};"
        self._float_size = path.stat().st_size

    def calibrate(self, examples: Mapping[str, Arrays], example: Arrays | None) -> list[Layer]:
        """`examples` are by name. Without them, the single one shows the sizes. Without either, nothing is run."""
        recipe, main = self._recipe, self._main
        lowering.lower(main, recipe)
        are_trained = any(op.kind == "QUANTIZE" for op in main.ops)
        observe = functools.partial(self._values, list(examples.values()), names=list(examples))
        scalings = []
        if examples and recipe.is_calibrated and not are_trained:
            scalings = equalizing.equalize(main, self._graphs, observe, is_integer_only=recipe.is_integer_only)
        self._calibration = calibration.Calibration()
        if examples:
            self._calibration = calibration.calibrate(main, observe, len(examples), with_ranges=recipe.is_calibrated)
        calibration.keep_exact_grids(self._calibration, main)

        tensors = [x for x in (*main.inputs, *(x for op in main.ops for x in op.outputs)) if x.dtype != object]
        first = next(iter(examples.values()), example)
        self._example = {} if first is None else next(self._values([first], tensors))
        ops = [op for graph in self._graphs for op in graph.ops]
        self._weights = Weights(ops, self._calibration, recipe, are_trained=are_trained)
        self._integer_ops = IntegerOps(self._calibration, self._weights, self._example, guesses=recipe.is_integer_only)
        self._parts = layers.divide(self._graphs, main, recipe, scalings)
        shapes = {x: value.shape for x, value in self._example.items()}
        return [self._describe(part, shapes) for part in self._parts]

    def write(self, plan: Plan, path: Path) -> list[tuple[str, str]]:
        """Returns the kind and the name of each op that is left in float."""
        graphs = [assembly.graph for assembly in self._assemble(plan)]
        self._restore_names(graphs[self._number])
        content = self._finish(models.with_graphs(self._model, graphs))
        finished = flatbuffer_utils.read_model_from_bytearray(content)  # A device's own steps may bring in floats.
        if self._recipe.is_integer_only:
            left_in_float.require_none(finished)
        path.write_bytes(content)
        return left_in_float.float_ops(finished)

    def focus(self, examples: Sequence[Arrays], by_channel: bool) -> None:
        """Choose the inputs on which `harm` is measured."""
        self._focus, self._by_channel, self._probes = examples, by_channel, harm.last_floats(self._main)
        self._right = [list(values.values()) for values in self._values(examples, self._probes)]

    def harm(self, plan: Plan, chosen: Collection[int]) -> float:
        """The outputs' noise as a share of their signal, if only these layers have the plan's precision."""
        assemblies = self._assemble(plan, chosen)
        own = assemblies[self._number]
        as_output = dict(zip(self._main.outputs, own.graph.outputs, strict=True))
        run = self._runner(assemblies, [as_output.get(x) or own.result(x) for x in self._probes])
        try:
            found = [run(self._arrays(example)) for example in self._focus]
        except RuntimeError:  # Such as an index that the noise has put out of range.
            return harm.RUINED
        pairs = zip(zip(*self._right, strict=True), zip(*found, strict=True), strict=True)
        return sum(harm.noise_share(*pair, by_channel=self._by_channel) for pair in pairs)

    def facts(self, plan: Plan, examples: Sequence[Arrays]) -> Facts:
        """Without examples, nothing is run."""
        assemblies = self._assemble(plan)
        of_ops = {op: precision for assembly in assemblies for op, precision in assembly.precisions.items()}
        precisions = [part.precision_in(of_ops) or planned for part, planned in zip(self._parts, plan, strict=True)]
        results = [part.results[-1] if part.results else None for part in self._parts]
        last = [x if x and x in self._example and x.dtype == FLOAT32 else None for x in results]
        tensors = list(dict.fromkeys(filter(None, last)))
        ratios = self._ratios(assemblies, tensors, examples) if examples and tensors else {}
        speed = self._speed(assemblies, examples[0]) if examples else None
        return Facts(tuple(precisions), [ratios.get(x) if x else None for x in last], self._float_size, speed)

    def _restore_names(self, main: Subgraph) -> None:
        """Those of the outputs, and of the tensors that lead up to them, as `finish` expects them."""
        for x in (x for op in main.ops for x in op.outputs if x.name.startswith(OUTPUT)):
            x.name = x.name.removeprefix(OUTPUT).replace(";", "", 1)
        for x, name in zip(main.outputs, self._own_output_names, strict=True):
            x.name = name if x.value is None else x.name

    def _describe(self, part: layers.Part, shapes: dict[Tensor, tuple[int, ...]]) -> Layer:
        weights = {identity(x): x for op in part.ladders for x in weights_of(op)}.values()
        if part.port and part.kind == "input":
            names = [self._input_names[self._main.inputs.index(part.port)]]
        else:
            names = [x.name for x in (*part.results, *weights)]
        return Layer(
            part.kind,
            names,
            part.ladder,
            part.follows,
            sum(x.count for x in weights),
            sum(multiplications(op, shapes) for op in part.ladders),
        )

    def _assemble(self, plan: Plan, chosen: Collection[int] | None = None) -> list[Assembly]:
        """With `chosen`, the other layers stay in float."""
        ops: dict[Op, Ladder] = {}
        ports: dict[str, dict[Tensor, Precision]] = {"input": {}, "output": {}}
        for number, (part, precision) in enumerate(zip(self._parts, plan, strict=True)):
            if chosen is not None and number not in chosen and not part.follows:
                continue
            if part.port:
                ports[part.kind][part.port] = precision
            for op, ladder in part.ladders.items():
                finer = tuple(one for one in ladder if one.rank >= precision.rank)
                coarser = [one for one in ladder if one not in finer and self._recipe.is_integer_only]
                ops[op] = (*finer, *coarser)
        if chosen is None and not self._recipe.is_integer_only:
            ops = layers.settled(self._main, ops)
        choices = Choices(ops, ports["input"], ports["output"], has_integer_ports=chosen is None)
        tools = self._recipe, self._calibration, self._weights, self._integer_ops
        return [Assembly(graph, choices, *tools) for graph in self._graphs]

    def _arrays(self, example: Arrays) -> list[Array]:
        return [example[name] for name in self._input_names]

    def _values(
        self, examples: Sequence[Arrays], tensors: Sequence[Tensor], names: Sequence[str] = ()
    ) -> Iterator[dict[Tensor, Array]]:
        """In the float model."""
        run = models.showing(self._model, self._graphs, self._number, tensors)
        for number, example in enumerate(examples):
            try:
                yield dict(zip(tensors, run(self._arrays(example)), strict=True))
            except RuntimeError as error:
                name = names[number] if names else "an example"
                raise RuntimeError(f"the float model fails on {name}: {explain(error)}") from error

    def _runner(self, assemblies: Sequence[Assembly], tensors: Sequence[Tensor]) -> models.Runner:
        return models.showing(self._model, [assembly.graph for assembly in assemblies], self._number, tensors)

    def _ratios(
        self, assemblies: Sequence[Assembly], tensors: Sequence[Tensor], examples: Sequence[Arrays]
    ) -> dict[Tensor, float]:
        run = self._runner(assemblies, list(map(assemblies[self._number].result, tensors)))
        sums = np.zeros((2, len(tensors)))
        for example, right in zip(examples, self._values(examples, tensors), strict=True):
            for place, (x, found) in enumerate(zip(tensors, run(self._arrays(example)), strict=True)):
                if x not in self._calibration.masks and right[x].size and found.shape == right[x].shape:
                    with np.errstate(all="ignore"):
                        sums[:, place] += right[x].var(), np.square(found - right[x]).mean()
        ratios = dict(zip(tensors, decibels(*sums).tolist(), strict=True))
        return {x: ratio for x, ratio in ratios.items() if np.isfinite(ratio)}

    def _speed(self, assemblies: Sequence[Assembly], example: Arrays) -> float:
        """The two take turns, and the best time of each counts."""
        in_float = models.showing(self._model, self._graphs, self._number, self._main.outputs)
        quantized = self._runner(assemblies, assemblies[self._number].graph.outputs)
        end = time.monotonic() + _SECONDS_OF_TIMING
        while len(quantized.seconds) < _FEWEST_TIMINGS or time.monotonic() < end:
            for run in (in_float, quantized):
                run(self._arrays(example))
        return min(in_float.seconds) / min(quantized.seconds)
