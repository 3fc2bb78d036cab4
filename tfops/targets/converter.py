"""A format that a stock converter writes. It is a runtime too, which converts a graph and then runs the file."""

import abc
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

from tfops.base.errors import UnsupportedError, refusing
from tfops.base.scratch import Scratch
from tfops.graph import Graph
from tfops.graph.data import SavedSignature
from tfops.graph.frozen import FrozenGraph, fits_protobuf, require_protobuf_size
from tfops.graph.graph import signature_key
from tfops.graph.nodes import NodeDef
from tfops.runtimes.forward import stored_model
from tfops.runtimes.protocol import Remarks, Runner
from tfops.runtimes.session import require_v1_loader
from tfops.savedmodel.signatures import SIGNATURE
from tfops.targets import ports, source_model, weights, worker
from tfops.targets.complex_numbers.graphs import needs_pairs
from tfops.targets.converted_file import ConvertedFile
from tfops.targets.formats import Format, on_left_out_signatures
from tfops.targets.open_file import OpenFile, are_installed, require_installed
from tfops.targets.ports import FindKeys, Namings
from tfops.targets.weights import Store, StoredWeight


@dataclass(frozen=True)
class Entry:
    """A signature of the SavedModel that is to be converted."""

    key: str
    namings: Namings | None = None
    """What it calls the graph's inputs and outputs, if tfops chose that."""
    find_keys: FindKeys | None = None
    """If it is given, the file's inputs and outputs are named by the graph's keys, and not as the converter would."""
    complex_outputs: Sequence[str] = ()
    """The signature's names of those that are complex in the graph. The SavedModel may have them as pairs."""
    weights: Mapping[str, StoredWeight] = field(default_factory=dict)
    """By the signature's names, the inputs that stand for weights and are to become constants."""


@dataclass(frozen=True)
class Job:
    """One conversion of a SavedModel."""

    folder: Path
    tags: Sequence[str]
    signatures: Sequence[Entry]
    with_other_signatures: bool = False
    """Whether a converter that takes all signatures by default is left to do so."""


class Converter(Format):
    name: ClassVar[str]
    file_type: ClassVar[type[OpenFile]]
    modules: ClassVar[tuple[str, ...]] = ()
    """What converting imports, beside what the file's runtime does."""
    reads_any_signature: ClassVar[bool] = True
    """False if the converter cannot be told which signature or which tags to take."""
    freezes_weights: ClassVar[bool] = True
    """Whether the converter puts them into a protocol buffer, so that large ones are better kept from it."""

    @abc.abstractmethod
    def convert(self, job: Job, path: Path) -> None:
        """It runs in the worker."""

    def remedy(self, node: NodeDef, frozen: FrozenGraph) -> str | None:
        """What to do about a node of this graph that it has refused, if that is plain from the node."""
        return None

    def other_options(self) -> dict[str, "Converter"]:
        """Converters that may take more than this one, each under the words that tell a user how to get it."""
        return {}

    @property
    def keeps_state(self) -> bool:
        return self.file_type.keeps_state

    @property
    def packages(self) -> tuple[str, ...]:
        return self.file_type.packages

    @property
    def all_modules(self) -> tuple[str, ...]:
        return (*self.modules, *self.file_type.modules)

    @classmethod
    def type_of_other_files(cls) -> type[OpenFile]:
        """What opens a file of this format that was made elsewhere."""
        return cls.file_type

    @property
    def suits_weights_as_inputs(self) -> bool:
        """If not, only a model that is too large for any other way has its weights kept from the converter."""
        return True

    def prepare(self) -> None:
        if are_installed(self.all_modules):
            worker.start(self.all_modules)

    def require_runtime(self) -> None:
        """Raise `UnavailableError` now, rather than after minutes of converting."""
        require_installed(self.all_modules, self.file_type.extra)

    def load(self, graph: Graph) -> Runner:
        self.require_runtime()
        file = self._temporary_file(graph)
        if self.file_type.device and not self._first_file:
            self._first_file[graph] = file
        return file.load(graph)

    def file_for(self, graph: Graph) -> ConvertedFile | None:
        """The file that it has run on a device, which may be asked where. Not those for parts of the graph."""
        return self._first_file.get(graph)

    @functools.cached_property
    def _first_file(self) -> dict[Graph, ConvertedFile]:
        return {}

    def rehearse(self, graph: Graph, *, must_start: bool) -> None:
        """Convert the graph only to see whether that raises. With `must_start`, the runtime has its say too."""
        file = self._temporary_file(graph)
        if must_start:
            file.open(graph).start()

    def takes_folder_of(self, graph: Graph) -> bool:
        return self._as_on_disk(graph) is not None

    def write(self, graphs: Sequence[Graph], path: Path, name: str) -> ConvertedFile:
        self.convert_graphs(graphs, path, by_keys=True)
        return self.written(graphs, path, name)

    def written(
        self, graphs: Sequence[Graph], path: Path, name: str, min_snr: Mapping[str | None, float] | None = None
    ) -> ConvertedFile:
        """The file that it has written there for these graphs."""
        file = ConvertedFile(
            name,
            path,
            self.file_type,
            self.timeout,
            ports.own_keys,
            for_parts=replace(self, quantize=None),
            quantize=self.quantize,
            min_snr=min_snr or {},
        )
        notes = []
        for graph in graphs:
            opened = file.open(graph)
            notes += [*self.remarks(graph, has_run=True).notes, *on_left_out_signatures(name, graph)]
            if self.quantize and not opened.contents.quantization:
                notes.append(
                    f"{name} is not quantised: it has no weights that are large enough, or the demand allows none"
                )
            if missing := [key for key in graph.outputs if key not in opened.outputs.positions]:
                notes.append(f"the converter left out {missing}")
        file.notes.extend(dict.fromkeys(notes))
        return file

    def remarks(self, graph: Graph, *, has_run: bool) -> Remarks:
        notes = []
        if graph.is_from_saved_model and not self._as_on_disk(graph):
            stored = stored_model(graph)
            if needs_pairs(graph, self.target):
                why = "its complex tensors had to become pairs of real ones"
            elif self._is_too_large([graph]):
                why = "its weights are too large for the converter"
            elif stored and graph.frozen is stored.whole:
                why = "its converter cannot be given this signature or these tags"
            else:
                why = "the graph is not a whole, unchanged signature"
            notes.append(f"{self.name} got a new export, because {why}; converting the folder itself may differ")
        elif graph.is_from_saved_model and not has_run:
            advice = "if more than this signature is in its way, try a new export of it: Graph.load(path).save(other)"
            notes.append(f"{self.name} got the folder itself; {advice}")
        if has_run and (file := self.file_for(graph)):
            of_file = file.remarks(graph, has_run=True)
            return replace(of_file, notes=[*notes, *of_file.notes])
        return Remarks(notes)

    def _temporary_file(self, graph: Graph) -> ConvertedFile:
        """With the converter's own names for the inputs and outputs."""
        scratch = Scratch()
        path = scratch.path / f"model{self.suffixes[0]}"
        chosen = self.convert_graphs([graph], path, by_keys=False).signatures[0].namings
        namings = (lambda _: chosen) if chosen else None
        return ConvertedFile(self.name, path, self.file_type, self.timeout, namings, scratch, replace(self))

    def _as_on_disk(self, graph: Graph) -> SavedSignature | None:
        """The SavedModel, if the converter can be given the folder itself."""
        stored = stored_model(graph)
        if stored is None or graph.frozen is not stored.whole or needs_pairs(graph, self.target):
            return None
        if self._is_too_large([graph]):
            return None
        is_default = stored.tags == source_model.TAGS and (stored.key == SIGNATURE or not graph.other_signatures)
        return stored if is_default or (self.reads_any_signature and len(stored.tags) == 1) else None

    def convert_graphs(self, graphs: Sequence[Graph], path: Path, *, by_keys: bool) -> Job:
        """The job has a signature for each graph, in order."""
        require_installed(self.all_modules, self.file_type.extra)

        def entry(key: str, graph: Graph, namings: Namings | None, stored: Mapping[str, StoredWeight]) -> Entry:
            complex_keys = [key for key, spec in graph.outputs.items() if spec.dtype.is_complex]
            as_pairs = [namings.outputs[0][key] for key in complex_keys] if namings else []
            return Entry(key, namings, ports.key_finder(graph, namings) if by_keys else None, as_pairs, stored)

        first = graphs[0]
        if (stored := self._as_on_disk(first)) and all(map(self._as_on_disk, graphs)):
            # A file that is only for trying the converter is made as a user would make it.
            takes_all = bool(first.other_signatures) and not (stored.was_chosen or by_keys)
            entries = [entry(signature_key(one), one, None, {}) for one in graphs]
            job = Job(stored.folder, stored.tags, entries, takes_all)
            self._convert_stored(first, job, path)
            return job
        for graph in graphs:
            require_v1_loader(graph)
        by_key = {(self.holds_signatures and graph.key) or SIGNATURE: graph for graph in graphs}
        with Scratch() as export, Scratch() as beside:
            store = Store(beside.path) if self._keeps_weights_out(graphs, is_to_ship=by_keys) else None
            exported = source_model.export(by_key, self.target, export.path, store)
            entries = [entry(key, one, exported[key].namings, exported[key].weights) for key, one in by_key.items()]
            job = Job(export.path, source_model.TAGS, entries)
            self._run(job, path)
        return job

    def _is_too_large(self, graphs: Sequence[Graph]) -> bool:
        return self.freezes_weights and not fits_protobuf(max(graph.frozen.size for graph in graphs))

    def _keeps_weights_out(self, graphs: Sequence[Graph], *, is_to_ship: bool) -> bool:
        size = max(graph.frozen.size for graph in graphs)
        if len(graphs) > 1 and any(graph.frozen.is_stateful for graph in graphs):  # Each would get a state of its own.
            require_protobuf_size(size, "signatures that share a state hold")
            return False
        is_worth_it = (
            is_to_ship and self.freezes_weights and self.suits_weights_as_inputs and size >= weights.MANY_BYTES
        )
        return is_worth_it or self._is_too_large(graphs)

    def _convert_stored(self, graph: Graph, job: Job, path: Path) -> None:
        try:
            self._run(job, path)
        except UnsupportedError as error:
            if graph.v1_loader_failure:
                raise UnsupportedError(graph.v1_loader_failure) from error
            others = graph.other_signatures if job.with_other_signatures else [one.key for one in job.signatures[1:]]
            if others and self.holds_signatures:
                advice = f"the converter also takes {list(others)}, unless one signature is chosen"
                raise refusing(error.refusals, f"{error}; {advice} in Graph.load (--signature)") from error
            raise

    def _run(self, job: Job, path: Path) -> None:
        with source_model.with_decompositions(job.folder, self.target) as folder:
            convert = replace(self).convert  # A copy, since what it has kept cannot be sent.
            worker.convert(self.all_modules, self.timeout, convert, replace(job, folder=folder), path)
