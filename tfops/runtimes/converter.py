"""A runtime that takes a SavedModel, converts it and runs it, all in the worker process."""

import importlib.util
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf

from tfops import structure
from tfops.graph import Graph
from tfops.graph.errors import UnavailableError
from tfops.graph.graph import trace_for_export
from tfops.graph.program import import_graph
from tfops.graph.state import is_only_read
from tfops.runtimes import worker
from tfops.runtimes.forward import changes_stored_state
from tfops.runtimes.protocol import Arrays, Runner
from tfops.runtimes.session import require_v1_loader
from tfops.savedmodel.model import SIGNATURE, without_info_logs, write


@dataclass(frozen=True)
class Converter:
    name: str
    modules: tuple[str, ...]
    """What the worker imports first. If that fails, the runtime is unavailable."""
    convert: Callable[[Path], Runner]
    """Converts the SavedModel in a folder. The worker imports it by name."""
    timeout: float
    keeps_state: bool = True
    repairs: Callable[[Graph], list[str]] | None = None
    """What running a graph takes that the runtime would not do by itself."""
    packages: tuple[str, ...] = ()
    """The distributions whose versions a report should give."""

    @property
    def is_installed(self) -> bool:
        # Asking for a submodule would import its package into this process.
        return all(importlib.util.find_spec(module.partition(".")[0]) for module in self.modules)

    def load(self, graph: Graph) -> Runner:
        if not self.is_installed:
            raise UnavailableError(f"install it with: pip install 'tfops-graph[{self.name}]'")
        require_v1_loader(graph)
        graph.program.require_protobuf_size()
        # Converters rewrite unusual keys and sort the rest in ways of their own. Numbered, padded keys survive all.
        input_keys, output_keys = _numbered("input", graph.inputs), _numbered("output", graph.outputs)
        model = worker.Model(self.modules, self.convert, self.timeout, is_stateful=changes_stored_state(graph))

        def run(inputs: Arrays) -> Arrays:
            outputs = model({theirs: inputs[ours] for theirs, ours in input_keys.items()})
            return {output_keys.get(key, key): value for key, value in outputs.items()}

        index = graph.program.flat_index
        # OpenVINO reads v1 control flow only at the top level, and a TF2 export would move it into a function.
        if "Switch" in graph.op_types and all(is_only_read(index, index.nodes[name]) for name in graph.program.state):
            _write_as_tf1(graph, model.folder, input_keys, output_keys)
        else:
            write(trace_for_export(graph, tuple(graph.inputs), list(graph.outputs), named=False), model.folder)
        return run


def _numbered(prefix: str, keys: Collection[str]) -> dict[str, str]:
    return {f"{prefix}_{number}": key for number, key in zip(structure.numbered(len(keys)), keys, strict=True)}


def _write_as_tf1(graph: Graph, folder: Path, input_keys: dict[str, str], output_keys: dict[str, str]) -> None:
    with tf.compat.v1.Session(graph=import_graph(graph.graph_def)) as session, without_info_logs():
        tensor = session.graph.get_tensor_by_name
        inputs = {theirs: tensor(graph.inputs[ours].name) for theirs, ours in input_keys.items()}
        outputs = {theirs: tf.identity(tensor(graph.outputs[ours].name)) for theirs, ours in output_keys.items()}
        infos = tf.nest.map_structure(tf.compat.v1.saved_model.build_tensor_info, (inputs, outputs))
        builder = tf.compat.v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(
            session, ["serve"], {SIGNATURE: tf.compat.v1.saved_model.build_signature_def(*infos)}
        )
        builder.save()
