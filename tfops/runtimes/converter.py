"""A runtime that takes a SavedModel, converts it and runs it, all in the worker process."""

import importlib.util
import shutil
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tfops.graph import Graph
from tfops.graph.errors import UnavailableError
from tfops.graph.graph import trace_for_export
from tfops.runtimes import worker
from tfops.runtimes.protocol import Arrays, Runner
from tfops.savedmodel.model import write


@dataclass(frozen=True)
class Converter:
    name: str
    modules: tuple[str, ...]
    convert: Callable[[Path], Runner]
    """Converts the SavedModel in a folder. The worker imports it by name."""
    timeout: float

    @property
    def is_installed(self) -> bool:
        return all(importlib.util.find_spec(module) for module in self.modules)

    def load(self, graph: Graph) -> Runner:
        if not self.is_installed:
            raise UnavailableError(f"install it with: pip install 'tfops-graph[{self.name}]'")
        graph.program.require_protobuf_size()
        # Converters rewrite unusual keys and sort the rest in ways of their own. Numbered, padded keys survive all.
        traced = trace_for_export(graph, tuple(graph.inputs), list(graph.outputs), named=False)
        input_keys = dict(zip(graph.inputs, traced.specs, strict=True))
        output_keys = dict(zip(traced.output_keys, graph.outputs, strict=True))
        folder = Path(tempfile.mkdtemp(prefix="tfops-"))

        def run(inputs: Arrays) -> Arrays:
            renamed = {theirs: inputs[ours] for ours, theirs in input_keys.items()}
            outputs = worker.call(self.convert, folder, renamed, self.timeout)
            return {output_keys.get(key, key): value for key, value in outputs.items()}

        weakref.finalize(run, shutil.rmtree, folder, ignore_errors=True)
        write(traced, folder)
        return run
