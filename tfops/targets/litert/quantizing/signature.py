"""The graph of one signature in a float model, which can be run to look at any of its tensors."""

from collections.abc import Iterator, Sequence
from typing import Any

from tfops.base.arrays import Array, Arrays
from tfops.base.errors import explain
from tfops.base.progress import counted
from tfops.targets.converted_file import OUTPUT
from tfops.targets.litert.converter import signature_of
from tfops.targets.litert.quantizing import models
from tfops.targets.litert.subgraph import Subgraph, Tensor


class Signature:
    def __init__(self, model: Any, graphs: Sequence[Subgraph], key: str) -> None:
        self._model, self._graphs = model, graphs
        entries = signature_of(model, key)
        self.number = entries.subgraphIndex
        self.graph, stored = graphs[self.number], model.subgraphs[self.number]
        names = [
            {one.tensorIndex: one.name.decode() for one in side or ()} for side in (entries.inputs, entries.outputs)
        ]
        self.input_names = [names[0][number] for number in (() if stored.inputs is None else stored.inputs)]
        self.output_names = [names[1][number] for number in stored.outputs]
        self._own_output_names = [x.name for x in self.graph.outputs]
        for number, x in zip(stored.outputs, self.graph.outputs, strict=True):
            if x not in self.graph.inputs:  # The converter has named it after its place, and not after its nodes.
                x.name = f"{OUTPUT}{names[1][number]};"

    def restore_names(self, assembled: Subgraph) -> None:
        """Those of the outputs, and of the tensors that lead up to them, as the converter gave them."""
        for x in (x for op in assembled.ops for x in op.outputs if x.name.startswith(OUTPUT)):
            x.name = x.name.removeprefix(OUTPUT).replace(";", "", 1)
        for x, name in zip(assembled.outputs, self._own_output_names, strict=True):
            x.name = name if x.value is None else x.name

    def arrays(self, example: Arrays) -> list[Array]:
        return [example[name] for name in self.input_names]

    def runner(self, tensors: Sequence[Tensor], graphs: Sequence[Subgraph] | None = None) -> models.Runner:
        """Of the float model, or of these graphs in the place of its own."""
        return models.with_outputs(self._model, graphs or self._graphs, self.number, tensors)

    def values(
        self, examples: Sequence[Arrays], tensors: Sequence[Tensor], names: Sequence[str] = ()
    ) -> Iterator[dict[Tensor, Array]]:
        """In the float model."""
        run = self.runner(tensors)
        for number, example in enumerate(counted(examples, "examples")):
            try:
                yield dict(zip(tensors, run(self.arrays(example)), strict=True))
            except RuntimeError as error:
                name = names[number] if names else "an example"
                raise RuntimeError(f"the float model fails on {name}: {explain(error)}") from error
