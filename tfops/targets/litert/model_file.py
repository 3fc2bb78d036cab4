"""Between a LiteRT model and the bytes of its file. Imported in the worker only.

A flatbuffer holds less than 2 GiB. The weights of a larger model follow it in the same file, and it has their offsets.
"""

import copy
import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from tfops.base.arrays import Array
from tfops.base.progress import counted
from tfops.graph.frozen import fits_protobuf

_ALIGNMENT = 16
_BYTES_OF_A_TENSOR = 2**10
"""More than it takes in a flatbuffer with its name and its op, but without its values."""
_SMALL_BUFFER = 2**10


def content_of(path: Path) -> bytes | mmap.mmap:
    """A large file is mapped, so that all who open it share it. Any other is read, and may then be moved anywhere."""
    if fits_protobuf(4 * path.stat().st_size):
        return path.read_bytes()
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def parse(content: bytes | mmap.mmap) -> Any:
    """The weights are views of `content`."""
    model = flatbuffer_utils.read_model_from_bytearray(memoryview(content))
    for buffer in model.buffers:
        if isinstance(buffer.data, memoryview):
            buffer.data = np.frombuffer(buffer.data, np.uint8)
    return model


def write(model: Any, path: Path) -> None:
    path.unlink(missing_ok=True)  # An earlier file may still be mapped, and must keep its bytes.
    with path.open("wb") as file:
        file.writelines(_parts(model))


def serialized(model: Any) -> bytes:
    return b"".join(_parts(model))


def _parts(model: Any) -> Iterator[Any]:
    sizes = [0 if buffer.data is None else len(buffer.data) for buffer in model.buffers]
    of_graphs = _BYTES_OF_A_TENSOR * sum(len(graph.tensors or ()) for graph in model.subgraphs)
    scales = (x.quantization.scale for graph in model.subgraphs for x in graph.tensors or () if x.quantization)
    of_graphs += 12 * sum(len(scale) for scale in scales if scale is not None)  # With an int64 zero point each.
    if fits_protobuf(sum(sizes) + of_graphs):
        yield _flatbuffer(model, sum(sizes) + of_graphs)
        return

    head = copy.copy(model)
    head.buffers = list(model.buffers)
    of_metadata = {entry.buffer for entry in model.metadata or ()}
    outside = [number for number, size in enumerate(sizes) if size > _SMALL_BUFFER and number not in of_metadata]
    for number in outside:  # An offset takes the same room whatever it is, unless it is 0.
        head.buffers[number] = schema.BufferT(offset=1, size=sizes[number])
    end = position = len(_flatbuffer(head, of_graphs))
    for number in outside:
        head.buffers[number].offset = end + -end % _ALIGNMENT
        end = head.buffers[number].offset + sizes[number]
    yield _flatbuffer(head, of_graphs)
    for number in counted(outside, "weights"):
        yield bytes(head.buffers[number].offset - position)
        yield model.buffers[number].data
        position = head.buffers[number].offset + sizes[number]


class _AligningBuilder(flatbuffers.Builder):
    """The schema wants a tensor's bytes aligned to 16, which the Python builder ignores. LiteRT would copy them."""

    def CreateNumpyVector(self, x: Array) -> int:
        if x.dtype == np.uint8:
            self.Prep(_ALIGNMENT, x.nbytes)
        return super().CreateNumpyVector(x)


def _flatbuffer(model: Any, expected_size: int) -> memoryview:
    builder = _AligningBuilder(expected_size)  # It grows by copying.
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return memoryview(builder.Bytes)[builder.Head() :]
