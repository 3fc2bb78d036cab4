"""Each format that `convert` writes: how to write it, and how to run what was written."""

import contextlib
import functools
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import keras

from tfops.base import structure
from tfops.base.arrays import Arrays
from tfops.base.atomic import places_beside, publishing_file
from tfops.base.progress import showing
from tfops.frontend.model import ConvertedModel, executor_of
from tfops.graph import Graph
from tfops.graph.graph import layouts, trace_for_export, write_graph_def
from tfops.graph.load.keras_file import load_model
from tfops.runtimes.protocol import Remarks, Runner, Runtime
from tfops.savedmodel.model import write
from tfops.savedmodel.publish import publishing
from tfops.targets.converted_file import ConvertedFile
from tfops.targets.converter import Converter
from tfops.targets.formats import Quantization
from tfops.targets.naming import name_of_output, named_by_keys
from tfops.targets.ports import Naming
from tfops.validation import catalogue
from tfops.validation.options import Options
from tfops.validation.reference import Reference

_SUFFIXES = ".tflite, .onnx, .xml, .keras or .pb, or none for a SavedModel"
_OTHER_QUANTIZERS = {".onnx": "onnxruntime.quantization", ".xml": "NNCF"}


@dataclass(frozen=True)
class Unwritten:
    """Stands in for a file that could not be written, so that the report can say why, and at which node."""

    name: str
    error: Exception
    for_parts: Converter | None = None

    @property
    def can_be_bisected(self) -> bool:
        return self.for_parts is not None

    def load(self, graph: Graph) -> Runner:
        raise self.error

    def remarks(self, graph: Graph, *, has_run: bool) -> Remarks:
        return self.for_parts.remarks(graph, has_run=False) if self.for_parts else Remarks()


@dataclass(frozen=True)
class Written:
    """A file in one of TensorFlow's own formats, as a runtime for the graph that it was written from."""

    name: str
    open: Callable[[], Runner]
    repairs: Sequence[str] = ()
    names: Sequence[Mapping[str, str]] = ()
    """What the file calls each input, and each output."""
    can_be_bisected: bool = False

    def load(self, graph: Graph) -> Runner:
        return self.open()

    def remarks(self, graph: Graph, *, has_run: bool) -> Remarks:
        notes = _on_left_out_signatures(self.name, graph)
        if renamed := [f"{key!r} as {name!r}" for side in self.names for key, name in side.items() if key != name]:
            notes.append(f"{self.name} has {', '.join(renamed)}")
        return Remarks(notes, self.repairs)


@dataclass(frozen=True)
class TensorFlowTarget:
    save: Callable[[Graph, Path, str, Options], Written]
    options: Options
    is_folder: bool = False
    needs_keras_model: bool = False

    def places(self, path: Path) -> list[Path]:
        return [path]

    def publishing(self, path: Path, overwrite: bool) -> contextlib.AbstractContextManager[Path]:
        return publishing(path, overwrite) if self.is_folder else publishing_file(path, overwrite)

    def write(self, graph: Graph, draft: Path, name: str, calibration: Sequence[Arrays]) -> Runtime:
        if self.needs_keras_model:
            _keras_model(graph)  # A wrong subject is a mistake in the call, and no failure of the file.
        try:
            with showing(f"writing {name}"):
                return self.save(graph, draft, name, self.options)
        except Exception as error:
            return Unwritten(name, error)


@dataclass(frozen=True)
class ConverterTarget:
    converter: Converter

    def places(self, path: Path) -> list[Path]:
        return [path, *places_beside(path, self.converter.format.companions)]

    def publishing(self, path: Path, overwrite: bool) -> contextlib.AbstractContextManager[Path]:
        return publishing_file(path, overwrite, self.converter.format.companions)

    def write(self, graph: Graph, draft: Path, name: str, calibration: Sequence[Arrays]) -> Runtime:
        converter = replace(self.converter, calibration=calibration)
        for_parts = replace(self.converter, quantize=None)
        try:
            with showing(f"converting to {converter.format.title}"):
                converted = converter.convert(graph).open(graph)
                converted.save_with_keys(draft)
        except Exception as error:
            return Unwritten(name, error, for_parts)
        notes = list(converter.remarks(graph, has_run=True).notes)
        if not converted.contents.other_signatures:
            notes += _on_left_out_signatures(name, graph)
        if converter.quantize and not converted.contents.quantization:
            notes.append(f"{name} is not quantised: the converter found no weights that it takes to be large enough")
        if missing := [key for key in graph.outputs if key not in converted.outputs.positions]:
            notes.append(f"the converter left out {missing}; OpenVINO does so with an output that is a constant")
        return ConvertedFile(
            name,
            draft,
            converter.format,
            converter.timeout,
            namings=_own_keys(graph),
            for_parts=for_parts,
            quantize=converter.quantize,
            notes=notes,
        )


def choose(
    path: Path, options: Options, quantize: Quantization | None, opset: int | None, *, is_calibrated: bool
) -> TensorFlowTarget | ConverterTarget:
    """The target for the suffix of `path`. Wrong options raise here, rather than after minutes of converting."""
    suffix = path.suffix.lower()
    _check_quantization(suffix, quantize, is_calibrated)
    if opset is not None and suffix != ".onnx":
        raise ValueError(f"opset is for .onnx files, and {path} is none")
    if opset is not None and not (isinstance(opset, int) and opset > 0):
        raise ValueError(f"opset must be a whole number above 0, got {opset!r}")
    if suffix in catalogue.FORMAT_OF_SUFFIX:
        return ConverterTarget(Converter(catalogue.FORMAT_OF_SUFFIX[suffix], options.timeout, opset, quantize))
    if suffix == ".keras":
        if path.suffix != suffix:
            raise ValueError(f"Keras loads no file whose name ends in {path.suffix}: write {suffix} in lower case")
        return TensorFlowTarget(_save_keras, options, needs_keras_model=True)
    if suffix in (".pb", ".pbtxt"):
        return TensorFlowTarget(_save_graph_def, options)
    if suffix[1:2].isalpha():  # The end of `model-v1.2` is no suffix.
        raise ValueError(f"tfops writes no {suffix} files; choose {_SUFFIXES}")
    return TensorFlowTarget(_save_model, options, is_folder=True)


def _check_quantization(suffix: str, quantize: Quantization | None, is_calibrated: bool) -> None:
    kinds = typing.get_args(Quantization)
    if quantize not in (None, *kinds):
        raise ValueError(f"quantize must be one of {', '.join(kinds)}, got {quantize!r}")
    if quantize and suffix != ".tflite":
        problem = f"tfops quantises .tflite files only ({', '.join(kinds)})"
        if tool := _OTHER_QUANTIZERS.get(suffix):
            problem += f". Write the {suffix} file as it is, quantise it with {tool}, and give the result to "
            problem += "validate as a runtime (tfops check --runtime)"
        raise ValueError(problem)
    if quantize == "int8" and not is_calibrated:
        raise ValueError('"int8" needs calibration (--calibration): a hundred or so real inputs. "dynamic" needs none')
    if quantize != "int8" and is_calibrated:
        raise ValueError('calibration is only for quantize="int8" (--quantize int8)')


def _own_keys(graph: Graph) -> tuple[list[Naming], list[Naming]]:
    """The proof finds the file's inputs and outputs by these names only, as the user will."""
    inputs, outputs = ({key: key for key in specs} for specs in (graph.inputs, graph.outputs))
    return [inputs], [outputs, {key: name_of_output(key, inputs) for key in outputs}]


def _on_left_out_signatures(name: str, graph: Graph) -> list[str]:
    return [f"{name} leaves out the signatures {list(graph.other_signatures)}"] if graph.other_signatures else []


def _save_model(graph: Graph, draft: Path, name: str, options: Options) -> Written:
    traced = trace_for_export(graph, *layouts(graph))
    write(traced, draft)
    keys = dict(zip(_leaves(layouts(graph)[0]), _leaves(traced.input_layout), strict=True))
    output_keys = dict(zip(_leaves(layouts(graph)[1]), traced.output_keys, strict=True))
    load = functools.partial(Graph.load, draft, allow_unsafe=options.allow_unsafe)
    runtime = catalogue.resolve("savedmodel", options.timeout)
    return Written(name, lambda: _renaming(load(), runtime, keys, output_keys), names=(keys, output_keys))


def _save_graph_def(graph: Graph, draft: Path, name: str, options: Options) -> Written:
    graph_def, input_names, output_names = named_by_keys(graph.frozen)
    write_graph_def(graph_def, draft)
    outputs = {node: node for node in output_names.values()}
    load = functools.partial(Graph.load, draft, outputs=outputs, allow_unsafe=options.allow_unsafe)
    runtime = catalogue.resolve("session", options.timeout)
    fills = [node.name for node in graph_def.node if node.op == "NoOp" and node.name in ("init", "init_state")]
    repairs = []
    if fills:
        repairs.append(f"{name} has variables or tables; tfops first ran its node {fills[-1]!r}, as you must")
    names = (input_names, output_names)
    return Written(name, lambda: _renaming(load(), runtime, input_names, output_names), repairs, names)


def _renaming(stored: Graph, runtime: Runtime, input_names: dict[str, str], output_names: dict[str, str]) -> Runner:
    """Runs the stored graph under the source's keys. A format may not allow every character of those."""
    runner = runtime.load(stored)

    def run(inputs: Arrays) -> Arrays:
        outputs = runner({name: inputs[key] for key, name in input_names.items() if name in stored.inputs})
        return {key: outputs[name] for key, name in output_names.items()}

    return run


def _leaves(layout: object) -> list[str]:
    return list(structure.leaves(layout).values())


def _keras_model(graph: Graph) -> keras.Model:
    model = graph.traced.subject if graph.traced else None
    if not isinstance(model, keras.Model):
        raise ValueError("a .keras file needs a PyTorch module or a Keras model as its source; write a SavedModel")
    return model


def _save_keras(graph: Graph, draft: Path, name: str, options: Options) -> Written:
    model = _keras_model(graph)
    model.save(draft)
    lowerings = executor_of(model).user_lowerings if isinstance(model, ConvertedModel) else {}

    def load() -> Runner:
        with keras.saving.custom_object_scope(lowerings):
            return Reference(load_model(draft, "it", allow_unsafe=options.allow_unsafe), graph).outputs

    return Written(name, load)
