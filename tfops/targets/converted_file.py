"""A .tflite, .onnx or .xml file as a runtime. It is only ever opened in the worker."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array, Arrays
from tfops.base.dtypes import cast_array
from tfops.base.errors import Refusal, UnsupportedError
from tfops.base.scratch import Scratch
from tfops.base.text import format_shape
from tfops.graph import Graph
from tfops.graph.graph import signature_key
from tfops.runtimes.forward import changes_stored_state
from tfops.runtimes.protocol import Remarks, Runner, Runtime
from tfops.targets import ports, worker
from tfops.targets.open_file import Contents, Feeds, OpenFile, Place, Port, Quantization, require_installed
from tfops.targets.ports import Namings, Pairing
from tfops.targets.samples import InnerTensor

OUTPUT = "output:"
"""Before a key, in the place of a refusal's node, it stands for the node that computes this output."""
_OTHER_MODEL = "it seems to be another model's file"


@dataclass(frozen=True, eq=False)
class ConvertedFile:
    name: str
    path: Path
    file_type: type[OpenFile]
    timeout: float
    namings: Callable[[Graph], Namings] | None = None
    """The names of a graph's inputs and outputs, if tfops chose them."""
    scratch: Scratch | None = None
    """The temporary folder that the file lies in, which lasts as long as this object."""
    for_parts: Runtime | None = None
    """The converter that made it, with which the node at fault can be searched for."""
    quantize: Quantization | None = None
    """How that converter was asked to quantise."""
    min_snr: Mapping[str | None, float] = field(default_factory=dict)
    """By a graph's `key`: what it needs unless the user says otherwise, if not what any such file needs."""
    notes: list[str] = field(default_factory=list)
    """What there is to say of how it was made."""

    @property
    def keeps_state(self) -> bool:
        return self.file_type.keeps_state

    @property
    def can_be_bisected(self) -> bool:
        return self.for_parts is not None

    @property
    def packages(self) -> tuple[str, ...]:
        return self.file_type.packages

    def load(self, graph: Graph) -> Runner:
        return self.open(graph).run

    def load_together(self, graphs: Sequence[Graph]) -> list[Runner] | None:
        if not self.keeps_state or self.file_type.device:
            return None
        opener = functools.partial(open_file, self.file_type, self.path, signature_key(graphs[0]))
        shared = worker.Model(self.file_type.modules, opener, self.timeout, stateful=["run_signature"])
        return [functools.partial(self.open(graph).run_in, shared) for graph in graphs]

    def open(self, graph: Graph) -> "PairedFile":
        """The file with its ports paired with the graph's keys. It stays open as long as this object lasts."""
        if graph not in self._opened:
            try:
                require_installed(self.file_type.modules, self.file_type.extra)
                self._opened[graph] = PairedFile(self, graph)
            except Exception as error:  # Kept, since a second attempt could cost another crash or timeout.
                self._opened[graph] = error
        if isinstance(opened := self._opened[graph], Exception):
            raise opened
        return opened

    def peek(self, graph: Graph) -> "PairedFile | None":
        """None if the file cannot be opened for this graph. Running it will say why."""
        with contextlib.suppress(Exception):
            return self.open(graph)
        return None

    def remarks(self, graph: Graph, *, has_run: bool) -> Remarks:
        opened = self.peek(graph) if has_run else None
        if opened is None:
            return Remarks(self.notes)
        notes = [f"in {self.name}, {note}" for note in opened.notes()]
        repairs = [f"in {self.name}, {repair}" for repair in (*opened.outputs.repairs, *opened.contents.repairs)]
        if place := opened.where_it_ran():
            device = {"target": self.file_type.device, **place.facts}
            return Remarks((*self.notes, *notes, f"{self.name} {place.note}"), repairs, device)
        return Remarks((*self.notes, *notes), repairs)

    @functools.cached_property
    def _opened(self) -> dict[Graph, "PairedFile | Exception"]:
        return {}


class PairedFile:
    def __init__(self, file: ConvertedFile, graph: Graph) -> None:
        self._graph = graph
        self._scratch = file.scratch  # A runner may outlive `file`, and a new worker must still find the folder.
        opener = functools.partial(open_file, file.file_type, file.path, signature_key(graph))
        stateful = ["run"] if changes_stored_state(graph) else []
        self._model = worker.Model(file.file_type.modules, opener, file.timeout, stateful)
        self.contents: Contents = self._model.call("contents")
        inputs, outputs = self.contents.inputs, self.contents.outputs
        if graph.key and not file.scratch and self.contents.signature != graph.key:
            raise ValueError(f"it has no signature {graph.key!r}")
        by_shape = file.namings is None
        namings = file.namings(graph) if file.namings else ports.usual_namings(graph, inputs, len(outputs))
        self.inputs: Pairing = ports.pair("input", graph.inputs, inputs, namings.inputs, by_shape=by_shape)
        self.outputs: Pairing = ports.pair("output", graph.outputs, outputs, namings.outputs, by_shape=by_shape)
        self._is_for_device = bool(file.file_type.device)
        if file.namings is None:
            self._require_same_model("the converter wrote another model" if file.for_parts else _OTHER_MODEL)
        self.quantization = file.quantize if file.for_parts else self._recognised_quantization()

    @property
    def input_ports(self) -> dict[str, Port]:
        return {key: self.contents.inputs[position] for key, position in self.inputs.positions.items()}

    def start(self) -> None:
        with self._naming_outputs():
            self._model.call("start")

    def run(self, inputs: Arrays, *, float32: bool = False) -> Arrays:
        """`float32` is for a runtime with a `precision` of its own."""
        with self._naming_outputs():
            return self._by_key(self._model.call("run_in_float32" if float32 else "run", self._feeds(inputs)))

    def run_in(self, shared: worker.Model, inputs: Arrays) -> Arrays:
        """In the file as it is open for several signatures."""
        return self._by_key(shared.call("run_signature", signature_key(self._graph), self._feeds(inputs)))

    def _by_key(self, results: Sequence[Array]) -> Arrays:
        specs = self._graph.outputs
        return {
            key: from_port(results[position], self.contents.outputs[position], specs[key].dtype)
            for key, position in self.outputs.positions.items()
        }

    def inner_tensors(self, inputs: Arrays) -> list[InnerTensor]:
        return self._model.call("inner_tensors", self._feeds(inputs))

    def where_it_ran(self) -> Place | None:
        return self._model.call("where_it_ran") if self._is_for_device else None

    def overflows(self, inputs: Arrays) -> list[Refusal]:
        """For a runtime with a `precision` of its own, as `miscomputed` is."""
        return list(map(self._with_output_key, self._model.call("overflows", self._feeds(inputs))))

    def miscomputed(self, inputs: Arrays) -> list[Refusal]:
        return list(map(self._with_output_key, self._model.call("miscomputed", self._feeds(inputs))))

    @contextlib.contextmanager
    def _naming_outputs(self) -> Iterator[None]:
        try:
            yield
        except UnsupportedError as error:
            error.refusals = tuple(map(self._with_output_key, error.refusals))
            raise

    def _with_output_key(self, refusal: Refusal) -> Refusal:
        """A converter names the last op before an output after that output."""
        for key, position in self.outputs.positions.items():
            if any(f"{refusal.node}/".startswith(f"{name}/") for name in self.contents.outputs[position].names):
                return replace(refusal, node=f"{OUTPUT}{key}")
        return refusal

    def notes(self) -> Iterator[str]:
        yield from (*self.inputs.notes, *self.outputs.notes)
        specs = self._graph.inputs
        for key, port in self.input_ports.items():
            shape = port.shape[:-1] if port.shape and ports.holds_pairs(port, specs[key].dtype) else port.shape
            if not specs[key].shape.is_subtype_of(tf.TensorShape(shape)):
                fixed, free = format_shape(shape), format_shape(specs[key].shape)
                yield f"input {key!r} is fixed at {fixed}; the source takes {free}"
        outputs = self.contents.outputs
        for side, pairing, found, wanted in [
            ("inputs", self.inputs, self.contents.inputs, specs),
            ("outputs", self.outputs, outputs, self._graph.outputs),
        ]:
            if keys := [key for key, n in pairing.positions.items() if ports.holds_pairs(found[n], wanted[key].dtype)]:
                yield f"the complex {side} {keys} have their real and imaginary parts along a last axis of size 2"
            if keys := [key for key, n in pairing.positions.items() if ports.is_narrowed(found[n], wanted[key].dtype)]:
                yield f"the {side} {keys} are int32"
        if others := [ports.name_of(outputs[n]) for n in ports.unpaired(outputs, self.outputs.positions)]:
            yield f"the outputs {others} were not compared: the source has none like them"
        if unrun := [key for key in self.contents.other_signatures if key not in self._graph.sibling_keys]:
            yield f"the signatures {unrun} were not run"

    def _feeds(self, inputs: Arrays) -> Feeds:
        feeds = {}
        for key, position in self.inputs.positions.items():
            port, array = self.contents.inputs[position], inputs[key]
            if ports.holds_pairs(port, self._graph.inputs[key].dtype):
                array = np.stack([array.real, array.imag], -1)
            if not tf.TensorShape(port.shape).is_compatible_with(array.shape):
                raise ValueError(
                    f"it takes input {key!r} only at {format_shape(port.shape)}, not {format_shape(array.shape)}"
                )
            if ports.is_narrowed(port, self._graph.inputs[key].dtype):
                if (narrowed := cast_array(array, tf.int32)) is None:
                    raise ValueError(f"it takes input {key!r} as int32, which cannot hold these values")
                array = narrowed
            feeds[position] = to_port(array, port)
        return feeds

    def _require_same_model(self, problem: str) -> None:
        graph, contents = self._graph, self.contents
        paired = self.inputs.positions.values()
        has_unfed_input = any(port.is_used and n not in paired for n, port in enumerate(contents.inputs))
        inputs_fit = all(ports.fits(graph.inputs[key], port) for key, port in self.input_ports.items())
        if has_unfed_input or not inputs_fit or (graph.inputs and not paired):
            side, specs, found = "takes", graph.inputs, [port for port in contents.inputs if port.is_used]
        elif not self.outputs.positions:
            side, specs, found = "gives", graph.outputs, list(contents.outputs)
        else:
            return
        theirs = ", ".join(f"{ports.name_of(port)} {port.dtype}{format_shape(port.shape)}" for port in found)
        ours = ", ".join(f"{key} {spec.dtype.name}{format_shape(spec.shape)}" for key, spec in specs.items())
        raise ValueError(f"{problem}: it {side} {theirs or 'nothing'}, and the source {ours}")

    def _recognised_quantization(self) -> Quantization | None:
        """A graph that has float16 or bytes itself converts to a file with those, which are then no approximation."""
        frozen = self._graph.frozen
        index = frozen.flat_index
        if self.contents.integer_weights and self.contents.quantization != "int8":
            constants = [node.attr["value"].tensor for node in index.nodes.values() if node.op == "Const"]
            own = {tf.TensorShape(x.tensor_shape).num_elements() for x in constants if tf.as_dtype(x.dtype).size == 1}
            own |= {array.size for arrays in frozen.state.values() for array in arrays if array.itemsize == 1}
            if not own.issuperset(self.contents.integer_weights):
                return "dynamic"
        if self.contents.quantization != "float16":
            return self.contents.quantization
        return None if any(tf.float16 in index.output_dtypes(node) for node in index.nodes.values()) else "float16"


def open_file(file_type: type[OpenFile], path: Path, signature: str) -> OpenFile:
    try:
        return file_type(path, signature)
    except OSError:
        raise
    except Exception as error:
        raise RuntimeError(f"it is truncated, damaged or no {file_type.title} model: {error}") from error


def to_port(array: Array, port: Port) -> Array:
    if array.dtype.kind != "f" or not ports.stands_for_floats(port):
        return array
    if not port.scale:
        return array.astype(port.dtype)
    integers = np.iinfo(port.dtype)
    steps = np.nan_to_num(np.round(array / port.scale)) + port.zero_point
    return np.asarray(np.clip(steps, integers.min, integers.max)).astype(port.dtype)


def from_port(array: Array, port: Port, dtype: tf.DType) -> Array:
    if ports.holds_pairs(port, dtype) and array.shape[-1:] == (2,):
        parts = np.ascontiguousarray(from_port(array, port, dtype.real_dtype))
        return parts.view(np.result_type(parts, np.complex64))[..., 0]
    if ports.is_narrowed(port, dtype):
        return array.astype(dtype.as_numpy_dtype)
    if not (dtype.is_floating and ports.stands_for_floats(port)):
        return array
    real = (array.astype(np.float64) - port.zero_point) * port.scale if port.scale else array
    return np.asarray(real).astype(dtype.as_numpy_dtype)
