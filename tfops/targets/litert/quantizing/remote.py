"""The quantiser as its caller has it. It lives in the worker, and knows the inputs and outputs by other names."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfops.base.arrays import Arrays
from tfops.base.scratch import Scratch
from tfops.graph import Graph
from tfops.targets import worker
from tfops.targets.converted_file import OUTPUT
from tfops.targets.litert.converter import LiteRT
from tfops.targets.litert.quantizing.plans import Facts, Layer, Plan, Recipe


class RemoteQuantizer:
    """`Quantizer` documents the methods. In a name, an output is `OUTPUT` and its key."""

    def __init__(self, converter: LiteRT, graph: Graph, recipe: Recipe) -> None:
        self._scratch = Scratch()
        path = self._scratch.path / "float.tflite"
        job, namings = converter.convert_graph(graph, path, by_keys=True)
        self._input_names = namings.inputs[0] if namings else {}
        self._output_keys = {name: key for key, name in namings.outputs[0].items()} if namings else {}
        finish = functools.partial(replace(converter).finished, job=job)  # A copy, as for converting.
        make = functools.partial(_quantizer, path, job.signature, recipe, finish)
        self._model = worker.Model(converter.all_modules, make, converter.timeout, stateful=["calibrate"])

    def calibrate(self, examples: Mapping[str, Arrays], example: Arrays | None) -> list[Layer]:
        by_name = dict(zip(examples, self._named(examples.values()), strict=True))
        layers = self._model.call("calibrate", by_name, example and self._named([example])[0])
        return [replace(layer, tensors=list(map(self._with_key, layer.tensors))) for layer in layers]

    def write(self, plan: Plan, path: Path) -> list[tuple[str, str]]:
        """Its names have the keys already."""
        return self._model.call("write", plan, path)

    def focus(self, examples: Sequence[Arrays], *, by_channel: bool) -> None:
        self._model.call("focus", self._named(examples), by_channel)

    def harm(self, plan: Plan, chosen: Collection[int]) -> float:
        return self._model.call("harm", plan, chosen)

    def facts(self, plan: Plan, examples: Sequence[Arrays]) -> Facts:
        return self._model.call("facts", plan, self._named(examples))

    def _named(self, examples: Iterable[Arrays]) -> list[Arrays]:
        return [{self._input_names.get(key, key): x for key, x in example.items()} for example in examples]

    def _with_key(self, name: str) -> str:
        if not name.startswith(OUTPUT):
            return next((key for key, own in self._input_names.items() if own == name), name)
        own = name.removeprefix(OUTPUT).partition(";")[0]
        return OUTPUT + self._output_keys.get(own, own)


def _quantizer(path: Path, signature: str, recipe: Recipe, finish: Callable[[Any], bytes]) -> Any:
    from tfops.targets.litert.quantizing.quantizer import Quantizer

    return Quantizer(path, signature, recipe, finish)
