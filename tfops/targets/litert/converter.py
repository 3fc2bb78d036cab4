"""Write a .tflite file, with builtin ops only."""

import collections
import re
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array
from tfops.base.errors import UnsupportedError
from tfops.targets.converter import Converter, Job
from tfops.targets.litert.file import LiteRTFile
from tfops.targets.litert.target import LITERT
from tfops.targets.open_file import Port
from tfops.targets.ports import FindKeys
from tfops.targets.remedies import refusal

# A pattern in the converter's message, and what to do about it.
_REMEDIES = {
    r"TensorList": (
        "a Keras RNN needs fixed sizes or unroll=True for LiteRT; one from tfops.from_torch converts as it is"
    ),
    r"\bf64\b": "most builtins have no float64, so compute in float32",
    r"\b(HashTable|InitializeTable|LookupTable)\w*": "build the table from constants, or look up outside the model",
    r"\bErfc?\b": "LiteRT has the error function only as part of a GELU, so approximate it with tanh",
    r"\bRoll\b": "tfops.roll is made of builtins",
    r"\bConv2D\b": "a convolution needs a known number of channels",
    r"\bStridedSlice\b": "for x[:, None], use tf.expand_dims",
}


class LiteRT(Converter):
    name = "litert"
    suffixes = (".tflite",)
    target = LITERT
    file_type = LiteRTFile
    can_quantize = True
    holds_signatures = True

    def convert(self, job: Job, path: Path) -> None:
        from ai_edge_litert.tools import flatbuffer_utils

        from tfops.targets.litert import passes

        signatures = None if job.with_other_signatures else [job.signature]
        converter = tf.lite.TFLiteConverter.from_saved_model(str(job.folder), signatures, set(job.tags))
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        # By default an infinite constant becomes the largest finite number. Only a range of integers needs that.
        converter.canonicalizing_inf_as_min_max_float = self.quantize == "int8"
        if self.quantize:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        if self.quantize == "float16":
            converter.target_spec.supported_types = [tf.float16]
        if self.quantize == "int8":
            converter.representative_dataset = lambda: ((_OwnKey(job.signature), dict(one)) for one in job.calibration)
        try:
            model = converter.convert()
        except Exception as error:
            raise _refusal(str(error)) or error from error
        parsed = flatbuffer_utils.read_model_from_bytearray(model)
        passes.keep_meaning(parsed)
        if job.find_keys:
            _name_by_keys(parsed, job.signature, job.find_keys)
        path.write_bytes(_serialized(parsed))


def _name_by_keys(model: Any, key: str, find_keys: FindKeys) -> None:
    signatures = {one.signatureKey.decode(): one for one in model.signatureDefs}
    signature = signatures.get(key) or next(iter(signatures.values()))
    tensors = model.subgraphs[signature.subgraphIndex].tensors
    sides = (signature.inputs or [], signature.outputs)
    uses = collections.Counter(entry.tensorIndex for entries in sides for entry in entries)
    inputs, outputs = ([_port(entry, tensors[entry.tensorIndex]) for entry in entries] for entries in sides)
    for entries, positions in zip(sides, find_keys(inputs, outputs), strict=True):
        for name, position in positions.items():
            entry = entries[position]
            entry.name = name.encode()
            if uses[entry.tensorIndex] == 1:  # For those who run the file without its signature.
                tensors[entry.tensorIndex].name = entry.name


def _port(entry: Any, tensor: Any) -> Port:
    sizes = tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature
    shape = None if sizes is None or not len(sizes) else tuple(None if size < 0 else int(size) for size in sizes)
    return Port((entry.name.decode(), tensor.name.decode()), None, shape)


class _AligningBuilder(flatbuffers.Builder):
    """The schema wants a tensor's bytes aligned to 16, which the Python builder ignores. LiteRT would copy them."""

    def CreateNumpyVector(self, x: Array) -> int:
        if x.dtype == np.uint8:
            self.Prep(16, x.nbytes)
        return super().CreateNumpyVector(x)


def _serialized(model: Any) -> bytes:
    builder = _AligningBuilder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return builder.Output()


class _OwnKey(str):
    """A signature's key that the calibrator takes for a new one each time.

    It resizes all inputs together only for a new key. Later it does so one by one, which fails if two must agree.
    """

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other if isinstance(other, _OwnKey) else str(self) == other


def _refusal(message: str) -> UnsupportedError | None:
    # A location is a chain of calls, from the node outwards: `fused["Erfc:", "gelu/Erfc@__inference_f_12"]`.
    location = re.search(r'error: loc\(.*?"\w+:", "([^"@]+)', message)
    node = location[1] if location else None
    if lists := re.findall(r"(?m)^(?:TF Select|Custom) ops: (.*)", message):
        ops = ", ".join(lists)
        # An op may be a builtin for other dtypes, so say which the graph gives it.
        dtypes = sorted(set(re.findall(r"(?m)^\s*tf\.\w+\(tensor<(?:[\d?*]+x)*(?:!tf_type\.)?(\w+)", message)))
        return refusal(_REMEDIES, f"no builtin op for {ops} on {', '.join(dtypes) or 'these inputs'}", node)
    if complaint := re.search(r"error: (?:loc\(.*\): )?(.*)", message):
        return refusal(_REMEDIES, complaint[1], node)
    return None
