"""A float model that is calibrated once, and then written, tried and described under any number of plans."""

import functools
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tfops.base.arrays import Array, Arrays
from tfops.compare.snr import decibels
from tfops.targets.litert import model_file, subgraph
from tfops.targets.litert.building import FLOAT32
from tfops.targets.litert.quantizing import harm, layers, left_in_float, lowering, models, structure
from tfops.targets.litert.quantizing.forms.assembly import Assembly, Choices
from tfops.targets.litert.quantizing.forms.integer_ops import IntegerOps
from tfops.targets.litert.quantizing.forms.weight_forms import Weights
from tfops.targets.litert.quantizing.learning import calibration, equalizing
from tfops.targets.litert.quantizing.plans import Facts, Focus, Ladder, Layer, Plan, Precision, Recipe
from tfops.targets.litert.quantizing.signature import Signature
from tfops.targets.litert.quantizing.weights import identity, multiplications, share_equal_weights, weights_of
from tfops.targets.litert.subgraph import Op, Subgraph, Tensor

_SECONDS_OF_TIMING, _FEWEST_TIMINGS = 0.1, 3


class Quantizer:
    """Examples come as a list with an entry for each signature. Ops that share their weights share their precision."""

    def __init__(self, path: Path, keys: Sequence[str], recipe: Recipe, finish: Callable[[Any], None]) -> None:
        """`finish` turns a model as the stock converter leaves it into the one that ships."""
        self._recipe, self._finish = recipe, finish
        self._model = model_file.parse(path.read_bytes())
        self._graphs = [subgraph.read(self._model, number) for number in range(len(self._model.subgraphs))]
        self._signatures = [Signature(self._model, self._graphs, key) for key in keys]
        self._mains = [one.graph for one in self._signatures]
        self._float_size = path.stat().st_size

    def calibrate(self, examples: Sequence[Mapping[str, Arrays]], example: Sequence[Arrays | None]) -> list[Layer]:
        """`examples` are by name. Without them, the single one shows the sizes. Without either, nothing is run."""
        recipe = self._recipe
        for main in self._mains:
            lowering.lower(main, recipe)
        if len(self._mains) > 1:
            share_equal_weights(self._graphs)
        are_trained = any(op.kind == "QUANTIZE" for main in self._mains for op in main.ops)

        self._calibration, self._example, scalings = calibration.Calibration(), dict[Tensor, Array](), list[Op]()
        for signature, named, single in zip(self._signatures, examples, example, strict=True):
            main, observe = (
                signature.graph,
                functools.partial(signature.values, list(named.values()), names=list(named)),
            )
            if named and recipe.is_calibrated and not are_trained:
                scalings += equalizing.equalize(main, self._graphs, observe, is_integer_only=recipe.is_integer_only)
            if named:
                self._calibration.add(
                    calibration.calibrate(main, observe, len(named), with_ranges=recipe.is_calibrated)
                )
            calibration.keep_exact_grids(self._calibration, main)
            tensors = [x for x in structure.computed(main) if x.dtype != object]
            if (first := next(iter(named.values()), single)) is not None:
                self._example |= next(signature.values([first], tensors))

        ops = [op for graph in self._graphs for op in graph.ops]
        self._weights = Weights(ops, self._calibration, recipe, are_trained=are_trained)
        self._integer_ops = IntegerOps(self._calibration, self._weights, self._example, guesses=recipe.is_integer_only)
        self._parts = layers.divide(self._graphs, self._mains, recipe, scalings)
        self._owners = {x: n for n, main in enumerate(self._mains) for x in (*main.inputs, *main.outputs, *main.ops)}
        shapes = {x: value.shape for x, value in self._example.items()}
        return [self._describe(part, shapes) for part in self._parts]

    def write(self, plan: Plan, path: Path) -> list[tuple[str, str]]:
        """Returns the kind and the name of each op that is left in float."""
        graphs = _graphs(self._assemble(plan))
        for signature in self._signatures:
            signature.restore_names(graphs[signature.number])
        model = models.with_graphs(self._model, graphs)
        self._finish(model)
        if self._recipe.is_integer_only:  # A device's own steps may bring in floats.
            left_in_float.require_none(model)
        model_file.write(model, path)
        return left_in_float.float_ops(model)

    def focus(self, focus: Sequence[Focus], by_channel: bool) -> None:
        """A layer's harm is measured in the first of these signatures that has it, since each costs a new model."""
        self._focus, self._by_channel = focus, by_channel
        self._right: dict[int, list[list[Array]]] = {}

    def harm(self, plan: Plan, chosen: Collection[int]) -> float:
        """The outputs' noise as a share of their signal, if only these layers have the plan's precision."""
        assemblies = self._assemble(plan, chosen)
        owners = [self._signatures_with(self._parts[layer]) for layer in chosen]
        firsts = {next(n for n, one in enumerate(self._focus) if one.signature in numbers) for numbers in owners}
        return sum(self._harm_in(self._focus[first], assemblies) for first in sorted(firsts))

    def facts(self, plan: Plan, examples: Sequence[Sequence[Arrays]]) -> Facts:
        """Without examples, nothing is run."""
        assemblies = self._assemble(plan)
        of_ops = {op: precision for assembly in assemblies for op, precision in assembly.precisions.items()}
        precisions = [part.precision_in(of_ops) or planned for part, planned in zip(self._parts, plan, strict=True)]
        results = [part.results[-1] if part.results else None for part in self._parts]
        last = [x if x and x in self._example and x.dtype == FLOAT32 else None for x in results]
        ratios, seconds = dict[Tensor, float](), np.zeros(2)
        for number, (signature, own) in enumerate(zip(self._signatures, examples, strict=True)):
            tensors = [x for x in dict.fromkeys(last) if x and self._owners.get(x.producer or x) == number]
            ratios |= self._ratios(signature, assemblies, tensors, own) if own and tensors else {}
            seconds += self._seconds(signature, assemblies, own[0]) if own else 0
        speed = float(seconds[0] / seconds[1]) if seconds.all() else None
        return Facts(tuple(precisions), [ratios.get(x) if x else None for x in last], self._float_size, speed)

    def _harm_in(self, focus: Focus, assemblies: Sequence[Assembly]) -> float:
        signature = self._signatures[focus.signature]
        main, own = signature.graph, assemblies[signature.number]
        probes = [main.outputs[signature.output_names.index(focus.logits)]] if focus.logits else harm.last_floats(main)
        if focus.signature not in self._right:
            self._right[focus.signature] = [list(one.values()) for one in signature.values(focus.examples, probes)]
        as_output = dict(zip(main.outputs, own.graph.outputs, strict=True))
        run = signature.runner([as_output.get(x) or own.result(x) for x in probes], _graphs(assemblies))
        try:
            found = [run(signature.arrays(example)) for example in focus.examples]
        except RuntimeError:  # Such as an index that the noise has put out of range.
            return harm.RUINED
        right = self._right[focus.signature]
        if focus.logits:
            right, found = ([[x - x.mean(-1, keepdims=True)] for (x,) in side] for side in (right, found))
        pairs = zip(zip(*right, strict=True), zip(*found, strict=True), strict=True)
        return sum(harm.noise_share(*pair, by_channel=self._by_channel) for pair in pairs)

    def _signatures_with(self, part: layers.Part) -> list[int]:
        """Any of them may call the body of a loop or a branch."""
        owners = {self._owners.get(one) for one in ([part.port] if part.port else part.ladders)}
        return [number for number in range(len(self._signatures)) if number in owners or None in owners]

    def _describe(self, part: layers.Part, shapes: dict[Tensor, tuple[int, ...]]) -> Layer:
        def names_in(number: int) -> list[str]:
            signature = self._signatures[number]
            if part.port and part.kind == "input":
                return [signature.input_names[signature.graph.inputs.index(part.port)]]
            own = replace(
                part, ladders={op: x for op, x in part.ladders.items() if self._owners.get(op) in (number, None)}
            )
            return [x.name for x in (*own.results, *_weights_in(own))]

        return Layer(
            part.kind,
            {number: names_in(number) for number in self._signatures_with(part)},
            part.ladder,
            part.follows,
            sum(x.count for x in _weights_in(part)),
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
            ops = layers.settled(self._mains, ops)
        choices = Choices(ops, ports["input"], ports["output"], has_integer_ports=chosen is None)
        tools = self._recipe, self._calibration, self._weights, self._integer_ops
        return [Assembly(graph, choices, *tools) for graph in self._graphs]

    def _ratios(
        self,
        signature: Signature,
        assemblies: Sequence[Assembly],
        tensors: Sequence[Tensor],
        examples: Sequence[Arrays],
    ) -> dict[Tensor, float]:
        run = signature.runner(list(map(assemblies[signature.number].result, tensors)), _graphs(assemblies))
        sums = np.zeros((2, len(tensors)))
        for example, right in zip(examples, signature.values(examples, tensors), strict=True):
            for place, (x, found) in enumerate(zip(tensors, run(signature.arrays(example)), strict=True)):
                if x not in self._calibration.masks and right[x].size and found.shape == right[x].shape:
                    with np.errstate(all="ignore"):
                        sums[:, place] += right[x].var(), np.square(found - right[x]).mean()
        ratios = dict(zip(tensors, decibels(*sums).tolist(), strict=True))
        return {x: ratio for x, ratio in ratios.items() if np.isfinite(ratio)}

    def _seconds(self, signature: Signature, assemblies: Sequence[Assembly], example: Arrays) -> tuple[float, float]:
        """In float, and quantised. The two take turns, and the best time of each counts."""
        in_float = signature.runner(signature.graph.outputs)
        quantized = signature.runner(assemblies[signature.number].graph.outputs, _graphs(assemblies))
        end = time.monotonic() + _SECONDS_OF_TIMING
        while len(quantized.seconds) < _FEWEST_TIMINGS or time.monotonic() < end:
            for run in (in_float, quantized):
                run(signature.arrays(example))
        return min(in_float.seconds), min(quantized.seconds)


def _graphs(assemblies: Sequence[Assembly]) -> list[Subgraph]:
    return [assembly.graph for assembly in assemblies]


def _weights_in(part: layers.Part) -> Collection[Tensor]:
    return {identity(x): x for op in part.ladders for x in weights_of(op)}.values()
