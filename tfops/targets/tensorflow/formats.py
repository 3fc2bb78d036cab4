"""TensorFlow's own formats: a SavedModel, a GraphDef and a .keras file."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import keras

from tfops.base import structure
from tfops.base.arrays import Arrays, as_array
from tfops.frontend.model import ConvertedModel, executor_of
from tfops.graph import Graph
from tfops.graph.graph import layouts, trace_for_export, write_graph_def
from tfops.graph.load.keras_file import load_model
from tfops.runtimes import tf2
from tfops.runtimes.protocol import Remarks, Runner, Runtime
from tfops.runtimes.session import Session
from tfops.savedmodel import model as saved_model
from tfops.savedmodel.publish import publishing
from tfops.savedmodel.tracing import Traced, as_in_predict
from tfops.targets.formats import Format, on_left_out_signatures
from tfops.targets.naming import named_by_keys


@dataclass(frozen=True)
class WrittenFile:
    """A file in one of these formats, as a runtime for the graph that it was written from."""

    name: str
    open: Callable[[], Runner]
    repairs: Sequence[str] = ()
    names: Sequence[Mapping[str, str]] = ()
    """What the file calls each input, and each output."""
    can_be_bisected: bool = False

    def load(self, graph: Graph) -> Runner:
        return self.open()

    def remarks(self, graph: Graph, *, has_run: bool) -> Remarks:
        notes = on_left_out_signatures(self.name, graph)
        if renamed := [f"{key!r} as {name!r}" for side in self.names for key, name in side.items() if key != name]:
            notes.append(f"{self.name} has {', '.join(renamed)}")
        return Remarks(notes, self.repairs)


class SavedModelFormat(Format):
    suffixes = ()

    def publishing(self, path: Path, overwrite: bool) -> contextlib.AbstractContextManager[Path]:
        return publishing(path, overwrite)

    def write(self, graph: Graph, path: Path, name: str) -> Runtime:
        traced = graph.origin if isinstance(graph.origin, Traced) else trace_for_export(graph, *layouts(graph))
        saved_model.write(traced, path)
        inputs = dict(zip(_keys(layouts(graph)[0]), _keys(traced.input_layout), strict=True))
        outputs = dict(zip(_keys(layouts(graph)[1]), traced.output_keys, strict=True))
        load = functools.partial(Graph.load, path, allow_unsafe=self.allow_unsafe)
        return WrittenFile(name, lambda: _renaming(load(), tf2.SAVED_MODEL, inputs, outputs), names=(inputs, outputs))


class GraphDefFormat(Format):
    suffixes = (".pb", ".pbtxt")

    def write(self, graph: Graph, path: Path, name: str) -> Runtime:
        graph_def, inputs, outputs = named_by_keys(graph.frozen)
        write_graph_def(graph_def, path)
        fetches = {node: node for node in outputs.values()}
        load = functools.partial(Graph.load, path, outputs=fetches, allow_unsafe=self.allow_unsafe)
        fills = [node.name for node in graph_def.node if node.op == "NoOp" and node.name in ("init", "init_state")]
        repairs = []
        if fills:
            repairs.append(f"{name} has variables or tables; tfops first ran its node {fills[-1]!r}, as you must")
        session = Session(self.timeout)
        return WrittenFile(name, lambda: _renaming(load(), session, inputs, outputs), repairs, (inputs, outputs))


class KerasFormat(Format):
    suffixes = (".keras",)
    can_be_trained = True

    def check_request(self, path: Path) -> None:
        super().check_request(path)
        if path.suffix != ".keras":
            raise ValueError(f"Keras loads no file whose name ends in {path.suffix}: write .keras in lower case")

    def check_source(self, graph: Graph) -> None:
        _keras_model(graph)

    def write(self, graph: Graph, path: Path, name: str) -> Runtime:
        model = _keras_model(graph)
        model.save(path)
        lowerings = executor_of(model).user_lowerings if isinstance(model, ConvertedModel) else {}

        def load() -> Runner:
            with keras.saving.custom_object_scope(lowerings):
                return functools.partial(_call, load_model(path, "it", allow_unsafe=self.allow_unsafe), graph)

        return WrittenFile(name, load)


def _call(model: keras.Model, graph: Graph, inputs: Arrays) -> Arrays:
    input_layout, output_layout = layouts(graph)
    args, kwargs = structure.plain_arguments(structure.unflatten(input_layout, inputs))
    with as_in_predict(model):
        outputs = structure.flatten(output_layout, model(*args, **kwargs), "output")
    return {key: as_array(output) for key, output in outputs.items()}


def _renaming(stored: Graph, runtime: Runtime, input_names: dict[str, str], output_names: dict[str, str]) -> Runner:
    """Runs the stored graph under the source's keys. A format may not allow every character of those."""
    runner = runtime.load(stored)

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
