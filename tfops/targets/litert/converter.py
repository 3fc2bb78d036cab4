"""Write a .tflite file, with builtin ops only."""

import collections
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfops.base.errors import refusing
from tfops.graph.frozen import FrozenGraph
from tfops.graph.nodes import NodeDef
from tfops.targets.converter import Converter, Job
from tfops.targets.litert import complaints, delegation  # noqa: F401  # The second registers itself.
from tfops.targets.litert.file import LiteRTFile
from tfops.targets.litert.quantizing.plans import INTEGER_LADDERS, LADDERS, Recipe
from tfops.targets.litert.target import LITERT
from tfops.targets.open_file import Port
from tfops.targets.ports import FindKeys


class LiteRT(Converter):
    name = "litert"
    suffixes = (".tflite",)
    target = LITERT
    file_type = LiteRTFile
    can_quantize = True
    holds_signatures = True

    @property
    def is_searched(self) -> bool:
        """Whether `convert` writes a float model for the quantiser, which then makes it final."""
        return self.quantize is not None

    def recipe(self, *, integer_only: bool) -> Recipe:
        assert self.quantize
        return Recipe((INTEGER_LADDERS if integer_only else LADDERS)[self.quantize])

    def convert(self, job: Job, path: Path) -> None:
        from ai_edge_litert.tools import flatbuffer_utils

        from tfops.targets.litert import model_file
        from tfops.targets.litert.tuning.steps import put_in_weights

        signatures = None if job.with_other_signatures else [one.key for one in job.signatures]
        converter = tf.lite.TFLiteConverter.from_saved_model(str(job.folder), signatures, set(job.tags))
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        converter.canonicalizing_inf_as_min_max_float = False  # By default an infinite constant becomes finite.
        try:
            content = converter.convert()
        except Exception as error:
            if refusals := complaints.read(str(error)):
                raise refusing(refusals) from error
            raise
        if self.is_searched and not any(signature.weights for signature in job.signatures):
            path.write_bytes(content)
            return
        model = flatbuffer_utils.read_model_from_bytearray(content)
        put_in_weights(model, [(signature_of(model, one.key), one.weights) for one in job.signatures])
        if not self.is_searched:
            self.make_final(model, job)
        model_file.write(model, path)

    @property
    def suits_weights_as_inputs(self) -> bool:
        """The quantiser knows a layer best as the converter writes it."""
        return self.quantize is None

    def make_final(self, model: Any, job: Job) -> None:
        from tfops.targets.litert import subgraph

        self.finish(model, job)
        for signature in job.signatures:
            if signature.find_keys:
                _name_by_keys(model, signature.key, signature.find_keys)
        if len(job.signatures) > 1:
            for name, content in self.metadata.items():
                subgraph.add_metadata(model, name, content)
            subgraph.tidy(model)

    def finish(self, model: Any, job: Job) -> None:
        """Change the stock converter's model into the one that ships."""
        from tfops.targets.litert import complex_outputs, passes
        from tfops.targets.litert.tuning.steps import tune

        if not self.quantize and all(signature.find_keys for signature in job.signatures):
            tune(model)
        passes.keep_meaning(model)
        for signature in job.signatures:
            complex_outputs.join_pairs(model, signature_of(model, signature.key), signature.complex_outputs)

    def remedy(self, node: NodeDef, frozen: FrozenGraph) -> str | None:
        return complaints.remedy(node, frozen)


def signature_of(model: Any, key: str) -> Any:
    """The one with that key, or else the first."""
    signatures = {one.signatureKey.decode(): one for one in model.signatureDefs}
    return signatures.get(key) or next(iter(signatures.values()))


def _name_by_keys(model: Any, key: str, find_keys: FindKeys) -> None:
    signature = signature_of(model, key)
    tensors = model.subgraphs[signature.subgraphIndex].tensors
    sides = (signature.inputs or [], signature.outputs)
    uses = collections.Counter(entry.tensorIndex for entries in sides for entry in entries)
    inputs, outputs = ([_port(entry, tensors[entry.tensorIndex]) for entry in entries] for entries in sides)
    for entries, positions in zip(sides, find_keys(inputs, outputs), strict=True):
        for name, position in positions.items():
            entry = entries[position]
            for tensor in tensors:  # Some are named after the output that they lead up to.
                if tensor.name.startswith(entry.name + b"/") and entries is signature.outputs:
                    tensor.name = name.encode() + tensor.name.removeprefix(entry.name)
            entry.name = name.encode()
            if uses[entry.tensorIndex] == 1:  # For those who run the file without its signature.
                tensors[entry.tensorIndex].name = entry.name


def _port(entry: Any, tensor: Any) -> Port:
    sizes = tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature
    shape = None if sizes is None or not len(sizes) else tuple(None if size < 0 else int(size) for size in sizes)
    return Port((entry.name.decode(), tensor.name.decode()), None, shape)
