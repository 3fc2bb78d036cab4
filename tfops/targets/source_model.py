"""The SavedModel that a converter is given."""

import contextlib
import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import tensorflow as tf

from tfops.base import structure
from tfops.base.arrays import Array
from tfops.base.progress import counted
from tfops.base.scratch import Scratch
from tfops.core.target import Target, targeting
from tfops.graph import Graph
from tfops.graph.excerpts import for_excerpts
from tfops.graph.frozen import fits_protobuf, import_graph, require_protobuf_size
from tfops.graph.graph import graph_for_target, trace_for_export
from tfops.graph.load.files import main_file, read_message
from tfops.graph.state import is_only_read
from tfops.savedmodel.model import without_info_logs, write
from tfops.savedmodel.signatures import SIGNATURE
from tfops.savedmodel.tracing import Traced, for_target
from tfops.targets import weights
from tfops.targets.complex_numbers.graphs import needs_pairs, with_pairs
from tfops.targets.decompositions.rewriting import rewrite
from tfops.targets.ports import Namings
from tfops.targets.weights import Store, StoredWeight

TAGS = ["serve"]
_WHAT_COUNTS = (
    ". That counts constants, state, and the weights that a branch or a loop reads. A SavedModel has no limit"
)


@contextlib.contextmanager
def with_decompositions(folder: Path, target: Target) -> Iterator[Path]:
    """The SavedModel itself, or a temporary copy with the target's decompositions in the place of their nodes."""
    model = read_message(main_file(folder))
    with targeting(target):
        has_changed = [rewrite(meta.graph_def, target.decompositions) for meta in model.meta_graphs]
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


@dataclass(frozen=True)
class Exported:
    """One signature."""

    namings: Namings
    """Its name for each input key, and for each output key."""
    weights: Mapping[str, StoredWeight]
    """By their names, the further inputs that stand for weights."""


def export(graphs: Mapping[str, Graph], target: Target, folder: Path, store: Store | None) -> dict[str, Exported]:
    """With a signature for each graph. If there is a `store`, the large weights go there.

    Converters rewrite unusual keys and sort the rest in ways of their own. Numbered, padded keys survive all.
    """
    exported, traces = {}, {}
    for key, graph in graphs.items():
        own_inputs = list(graph.inputs)
        arrays: dict[str, Array] = {}
        if needs_pairs(graph, target):
            graph = with_pairs(graph, target)
        if store and not _only_branches_as_v1(graph):
            graph, arrays = _without_large_weights(graph_for_target(graph, target))
        input_names, output_names = _numbered("input", graph.inputs), _numbered("output", graph.outputs)
        of_weights = zip(list(input_names.values())[len(own_inputs) :], counted(arrays.items(), "weights"), strict=True)
        exported[key] = Exported(
            Namings([{key: input_names[key] for key in own_inputs}], [output_names]),
            {name: store.add(*weight) for name, weight in of_weights} if store else {},
        )
        if graphs.keys() == {SIGNATURE} and _only_branches_as_v1(graph):
            _write_as_tf1(graph, folder, input_names, output_names)
            return exported
        if isinstance(graph.origin, Traced):
            graph = replace(graph, origin=for_target(graph.origin, target))
        traces[key] = trace_for_export(graph, tuple(graph.inputs), list(graph.outputs), named=False)
    write(traces, folder)
    return exported


def _without_large_weights(graph: Graph) -> tuple[Graph, dict[str, Array]]:
    frozen = for_excerpts(graph)
    arrays = weights.large_weights(frozen, of_any_op=False)
    # A converter needs room for what it computes in advance.
    if not fits_protobuf(2 * (frozen.size - sum(value.nbytes for value in arrays.values()))):
        arrays = weights.large_weights(frozen, of_any_op=True)
    rest = weights.as_inputs(frozen, arrays)
    require_protobuf_size(rest.size, "beside its plain weights, the model holds", _WHAT_COUNTS)
    return Graph(rest) if arrays else graph, arrays


def _only_branches_as_v1(graph: Graph) -> bool:
    """OpenVINO reads v1 control flow only at the top level, and a TF2 export would move it into a function."""
    index = graph.frozen.flat_index
    return "Switch" in graph.op_types and all(is_only_read(index, index.nodes[name]) for name in graph.frozen.state)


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
            session, TAGS, {SIGNATURE: tf.compat.v1.saved_model.build_signature_def(*infos)}
        )
        builder.save()
