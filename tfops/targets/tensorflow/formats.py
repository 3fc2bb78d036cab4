"""TensorFlow's own formats: a SavedModel, a GraphDef and a .keras file."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import keras

from tfops.base import structure
from tfops.base.arrays import Arrays, as_array
from tfops.frontend.model import ConvertedModel, executor_of
from tfops.graph import Graph
from tfops.graph.frozen import require_protobuf_size
from tfops.graph.graph import layouts, trace_for_export, write_graph_def
from tfops.graph.load.keras_file import load_model
from tfops.runtimes import tf2
from tfops.runtimes.protocol import Remarks, Runner, Runtime
from tfops.runtimes.session import Session
from tfops.savedmodel import model as saved_model
from tfops.savedmodel.publish import publishing
from tfops.savedmodel.signatures import SIGNATURE
from tfops.savedmodel.tracing import Traced, as_in_predict
from tfops.targets.formats import Format, on_left_out_signatures
from tfops.targets.naming import named_by_keys


@dataclass(frozen=True)
class WrittenFile:
    """A file in one of these formats, as a runtime for the graph that it was written from."""

    name: str
    open: Callable[[Graph], Runner]
    repairs: Sequence[str] = ()
    names: Mapping[str | None, Sequence[Mapping[str, str]]] = field(default_factory=dict)
    """By a graph's `key`: what the file calls each input, and each output."""
    open_together: Callable[[Sequence[Graph]], Sequence[Runner]] | None = None
    can_be_bisected: bool = False

    def load(self, graph: Graph) -> Runner:
        return self.open(graph)

    def load_together(self, graphs: Sequence[Graph]) -> Sequence[Runner] | None:
        return self.open_together(graphs) if self.open_together else None

    def remarks(self, graph: Graph, *, has_run: bool) -> Remarks:
        notes, sides = on_left_out_signatures(self.name, graph), self.names.get(graph.key, ())
        if renamed := [f"{key!r} as {name!r}" for side in sides for key, name in side.items() if key != name]:
            notes.append(f"{self.name} has {', '.join(renamed)}")
        return Remarks(notes, self.repairs)


class SavedModelFormat(Format):
    suffixes = ()
    holds_signatures = True

    def publishing(self, path: Path, overwrite: bool) -> contextlib.AbstractContextManager[Path]:
        return publishing(path, overwrite)

    def write(self, graphs: Sequence[Graph], path: Path, name: str) -> Runtime:
        traces, names = {}, {}
        for graph in graphs:
            traced = graph.origin if isinstance(graph.origin, Traced) else trace_for_export(graph, *layouts(graph))
            inputs = dict(zip(_keys(layouts(graph)[0]), _keys(traced.input_layout), strict=True))
            outputs = dict(zip(_keys(layouts(graph)[1]), traced.output_keys, strict=True))
            traces[graph.key or SIGNATURE], names[graph.key] = traced, (inputs, outputs)
        saved_model.write(traces, path, self.metadata)

        def stored(graph: Graph) -> Graph:
            return Graph.load(path, signature=graph.key, allow_unsafe=self.allow_unsafe)

        def load(graph: Graph) -> Runner:
            signature = stored(graph)
            return _renaming(signature, tf2.SAVED_MODEL.load(signature), *names[graph.key])

        def load_together(graphs: Sequence[Graph]) -> list[Runner]:
            signatures = list(map(stored, graphs))
            runners = zip(graphs, signatures, tf2.sharing_state(signatures) or (), strict=True)
            return [_renaming(signature, runner, *names[graph.key]) for graph, signature, runner in runners]

        return WrittenFile(name, load, names=names, open_together=load_together)


class GraphDefFormat(Format):
    suffixes = (".pb", ".pbtxt")

    def check_size(self, size: int) -> None:
        require_protobuf_size(size, advice=". A SavedModel has no such limit")

    def write(self, graphs: Sequence[Graph], path: Path, name: str) -> Runtime:
        (graph,) = graphs
        graph_def, inputs, outputs = named_by_keys(graph.frozen)
        write_graph_def(graph_def, path)
        fetches = {node: node for node in outputs.values()}
        fills = [node.name for node in graph_def.node if node.op == "NoOp" and node.name in ("init", "init_state")]
        repairs = []
        if fills:
            repairs.append(f"{name} has variables or tables; tfops first ran its node {fills[-1]!r}, as you must")

        def load(_: Graph) -> Runner:
            stored = Graph.load(path, outputs=fetches, allow_unsafe=self.allow_unsafe)
            return _renaming(stored, Session(self.timeout).load(stored), inputs, outputs)

        return WrittenFile(name, load, repairs, {graph.key: (inputs, outputs)})


class KerasFormat(Format):
    suffixes = (".keras",)
    can_be_trained = True

    def check_request(self, path: Path) -> None:
        super().check_request(path)
        if path.suffix != ".keras":
            raise ValueError(f"Keras loads no file whose name ends in {path.suffix}: write .keras in lower case")

    def check_source(self, graph: Graph) -> None:
        _keras_model(graph)

    def write(self, graphs: Sequence[Graph], path: Path, name: str) -> Runtime:
        (graph,) = graphs
        model = _keras_model(graph)
        model.save(path)
        lowerings = executor_of(model).user_lowerings if isinstance(model, ConvertedModel) else {}

        def load(_: Graph) -> Runner:
            with keras.saving.custom_object_scope(lowerings):
                return functools.partial(_call, load_model(path, "it", allow_unsafe=self.allow_unsafe), graph)

        return WrittenFile(name, load)


def _call(model: keras.Model, graph: Graph, inputs: Arrays) -> Arrays:
    input_layout, output_layout = layouts(graph)
    args, kwargs = structure.plain_arguments(structure.unflatten(input_layout, inputs))
    with as_in_predict(model):
        outputs = structure.flatten(output_layout, model(*args, **kwargs), "output")
    return {key: as_array(output) for key, output in outputs.items()}


def _renaming(stored: Graph, runner: Runner, input_names: dict[str, str], output_names: dict[str, str]) -> Runner:
    """Runs the stored graph under the source's keys. A format may not allow every character of those."""

    def run(inputs: Arrays) -> Arrays:
        outputs = runner({name: inputs[key] for key, name in input_names.items() if name in stored.inputs})
        return {key: outputs[name] for key, name in output_names.items()}

    return run


def _keys(layout: object) -> list[str]:
    return list(structure.leaves(layout).values())


def _keras_model(graph: Graph) -> keras.Model:
    model = graph.traced.subject if graph.traced else None
    if not isinstance(model, keras.Model):
        raise ValueError("a .keras file needs a PyTorch module or a Keras model as its source; write a SavedModel")
    return model
