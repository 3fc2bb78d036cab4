"""A runtime that converts a graph with a stock converter, and then runs the file. `tfops.convert` ships that file."""

import contextlib
import shutil
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import tensorflow as tf

from tfops.base import structure
from tfops.base.arrays import Arrays
from tfops.base.errors import UnsupportedError
from tfops.base.scratch import Scratch
from tfops.core.target import Target, targeting
from tfops.graph import Graph
from tfops.graph.frozen import import_graph
from tfops.graph.graph import SavedSignature, trace_for_export
from tfops.graph.load.files import main_file, read_message
from tfops.graph.state import is_only_read
from tfops.runtimes.forward import stored_model
from tfops.runtimes.protocol import Remarks, Runner
from tfops.runtimes.session import require_v1_loader
from tfops.savedmodel.model import SIGNATURE, without_info_logs, write
from tfops.targets import worker
from tfops.targets.converted_file import ConvertedFile
from tfops.targets.decompositions import FORMULAS
from tfops.targets.formats import Format, Job, Quantization, are_installed
from tfops.targets.rewriting import rewrite

_TAGS = ["serve"]


@dataclass(frozen=True, eq=False)
class Converter:
    format: Format
    timeout: float
    opset: int | None = None
    quantize: Quantization | None = None
    calibration: Sequence[Arrays] = ()

    @property
    def name(self) -> str:
        return self.format.name

    @property
    def keeps_state(self) -> bool:
        return self.format.keeps_state

    @property
    def packages(self) -> tuple[str, ...]:
        return self.format.packages

    @property
    def is_installed(self) -> bool:
        return are_installed(self.modules)

    @property
    def modules(self) -> tuple[str, ...]:
        return (*self.format.converter_modules, *self.format.runtime_modules)

    def load(self, graph: Graph) -> Runner:
        return self.convert(graph).load(graph)

    def convert(self, graph: Graph) -> ConvertedFile:
        """A temporary file, with the converter's own names for the inputs and outputs."""
        self.format.require(self.modules)
        graph.frozen.require_protobuf_size()
        scratch = Scratch()
        path = scratch.path / f"model{self.format.suffix}"
        file = ConvertedFile(self.name, path, self.format, self.timeout, scratch=scratch, for_parts=self)
        if stored := self._as_on_disk(graph):
            self._convert_folder(graph, stored, file.path)
            return file
        require_v1_loader(graph)
        # Converters rewrite unusual keys and sort the rest in ways of their own. Numbered, padded keys survive all.
        input_names, output_names = _numbered("input", graph.inputs), _numbered("output", graph.outputs)
        calibration = [{input_names[key]: x for key, x in example.items()} for example in self.calibration]
        with Scratch() as export:
            _export(graph, self.format.target, export.path, input_names, output_names)
            self._run(Job(export.path, _TAGS, SIGNATURE, calibration=calibration), file.path)
        return replace(file, namings=([input_names], [output_names]))

    def remarks(self, graph: Graph, *, has_run: bool) -> Remarks:
        notes = []
        if graph.is_from_saved_model and not self._as_on_disk(graph):
            stored = stored_model(graph)
            if stored and graph.frozen is stored.whole:
                why = "its converter cannot be given this signature or these tags"
            else:
                why = "the graph is not a whole, unchanged signature"
            notes.append(f"{self.name} got a new export, because {why}; converting the folder itself may differ")
        elif graph.is_from_saved_model and not has_run:
            advice = "if more than this signature is in its way, try a new export of it: Graph.load(path).save(other)"
            notes.append(f"{self.name} got the folder itself; {advice}")
        return Remarks(notes)

    def _as_on_disk(self, graph: Graph) -> SavedSignature | None:
        """The SavedModel, if the converter can be given the folder itself."""
        stored = stored_model(graph)
        if stored is None or graph.frozen is not stored.whole:
            return None
        is_default = stored.tags == _TAGS and (stored.key == SIGNATURE or not graph.other_signatures)
        return stored if is_default or (self.format.reads_any_signature and len(stored.tags) == 1) else None

    def _convert_folder(self, graph: Graph, stored: SavedSignature, target: Path) -> None:
        # Calibration would need examples for the other signatures too.
        takes_all = bool(graph.other_signatures) and not stored.was_chosen and not self.calibration
        try:
            self._run(Job(stored.folder, stored.tags, stored.key, takes_all, calibration=self.calibration), target)
        except UnsupportedError as error:
            if graph.v1_loader_failure:
                raise UnsupportedError(graph.v1_loader_failure) from error
            if takes_all and self.format.holds_signatures:
                advice = f"the converter also takes {list(graph.other_signatures)}, unless one signature is chosen"
                raise UnsupportedError(f"{error}; {advice} in Graph.load (--signature)") from error
            raise

    def _run(self, job: Job, target: Path) -> None:
        job = replace(job, quantize=self.quantize, opset=self.opset)
        with _rewritten(job.folder, self.format.rewritten_ops) as folder:
            worker.convert(self.modules, self.timeout, self.format.convert, replace(job, folder=folder), target)


@contextlib.contextmanager
def _rewritten(folder: Path, ops: Sequence[str]) -> Iterator[Path]:
    """The SavedModel itself, or a temporary copy with formulas in the place of these ops."""
    model, formulas = read_message(main_file(folder)), {op: FORMULAS[op] for op in ops}
    has_changed = [rewrite(meta.graph_def, formulas) for meta in model.meta_graphs]
    with contextlib.ExitStack() as stack:
        copy = folder
        if any(has_changed):
            copy = stack.enter_context(Scratch()).path
            (copy / "saved_model.pb").write_bytes(model.SerializeToString())
            for part in ("variables", "assets"):
                if (folder / part).is_dir():
                    shutil.copytree(folder / part, copy / part)
        del model  # It may hold the weights, and the converter needs the memory.
        yield copy


def _export(
    graph: Graph, target: Target, folder: Path, input_names: dict[str, str], output_names: dict[str, str]
) -> None:
    index = graph.frozen.flat_index
    # OpenVINO reads v1 control flow only at the top level, and a TF2 export would move it into a function.
    if "Switch" in graph.op_types and all(is_only_read(index, index.nodes[name]) for name in graph.frozen.state):
        _write_as_tf1(graph, folder, input_names, output_names)
    else:
        with targeting(target):
            traced = trace_for_export(graph, tuple(graph.inputs), list(graph.outputs), named=False)
        write(traced, folder)


def _numbered(prefix: str, keys: Collection[str]) -> dict[str, str]:
    return {key: f"{prefix}_{number}" for number, key in zip(structure.numbered(len(keys)), keys, strict=True)}


def _write_as_tf1(graph: Graph, folder: Path, input_names: dict[str, str], output_names: dict[str, str]) -> None:
    with tf.compat.v1.Session(graph=import_graph(graph.graph_def)) as session, without_info_logs():
        tensor = session.graph.get_tensor_by_name
        inputs = {name: tensor(graph.inputs[key].name) for key, name in input_names.items()}
        outputs = {name: tf.identity(tensor(graph.outputs[key].name)) for key, name in output_names.items()}
        infos = tf.nest.map_structure(tf.compat.v1.saved_model.build_tensor_info, (inputs, outputs))
        builder = tf.compat.v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(
            session, _TAGS, {SIGNATURE: tf.compat.v1.saved_model.build_signature_def(*infos)}
        )
        builder.save()
