"""The quantiser as its caller has it. It lives in the worker, and knows the inputs and outputs by other names."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfops.base.arrays import Arrays
from tfops.base.scratch import Scratch
from tfops.graph import Graph
from tfops.targets import worker
from tfops.targets.converted_file import OUTPUT
from tfops.targets.litert.converter import LiteRT
from tfops.targets.litert.quantizing.plans import Facts, Focus, Layer, Plan, Recipe


class RemoteQuantizer:
    """`Quantizer` documents the methods. In a name, an output is `OUTPUT` and its key."""

    def __init__(self, converter: LiteRT, graphs: Sequence[Graph], recipe: Recipe) -> None:
        self._scratch = Scratch()
        path = self._scratch.path / "float.tflite"
        job = converter.convert_graphs(graphs, path, by_keys=True)
        namings = [signature.namings for signature in job.signatures]
        self._input_names = [one.inputs[0] if one else {} for one in namings]
        self._output_keys = [{name: key for key, name in one.outputs[0].items()} if one else {} for one in namings]
        finish = functools.partial(replace(converter).make_final, job=job)  # A copy, as for converting.
        make = functools.partial(_quantizer, path, [signature.key for signature in job.signatures], recipe, finish)
        self._model = worker.Model(converter.all_modules, make, converter.timeout, stateful=["calibrate"])

    def calibrate(self, examples: Sequence[Mapping[str, Arrays]], example: Sequence[Arrays | None]) -> list[Layer]:
        by_name = [{name: self._named(n, x) for name, x in own.items()} for n, own in enumerate(examples)]
        layers = self._model.call("calibrate", by_name, [x and self._named(n, x) for n, x in enumerate(example)])
        return [
            replace(layer, tensors={n: [self._with_key(n, x) for x in names] for n, names in layer.tensors.items()})
            for layer in layers
        ]

    def write(self, plan: Plan, path: Path) -> list[tuple[str, str]]:
        """Its names have the keys already."""
        return self._model.call("write", plan, path)

    def focus(self, focus: Sequence[Focus], *, by_channel: bool) -> None:
        def named(one: Focus) -> Focus:
            outputs = {key: name for name, key in self._output_keys[one.signature].items()}
            examples = [self._named(one.signature, example) for example in one.examples]
            return Focus(one.signature, examples, one.logits and outputs.get(one.logits, one.logits))

        self._model.call("focus", list(map(named, focus)), by_channel)

    def harm(self, plan: Plan, chosen: Collection[int]) -> float:
        return self._model.call("harm", plan, chosen)

    def facts(self, plan: Plan, examples: Sequence[Sequence[Arrays]]) -> Facts:
        named = [[self._named(signature, example) for example in own] for signature, own in enumerate(examples)]
        return self._model.call("facts", plan, named)

    def _named(self, signature: int, example: Arrays) -> Arrays:
        return {self._input_names[signature].get(key, key): x for key, x in example.items()}

    def _with_key(self, signature: int, name: str) -> str:
        if not name.startswith(OUTPUT):
            return next((key for key, own in self._input_names[signature].items() if own == name), name)
        own = name.removeprefix(OUTPUT).partition(";")[0]
        return OUTPUT + self._output_keys[signature].get(own, own)


def _quantizer(path: Path, keys: Sequence[str], recipe: Recipe, finish: Callable[[Any], None]) -> Any:
    from tfops.targets.litert.quantizing.quantizer import Quantizer

    return Quantizer(path, keys, recipe, finish)
